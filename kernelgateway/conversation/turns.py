"""A conversation does one thing at a time, in the order of asking."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kernelgateway.errors import TooMany

T = TypeVar("T")


class Turns:
    """Work runs in a task of its own, so a caller that goes away cancels nothing."""

    def __init__(self, limit: int, idle_seconds: float, on_idle: Callable[[], Awaitable[None]]):
        self._limit = limit
        self._idle_seconds = idle_seconds
        self._on_idle = on_idle
        self._idles = True
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def never_idle(self) -> None:
        self._idles = False

    def check_room(self) -> None:
        if len(self._tasks) > self._limit:
            message = f"This conversation already has {self._limit} requests waiting."
            raise TooMany("queue_full", message)

    def start(self, work: Callable[[], Awaitable[T]], *, then_idle: bool = True) -> asyncio.Task[T]:
        async def in_turn() -> T:
            async with self._lock:
                return await work()

        def done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # whoever still waits gets it; nobody else need hear
            if then_idle and self._idles and not self._tasks:
                self._timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._idle)

        if self._timer:
            self._timer.cancel()
            self._timer = None
        task = asyncio.create_task(in_turn())
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    async def take(self, work: Callable[[], Awaitable[T]], *, then_idle: bool = True) -> T:
        return await asyncio.shield(self.start(work, then_idle=then_idle))

    def _idle(self) -> None:
        self.start(self._on_idle, then_idle=False)
