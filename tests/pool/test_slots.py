"""Who gets a sandbox, driven without any."""

import asyncio
from dataclasses import dataclass

import pytest

from kernelgateway.errors import Refusal
from kernelgateway.pool import shares as module
from kernelgateway.pool.shares import SandboxSlot, Shares
from kernelgateway.settings import Settings


@dataclass
class Chat:
    shares: Shares
    slot: SandboxSlot
    idle_seconds: float = 1
    requests: int = 0
    has_run_a_cell: bool = True
    waits_for_a_store: bool = False

    def make_room(self):
        if not self.requests:
            self.shares.release(self.slot)


async def start(shares, tenant, user=None, **state):
    chat = Chat(shares, SandboxSlot(tenant, user), **state)
    chat.slot.holder = chat
    await shares.take(chat.slot, is_new=True)
    return chat


FRESH, BUSY = {"has_run_a_cell": False}, {"requests": 1}
UNSAVED = {"waits_for_a_store": True}


@pytest.mark.parametrize(
    ("taken", "asker", "sleeper"),
    [
        pytest.param([("a", 2), ("a", 9), ("a", 5)], "b", 1, id="the longest idle"),
        pytest.param([("a", 2), ("a", 9, BUSY)], "b", 0, id="an idle one before a busy one"),
        pytest.param([("a", 2), ("a", 1), ("b", 9)], "a", 0, id="a flood displaces its own"),
        pytest.param([("a", 2), ("a", 1), ("b", 99)], "a", 2, id="long idle makes room for any"),
        pytest.param([("a", 2, FRESH), ("a", 1, FRESH)], "b", 0, id="a hoard of unused ones"),
        pytest.param([("a", 2, FRESH), ("a", 1, FRESH)], "a", None, id="just asked for"),
        pytest.param([("a", 2, BUSY), ("b", 1, BUSY)], "c", None, id="all busy and even"),
        pytest.param([("a", 2)], "a", None, id="a tenant's only one"),
        pytest.param([("a", 99, UNSAVED), ("a", 1)], "b", 1, id="not one that cannot save"),
        pytest.param([("a", 2, UNSAVED), ("a", 1, UNSAVED)], "b", None, id="none can save"),
    ],
)
async def test_who_sleeps_when_all_are_in_use(taken, asker, sleeper):
    shares = Shares(Settings(max_sandboxes=len(taken)))
    chats = [await start(shares, t, idle_seconds=idle, **dict(*more)) for t, idle, *more in taken]
    if sleeper is None:
        with pytest.raises(Refusal, match=f"All {len(taken)} sandboxes are in use"):
            await start(shares, asker)
    else:
        await start(shares, asker)
    asleep = [number for number, chat in enumerate(chats) if chat.slot.since is None]
    assert asleep == ([] if sleeper is None else [sleeper])


async def test_a_slot_of_a_busy_tenant_goes_to_the_one_that_waited_for_it():
    shares = Shares(Settings(max_sandboxes=2))
    chats = [await start(shares, "a", requests=number) for number in (3, 1)]
    waiting = asyncio.create_task(start(shares, "b"))
    await asyncio.sleep(0)
    assert [shares.is_wanted(chat.slot) for chat in chats] == [False, True]
    shares.release(chats[1].slot)
    with pytest.raises(Refusal, match="in use"):
        await shares.take(chats[1].slot)
    assert (await waiting).slot.since


async def test_a_wait_that_runs_out_leaves_all_as_it_was(monkeypatch):
    monkeypatch.setattr(module, "_HANDOVER_SECONDS", 0.01)
    shares = Shares(Settings(max_sandboxes=2))
    chats = [await start(shares, "a", **BUSY) for _ in range(2)]
    with pytest.raises(Refusal, match="in use"):
        await start(shares, "b")
    assert not any(shares.is_wanted(chat.slot) for chat in chats)
    with pytest.raises(Refusal, match="in use"):
        await start(shares, "a")
    shares.release(chats[0].slot)
    await start(shares, "a")


async def test_a_tenant_that_is_alone_may_have_every_sandbox():
    shares = Shares(Settings(max_sandboxes=10))
    assert all([(await start(shares, "a", **BUSY)).slot.since for _ in range(10)])
