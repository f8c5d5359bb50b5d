"""Streamable HTTP. A client's token is a gateway's token, so roles and the record follow it."""

import asyncio
import contextlib
import functools
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

import uvicorn
from mcp import types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from kernelgateway.client import AsyncClient, Invalid, NotFound, Refusal, Unauthenticated
from kernelgateway.mcp.server import Context, make_server
from kernelgateway.mcp.session import TOOLS, Session
from kernelgateway.server import claims, connections
from kernelgateway.server.hosts import Hosts
from kernelgateway.settings import Settings

PATH = "/mcp"

_BODY_BYTES = 16 << 20
_IDLE_SECONDS = 30 * 60
_LAST_REPLIES_SECONDS = 2


class Endpoint:
    """An ASGI application. It works while `running()` is entered."""

    def __init__(
        self,
        client_for: Callable[[str], AsyncClient],
        profile: str,
        settings: Settings,
        idle_seconds: float = _IDLE_SECONDS,
        *,
        tools: Collection[str] = TOOLS,
        check_keys: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_keys` refuses if the gateway cannot be trusted to find a key again."""
        self._client_for = client_for
        self._profile = profile
        self._hosts = Hosts(settings)
        self._tools = tools
        self._check_keys = check_keys
        manager = functools.partial(
            StreamableHTTPSessionManager,
            make_server(self._session_of),
            # The MCP SDK's client gives up on an event above 1 MiB, and a chart can be larger.
            json_response=True,
            # Without a session, hanging up is how a client cancels.
            json_cancel_on_disconnect=True,
            max_request_body_size=_BODY_BYTES,
        )
        self._sessions = manager(
            session_idle_timeout=idle_seconds, max_sessions=settings.max_conversations
        )
        self._sessionless = manager(stateless=True)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._sessions.run(), self._sessionless.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            self._hosts.check(request.headers.get("Host", ""), request.headers.get("Origin"))
            if scope["path"].rstrip("/") != PATH:
                raise NotFound("no_such_route", f"The MCP endpoint is {PATH}.")
            token = await self._authenticate(request.headers.get("Authorization", ""))
            key, user = claims.in_headers(request.headers.getlist)
            if key is not None:
                self._check_keys()
            else:
                _check_has_sessions(request.headers.get("MCP-Protocol-Version"))
        except Refusal as refusal:
            await _refused(refusal)(scope, receive, send)
            return
        # The MCP SDK lets only the `client_id` that opened a session use it. So a session cannot
        # change its token, key or user.
        owner = hashlib.sha256(json.dumps([token, key, user]).encode()).hexdigest()
        scope["user"] = AuthenticatedUser(AccessToken(token=token, client_id=owner, scopes=[]))
        if key is not None and self._session_is_gone(request):
            # It expired, or this server has restarted. Most clients would fail on a 404, and the
            # key is enough to find the conversation.
            await self._sessionless.handle_request(scope, receive, send)
        else:
            await self._sessions.handle_request(scope, receive, send)

    def _session_is_gone(self, request: Request) -> bool:
        id = request.headers.get("Mcp-Session-Id")
        return id is not None and id not in self._sessions._server_instances

    async def _authenticate(self, authorization: str) -> str:
        """The gateway is asked each time, so a revoked token stops working at once."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() not in ("bearer", "token") or not (token := token.strip()):
            raise Unauthenticated("token_missing", "Send the header Authorization: Bearer TOKEN.")
        async with self._client_for(token) as client:
            await client.signing_key()
        return token

    def _session_of(self, context: Context) -> Session:
        # `state` and `exit_stack` are the MCP SDK's place for what lives as long as a session,
        # or as one request without a session, though its context has no public way to them.
        connection = context.session._connection
        if __name__ not in connection.state:
            assert context.request
            client = self._client_for(context.request.user.access_token.token)
            key, user = claims.in_headers(context.request.headers.getlist)
            connection.state[__name__] = Session(
                client, self._profile, key=key, user=user, tools=self._tools
            )
            connection.exit_stack.push_async_callback(connection.state[__name__].close)
        session: Session = connection.state[__name__]
        return session


async def serve_http(
    endpoint: Endpoint, settings: Settings, on_listening: Callable[[str, Callable[[], None]], None]
) -> None:
    """`on_listening` gets the endpoint's URL, and a function that stops the server."""
    await asyncio.to_thread(connections.tls_context, settings)  # gives a clear error for bad files
    sockets = await asyncio.to_thread(connections.bind, settings)
    config = uvicorn.Config(
        endpoint,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        limit_concurrency=settings.max_connections,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
    )
    server, stop = _Server(config), asyncio.Event()
    serving = asyncio.create_task(server.serve(sockets))
    serving.add_done_callback(lambda _: stop.set())
    try:
        # Sessions end first: that closes their streams, which uvicorn would wait for.
        async with endpoint.running():
            on_listening(connections.url_of(settings, sockets[0]) + PATH, stop.set)
            await stop.wait()
    finally:
        server.should_exit = True
        await serving


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """uvicorn would raise a signal again, and so end the process before the gateway."""
        return contextlib.nullcontext()


def _refused(refusal: Refusal) -> Response:
    headers = {401: {"WWW-Authenticate": 'Bearer realm="kernelgateway"'}, 503: {"Retry-After": "1"}}
    code = types.INVALID_REQUEST if refusal.status < 500 else types.INTERNAL_ERROR
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": refusal.message}}
    return JSONResponse(body, refusal.status, headers.get(refusal.status))


def _check_has_sessions(version: str | None) -> None:
    """With no key and no session, nothing ties a request to a sandbox.

    On a 400 with an ordinary error, a client falls back to `initialize`. It would take
    UNSUPPORTED_PROTOCOL_VERSION to mean that the server has no `initialize` either.
    """
    if version not in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
        message = f"Send the header {claims.KEY_HEADER}, or start a session with `initialize`."
        raise Invalid("invalid_request", message)
