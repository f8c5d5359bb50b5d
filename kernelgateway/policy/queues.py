"""The queues for the checks of large cells, in which tenants take turns."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from kernelgateway.errors import TooMany


class FairQueue:
    """Lets `places` checks run at once, and one for each tenant.

    A tenant whose check has ended goes to the back. So a check waits for at most one of each other
    tenant, however many they have queued.
    """

    def __init__(self, places: int, most_waiting: int | None = None) -> None:
        self._places, self._most_waiting = places, most_waiting
        self._running: set[str] = set()
        # Tenants in the order of their turns. A running check is still the first of its line.
        self._lines: dict[str, deque[asyncio.Event]] = {}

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
                self._running.remove(tenant)
                self._lines[tenant] = self._lines.pop(tenant)
            if not line:
                del self._lines[tenant]
            self._call_next()

    def _call_next(self) -> None:
        for tenant, line in self._lines.items():
            if len(self._running) < self._places and tenant not in self._running:
                self._running.add(tenant)
                line[0].set()


class CheckQueues:
    """One queue for each size of cell, so that none waits for a far larger one.

    More threads would only compete for the GIL, and more processes for memory.
    """

    PROCESSES = 3

    def __init__(self, most_waiting: int | None = None) -> None:
        self.thread = FairQueue(1)
        self.medium = FairQueue(self.PROCESSES - 1, most_waiting)
        self.large = FairQueue(1, most_waiting)
