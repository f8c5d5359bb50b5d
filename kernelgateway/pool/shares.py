"""Who gets a sandbox when they are scarce.

There are `max_sandboxes` seats, and a conversation holds one for as long as it has a sandbox. When
there is no seat for it, another conversation goes to sleep, and its seat passes straight to the one
that asked. So nobody else can take it in between.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from kernelgateway import metrics
from kernelgateway.errors import TooMany
from kernelgateway.pool.pool import Full, all_in_use
from kernelgateway.pool.processors import Processors
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.settings import Settings

# Where there are other tenants, one may take this part of the sandboxes or of the disk.
LARGEST_PART = 0.9
# A sandbox that has been idle for this long makes room for anybody.
LONG_IDLE_SECONDS = 30.0
# How long a request waits for another conversation to finish its work and save its variables.
_HANDOVER_SECONDS = 45.0


class OverSandboxQuota(Full):
    """The caller's own sandboxes are in the way. To the conversation it is as any `Full`."""

    status = TooMany.status


class Holder(Protocol):
    """A conversation that has a seat."""

    @property
    def requests(self) -> int:
        """How many are running or queued."""

    @property
    def idle_seconds(self) -> float:
        """Since its last request ended."""

    @property
    def has_run_a_cell(self) -> bool: ...

    def make_room(self) -> None:
        """After the queued work, sleep if the seat `is_wanted` still."""


@dataclass(eq=False)
class Seat:
    tenant: str
    user: str | None
    # Without one, the seat cannot be taken away.
    holder: Holder | None = None
    # Set while the seat is held: since when, and its sandbox once that has started.
    since: float | None = None
    supervisor: SupervisorClient | None = None


async def _none_elsewhere(tenant: str, user: str | None) -> tuple[int, int]:
    return 0, 0


async def _no_other_tenants(tenant: str) -> bool:
    return False


