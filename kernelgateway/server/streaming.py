"""A cell's output as server-sent events."""

import asyncio
import json
from typing import Any

from kernelgateway.conversation.cells import Cell
from kernelgateway.results import CellResult, Notice
from kernelgateway.server.handler import error_json, refusal_for
from kernelgateway.server.rest import Call
from kernelgateway.settings import Limits

MEDIA_TYPE = "text/event-stream"

# The headers wait this long for a first event, so that a prompt refusal keeps its HTTP status.
_OPENING_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 15
_KEEP_ALIVE = b": keep-alive\n\n"
_CUT = Notice(
    code="stream_cut",
    message="The client fell behind, so the output events stopped early. This result is whole.",
)


class Backlog:
    """Output that the client has yet to take. When it is full the cell goes on without it."""

    def __init__(self, limits: Limits) -> None:
        self.cut = False
        self.changed = asyncio.Event()
        self._events = bytearray()
        # All that a cell may keep can arrive at once, as it ends.
        texts = limits.stdout_bytes + limits.stderr_bytes + limits.value_bytes + limits.error_bytes
        self._limit = limits.displays_bytes + 8 * texts

    def add(self, output: dict[str, Any]) -> None:
        self.cut = self.cut or len(self._events) > self._limit
        if not self.cut:
            self._events += _event("output", json.dumps(output, separators=(",", ":")).encode())
            self.changed.set()

    def take(self) -> bytes:
        events, self._events = bytes(self._events), bytearray()
        self.changed.clear()
        return events


async def stream_cell(call: Call, cell: Cell) -> None:
    backlog = Backlog(call.conversation.profile.limits)
    running = asyncio.create_task(call.conversation.execute(call.caller, cell, backlog.add))
    running.add_done_callback(lambda _: backlog.changed.set())
    call.set_header("Content-Type", MEDIA_TYPE)
    call.set_header("X-Accel-Buffering", "no")
    # A proxy in front is likely to be about as patient as the gateway itself.
    quiet = min(_KEEP_ALIVE_SECONDS, call.site.settings.client_timeout_seconds / 4)
    opened = False
    try:
        while not running.done():
            seconds = quiet if opened else _OPENING_SECONDS
            timer = asyncio.get_running_loop().call_later(seconds, backlog.changed.set)
            await backlog.changed.wait()
            timer.cancel()
            if not running.done():
                opened = True
                await call.send(backlog.take() or _KEEP_ALIVE)
    except BaseException:
        backlog.cut = True
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise
    if opened and (error := running.exception()):
        call.log_exception(type(error), error, error.__traceback__)
        last = _event("error", error_json(refusal_for(error)))
    else:
        last = _result(running.result(), backlog.cut)
    await call.send(backlog.take() + last)


def _result(result: CellResult, cut: bool) -> bytes:
    if cut:
        result = result.model_copy(update={"notices": [*result.notices, _CUT]})
    # ASCII, because some clients also end a line at U+0085 and U+2028.
    return _event("result", json.dumps(result.model_dump(), separators=(",", ":")).encode())


def _event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)
