"""The Jupyter client of one kernel: a request at a time, and the messages that answer it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, cast

from jupyter_client.session import Session

from kernelgateway import metrics
from kernelgateway.outputs import remarks
from kernelgateway.outputs.collector import Collector
from kernelgateway.relay.link import Link
from kernelgateway.relay.tunnel import Tunnel
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_runtime.link import (
    Channel,
    MessageReader,
    ProtocolError,
    has_too_many_values,
    json_object,
    message,
)

# The kernel waits for a receipt of each of these, which keeps them in order with printed text.
_RECEIPTED = ("display_data", "update_display_data", "clear_output")
_OUTPUTS = (*_RECEIPTED, "stream", "execute_result", "table", "error")
_MAX_UNREAD_ANSWERS = 1000
_MAX_OPEN_CALLS = 4
_MAX_CLAIM = 1 << 53

Answer = Callable[[object, bytes], Awaitable[tuple[dict[str, Any], bytes]]]


@dataclass
class Request:
    """What the kernel is asked, and how far it has answered."""

    msg_type: str
    content: dict[str, Any]
    seconds: float
    output: Collector
    answer: Answer | None = None
    seed: int | None = None
    # From the signal that stops it to the kill.
    grace_seconds: float = 1.0
    interruptible: bool = True

    id: str = ""
    busy: bool = False
    idle: bool = False
    reply: dict[str, Any] | None = None
    # The reply's metadata: the kernel's own account of threads, variables and files.
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return self.idle and self.reply is not None


class Kernel:
    def __init__(self, link: Link, limits: SandboxLimits, unanswered: dict[str, Any]) -> None:
        """`unanswered` is the reply to a broker call that arrives while no cell runs."""
        self._link = link
        self._unanswered = unanswered
        self._session = Session(username="kernelgateway")
        # The link is private, and the kernel would know any key, so messages are not signed.
        self._session.key = b""
        self._tunnels = {
            channel: Tunnel(link, channel, limits.message_bytes, receive, self._on_dropped)
            for channel, receive in (
                (Channel.SHELL, self._on_shell),
                (Channel.IOPUB, self._on_iopub),
            )
        }
        self._call_reader = MessageReader(limits.call_bytes)
        self._calls: set[asyncio.Task[None]] = set()
        self._one_call = asyncio.Lock()
        self._unread_answers = 0
        self._request: Request | None = None
        self._previous_id: str | None = None
        self._late: deque[tuple[str, object]] = deque(maxlen=2)
        self.seeded = False
        # Its last reply said that it has no thread that a fork would miss.
        self.can_be_copied = False

    async def connect(self) -> None:
        for tunnel in self._tunnels.values():
            await tunnel.connect()

    def listen(self) -> None:
        for tunnel in self._tunnels.values():
            tunnel.listen()

    def send(self, request: Request) -> None:
        self._request = request
        self.seeded |= request.seed is not None
        self.can_be_copied = False
        while self._late:
            request.output.message(*self._late.popleft())
        outgoing = self._session.msg(
            request.msg_type, request.content, metadata={"seed": request.seed}
        )
        request.id = outgoing["msg_id"]
        self._tunnels[Channel.SHELL].send(self._session.serialize(outgoing))

    async def finish(self) -> None:
        """End the current request, and with it any broker call that is still under way."""
        if self._request:
            self._previous_id, self._request = self._request.id, None
        if self._calls:
            await asyncio.sleep(0)  # a task that has not begun would not answer its call
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    def receive(self, channel: Channel, payload: bytes) -> Awaitable[None] | None:
        if channel is not Channel.CALLS:
            return self._tunnels[channel].from_kernel(payload)
        for header, body in self._call_reader.feed(payload):
            if len(self._calls) >= _MAX_OPEN_CALLS:
                raise ProtocolError("calls without waiting for their replies")
            call = asyncio.create_task(self._call(header, body))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        return None

    def close(self) -> None:
        for tunnel in self._tunnels.values():
            tunnel.close()
        self._tunnels.clear()

    async def _call(self, header: dict[str, Any], body: bytes) -> None:
        reply = self._unanswered, b""
        try:
            async with self._one_call:
                await self._link.drain()
                if self._request and self._request.answer:
                    reply = await self._request.answer(header.get("request"), body)
        finally:
            self._send_answer(header.get("id"), *reply)

    def _send_answer(self, id: object, reply: dict[str, Any] | None, body: bytes = b"") -> None:
        self._unread_answers = self._unread_answers + 1 if self._link.backed_up else 0
        if self._unread_answers > _MAX_UNREAD_ANSWERS or not isinstance(id, str) or len(id) > 100:
            self._link.close("the kernel does not keep to the protocol for calls")
        elif self._tunnels:
            self._link.send(Channel.CALLS, message({"id": id, "reply": reply}, body))

    def _split(self, frames: list[bytes]) -> tuple[dict[str, Any], object, bytes, bytes]:
        """The header, the parent's id, and the metadata and content still packed."""
        try:
            signed = cast(list[bytes], self._session.feed_identities(frames)[1])
            _, header, parent, metadata, content, *_ = signed
        except ValueError:
            raise ProtocolError("something that is not a Jupyter message") from None
        parent_id = json_object(parent).get("msg_id")
        return json_object(header), parent_id, metadata, content

    def _on_shell(self, frames: list[bytes]) -> None:
        _, parent, metadata, content = self._split(frames)
        request = self._request
        if request and parent == request.id and request.reply is None:
            request.reply, request.report = json_object(content), json_object(metadata)
            remarked = request.report.get("remarks")
            for notice in remarks.notices_for(remarked):
                request.output.notice(notice.code, notice.message)
            metrics.count_missing_imports(remarks.details_of(remarked, "missing_module"))
            self.can_be_copied = request.report.get("can_be_copied") is True
            self._link.changed()

    def _on_iopub(self, frames: list[bytes]) -> None:
        header, parent, _, packed = self._split(frames)
        kind, request = header.get("msg_type"), self._request
        if kind in _RECEIPTED:
            self._send_answer(header.get("msg_id"), None)
        if has_too_many_values(packed):
            self._on_dropped(len(packed))
            return
        content = json_object(packed)
        if request is None:
            # A thread can get one message out between the end of its cell and the pause.
            if kind in _OUTPUTS and parent == self._previous_id:
                self._late.append((kind, content))
        elif parent not in (request.id, self._previous_id):
            request.output.notice(
                "foreign_message", "The kernel sent messages for no known cell; they were dropped."
            )
        elif kind in _OUTPUTS:
            request.output.message(kind, content)
        elif kind == "status" and parent == request.id:
            request.busy = True
            request.idle |= content.get("execution_state") == "idle"
            self._link.changed()
        elif kind == "oversized":
            request.output.oversized(claimed_count(content.get("size")))
        elif kind == "skipped_displays":
            request.output.skipped_displays(claimed_count(content.get("count")))

    def _on_dropped(self, size: int) -> None:
        if self._request:
            self._request.output.oversized(claimed_count(size))


def claimed_count(value: object) -> int:
    return min(max(value, 0), _MAX_CLAIM) if isinstance(value, int) else 0
