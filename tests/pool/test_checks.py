"""The queues in which large cells wait for the policy's check."""

import asyncio
import threading

import pytest

from kernelgateway.errors import TooMany
from kernelgateway.policy import cell
from kernelgateway.policy.queues import FairQueue
from tests.server.calls import answer, begin, run


async def test_tenants_take_turns_however_many_checks_one_has_queued():
    queue, order = FairQueue(1), []

    async def check(tenant):
        async with queue.turn(tenant):
            order.append(tenant)
            await asyncio.sleep(0)

    await asyncio.gather(*map(check, "aaaabbc"))
    assert "".join(order) == "abcabaa"


async def test_the_bound_is_each_tenants_own_and_a_cancelled_check_frees_its_place():
    queue = FairQueue(2, most_waiting=1)

    async def check(tenant, work):
        async with queue.turn(tenant):
            await work()

    held = [asyncio.create_task(check("a", asyncio.Event().wait)) for _ in range(2)]
    await asyncio.sleep(0)
    with pytest.raises(TooMany, match=r"tenant 'a' .* \(max_queued_checks\)"):
        await check("a", None)
    await check("b", lambda: asyncio.sleep(0))
    for task in held:
        task.cancel()
    await asyncio.wait(held)
    await check("a", lambda: asyncio.sleep(0))


@pytest.mark.slow
def test_a_cell_of_18_kb_does_not_wait_for_another_tenants_megabytes(shared, tenant, monkeypatch):
    checking, let_go, in_a_process = threading.Event(), threading.Event(), cell._in_a_process

    def held_up(code, *about):
        if len(code) > 500_000:
            checking.set()
            let_go.wait()
            code = "pass"
        return in_a_process(code, *about)

    monkeypatch.setattr(cell, "_in_a_process", held_up)
    a, b = tenant(), tenant()
    body, theirs = b'{"code": "%s"}' % (b"x = 1;" * 170_000), {"Authorization": f"Bearer {a.token}"}
    sent = [begin(shared, f"POST {a.start()}/cells", theirs, body) for _ in range(3)]
    try:
        assert checking.wait(60)
        assert run(b.http, b.start(), "x = 1\n" * 3000 + "x")["value"] == "1"
    finally:
        monkeypatch.setattr(cell, "_in_a_process", lambda _, *about: cell.too_complex("", *about))
        let_go.set()
    assert [answer(each).status_code for each in sent] == [200] * 3
