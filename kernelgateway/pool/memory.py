"""Keeps sandboxes within the host's real memory.

A paused sandbox cannot grow, so it counts with what it really holds. One that works can grow to its
profile's limits, so each request reserves that much before it begins. If the reservation does not
fit, room is made in this order:

1. the longest-idle conversation sleeps;
2. the request waits for running ones to end;
3. warm sandboxes are removed;
4. conversations that wait behind it sleep, and are woken when their turn comes.

A request that has the gateway to itself runs even if its limits do not fit, since few cells reach
them and nothing more can be freed.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from kernelgateway import metrics
from kernelgateway.pool.pool import Full, Pool
from kernelgateway.pool.shares import LONG_IDLE_SECONDS, SandboxSlot, Shares
from kernelgateway.settings import Limits

log = logging.getLogger(__name__)

# After this long a request that still has no room is refused.
_WAIT_SECONDS = 45.0
# Most cells end within this time, and waiting for them costs less than a sleep.
_SHORT_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.02
# After warm sandboxes had to go, the pool stays empty for this long.
_NO_REFILL_SECONDS = 60.0


@dataclass(eq=False)
class _Request:
    slot: SandboxSlot
    limits: Limits
    since: float = field(default_factory=time.monotonic)
    must_sleep: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Memory:
    def __init__(self, pool: Pool, shares: Shares) -> None:
        self._pool, self._shares = pool, shares
        self._reserved: dict[SandboxSlot, int] = {}
        self._waiting: list[_Request] = []
        self._admitting: asyncio.Task[None] | None = None
        self._refill_after = 0.0
        self._has_warned = False
        pool.has_memory_for_a_warm_one = self._has_room_for_a_warm_one

    @contextlib.asynccontextmanager
    async def reserve(self, slot: SandboxSlot, limits: Limits) -> AsyncIterator[None]:
        """Waits for room, and raises `Full` if none comes. Use it in the conversation's turn."""
        try:
            if self._waiting or not self._fits(self._needed(slot, limits)):
                await self._wait(_Request(slot, limits))
            self._reserved[slot] = self._needed(slot, limits)
            yield
        finally:
            self._reserved.pop(slot, None)

    @contextlib.contextmanager
    def reserve_if_free(self, slot: SandboxSlot, limits: Limits) -> Iterator[bool]:
        """For work that can be put off. Gives whether it may run now."""
        size = self._needed(slot, limits)
        if may_run := not self._waiting and (not self._reserved or self._fits(size)):
            self._reserved[slot] = size
        try:
            yield may_run
        finally:
            self._reserved.pop(slot, None)

    async def keep_margin(self) -> None:
        """Idle conversations also sleep when other programs of the host take the memory."""
        while not self._waiting and (host := self._pool.host_memory) and host.spare_bytes() < 0:
            if self._pool.is_removing:
                await asyncio.sleep(_POLL_SECONDS)
            elif not await self._shares.put_longest_idle_to_sleep():
                return

    def _needed(self, slot: SandboxSlot, limits: Limits) -> int:
        start = 0 if slot.supervisor else self._pool.new_sandbox_bytes
        return start + limits.memory_bytes + limits.rollback_bytes

    def _fits(self, size: int) -> bool:
        host = self._pool.host_memory
        return host is None or size + sum(self._reserved.values()) <= host.spare_bytes()

    def _has_room_for_a_warm_one(self) -> bool:
        return time.monotonic() >= self._refill_after and self._fits(self._pool.new_sandbox_bytes)

    async def _wait(self, request: _Request) -> None:
        """An interrupt ends the wait, since the cell will then not run."""
        holder = request.slot.holder
        self._waiting.append(request)
        if self._admitting is None or self._admitting.done():
            self._admitting = asyncio.create_task(self._admit_all())
        try:
            while request in self._waiting and not (holder and holder.is_interrupted):
                if holder and request.must_sleep:
                    await holder.sleep_in_own_turn()
                    request.must_sleep = False
                elif time.monotonic() > request.since + _WAIT_SECONDS:
                    metrics.QUOTAS.labels("too_many_sandboxes").inc()
                    message = "The gateway's memory is all in use. Try again soon."
                    raise Full("too_many_sandboxes", message)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.25):
                        await request.changed.wait()
                request.changed.clear()
        finally:
            if request in self._waiting:
                self._waiting.remove(request)

    async def _admit_all(self) -> None:
        """First the tenant that has the fewest running, and within it the earliest request."""
        while self._waiting:
            running = Counter(slot.tenant for slot in self._reserved)
            request = min(self._waiting, key=lambda each: running[each.slot.tenant])
            size = self._needed(request.slot, request.limits)
            is_sleeping = any(each.must_sleep for each in self._waiting)
            if is_sleeping or not (self._fits(size) or await self._make_room(request)):
                await asyncio.sleep(_POLL_SECONDS)
            elif request in self._waiting:
                self._waiting.remove(request)
                self._reserved[request.slot] = size
                request.changed.set()

    async def _make_room(self, request: _Request) -> bool:
        """Takes the next of the steps above. True if none is left, and the request may run."""
        if self._pool.is_removing:
            return False
        if self._reserved:
            if time.monotonic() > request.since + _SHORT_WAIT_SECONDS:
                await self._shares.put_longest_idle_to_sleep(idle_for=LONG_IDLE_SECONDS)
            return False
        if await self._shares.put_longest_idle_to_sleep():
            return False
        if self._pool.remove_a_warm_one():
            self._refill_after = time.monotonic() + _NO_REFILL_SECONDS
            return False
        for other in reversed(self._waiting):
            if other is not request and other.slot.can_sleep:
                other.must_sleep = True
                other.changed.set()
                return False
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The free memory is less than a profile's memory_bytes and rollback_bytes, so its"
                " conversations are awake one at a time, and Linux may kill a cell within its limit"
            )
        return bool(request.slot.supervisor) or self._fits(self._pool.new_sandbox_bytes)
