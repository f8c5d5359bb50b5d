"""Queues in which tenants take turns: for the checks of large cells, and for saves."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

from kernelgateway.errors import TooMany


class FairQueue:
    """Lets `places` jobs run at once, and one for each tenant.

    A tenant whose job has ended goes to the back. So its next job waits for at most one of each
    other tenant, however many they have queued.

    While fewer than `open_places` jobs run, a tenant may start more than one. The tenant with the
    fewest running goes first.
    """

    def __init__(self, places: int, most_waiting: int | None = None, open_places: int = 0) -> None:
        self._places, self._most_waiting, self._open_places = places, most_waiting, open_places
        self._running: Counter[str] = Counter()
        # Tenants in the order of their turns. Running jobs are still the first of their line.
        self._lines: dict[str, deque[asyncio.Event]] = {}

    def has_place_for(self, tenant: str) -> bool:
        places = self._open_places if self._running[tenant] else self._places
        return self._running.total() < places

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str) -> AsyncIterator[None]:
        line = self._lines.setdefault(tenant, deque())
        if self._most_waiting is not None and len(line) > self._most_waiting:
            message = (
                f"The tenant {tenant!r} already has {self._most_waiting} large cells that wait to"
                " be checked (max_queued_checks). Try again soon, or upload data as a file."
            )
            raise TooMany("too_many_checks", message)
        line.append(called := asyncio.Event())
        try:
            self._call_next()
            await called.wait()
            yield
        finally:
            line.remove(called)
            if called.is_set():
                self._running -= Counter([tenant])
                self._lines[tenant] = self._lines.pop(tenant)
            if not line:
                del self._lines[tenant]
            self._call_next()

    def _call_next(self) -> None:
        while ready := [
            tenant
            for tenant, line in self._lines.items()
            if len(line) > self._running[tenant] and self.has_place_for(tenant)
        ]:
            tenant = min(ready, key=lambda each: self._running[each])
            self._lines[tenant][self._running[tenant]].set()
            self._running[tenant] += 1


class CheckQueues:
    """One queue for each size of cell, so that none waits for a far larger one.

    More threads would only compete for the GIL, and more processes for memory.
    """

    PROCESSES = 3

    def __init__(self, most_waiting: int | None = None) -> None:
        # No bound: ordinary cells come here, from all of a tenant's conversations at once.
        self.thread = FairQueue(1)
        self.medium = FairQueue(self.PROCESSES - 1, most_waiting)
        self.large = FairQueue(1, most_waiting)
