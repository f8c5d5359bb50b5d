"""A conversation does one thing at a time, in the order of asking."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kernelgateway.errors import OutcomeUnknown, TooMany

log = logging.getLogger(__name__)
T = TypeVar("T")


class Turns:
    """Work runs in a task of its own, so a caller that goes away cancels nothing."""

    def __init__(
        self, limit: int, on_empty: Callable[[], None], make_way: Callable[[], None]
    ) -> None:
        """`on_empty` is called each time that the last waiting work has finished.

        `make_way` is called when work arrives while work from `start_after` is running.
        """
        self._limit = limit
        self._on_empty = on_empty
        self._make_way = make_way
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._background_task: asyncio.Task[Any] | None = None
        self._last_work = self._turn_began = time.monotonic()

    @property
    def busy(self) -> bool:
        """Work from `start_after` does not make it busy, and does not count toward the limit."""
        return bool(self._tasks)

    @property
    def requests(self) -> int:
        """The work that runs and the work that waits."""
        return len(self._tasks)

    @property
    def turn_seconds(self) -> float:
        return time.monotonic() - self._turn_began

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_work

    def check_room(self) -> None:
        if len(self._tasks) > self._limit:
            message = f"This conversation already has {self._limit} requests waiting."
            raise TooMany("queue_full", message)

    def start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        self._cancel_timer()
        if self._background_task and not self._background_task.done():
            self._make_way()
        task = self._in_turn(work)
        self._tasks.add(task)
        return task

    def start_after(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Start `work` after that long, unless other work arrives first."""

        def start() -> None:
            self._background_task = self._in_turn(work)

        self._cancel_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, start)

    def _in_turn(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def in_turn() -> T:
            async with self._lock:
                self._turn_began = time.monotonic()
                return await work()

        task = asyncio.create_task(in_turn())
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        # Fetching the exception also keeps asyncio from logging an error whose caller has gone
        # away.
        error = None if task.cancelled() else task.exception()
        if task is self._background_task:
            self._background_task = None
            if error and not isinstance(error, OutcomeUnknown):  # another gateway has it now
                log.error("Saving or releasing a sandbox failed", exc_info=error)
        else:
            self._tasks.discard(task)
            self._last_work = time.monotonic()
        if not self._tasks:
            self._on_empty()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
