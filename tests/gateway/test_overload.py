import asyncio
import contextlib

import pytest

from kernelgateway.access.tokens import Caller
from kernelgateway.errors import TooMany, Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.pool import launch
from tests.evidence.sample import open_ids
from tests.talks import CALLER, Talk, eventually, settings_for


@pytest.fixture(scope="module")
async def small(tmp_path_factory):
    caps = {"max_sandboxes": 3, "max_conversations": 2, "max_queued_cells": 2}
    caps["max_pending_approvals"] = 1
    profile = {"pool": 2, "policy": {"names": {"shutil": "approve"}}}
    folder = tmp_path_factory.mktemp("data")
    async with open_gateway(settings_for("local", folder, {"default": profile}, **caps)) as made:
        yield made


async def test_a_tenant_has_a_cap_even_when_it_asks_all_at_once(small):
    tries = await asyncio.gather(*(Talk.start(small) for _ in range(6)), return_exceptions=True)
    refusals = [(outcome.status, outcome.code) for outcome in tries[2:]]
    assert refusals == [(429, "too_many_conversations")] * 4
    for talk in tries[:2]:
        await talk.conversation.end(CALLER)
    async with await Talk.start(small) as talk:
        assert await talk.value("1") == "1"


async def test_at_the_cap_the_longest_idle_conversation_sleeps_for_a_new_one(small):
    async with await Talk.start(small) as used, await Talk.start(small) as unused:
        await used.ok("x = 1")
        async with await Talk.start(small):
            assert (used.supervisor.alive, unused.supervisor) == (True, None)
            async with await Talk.start(small):
                assert used.supervisor is None
        result = await used.ok("x")
        assert (result.value, result.variables) == ("1", "restored")


async def test_warm_sandboxes_make_way_until_the_cap(small):
    callers = [Caller("someone", f"tenant-{number}", CALLER.roles) for number in range(4)]
    async with contextlib.AsyncExitStack() as stack:
        for caller in callers[:3]:
            last = await stack.enter_async_context(Talk(small, await small.create(caller)))
        with pytest.raises(Unavailable, match="All 3 sandboxes are in use"):
            await small.create(callers[3])
        await asyncio.gather(
            *(held.suspend() for held in small.in_memory if held.tenant == callers[3].tenant)
        )
        assert await open_ids(small.record, callers[3].tenant) == []
        await last.conversation.end(CALLER)
        await stack.enter_async_context(Talk(small, await small.create(callers[3])))


async def test_a_full_queue_refuses_at_once(small):
    async with await Talk.start(small) as talk:
        first = await talk.running("import time; print('go'); time.sleep(99)")
        waiting = [asyncio.create_task(talk.run("1")) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(TooMany, match="2 requests waiting"):
            await talk.run("1")
        talk.conversation.interrupt()
        results = await asyncio.gather(first, *waiting)
        assert [result.status for result in results] == ["interrupted", "ok", "ok"]


async def test_a_tenants_pending_approvals_have_a_cap(small):
    async with await Talk.start(small) as second:
        async with await Talk.start(small) as first:
            assert (await first.run("import shutil")).status == "pending_approval"
            with pytest.raises(TooMany, match="wait for an approver"):
                await second.run("import shutil")
        assert (await second.run("import shutil")).status == "pending_approval"


async def test_only_the_default_profile_decides_readiness(tmp_path, monkeypatch, caplog):
    async with open_gateway(settings_for("local", tmp_path, {"other": {}})) as gateway:
        pool = gateway.services.pool
        with monkeypatch.context() as patch:
            patch.setattr(launch, "mismatches", lambda *_, **__: ["it is made to fail"])
            with pytest.raises(Unavailable):
                await Talk.start(gateway, "other")
            assert gateway.problem is None
            assert "profile other did not start" in caplog.text
            pool._count += 1
            with pytest.raises(Unavailable):  # while a warm one waits
                await pool._start("default", for_the_pool=False)
            assert "made to fail" in gateway.problem
        await eventually(lambda: gateway.problem is None)


async def test_a_start_at_the_cap_displaces_only_one_warm_sandbox(tmp_path, monkeypatch):
    profiles = {"default": {"pool": 3}, "other": {}}
    async with open_gateway(settings_for("local", tmp_path, profiles, max_sandboxes=3)) as gateway:
        pool = gateway.services.pool
        await eventually(lambda: len(pool._warm["default"]) == 3)
        warm = list(pool._warm["default"])
        kind = type(warm[0].sandbox)
        remove = kind.remove

        async def remove_as_slowly_as_a_container(sandbox):
            await asyncio.sleep(0.2)
            await remove(sandbox)

        monkeypatch.setattr(kind, "remove", remove_as_slowly_as_a_container)
        await pool.take("other")
        assert sum(supervisor.alive for supervisor in warm) == 2
