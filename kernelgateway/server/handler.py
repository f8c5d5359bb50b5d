"""The base of every handler, WebSockets included.

A request is admitted before a byte of its body is read. Every wait for the client is bounded, and
no wait for a cell counts as one. Whatever is raised becomes a reply in the contract's error shape.
Nothing that the client wrote is logged.
"""

import asyncio
import contextlib
import functools
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http import HTTPStatus
from types import TracebackType
from typing import Any, TypeVar, cast

from prometheus_client import Counter
from tornado.http1connection import HTTP1Connection
from tornado.iostream import StreamClosedError
from tornado.web import Finish, HTTPError, RequestHandler, stream_request_body

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound, Refusal, TooLarge
from kernelgateway.files.names import download_headers
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.results import Artifact
from kernelgateway.server import forwarding
from kernelgateway.server.access import AGENT, Rights
from kernelgateway.server.connections import linger
from kernelgateway.server.refusals import TooSlow, Unsupported, error_json, refusal_for, retry_after
from kernelgateway.server.state import ServerState

log = logging.getLogger(__name__)
T = TypeVar("T")

FORWARDED = Counter("kernelgateway_forwarded_requests", "Requests passed to another gateway.")

# A client must move this much within each timeout, so a trickle cannot hold a connection.
_PROGRESS_BYTES = 16 << 10
_PIECE_BYTES = 64 << 10


