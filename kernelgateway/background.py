"""Work that nobody waits for. Whatever error it meets is logged, and the work goes on."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator

from kernelgateway.errors import Refusal

log = logging.getLogger(__name__)


class Chore:
    """A failure that only repeats the last one is not logged again, so an outage takes one line."""

    def __init__(self, action: str) -> None:
        """`action` completes "Could not ...", as in "renew the lease"."""
        self._action = action
        self._last_failure: str | None = None

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if repr(error) != self._last_failure:
                is_a_bug = not isinstance(error, Refusal | OSError)
                level = logging.ERROR if is_a_bug else logging.WARNING
                log.log(level, "Could not %s: %s", self._action, error, exc_info=is_a_bug)
            self._last_failure = repr(error)
        else:
            self._last_failure = None

    def repeat(self, work: Callable[[], Awaitable[object]], seconds: float) -> asyncio.Task[None]:
        """Now, and again after each pause of `seconds`, until the task is cancelled."""

        async def loop() -> None:
            while True:
                with self.attempt():
                    await work()
                await asyncio.sleep(seconds)

        return asyncio.create_task(loop())

    def repeat_in_thread(
        self, work: Callable[[], object], seconds: float, until: threading.Event
    ) -> threading.Thread:
        """After each pause of `seconds`."""

        def loop() -> None:
            while not until.wait(seconds):
                with self.attempt():
                    work()

        thread = threading.Thread(target=loop, name=self._action, daemon=True)
        thread.start()
        return thread
