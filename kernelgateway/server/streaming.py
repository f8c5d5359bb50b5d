"""A reply that is sent while a cell runs. The cell never waits for the client."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from kernelgateway.errors import Refusal
from kernelgateway.server.handler import BaseHandler
from kernelgateway.server.refusals import refusal_for

# The headers wait this long for a first piece, so that an early refusal keeps its HTTP status.
_OPENING_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 15


async def stream(
    call: BaseHandler,
    media_type: str,
    work: Callable[[Callable[[bytes], None]], Coroutine[Any, Any, None]],
    late_refusal: Callable[[Refusal], bytes],
    keep_alive: bytes = b"",
) -> None:
    """`work` gets a function that sends bytes. It goes on even if the client leaves."""
    # The output policy caps all that one cell sends to a listener, and that bounds this.
    backlog, changed = bytearray(), asyncio.Event()

    def add(piece: bytes) -> None:
        backlog.extend(piece)
        changed.set()

    running = asyncio.create_task(work(add))
    running.add_done_callback(lambda _: changed.set())
    # If the client goes away, nobody is left to hear of a refusal.
    running.add_done_callback(lambda task: task.cancelled() or task.exception())
    call.set_header("Content-Type", media_type)
    call.set_header("X-Accel-Buffering", "no")
    # A proxy in front is likely to be about as patient as the gateway itself.
    quiet = min(_KEEP_ALIVE_SECONDS, call.state.settings.client_timeout_seconds / 4)
    opened = False
    while not running.done():
        seconds = quiet if opened else _OPENING_SECONDS
        timer = asyncio.get_running_loop().call_later(seconds, changed.set)
        await changed.wait()
        timer.cancel()
        changed.clear()
        if not running.done():
            opened, pieces = True, bytes(backlog) or keep_alive
            backlog.clear()
            if not pieces:
                call.flush()  # a client's timeout may start with the headers
            await call.send(pieces)
    if error := running.exception():
        if not opened:
            raise error
        call.log_exception(type(error), error, error.__traceback__)
        backlog += late_refusal(refusal_for(error))
    await call.send(bytes(backlog))
