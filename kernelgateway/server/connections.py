"""Sockets: listening, TLS, and closing one without losing its reply."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.gateway.replica import Listening
from kernelgateway.server.open_connections import OpenConnections
from kernelgateway.settings import Settings

# How long a refused body is discarded: in all, and while nothing arrives. A caller with a token
# could keep a connection busy with an upload anyway, so it gets time to send all of a large one.
_LINGER_SECONDS = 1
_PATIENT_LINGER_SECONDS = 600
_QUIET_SECONDS = 10


class Listener(HTTPServer):
    def initialize(  # type: ignore[override]
        self, *arguments: Any, open_connections: OpenConnections, **options: Any
    ) -> None:
        super().initialize(*arguments, **options)
        self._open_connections = open_connections

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if not self._open_connections.accept(stream):
            stream.close()
            return
        stream.set_nodelay(True)
        # tornado would turn Nagle's algorithm back on after each reply, which delays small events.
        stream.set_nodelay = lambda value: None  # type: ignore[method-assign]
        super().handle_stream(stream, address)


def bind(settings: Settings) -> list[socket.socket]:
    """Blocks, to resolve the host."""
    try:
        return bind_sockets(settings.port, settings.host, backlog=4096)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"Cannot listen on {settings.host}, port {settings.port}: {reason}."
        raise Unavailable("cannot_listen", message) from None


def url_of(settings: Settings, listening: socket.socket) -> str:
    address, port = listening.getsockname()[:2]
    host = settings.host or address
    scheme = "https" if settings.tls_certificate else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def listening(settings: Settings, bound: socket.socket) -> Listening | None:
    """For one of several gateways. Blocks, to read the certificate."""
    if settings.replicas is None:
        return None
    from cryptography import x509

    certificate = None
    if settings.tls_certificate:
        own = x509.load_pem_x509_certificates(settings.tls_certificate.read_bytes())[0]
        certificate = own.public_bytes(Encoding.DER)
    host, port = bound.getsockname()[:2]
    return Listening(host, port, certificate)


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Blocks, to read the files."""
    if settings.tls_certificate is None:
        if settings.tls_key:
            raise Invalid("bad_settings", "Wrong settings. tls_key needs tls_certificate.")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        # Without a password OpenSSL would ask the terminal for one.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        message = (
            "Wrong settings. tls_certificate and tls_key must be a PEM certificate and its"
            f" unencrypted key: {error}"
        )
        raise Invalid("bad_settings", message) from None
    return context


def linger(stream: IOStream, free_place: Callable[[], None] | None) -> None:
    """Keep a connection that is about to close open a little longer, and discard what arrives.

    Closing on unread data sends a reset, and a client that is still sending its body would see
    that instead of the refusal.

    Only a connection that counts toward `max_connections` may stay for long. It comes with
    `free_place`, which is called at its end.
    """
    loop = asyncio.get_running_loop()
    try:
        twin = socket.socket(fileno=socket.dup(stream.socket.fileno()))
    except OSError:
        if free_place:
            free_place()
        return
    twin.setblocking(False)

    async def discard() -> None:
        buffer = bytearray(256 << 10)
        # Python 3.11's `wait_for` would swallow the overall limit if data came at the same moment.
        with twin, contextlib.suppress(OSError):  # a reset or a timeout ends it just as well
            async with asyncio.timeout(_PATIENT_LINGER_SECONDS if free_place else _LINGER_SECONDS):
                while not stream.closed():  # until then the socket is tornado's to read
                    await asyncio.sleep(0.001)
                twin.shutdown(socket.SHUT_WR)
                while True:
                    async with asyncio.timeout(_QUIET_SECONDS):
                        if not await loop.sock_recv_into(twin, buffer):
                            return
                    await asyncio.sleep(0)

    discarding = loop.create_task(discard())
    if free_place:
        discarding.add_done_callback(lambda _: free_place())
