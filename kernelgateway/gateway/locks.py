"""One lock for each key, kept only while a task holds it or waits for it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Hashable


class Locks:
    def __init__(self) -> None:
        self._locks: dict[Hashable, asyncio.Lock] = {}
        self._tasks: Counter[Hashable] = Counter()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._locks

    def __len__(self) -> int:
        return len(self._locks)

    @contextlib.asynccontextmanager
    async def holding(self, key: Hashable) -> AsyncIterator[None]:
        self._tasks[key] += 1
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                yield
        finally:
            self._tasks[key] -= 1
            if not self._tasks[key]:
                del self._tasks[key], self._locks[key]
