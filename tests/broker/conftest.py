import asyncio
import json
import threading
import urllib.request
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests.adapters
import rfc8785

from kernelgateway.broker.broker import Broker
from kernelgateway.settings.profile import Profile
from kernelgateway_ipython.kernel import calls
from kernelgateway_ipython.libraries import egress
from tests.loopback import loopback_server


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda tls=None: servers.enter_context(loopback_server(tls))


@pytest.fixture
def server(serve):
    return serve()


async def to_loopback(host):
    return ["127.0.0.1"]


@pytest.fixture
async def open_broker():
    brokers = []

    def make(resolve=to_loopback, **profile):
        brokers.append(Broker(Profile(**profile), resolve))
        return brokers[-1]

    yield make
    for broker in brokers:
        await broker.close()


@pytest.fixture
def kernel(monkeypatch):
    """Joins the kernel's modules to a real broker, whose loop runs in a thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    state = SimpleNamespace(broker=None, sent=[], replies=[])

    def call(request, body=b""):
        state.sent.append((json.dumps(request), body))
        handled = state.broker.handle(json.loads(state.sent[-1][0]), body)
        reply = asyncio.run_coroutine_threadsafe(handled, loop).result()
        state.replies.append(reply)
        rfc8785.dumps(reply.detail)
        return json.loads(json.dumps(reply.header)), reply.body

    def use(**profile):
        state.broker = Broker(Profile(**profile), to_loopback)

    state.use = use
    monkeypatch.setattr(calls, "call", call)
    # Setting each to itself makes monkeypatch undo the two patches.
    for owner, name in [
        (urllib.request.AbstractHTTPHandler, "do_open"),
        (requests.adapters.HTTPAdapter, "send"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    egress.route_urllib(urllib.request)
    egress.route_requests(requests.adapters)
    yield state
    if state.broker:
        asyncio.run_coroutine_threadsafe(state.broker.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
