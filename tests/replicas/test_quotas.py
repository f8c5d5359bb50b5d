"""Quotas, `ps` and `usage` across gateways."""

import asyncio
import contextlib

import pytest

from kernelgateway.errors import Refusal
from kernelgateway.pool import shares
from kernelgateway.settings import Settings
from tests.pool.test_slots import BUSY, start
from tests.server.calls import refusal, run, until

pytestmark = pytest.mark.replicas


@pytest.fixture
async def gateways(postgres):
    """The leases of three gateways, on a database of their own."""
    from kernelgateway.record.shared.leases import Leases
    from kernelgateway.record.shared.postgres import open_postgres
    from kernelgateway.settings.replicas import Replicas

    settings = Replicas(database=postgres.url(postgres.start().new_database()), bucket="unused")
    with contextlib.ExitStack() as opened:
        database = opened.enter_context(contextlib.closing(open_postgres(settings)))
        all = [opened.enter_context(contextlib.closing(Leases(database, n, 600))) for n in "abc"]
        for leases in all:
            await leases.join("http://unused", None)
        yield all


async def test_gateways_that_race_never_pass_the_quota(gateways, monkeypatch):
    monkeypatch.setattr(shares, "_ELSEWHERE_SECONDS", 0)
    settings = Settings(quotas={"tenant": {"sandboxes": 4}})
    each = [shares.Shares(settings, leases.slots) for leases in gateways]
    tries = (start(one, "acme", **BUSY) for one in each * 5)
    taken = [c for c in await asyncio.gather(*tries, return_exceptions=True) if hasattr(c, "slot")]
    assert len(taken) <= 4
    for leases in gateways:
        await leases.slots.mend()  # it comes after the removals of those that were refused
    for _ in range(4 - len(taken)):
        await start(each[0], "acme", **BUSY)
    with pytest.raises(Refusal, match=r"quotas\.tenant\.sandboxes"):
        await start(each[1], "acme")
    await start(each[1], "another")


async def test_slots_go_with_a_gateways_lease_and_come_back_when_it_joins_again(gateways):
    one, other, _ = gateways
    await one.slots.add("first", "acme", "ann")
    assert await other.slots.add("second", "acme", "ann") == (1, 1)
    await one.join_again()
    assert await other.slots.add("second", "acme", "ann") == (0, 0)
    await one.slots.mend()
    assert await other.slots.add("third", "acme", "bob") == (1, 0)


def post(client, path, **body):
    """On a busy machine, the other gateway may not make room within the first try."""
    return until(lambda: (r := client.post(path, json=body)).status_code != 429 and r).json()


def start_for(client, user):
    return f"/v1/conversations/{post(client, '/v1/conversations', user=user)['id']}"


def users_in(reply):
    return sorted(row["user"] for row in reply.json()["conversations"])


def test_quotas_ps_and_usage_cover_all_gateways(stores, tmp_path):
    from tests.replicas.bed import Bed

    settings = {"quotas.user.sandboxes": 1, "quotas.user.stored_bytes": "3MiB"}
    settings["replicas.lease_seconds"] = 40  # so that the paused gateway stays one of them
    with (
        Bed(stores, tmp_path, 2, profile={"pool": 0}, **settings) as bed,
        bed.gateways[0].client() as one,
        bed.gateways[1].client() as other,
    ):
        old = start_for(one, "ann")
        assert one.put(f"{old}/inputs/a", content=bytes(2 << 20)).status_code == 201
        run(one, old, "x = 42")
        new, _ = start_for(other, "ann"), start_for(one, "bob")
        refused = other.put(f"{new}/inputs/b", content=bytes(2 << 20))
        assert refusal(refused) == (429, "storage_quota")
        # A gateway learns of the others when it renews its lease.
        until(lambda: users_in(other.get("/v1/ps")) == ["ann", "bob"])
        run(other, new, "1")
        assert post(other, f"{old}/cells", code="x")["value"] == "42"
        [ann] = other.get("/v1/usage?by=user&user=ann").json()["usage"]
        assert ann["cells"] == 3 and 2 << 20 < ann["stored_bytes"] < 3 << 20

        bed.gateways[0].pause()
        assert other.get("/v1/ps").json()["unanswered"] == [bed.gateways[0].url]
        assert refusal(other.get("/v1/ps?format=csv")) == (503, "gateway_unreachable")
