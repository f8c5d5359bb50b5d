"""A running server: how it starts, and how it stops without losing a reply."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from tornado.web import Application

from kernelgateway import metrics
from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.errors import Conflict
from kernelgateway.gateway.gateway import Gateway, open_gateway
from kernelgateway.sandbox.image import Progress
from kernelgateway.server import connections, openapi, routes
from kernelgateway.server.access import Access
from kernelgateway.server.call import Call
from kernelgateway.server.hosts import Hosts
from kernelgateway.server.jupyter.kernels import Kernels
from kernelgateway.server.open_connections import OpenConnections
from kernelgateway.server.request_log import log_request
from kernelgateway.server.state import ServerState
from kernelgateway.settings import Settings

log = logging.getLogger(__name__)

_CHUNK_BYTES = 256 << 10
_LAST_REPLIES_SECONDS = 5
# One of several gateways goes on forwarding, until the load balancer has seen that it is stopping.
_FORWARDING_SECONDS = 3


@dataclass(frozen=True)
class Server:
    url: str
    gateway: Gateway
    # Made at a first start that has no other token. It cannot be had again.
    first_token: str | None = field(repr=False)


def new_loop() -> asyncio.AbstractEventLoop:
    """The quickest event loop that this platform has."""
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, progress: Progress | None = None, owner: str | None = None
) -> AsyncIterator[Server]:
    """Enters once conversations can start. Leaving lets running cells finish, and answers them."""
    metrics.start_at_zero(settings.profiles)
    tls = await asyncio.to_thread(connections.tls_context, settings)
    async with contextlib.AsyncExitStack() as opened:
        tokens = await asyncio.to_thread(Tokens, settings.data_dir, settings.replicas)
        opened.callback(tokens.close)
        open_connections, kernels = OpenConnections(settings.max_connections), Kernels()
        access = Access(settings, tokens, owner)
        state = ServerState(settings, Hosts(settings), access, open_connections)
        application = Application(
            [*routes.all_rules()],
            default_handler_class=Call,
            log_function=log_request,
            kernels=kernels,
            openapi=openapi.document,
            state=state,
        )
        listener = connections.Listener(
            application,
            open_connections=open_connections,
            ssl_options=tls,
            chunk_size=_CHUNK_BYTES,
            idle_connection_timeout=settings.client_timeout_seconds,
        )
        sockets = await asyncio.to_thread(connections.bind, settings)
        listener.add_sockets(sockets)
        opened.push_async_callback(listener.close_all_connections)
        opened.callback(listener.stop)

        listening = await asyncio.to_thread(connections.listening, settings, sockets[0])
        gateway = await opened.enter_async_context(
            open_gateway(settings, progress, None, listening)
        )
        gateway.share_with(state.access.has_other_tenants)
        opened.push_async_callback(kernels.close)
        opened.push_async_callback(_wind_down, state, listener)
        # Last, so that a start which fails does not use up the one showing of this token.
        first_token = None if settings.token else await asyncio.to_thread(_first_token, tokens)
        state.opened = gateway
        url = connections.url_of(settings, sockets[0])
        log.info("Serving at %s, with the %s backend", url, gateway.backend)
        yield Server(url, gateway, first_token)


def _first_token(tokens: Tokens) -> str | None:
    with contextlib.suppress(Conflict):  # another gateway started at the same time
        return None if tokens.list() else tokens.create("first", "default", Role)
    return None


async def _wind_down(state: ServerState, listener: connections.Listener) -> None:
    """The port stays open while cells finish, so that probes and new callers get a 503."""
    log.info("Shutting down")
    await state.gateway.in_memory.drain()
    seconds: float = _LAST_REPLIES_SECONDS
    if (replica := state.gateway.replica) and replica.peers:
        await asyncio.sleep(_FORWARDING_SECONDS)
        seconds += state.settings.shutdown_seconds  # for the cells that it has forwarded
    listener.stop()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while state.unanswered:
                await asyncio.sleep(0.005)
    await listener.close_all_connections()
