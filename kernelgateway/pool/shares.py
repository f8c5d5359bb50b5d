"""Who gets a sandbox when they are scarce.

There are `max_sandboxes` slots, and a conversation holds one for as long as it has a sandbox. When
there is no slot for it, another conversation goes to sleep, and its slot passes straight to the one
that asked. So nobody else can take it in between.
"""

import asyncio
import contextlib
import random
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

from kernelgateway import metrics
from kernelgateway.background import Chore
from kernelgateway.errors import TooMany
from kernelgateway.pool.pool import Full, all_in_use
from kernelgateway.pool.processors import Processors
from kernelgateway.record.shared.slots import SlotTable
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.settings import Settings

# Where there are other tenants, one may take this part of the sandboxes or of the disk.
LARGEST_PART = 0.9
# A sandbox that has been idle for this long makes room for anybody.
LONG_IDLE_SECONDS = 30.0
# How long a request waits for another conversation to finish its work and save its variables.
_HANDOVER_SECONDS = 45.0
# How long it waits for a slot of its own tenant on another gateway, and how often that one looks.
_ELSEWHERE_SECONDS = 5.0
_MENDING_SECONDS = 0.5


class OverSandboxQuota(Full):
    """The caller's own sandboxes are in the way. To the conversation it is as any `Full`."""

    status = TooMany.status
    # How many of those are on other gateways, and whose quota it is if not the tenant's.
    elsewhere = 0
    user: str | None = None


class Holder(Protocol):
    """A conversation that has a slot."""

    slot: "SandboxSlot"

    @property
    def requests(self) -> int:
        """How many are running or queued."""

    @property
    def idle_seconds(self) -> float:
        """Since its last request ended."""

    @property
    def has_run_a_cell(self) -> bool: ...

    @property
    def waits_for_a_store(self) -> bool:
        """It has variables that cannot be saved until a store is back."""

    @property
    def is_interrupted(self) -> bool: ...

    def make_room(self) -> None:
        """After the queued work, if the slot `is_wanted` still, sleep or else `keep` it."""

    async def sleep_in_own_turn(self) -> None:
        """Sleep now, before the work whose turn it is. That work then wakes it."""


@dataclass(eq=False)
class SandboxSlot:
    tenant: str
    user: str | None
    # Without one, the slot cannot be taken away.
    holder: Holder | None = None
    # Set while the slot is held: since when, and its sandbox once that has started.
    since: float | None = None
    supervisor: SupervisorClient | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def can_sleep(self) -> bool:
        return bool(self.since is not None and self.holder and not self.holder.waits_for_a_store)


async def _no_other_tenants(tenant: str) -> bool:
    return False


