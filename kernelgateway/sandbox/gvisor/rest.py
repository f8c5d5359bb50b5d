"""Stops an idle sandbox, since gVisor's kernel uses the processor even when it has no work."""

import asyncio
from collections.abc import Callable

from kernelgateway.sandbox.gvisor.runsc import Container

# gVisor corrects its clocks once a second while it runs. Between rests it runs long enough for them
# to settle, and no rest is so long that they drift far.
_AWAKE_SECONDS = 2.5
_RESTING_SECONDS = 300


class Rest:
    def __init__(self, container: Container) -> None:
        self._container = container
        self._timer: asyncio.TimerHandle | None = None

    def postpone(self, is_busy: Callable[[], bool]) -> None:
        """Call it at each write to the link, which wakes the sandbox."""

        def begin() -> None:
            if is_busy():
                self.postpone(is_busy)
            else:
                self._container.set_resting(True)
                self._after(_RESTING_SECONDS, end)

        def end() -> None:
            self._container.set_resting(False)
            self.postpone(is_busy)

        self._after(_AWAKE_SECONDS, begin)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _after(self, seconds: float, step: Callable[[], None]) -> None:
        self.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, step)
