"""A Jupyter client's request, and its WebSocket.

A client that stops reading is cut off, and holds nothing up.
"""

import asyncio
import struct
from collections.abc import Awaitable, Callable

from tornado.websocket import WebSocketHandler

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, TooMany, Unauthenticated
from kernelgateway.server.call import ESCAPE_BYTES, Call
from kernelgateway.server.forwarding import is_websocket

_SOCKETS_FOR_A_KERNEL = 16
# For the headers of a cell's messages, of which there can be some 3,000.
_SPARE_BYTES = 8 << 20
# What tornado keeps for each write that has not left, apart from its bytes.
_WRITE_OVERHEAD = 2 << 10
# Frames that do not end a request wait this long, so that sending them does not delay its start.
_GATHER_SECONDS = 0.005


class JupyterCall(Call):
    refuses_unknown_parameters = False

    async def authenticate(self) -> Caller:
        in_query = self.request.query_arguments.get("token", [b""])[-1]
        return await self.state.access.authenticate(self.authorization(), in_query)

    async def find(self, id: str) -> Conversation:
        await super().find(id)
        if self.request.method != "DELETE":
            self.check_open()
        return self.conversation


class Client(JupyterCall, WebSocketHandler):
    """One WebSocket. `session` is the same when a client connects again."""

    # Pings keep proxies from closing the socket. Some clients answer them only while they read.
    ping_interval = 30
    ping_timeout = 0

    _unsent = 0

    async def accept(
        self, clients: "list[Client]", receive: "Callable[[Client, str | bytes], Awaitable[None]]"
    ) -> None:
        """Returns when the socket closes. Until then it is among `clients`."""
        if not is_websocket(self.request):
            raise Invalid("invalid_request", "This route is a WebSocket.")
        self.session = self.get_query_argument("session_id", None)
        self._limits = limits = self.conversation.profile.limits
        # Room for all that one cell can put out, display updates included.
        texts = limits.stdout_bytes + limits.stderr_bytes + limits.value_bytes
        self._most_unsent = _SPARE_BYTES + 2 * limits.displays_bytes + 3 * texts
        if len(clients) >= _SOCKETS_FOR_A_KERNEL:
            message = f"A kernel may have {_SOCKETS_FOR_A_KERNEL} sockets. Close one first."
            raise TooMany("too_many_sockets", message)
        self._clients, self._receive = clients, receive
        await WebSocketHandler.get(self)

    @property
    def max_message_size(self) -> int:
        return self.body_limit + ESCAPE_BYTES * self._limits.code_bytes

    def open(self, *_: str, **__: str) -> None:
        self._outbox: list[bytes] = []
        self._clients.append(self)
        self.conversation.connections.add(self)
        self.stop_using()

    async def on_message(self, message: str | bytes) -> None:
        if self.ws_connection:
            await self._receive(self, message)

    def on_close(self) -> None:
        if self in getattr(self, "_clients", ()):
            self._clients.remove(self)
            self.conversation.connections.discard(self)

    def deliver(self, frame: str) -> None:
        """Neither blocks nor raises. `send_now` sends all in one write, which tornado cannot do."""
        if self._unsent + len(frame) > self._most_unsent:
            self.hang_up(1008, "This client does not read its messages. Results are recorded.")
            return
        if not self._outbox:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.send_now)
        self._outbox.append(_text_frame(frame.encode()))
        self._unsent += len(self._outbox[-1])

    def send_now(self) -> None:
        data, self._outbox = b"".join(self._outbox), []
        if not data or self.ws_connection is None or self.ws_connection.is_closing():
            return
        cost = len(data) + _WRITE_OVERHEAD

        def sent(_: asyncio.Future[None]) -> None:
            self._unsent -= cost  # also if the socket closed, which `on_close` hears

        self._unsent += _WRITE_OVERHEAD
        self._stream.write(data).add_done_callback(sent)

    async def check_token(self) -> bool:
        """Hangs up if the token has been revoked."""
        try:
            await self.authenticate()
        except Unauthenticated as refusal:
            self.hang_up(1008, refusal.message)
            return False
        return True

    def hang_up(self, code: int, reason: str) -> None:
        """tornado drops the connection, and its buffer, if the client does not answer in 5 s."""
        self.send_now()
        self.close(code, reason)
        self.on_close()


def _text_frame(text: bytes) -> bytes:
    """RFC 6455, 5.2: final, unmasked, and with the shortest form of the length."""
    if len(text) < 126:
        return struct.pack("!BB", 0x81, len(text)) + text
    if len(text) < 1 << 16:
        return struct.pack("!BBH", 0x81, 126, len(text)) + text
    return struct.pack("!BBQ", 0x81, 127, len(text)) + text
