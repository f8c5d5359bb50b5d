"""A conversation does one thing at a time, in the order of asking, and only while it is open.

    starting --> open --> ending --> ended
       |          ^---------'          ^      (back to open if the record fails)
       '-------------------------------'      (it got no sandbox)

Any state but `ended` can become `released`. The object is then out of date: the conversation has
moved to another gateway, or has left this one's memory. One that is `elsewhere` can only be read.

Only a `request` can take a sandbox, and none runs once the conversation is ending. The turn that
ends it releases the sandbox, so none outlives it.
"""

import asyncio
import contextlib
import enum
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

from kernelgateway.conversation.services import Services
from kernelgateway.errors import Conflict, OutcomeUnknown, Refusal, TooMany, Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")


class State(enum.Enum):
    starting = enum.auto()  # not on the record yet
    open = enum.auto()
    ending = enum.auto()  # it takes no more work, and its end is not on the record yet
    ended = enum.auto()
    released = enum.auto()
    elsewhere = enum.auto()  # another gateway of this data folder has it, and this never changes


class Turns:
    """Work runs in a task of its own, so a caller that goes away cancels nothing."""

    def __init__(
        self,
        services: Services,
        profile: str,
        state: State,
        after_each: Callable[[], Awaitable[None]],
    ) -> None:
        self.state = state
        # Set by `interrupt`, until the next turn begins.
        self.interrupted = False
        # Called each time that the last waiting work has finished.
        self.on_idle: Callable[[], None] = lambda: None
        # Each request runs within it.
        self.reserve_memory: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
        self._after_each = after_each
        self._services = services
        self._profile = profile
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._background_task: asyncio.Task[Any] | None = None
        self._stop_running_code: Callable[[], None] | None = None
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

    def check_is_here(self) -> None:
        if self.state is State.elsewhere:
            message = (
                "Another gateway on this data folder, such as a program's embedded one, has this "
                "conversation. Here it can only be read, forked or purged."
            )
            raise Conflict("conversation_elsewhere", message)
        if self.state is State.released:
            message = "This conversation has moved to another gateway. Send the request again."
            raise Unavailable("conversation_moved", message)

    def check_open(self) -> None:
        self.check_is_here()
        if self.state in (State.ending, State.ended):
            raise Conflict("conversation_ended", "This conversation has ended.")
        if self._services.stopping:
            raise Unavailable("shutting_down", "The gateway is shutting down. Try again soon.")
        if self._profile not in self._services.settings.profiles:
            message = f"The profile {self._profile!r} is no longer in the gateway's settings."
            raise Conflict("profile_removed", message)

    def check_room(self) -> None:
        if len(self._tasks) > (limit := self._services.settings.max_queued_cells):
            raise TooMany("queue_full", f"This conversation already has {limit} requests waiting.")

    async def run(self, work: Callable[[], Awaitable[T]], *, needs_memory: bool = True) -> T:
        """A `request` that needs room in the queue, and is waited for."""
        self.check_room()
        return await asyncio.shield(self.request(work, needs_memory=needs_memory))

    def request(
        self,
        work: Callable[[], Awaitable[T]],
        on_refusal: Callable[[Refusal], None] = lambda _: None,
        *,
        needs_memory: bool = True,
    ) -> asyncio.Task[T]:
        """Queue `work`. The conversation must be open now, and again when it can begin.

        Otherwise this call raises, or the task does. The task first calls `on_refusal` in its turn.
        """

        async def if_still_open() -> T:
            async with contextlib.AsyncExitStack() as reserved:
                try:
                    self.check_open()
                    if needs_memory:
                        await reserved.enter_async_context(self.reserve_memory())
                        self.check_open()
                except Refusal as refusal:
                    on_refusal(refusal)
                    raise
                return await work()

        self.check_open()
        return self.start(if_still_open)

    def start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        """Queue the gateway's own work, in any state. Work from `start_after` gives way to it."""
        self._cancel_timer()
        if self._background_task and not self._background_task.done():
            self.interrupt()
        task = self._in_turn(work)
        self._tasks.add(task)
        return task

    def start_after(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        """Start `work` after that long, unless other work arrives first."""

        async def unless_overtaken() -> None:
            if not self.busy:
                await work()

        def start() -> None:
            self._background_task = self._in_turn(unless_overtaken)

        self._cancel_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, start)

    def interrupt(self) -> None:
        """Stops the code that runs in this turn, or that is about to."""
        self.interrupted = True
        if self._stop_running_code:
            self._stop_running_code()

    @contextlib.contextmanager
    def interrupting(self, stop: Callable[[], None] | None) -> Iterator[None]:
        """In the block, an interrupt calls `stop`."""
        self._stop_running_code = stop
        try:
            yield
        finally:
            self._stop_running_code = None

    def _in_turn(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def in_turn() -> T:
            async with self._lock:
                self._turn_began, self.interrupted = time.monotonic(), False
                try:
                    return await work()
                finally:
                    await self._after_each()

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
        if not self._tasks and self.state is State.open and not self._services.stopping:
            self.on_idle()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
