"""A conversation does one thing at a time, in the order of asking."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kernelgateway.errors import TooMany

T = TypeVar("T")


class Turns:
    """Work runs in a task of its own, so a caller that goes away cancels nothing."""

    def __init__(self, limit: int, on_empty: Callable[[], None]) -> None:
        """`on_empty` is called each time that the last waiting work has finished."""
        self._limit = limit
        self._on_empty = on_empty
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def check_room(self) -> None:
        if len(self._tasks) > self._limit:
            message = f"This conversation already has {self._limit} requests waiting."
            raise TooMany("queue_full", message)

    def start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def in_turn() -> T:
            async with self._lock:
                return await work()

        def done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # or asyncio would log an error whose caller has gone away
            if not self._tasks:
                self._on_empty()

        self._cancel_timer()
        task = asyncio.create_task(in_turn())
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def start_after(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Start `work` after that long, unless other work arrives first."""
        self._cancel_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.start, work)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
