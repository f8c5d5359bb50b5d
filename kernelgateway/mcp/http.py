"""Streamable HTTP. A client's token is a gateway's token, so roles and the record follow it."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable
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

from kernelgateway.client import AsyncClient, NotFound, Refusal, Unauthenticated
from kernelgateway.mcp.server import Context, make_server
from kernelgateway.mcp.session import Session
from kernelgateway.server import connections
from kernelgateway.server.hosts import Hosts
from kernelgateway.settings import Settings

PATH = "/mcp"

_BODY_BYTES = 16 << 20
_IDLE_SECONDS = 30 * 60
_LAST_REPLIES_SECONDS = 2


class Endpoint:
    """An ASGI application. It works while `sessions.run()` is entered."""

    def __init__(
        self,
        client_for: Callable[[str], AsyncClient],
        profile: str,
        settings: Settings,
        idle_seconds: float = _IDLE_SECONDS,
    ) -> None:
        self._client_for = client_for
        self._profile = profile
        self._hosts = Hosts(settings)
        self.sessions = StreamableHTTPSessionManager(
            make_server(self._session_of),
            # The MCP SDK's client gives up on an event above 1 MiB, and a chart can be larger.
            json_response=True,
            session_idle_timeout=idle_seconds,
            max_request_body_size=_BODY_BYTES,
            max_sessions=settings.max_conversations,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            self._hosts.check(request.headers.get("Host", ""), request.headers.get("Origin"))
            if scope["path"].rstrip("/") != PATH:
                raise NotFound("no_such_route", f"The MCP endpoint is {PATH}.")
            scope["user"] = await self._authenticate(request.headers.get("Authorization", ""))
        except Refusal as refusal:
            await _refused(refusal)(scope, receive, send)
            return
        version = request.headers.get("MCP-Protocol-Version")
        if version is None or version in HANDSHAKE_PROTOCOL_VERSIONS:
            await self.sessions.handle_request(scope, receive, send)
        else:
            await _needs_a_session(version)(scope, receive, send)

    async def _authenticate(self, authorization: str) -> AuthenticatedUser:
        """The gateway is asked each time, so a revoked token stops working at once."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() not in ("bearer", "token") or not (token := token.strip()):
            raise Unauthenticated("token_missing", "Send the header Authorization: Bearer TOKEN.")
        async with self._client_for(token) as client:
            await client.signing_key()
        # The MCP SDK lets only the `client_id` that opened a session use it.
        owner = hashlib.sha256(token.encode()).hexdigest()
        return AuthenticatedUser(AccessToken(token=token, client_id=owner, scopes=[]))

    def _session_of(self, context: Context) -> Session:
        # `state` and `exit_stack` are the MCP SDK's place for what lives as long as a session,
        # though its context has no public way to them.
        connection = context.session._connection
        if __name__ not in connection.state:
            assert context.request
            client = self._client_for(context.request.user.access_token.token)
            connection.state[__name__] = Session(client, self._profile)
            connection.exit_stack.push_async_callback(connection.state[__name__].close)
        session: Session = connection.state[__name__]
        return session


async def serve_http(
    endpoint: Endpoint, settings: Settings, on_listening: Callable[[str, Callable[[], None]], None]
) -> None:
    """`on_listening` gets the endpoint's URL, and a function that stops the server."""
    await asyncio.to_thread(connections.tls_context, settings)  # for its plain words on bad files
    sockets = await asyncio.to_thread(connections.bind, settings)
    config = uvicorn.Config(
        endpoint,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
    )
    server, stop = _Server(config), asyncio.Event()
    serving = asyncio.create_task(server.serve(sockets))
    serving.add_done_callback(lambda _: stop.set())
    try:
        # Sessions end first: that closes their streams, which uvicorn would wait for.
        async with endpoint.sessions.run():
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
    body = _error({"code": code, "message": refusal.message})
    return JSONResponse(body, refusal.status, headers.get(refusal.status))


def _needs_a_session(version: str) -> Response:
    """Later revisions have no sessions, and so nothing to tie a sandbox to. Clients fall back."""
    error = {
        "code": types.UNSUPPORTED_PROTOCOL_VERSION,
        "message": "This server keeps a sandbox for each session. Start with `initialize`.",
        "data": {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": version},
    }
    return JSONResponse(_error(error), 400)


def _error(error: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": None, "error": error}