class Shares:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # It has the seats that wait for a handover, and not those that are handed over.
        self._seats: set[Seat] = set()
        self._handovers: dict[Seat, asyncio.Event] = {}
        self._processors = Processors(self._sandboxes_by_tenant)
        # The live sandboxes of a tenant, and of a user in it, on other gateways.
        self.count_elsewhere: Callable[[str, str | None], Awaitable[tuple[int, int]]]
        self.count_elsewhere = _none_elsewhere
        # Whether a tenant other than this one has a token. It is asked only near a limit.
        self.has_other_tenants: Callable[[str], Awaitable[bool]] = _no_other_tenants

    async def take(self, seat: Seat, *, is_new: bool = False) -> None:
        """Raises `Full`, or `TooMany` for a new conversation. The taker calls `release`."""
        settings, tenant = self._settings, seat.tenant
        tenant_elsewhere, user_elsewhere = await self.count_elsewhere(tenant, seat.user)
        largest_share = max(1, int(settings.max_sandboxes * LARGEST_PART))
        is_shared = settings.max_sandboxes > 1 and await self._is_shared(tenant, largest_share)

        # Nothing is awaited from here until the seat is counted.
        quotas = settings.quotas.for_tenant(tenant)
        of_tenant = self._seats_of(tenant)
        of_user = [each for each in of_tenant if each.user == seat.user]
        if is_new and len(of_tenant) + tenant_elsewhere >= settings.max_conversations:
            message = (
                f"A tenant may have {settings.max_conversations} conversations awake. End one, or"
                " wait until one sleeps."
            )
            raise TooMany("too_many_conversations", message)
        if seat.user and (most := quotas.user.sandboxes) and len(of_user) + user_elsewhere >= most:
            refusal = _over(f"The user {seat.user!r}", most, "quotas.user.sandboxes")
            await self._take_over(seat, of_user, refusal)
        elif (most := quotas.tenant.sandboxes) and len(of_tenant) + tenant_elsewhere >= most:
            refusal = _over(f"The tenant {tenant!r}", most, "quotas.tenant.sandboxes")
            await self._take_over(seat, of_tenant, refusal)
        elif is_shared and len(of_tenant) >= largest_share:
            refusal = _over(f"The tenant {tenant!r}", largest_share, "its share of max_sandboxes")
            await self._take_over(seat, of_tenant, refusal)
        elif len(self._seats) >= settings.max_sandboxes:
            await self._take_over(seat, self._seats, all_in_use(settings.max_sandboxes))
        else:
            self._seats.add(seat)
        seat.since = time.monotonic()
        if len(of_tenant) + 1 < len(self._seats):
            self._processors.start_sharing()

    def release(self, seat: Seat) -> None:
        seat.since = seat.supervisor = None
        self._seats.discard(seat)
        if handover := self._handovers.pop(seat, None):
            handover.set()

    def is_wanted(self, seat: Seat) -> bool:
        return seat in self._handovers

    def _seats_of(self, tenant: str) -> list[Seat]:
        return [seat for seat in self._seats if seat.tenant == tenant]

    async def _is_shared(self, tenant: str, largest_share: int) -> bool:
        return len(self._seats) >= largest_share and await self.has_other_tenants(tenant)

    async def _take_over(self, seat: Seat, among: Collection[Seat], refusal: Full) -> None:
        if (
            chosen := self._choose(seat.tenant, among, isinstance(refusal, OverSandboxQuota))
        ) is None:
            metrics.QUOTAS.labels(refusal.code).inc()
            raise refusal
        given_up, holder = chosen
        self._seats.remove(given_up)
        self._seats.add(seat)
        self._processors.start_sharing()
        handover = self._handovers[given_up] = asyncio.Event()
        holder.make_room()
        try:
            await asyncio.wait_for(handover.wait(), _HANDOVER_SECONDS)
        except BaseException as error:
            if self._handovers.get(given_up) is handover:
                del self._handovers[given_up]
                self._seats.add(given_up)
            self._seats.discard(seat)
            raise refusal if isinstance(error, TimeoutError) else error from None

    def _choose(
        self, tenant: str, among: Collection[Seat], at_a_quota: bool
    ) -> tuple[Seat, Holder] | None:
        """The longest idle of those that may be asked to sleep, or else a busy one."""
        held = Counter(seat.tenant for seat in self._seats)

        def has_too_many(seat: Seat) -> bool:
            """Its tenant would have no fewer than the one that asks, even without this seat."""
            return held[seat.tenant] > held[tenant] + 1

        def may_sleep(seat: Seat, holder: Holder) -> bool:
            if holder.idle_seconds >= LONG_IDLE_SECONDS or has_too_many(seat):
                return True
            # One that has run no cell yet has only just asked for its sandbox.
            if not holder.has_run_a_cell:
                return False
            if seat.tenant == tenant:
                return at_a_quota or held[tenant] > 1
            return held[seat.tenant] > held[tenant]

        holders = [(seat, seat.holder) for seat in among if seat.holder and seat.since is not None]
        if idle := [
            (s, holder) for s, holder in holders if not holder.requests and may_sleep(s, holder)
        ]:
            return max(idle, key=lambda pair: pair[1].idle_seconds)
        busy = [(seat, holder) for seat, holder in holders if has_too_many(seat)]
        return min(busy, key=lambda pair: (pair[1].requests, -pair[1].idle_seconds), default=None)

    def _sandboxes_by_tenant(self) -> Collection[list[SupervisorClient]]:
        found: dict[str, list[SupervisorClient]] = {}
        for seat in (*self._seats, *self._handovers):
            sandboxes = found.setdefault(seat.tenant, [])
            if seat.supervisor and seat.supervisor.alive:
                sandboxes.append(seat.supervisor)
        return found.values()


def _over(who: str, most: int, setting: str) -> OverSandboxQuota:
    message = (
        f"{who} has reached its quota of live sandboxes, which is {most} ({setting}), and none of"
        " them can sleep now. End a conversation, or try again soon."
    )
    return OverSandboxQuota("sandbox_quota", message)
