"""Whose variables are saved next, driven without a sandbox."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from kernelgateway.conversation.services import Services
from kernelgateway.conversation.variables.sleep import Sleep
from kernelgateway.gateway.replica import Replica
from kernelgateway.pool.shares import SandboxSlot
from kernelgateway.settings import Settings


class Saves:
    """Conversations whose saves last until the test ends them."""

    def __init__(self):
        self.services = Services(
            Settings(), Mock(leases=None), Mock(host_memory=None, new_sandbox_bytes=0), {}
        )
        self.begun, self.tasks = asyncio.Queue(), []

    async def save(self, tenant):
        self.tasks.append(asyncio.current_task())
        self.begun.put_nowait((tenant, ended := asyncio.Event()))
        await ended.wait()

    def sleep(self, tenant):
        profile, slot = self.services.settings.profiles["default"], SandboxSlot(tenant, None)
        workspace = Mock(services=self.services, profile=profile, slot=slot, journal=AsyncMock())
        return Sleep(workspace, Mock(waits_for_a_store=False, save=lambda **_: self.save(tenant)))

    def start(self, *work):
        self.tasks += map(asyncio.create_task, work)

    async def next(self, count=1):
        """The tenants of the next saves to begin, and the events that end those."""
        async with asyncio.timeout(30):
            tenants, ends = zip(*[await self.begun.get() for _ in range(count)], strict=True)
        return "".join(tenants), ends


@pytest.fixture
async def saves():
    yield (saves := Saves())
    for task in saves.tasks:
        task.cancel()
    await asyncio.wait(saves.tasks)


async def test_a_quiet_save_is_not_skipped_for_another_tenants_slow_ones(saves):
    saves.start(*(saves.sleep("a").at_a_stop() for _ in range(9)))
    assert (await saves.next(4))[0] == "aaaa" and saves.begun.empty()
    assert not await saves.sleep("a")._save()
    saves.start(saves.sleep("b")._save())
    assert (await saves.next())[0] == "b"


async def test_at_a_stop_a_tenants_saves_do_not_wait_for_all_of_anothers(saves):
    saves.start(*(saves.sleep(tenant).at_a_stop() for tenant in "aaaaaaaabbb"))
    tenants, ends = await saves.next(5)
    assert tenants == "aaaab"
    ends[0].set(), ends[1].set()
    assert (await saves.next())[0] == "b"


async def test_many_tenants_do_not_all_save_at_once(saves):
    saves.start(*(saves.sleep(tenant).at_a_stop() for tenant in "aabcdefg"))
    tenants, ends = await saves.next(6)
    assert tenants == "aabcde" and saves.begun.empty()
    ends[0].set()
    assert (await saves.next())[0] == "f"


async def test_a_leaving_gateway_hands_over_the_conversations_of_each_tenant_in_turn(saves):
    settings = SimpleNamespace(replicas=Mock(), shutdown_seconds=600)
    replica = Replica(Mock(settings=settings), AsyncMock())
    chats = [
        Mock(id=str(number), tenant=tenant, busy=False, users=(), journal=Mock(lease=None))
        for number, tenant in enumerate("aaaaaabbbcde")
    ]
    for chat in chats:
        chat.hand_over = lambda tenant=chat.tenant: saves.save(tenant)
        replica._conversations[chat.id], replica._last_used[chat.id] = chat, 0
    saves.start(replica.drain())
    tenants, ends = await saves.next(4)
    assert tenants == "abcd"
    for expected in "ebba":
        ends[1 if len(ends) > 1 else 0].set()
        tenant, ends = await saves.next()
        assert tenant == expected