class Shares:
    def __init__(self, settings: Settings, table: SlotTable | None = None) -> None:
        """One of several gateways has a `table`, which holds the slots of all."""
        self._settings, self._table = settings, table
        # It has the slots that wait for a handover, and not those that are handed over.
        self._slots: set[SandboxSlot] = set()
        self._handovers: dict[SandboxSlot, asyncio.Event] = {}
        self._asking = 0
        self._processors = Processors(self._sandboxes_by_tenant)
        # Whether a tenant other than this one has a token. It is asked only near a limit.
        self.has_other_tenants: Callable[[str], Awaitable[bool]] = _no_other_tenants

    async def take(self, slot: SandboxSlot, *, is_new: bool = False) -> None:
        """Raises `Full`. The taker calls `release`."""
        deadline = None
        while True:
            try:
                return await self._try(slot, is_new)
            except Full as refusal:
                is_overdue = deadline is not None and time.monotonic() > deadline
                if is_overdue or not (
                    self._table and isinstance(refusal, OverSandboxQuota) and refusal.elsewhere
                ):
                    metrics.QUOTAS.labels(refusal.code).inc()
                    raise
                if deadline is None:
                    deadline = time.monotonic() + _ELSEWHERE_SECONDS
                    await self._table.want(slot.tenant, refusal.user)
            # At random, so that two gateways which race for one place do not meet again.
            await asyncio.sleep(random.uniform(0.5, 1) * _MENDING_SECONDS)

    def keep_in_step(self) -> asyncio.Task[None]:
        """For one of several gateways: mends its rows, and gives up the slots that others want."""

        async def mend() -> None:
            assert self._table
            for ids in await self._table.mend():
                among = [slot for slot in self._slots if slot.id in ids]
                if among and (chosen := self._choose(among[0].tenant, among, at_a_quota=True)):
                    self._ask_to_sleep(chosen)

        return Chore("count the sandboxes of all gateways").repeat(mend, _MENDING_SECONDS)

    async def _try(self, slot: SandboxSlot, is_new: bool) -> None:
        self._asking += 1
        try:
            while not await self._find_a_place(slot, is_new):
                pass
        except BaseException:
            self.release(slot)
            raise
        finally:
            self._asking -= 1

    async def _find_a_place(self, slot: SandboxSlot, is_new: bool) -> bool:
        """False if a conversation went to sleep, and all must be counted again."""
        settings, tenant = self._settings, slot.tenant
        largest_share = max(1, int(settings.max_sandboxes * LARGEST_PART))
        is_near = settings.max_sandboxes > 1 and len(self._slots) + self._asking > largest_share
        is_shared = is_near and await self.has_other_tenants(tenant)
        tenant_elsewhere = user_elsewhere = 0
        if self._table:
            tenant_elsewhere, user_elsewhere = await self._table.add(slot.id, tenant, slot.user)

        # Nothing is awaited from here until the slot is counted.
        quotas = settings.quotas.for_tenant(tenant)
        of_tenant = [each for each in self._slots if each.tenant == tenant]
        of_user = [each for each in of_tenant if each.user == slot.user]
        if is_new and len(of_tenant) + tenant_elsewhere >= settings.max_conversations:
            if await self.put_longest_idle_to_sleep(of_tenant):
                return False
            message = (
                f"A tenant may have {settings.max_conversations} conversations awake, and all of"
                " them are at work. Try again soon."
            )
            refusal = OverSandboxQuota("too_many_conversations", message)
            refusal.elsewhere = tenant_elsewhere
            raise refusal
        if slot.user and (most := quotas.user.sandboxes) and len(of_user) + user_elsewhere >= most:
            refusal = _over(f"The user {slot.user!r}", most, "quotas.user.sandboxes")
            refusal.elsewhere, refusal.user = user_elsewhere, slot.user
            await self._take_over(slot, of_user, refusal)
        elif (most := quotas.tenant.sandboxes) and len(of_tenant) + tenant_elsewhere >= most:
            refusal = _over(f"The tenant {tenant!r}", most, "quotas.tenant.sandboxes")
            refusal.elsewhere = tenant_elsewhere
            await self._take_over(slot, of_tenant, refusal)
        elif is_shared and len(of_tenant) >= largest_share:
            refusal = _over(f"The tenant {tenant!r}", largest_share, "its share of max_sandboxes")
            await self._take_over(slot, of_tenant, refusal)
        elif len(self._slots) >= settings.max_sandboxes:
            await self._take_over(slot, self._slots, all_in_use(settings.max_sandboxes))
        else:
            self._slots.add(slot)
        slot.since = time.monotonic()
        if len(of_tenant) + 1 < len(self._slots):
            self._processors.start_sharing()
        return True

    def release(self, slot: SandboxSlot) -> None:
        slot.since = slot.supervisor = None
        self._slots.discard(slot)
        if self._table:
            self._table.remove(slot.id)
        if handover := self._handovers.pop(slot, None):
            handover.set()

    def keep(self, slot: SandboxSlot) -> None:
        """Its holder cannot sleep after all. The one that waits for it is refused."""
        if handover := self._handovers.pop(slot, None):
            self._slots.add(slot)
            handover.set()

    def is_wanted(self, slot: SandboxSlot) -> bool:
        return slot in self._handovers

    async def put_longest_idle_to_sleep(
        self, among: Collection[SandboxSlot] | None = None, *, idle_for: float = 0
    ) -> bool:
        """Of all, or `among` these. Gives whether one has gone to sleep."""
        holders = self._able_to_sleep(self._slots if among is None else among)
        idle = [each for each in holders if not each.requests and each.idle_seconds >= idle_for]
        longest = max(idle, key=lambda each: each.idle_seconds, default=None)
        return longest is not None and await self._put_to_sleep(longest)

    def _able_to_sleep(self, among: Collection[SandboxSlot]) -> list[Holder]:
        able = (slot for slot in among if slot.can_sleep and not self.is_wanted(slot))
        return [slot.holder for slot in able if slot.holder]

    async def _take_over(
        self, slot: SandboxSlot, among: Collection[SandboxSlot], refusal: Full
    ) -> None:
        at_a_quota = isinstance(refusal, OverSandboxQuota)
        if (chosen := self._choose(slot.tenant, among, at_a_quota)) is None:
            raise refusal
        self._slots.remove(chosen.slot)
        self._slots.add(slot)
        self._processors.start_sharing()
        if not await self._put_to_sleep(chosen):
            raise refusal

    async def _put_to_sleep(self, holder: Holder) -> bool:
        """False if its holder has kept it, or took too long."""
        slot = holder.slot
        held_since, handover = slot.since, self._ask_to_sleep(holder)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HANDOVER_SECONDS):
                    await handover.wait()
        finally:
            if self._handovers.get(slot) is handover:
                self.keep(slot)
        return slot.since != held_since

    def _ask_to_sleep(self, holder: Holder) -> asyncio.Event:
        handover = self._handovers[holder.slot] = asyncio.Event()
        holder.make_room()
        return handover

    def _choose(
        self, tenant: str, among: Collection[SandboxSlot], at_a_quota: bool
    ) -> Holder | None:
        """The longest idle of those that may be asked to sleep, or else a busy one."""
        held = Counter(slot.tenant for slot in self._slots)

        def has_too_many(slot: SandboxSlot) -> bool:
            """Its tenant would have no fewer than the one that asks, even without this slot."""
            return held[slot.tenant] > held[tenant] + 1

        def may_sleep(holder: Holder) -> bool:
            if holder.idle_seconds >= LONG_IDLE_SECONDS or has_too_many(holder.slot):
                return True
            # One that has run no cell yet has only just asked for its sandbox.
            if not holder.has_run_a_cell:
                return False
            if holder.slot.tenant == tenant:
                return at_a_quota or held[tenant] > 1
            return held[holder.slot.tenant] > held[tenant]

        holders = self._able_to_sleep(among)
        if idle := [each for each in holders if not each.requests and may_sleep(each)]:
            return max(idle, key=lambda each: each.idle_seconds)
        busy = [each for each in holders if has_too_many(each.slot)]
        return min(busy, key=lambda each: (each.requests, -each.idle_seconds), default=None)

    def _sandboxes_by_tenant(self) -> Collection[list[SupervisorClient]]:
        found: dict[str, list[SupervisorClient]] = {}
        for slot in self._slots | self._handovers.keys():
            sandboxes = found.setdefault(slot.tenant, [])
            if slot.supervisor and slot.supervisor.alive:
                sandboxes.append(slot.supervisor)
        return found.values()


def _over(who: str, most: int, setting: str) -> OverSandboxQuota:
    message = (
        f"{who} has reached its quota of live sandboxes, which is {most} ({setting}), and none of"
        " them can sleep now. End a conversation, or try again soon."
    )
    return OverSandboxQuota("sandbox_quota", message)
