"""A cell's output as server-sent events."""

import asyncio
import json
from typing import Any

from kernelgateway.conversation.cell import Cell
from kernelgateway.server.refusals import error_json, refusal_for, retry_after
from kernelgateway.server.rest import Call

MEDIA_TYPE = "text/event-stream"

# The headers wait this long for a first event, so that an early refusal keeps its HTTP status.
OPENING_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 15
_KEEP_ALIVE = b": keep-alive\n\n"


class Backlog:
    """Events that the client has yet to take, so that the cell never waits for it.

    The output policy caps all that one cell sends to a listener, and that bounds this.
    """

    def __init__(self) -> None:
        self._events: list[bytes] = []
        self.changed = asyncio.Event()

    def add(self, output: dict[str, Any]) -> None:
        self._events.append(_event("output", output))
        self.changed.set()

    def take(self) -> bytes:
        events, self._events = self._events, []
        self.changed.clear()
        return b"".join(events)


async def stream_cell(call: Call, cell: Cell) -> None:
    backlog = Backlog()
    running = asyncio.create_task(call.conversation.execute(call.caller, cell, backlog.add))
    running.add_done_callback(lambda _: backlog.changed.set())
    # If the client goes away, nobody is left to hear of a refusal.
    running.add_done_callback(lambda task: task.cancelled() or task.exception())
    call.set_header("Content-Type", MEDIA_TYPE)
    call.set_header("X-Accel-Buffering", "no")
    # A proxy in front is likely to be about as patient as the gateway itself.
    quiet = min(_KEEP_ALIVE_SECONDS, call.state.settings.client_timeout_seconds / 4)
    opened = False
    while not running.done():
        seconds = quiet if opened else OPENING_SECONDS
        timer = asyncio.get_running_loop().call_later(seconds, backlog.changed.set)
        await backlog.changed.wait()
        timer.cancel()
        if not running.done():
            opened = True
            await call.send(backlog.take() or _KEEP_ALIVE)
    if opened and (error := running.exception()):
        call.log_exception(type(error), error, error.__traceback__)
        # The status line and the headers have left, so the event holds what they would have said.
        refusal = refusal_for(error)
        headers = {"status": refusal.status, "retry_after": retry_after(refusal)}
        last = _event("error", json.loads(error_json(refusal)) | headers)
    else:
        last = _event("result", running.result().model_dump())
    await call.send(backlog.take() + last)


def _event(name: str, data: dict[str, Any]) -> bytes:
    # ASCII, because some clients also end a line at U+0085 and U+2028.
    return f"event: {name}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n".encode()
