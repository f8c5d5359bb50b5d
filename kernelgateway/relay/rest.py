"""Stops an idle sandbox that would use the processor even so."""

import asyncio
from collections.abc import Callable

from kernelgateway.sandbox.backend import Sandbox

# gVisor corrects its clocks once a second while it runs. Between rests it runs long enough for them
# to settle, and no rest is so long that they drift far.
_AWAKE_SECONDS = 2.5
_RESTING_SECONDS = 300


class Rest:
    def __init__(self, sandbox: Sandbox, is_needed: Callable[[], bool]) -> None:
        self._sandbox, self._is_needed = sandbox, is_needed
        self._timer: asyncio.TimerHandle | None = None

    def postpone(self) -> None:
        """Call it at each write to the link, which wakes the sandbox."""
        if self._sandbox.can_rest:
            self._after(_AWAKE_SECONDS, self._begin)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _begin(self) -> None:
        if self._is_needed():
            self.postpone()
        else:
            self._sandbox.set_resting(True)
            self._after(_RESTING_SECONDS, self._end)

    def _end(self) -> None:
        self._sandbox.set_resting(False)
        self.postpone()

    def _after(self, seconds: float, step: Callable[[], None]) -> None:
        self.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, step)
