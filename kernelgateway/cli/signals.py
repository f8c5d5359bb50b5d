"""Turns SIGINT and SIGTERM into a request to stop in good order."""

import asyncio
import contextlib
import signal
from collections.abc import Callable

# Some launchers pass on a Ctrl-C that the terminal has delivered already.
_ECHO_SECONDS = 1


def on_stop(stop: Callable[[], object]) -> None:
    """Call `stop` on either signal. A later Ctrl-C ends the process, which the record survives."""
    loop = asyncio.get_running_loop()

    def received() -> None:
        loop.call_later(_ECHO_SECONDS, signal.signal, signal.SIGINT, signal.SIG_DFL)
        stop()

    # On Windows, and outside the main thread, Ctrl-C cancels the command instead.
    with contextlib.suppress(RuntimeError):
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, received)
