"""Passes a request to the gateway that holds its conversation.

After the request's head, bytes are copied both ways unread. So uploads, streams and WebSockets need
nothing of their own. The other gateway checks the token again, and closes the connection after its
reply. Nothing is sent to a gateway until it has said that it is the one meant.
"""

import asyncio
import contextlib
import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest
from tornado.iostream import IOStream, StreamClosedError

from kernelgateway.errors import OutcomeUnknown, Unavailable
from kernelgateway.gateway.replica import Elsewhere, Replica
from kernelgateway.record.shared.leases import Peer
from kernelgateway.server.refusals import error_json
from kernelgateway.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")

GATEWAY_HEADER = "X-Gateway-Id"
_HOPS_HEADER = "X-Gateway-Hops"
# A conversation may move while a request is on its way, and then again.
_MOST_HOPS = 4
_GREETING_SECONDS = 2
_ANSWER_SECONDS = 5
_POLL_SECONDS = 0.25
_PIECE_BYTES = 64 << 10
_BODY_HEADERS = {"content-length", "transfer-encoding", "expect"}

# The other gateway is known by the certificate that it put in the database, not by an authority.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE


@dataclass
class Line:
    """An open connection to another gateway."""

    peer: Peer
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    opened: float = field(default_factory=time.monotonic)

    def close(self) -> None:
        self.writer.transport.abort()

    async def relay(
        self, request: bytes, client: IOStream, replica: Replica, settings: Settings
    ) -> None:
        """Send `request`, then copy until either side closes."""

        async def to_client(piece: bytes) -> None:
            async with asyncio.timeout(settings.client_timeout_seconds):
                await asyncio.shield(client.write(piece))

        self.writer.write(request)
        sending = asyncio.create_task(self._from_client(client))
        try:
            with contextlib.suppress(OSError):  # the client is slow, or gone
                piece = await self._next_piece(replica)
                await to_client(piece or _no_reply())
                while piece and (piece := await self._next_piece(replica)):
                    await to_client(piece)
        finally:
            sending.cancel()

    async def _next_piece(self, replica: Replica) -> bytes:
        """A frozen gateway keeps its connections open, so only its lease shows that it is gone."""
        while True:
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    return await self.reader.read(_PIECE_BYTES)
            except TimeoutError:
                if replica.is_gone(self.peer, self.opened):
                    return b""
            except OSError:
                return b""

    async def _from_client(self, client: IOStream) -> None:
        try:
            while True:
                piece = await asyncio.shield(client.read_bytes(_PIECE_BYTES, partial=True))
                self.writer.write(piece)
                await self.writer.drain()
        except StreamClosedError:
            self.writer.close()  # some requests are cancelled by hanging up
        except (OSError, RuntimeError):
            pass  # the other gateway has closed, perhaps after a reply that is yet to be read


def _no_reply() -> bytes:
    refusal = OutcomeUnknown("The gateway that held this conversation stopped answering.")
    body = error_json(refusal)
    return (
        f"HTTP/1.1 {refusal.status} Bad Gateway\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + body


async def attempt_or_call(
    attempt: Callable[[], Awaitable[T]], settings: Settings, client: IOStream
) -> T | Line:
    """What `attempt` gives, or a line to the gateway that it names.

    If that one is dead, this waits until its lease has run out and `attempt` succeeds.
    """
    begun = time.monotonic()
    while True:
        try:
            return await attempt()
        except Elsewhere as elsewhere:
            if line := await _call(elsewhere.peer):
                return line
            assert settings.replicas
            if client.closed() or time.monotonic() - begun > 3 * settings.replicas.lease_seconds:
                log.warning("The gateway at %s does not answer", elsewhere.peer.address)
                raise
        await asyncio.sleep(_POLL_SECONDS)


def is_from_a_gateway(request: HTTPServerRequest) -> bool:
    return _HOPS_HEADER in request.headers


async def fetch(peer: Peer, target: str, authorization: str) -> bytes | None:
    """The body of another gateway's answer to a GET. None unless that is 200, and comes soon."""
    if (line := await _call(peer)) is None:
        return None
    head = [f"GET {target} HTTP/1.1", "Host: localhost", "Connection: close", f"{_HOPS_HEADER}: +"]
    request = "\r\n".join([*head, f"Authorization: {authorization}", "", ""])
    with contextlib.closing(line), contextlib.suppress(OSError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            line.writer.write(request.encode("latin-1"))
            if (reply := await line.reader.read()).startswith(b"HTTP/1.1 200 "):
                return reply.partition(b"\r\n\r\n")[2]
    return None


async def _call(peer: Peer) -> Line | None:
    """None if that gateway does not answer now."""
    url, line = urlsplit(peer.address), None
    tls = _TLS if peer.certificate else None
    greeting = f"HEAD /livez HTTP/1.1\r\nHost: localhost\r\n{GATEWAY_HEADER}: {peer.id}\r\n\r\n"
    with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        async with asyncio.timeout(_GREETING_SECONDS):
            port = url.port or (443 if tls else 80)
            line = Line(peer, *await asyncio.open_connection(url.hostname, port, ssl=tls))
            secured = line.writer.get_extra_info("ssl_object")
            if (secured and secured.getpeercert(True)) == peer.certificate:
                line.writer.write(greeting.encode())
                if (await line.reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200 "):
                    return line
    if line:
        line.close()
    return None


def is_websocket(request: HTTPServerRequest) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


def as_bytes(request: HTTPServerRequest, body: bytes | None) -> bytes:
    """The request to send. `body` is None if it has not been read yet."""
    hops = request.headers.get(_HOPS_HEADER, "")
    if len(hops) >= _MOST_HOPS:
        raise Unavailable("conversation_moved", "The conversation keeps moving. Try again soon.")
    own = {_HOPS_HEADER: f"{hops}+"}
    if not is_websocket(request):
        own["Connection"] = "close"
    dropped = {name.lower() for name in own}
    if body is not None:
        own["Content-Length"] = str(len(body))
        dropped |= _BODY_HEADERS
    kept = [pair for pair in request.headers.get_all() if pair[0].lower() not in dropped]
    lines = [f"{request.method} {request.uri} {request.version}"]
    lines += [f"{name}: {value}" for name, value in [*kept, *own.items()]]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (body or b"")