@stream_request_body
class BaseHandler(RequestHandler):
    """It collects the body in `self.body`. For a WebSocket, list it first among the bases."""

    body_limit = 128 << 10

    # For logs and metrics: the path as a template, such as /v1/conversations/{id}.
    route_name: str
    rights: Rights | None = AGENT
    caller: Caller
    # Set by `find` and `find_or_create`.
    conversation: Conversation

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._allowed_origin: str | None = None
        super().__init__(*arguments, **options)
        self.state: ServerState = self.settings["state"]
        self.body = bytearray()
        self.conversation_id: str | None = None
        connection = cast(HTTP1Connection, self.request.connection)
        # tornado's own refusal of a large body is a bare 400.
        connection.set_max_body_size(sys.maxsize)
        self._stream = connection.stream
        self._admitted = False
        self._ended = asyncio.Event()
        self._received = 0
        self._expected = 0  # by the next check of progress
        self.refusal_code: str | None = None
        self._body_timer: asyncio.TimerHandle | None = None

    @property
    def gateway(self) -> Gateway:
        return self.state.gateway

    async def prepare(self) -> None:
        request = self.request
        self.state.unanswered.add(self)
        origin = request.headers.get("Origin")
        self.state.hosts.check(request.host, origin)
        if origin is not None:
            self._allowed_origin = origin
            self.set_default_headers()
            if request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers:
                self._answer_preflight()
        self.choose_route()
        if self.rights:
            self.caller = await self.authenticate()
            self.rights.check(self.caller)
            self.state.connections.mark_in_use(self._stream, self.caller.tenant)
        await self.before_body()
        if self._has_body():
            self._check_body()
            self._check_progress()
        self._admitted = True

    def choose_route(self) -> None:
        """Sets `rights` and `body_limit`, or refuses."""
        raise NotImplementedError

    def allowed_methods(self) -> list[str]:
        raise NotImplementedError

    async def authenticate(self) -> Caller:
        return await self.state.access.authenticate(self.authorization())

    def authorization(self) -> str:
        return self.request.headers.get("Authorization", "")

    def error_body(self, refusal: Refusal) -> bytes:
        return error_json(refusal)

    async def before_body(self) -> None:
        """A chance to refuse, or to set `body_limit`, once the caller is known."""

    async def take_body(self, chunk: bytes) -> None:
        self.body += chunk

    def too_large(self) -> Refusal:
        return TooLarge("body_too_large", f"This route takes at most {self.body_limit} bytes.")

    async def find(self, id: str) -> Conversation:
        """The conversation, if the caller has this route's rights in it.

        A request stays with what it found first. An upload's body could not be forwarded later.
        """
        if self.conversation_id is None:
            self._use(await self._here_or_forwarded(lambda: self.gateway.find(self.caller, id)))
        assert self.rights
        self.rights.check(self.caller, self.conversation)
        return self.conversation

    async def find_or_create(self, **asked: Any) -> bool:
        """Whether it is new. See `Gateway.find_or_create`."""
        attempt = functools.partial(self.gateway.find_or_create, self.caller, **asked)
        conversation, is_new = await self._here_or_forwarded(attempt)
        self._use(conversation)
        return is_new

    def check_open(self) -> None:
        """The clients of Jupyter and of E2B take a 404 to mean that it has been shut down."""
        if self.conversation.ended:
            raise NotFound("conversation_ended", "This conversation has ended.")

    async def _here_or_forwarded(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """If another gateway must answer, this ends the request by raising `Finish`."""
        found = await forwarding.attempt_or_call(attempt, self.state.settings, self._stream)
        if not isinstance(found, forwarding.Line):
            return found
        with contextlib.closing(found):
            request = forwarding.as_bytes(
                self.request, bytes(self.body) if self._admitted else None
            )
            assert self.gateway.replica
            if forwarding.is_websocket(self.request):
                self.state.unanswered.discard(self)  # a stop does not wait for its end
            try:
                await found.relay(request, self.detach(), self.gateway.replica, self.state.settings)
            finally:
                FORWARDED.inc()
                if self._has_body() and not self._admitted and not self._stream.closed():
                    self._linger(is_welcome=True)
                self._stream.close()
                self._end()
        raise Finish

    def _use(self, conversation: Conversation) -> None:
        self.conversation_id, self.conversation = conversation.id, conversation
        if not self._stream.closed():
            conversation.users.add(self)

    def has_client_left(self) -> bool:
        return self._stream.closed()

    def stop_using(self) -> None:
        """From now on, a gateway that is stopping may hand the conversation over."""
        if self.conversation_id:
            self.conversation.users.discard(self)

    @contextlib.contextmanager
    def interrupting_on_hang_up(self, cell: Cell) -> Iterator[None]:
        """For clients that stop a cell by closing the connection. It needs an idempotency key."""

        async def watch() -> None:
            await self._ended.wait()
            with contextlib.suppress(Refusal):
                await self.conversation.interrupt_cell(idempotency_key=cell.idempotency_key)

        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()

    async def reply(self, data: bytes) -> None:
        self.set_header("Content-Length", len(data))
        if len(data) > _PIECE_BYTES:
            await self.send(data)
        else:
            self.write(data)

    async def send_file(self, file: Artifact, chunks: AsyncIterator[bytes]) -> None:
        for header, value in download_headers(file).items():
            self.set_header(header, value)
        async for chunk in chunks:
            await self.send(chunk)

    async def send(self, data: bytes) -> None:
        """Write part of a reply at the client's pace. Raises `StreamClosedError` if it is gone."""
        for start in range(0, len(data), _PIECE_BYTES):
            self.write(data[start : start + _PIECE_BYTES])
            self.flush()
            if self._stream.closed():
                raise StreamClosedError
            await (self._written() if self._stream.writing() else asyncio.sleep(0))

    def on_ended(self) -> None:
        """The reply is made or the client has gone. It may be called twice."""

    async def data_received(self, chunk: bytes) -> None:
        self._received += len(chunk)
        try:
            if self._received > self.body_limit:
                raise self.too_large()
            await self.take_body(chunk)
        except Refusal as refusal:
            self._refuse_body(refusal)

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        if self._allowed_origin:
            self.set_header("Access-Control-Allow-Origin", self._allowed_origin)
            self.set_header("Access-Control-Expose-Headers", "*")
            self.set_header("Vary", "Origin")

    def compute_etag(self) -> None:
        """Nothing is cached, so no reply is hashed."""

    def check_origin(self, origin: str) -> bool:
        """A WebSocket asks this after `prepare`, which has refused other origins."""
        return True

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        try:
            return super().decode_argument(value, name)
        except HTTPError:
            raise Invalid("invalid_url", "The URL is not percent-encoded UTF-8.") from None

    def send_error(self, status_code: int = 500, **details: Any) -> None:
        error = details["exc_info"][1] if "exc_info" in details else None
        if self._headers_written or isinstance(error, StreamClosedError):
            # Half a reply must not look like a whole one.
            self._stream.close()
            self._end()
        else:
            refusal = refusal_for(error, status_code)
            super().send_error(refusal.status, refusal=refusal)

    def write_error(self, status_code: int, **details: Any) -> None:
        refusal: Refusal = details["refusal"]
        self.refusal_code = refusal.code
        if status_code == 401:
            self.set_header("WWW-Authenticate", "Bearer")
        elif status_code == 405:
            self.set_header("Allow", ", ".join(self.allowed_methods()))
        elif status_code in (429, 503):
            self.set_header("Retry-After", retry_after(refusal))
        self.write(self.error_body(refusal))

    def finish(self, chunk: str | bytes | dict[str, Any] | None = None) -> "asyncio.Future[None]":
        if self.state.opened and self.gateway.replica and self.gateway.stopping:
            # Or the client might send its next request just as the stop closes this connection.
            self.set_header("Connection", "close")
        if not self._admitted:
            # tornado closes a connection that is answered before its body, and does not say so.
            self.set_header("Connection", "close")
            if self._has_body() and not self._stream.closed():
                # A client that was refused for its slowness gets no more time.
                is_welcome = hasattr(self, "caller") and self.get_status() != TooSlow.status
                self._linger(is_welcome=is_welcome)
        return super().finish(chunk)

    def _linger(self, *, is_welcome: bool) -> None:
        free_place = None
        if is_welcome:
            free_place = self.state.connections.keep_place(self._stream, self.caller.tenant)
        linger(self._stream, free_place)

    def on_finish(self) -> None:
        self._end()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._end()

    def log_exception(
        self, typ: type[BaseException] | None, value: BaseException | None, tb: TracebackType | None
    ) -> None:
        if not isinstance(value, Refusal | HTTPError | StreamClosedError):
            facts = {"route": self.route_name, "conversation": self.conversation_id}
            log.error("A request failed", exc_info=value, extra=facts)

    def _answer_preflight(self) -> None:
        self.set_status(204)
        self.set_header("Access-Control-Allow-Methods", ", ".join(self.allowed_methods()))
        self.set_header("Access-Control-Allow-Headers", "Authorization, *")
        self.set_header("Access-Control-Max-Age", 600)
        raise Finish

    def _has_body(self) -> bool:
        headers = self.request.headers
        return headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers

    def _check_body(self) -> None:
        headers = self.request.headers
        if headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Unsupported("unsupported_encoding", "Send the body without a Content-Encoding.")
        length = headers.get("Content-Length", "0")
        if not (length.isascii() and length.isdecimal()):
            raise Invalid("invalid_request", "Content-Length must be a number of bytes.")
        if len(length) > 20 or int(length) > self.body_limit:
            raise self.too_large()

    def _check_progress(self) -> None:
        """Runs once in each `client_timeout_seconds`, while the body arrives."""
        seconds = self.state.settings.client_timeout_seconds
        # The stream reads only while the body is awaited: not during a disk write, nor a cell.
        if self._received < self._expected and self._stream.reading():
            message = f"Less than {_PROGRESS_BYTES} bytes of the body came in {seconds:g} s."
            self._refuse_body(TooSlow("body_timeout", message))
        else:
            self._expected = self._received + _PROGRESS_BYTES
            self._body_timer = asyncio.get_running_loop().call_later(seconds, self._check_progress)

    def _refuse_body(self, refusal: Refusal) -> None:
        if not self._finished:
            self._admitted = False
            self.send_error(exc_info=(type(refusal), refusal, None))

    def _written(self) -> "asyncio.Future[None]":
        """Done when all that was written has left. A client that stops reading is cut off."""
        seconds = self.state.settings.client_timeout_seconds
        timer = asyncio.get_running_loop().call_later(seconds, self._stream.close)
        written = self._stream.write(b"")
        written.add_done_callback(lambda _: timer.cancel())
        return written

    def _end(self) -> None:
        if self._body_timer:
            self._body_timer.cancel()
        if not self._stream.closed() and self._stream.writing():
            self._written().add_done_callback(lambda _: self.state.unanswered.discard(self))
        else:
            self.state.unanswered.discard(self)
        if self.get_status() != HTTPStatus.SWITCHING_PROTOCOLS:
            self.state.connections.mark_idle(self._stream)
        self.stop_using()
        self._ended.set()
        self.on_ended()
