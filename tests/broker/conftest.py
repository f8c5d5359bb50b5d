import asyncio
import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests.adapters
import rfc8785

from kernelgateway.broker.broker import Broker
from kernelgateway.settings.profile import Profile
from kernelgateway_ipython import calls, egress


class Handler(BaseHTTPRequestHandler):
    """Answers from `server.routes`, by path, and otherwise echoes the request as JSON."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"method": self.command, "path": self.path, "headers": dict(self.headers)}
        seen["body"] = body.decode("latin-1")
        self.server.seen.append(seen)
        echo = (200, {"Content-Type": "application/json"}, json.dumps(seen).encode())
        route = self.server.routes.get(self.path.partition("?")[0], echo)
        if callable(route):
            route(self)
            return
        status, headers, content = route
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def start(tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.routes, server.port = [], {}, server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        server.ending = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.ending.set()
        server.shutdown()
        server.server_close()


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
    # Setting each to itself makes monkeypatch undo what `install` does.
    for owner, name in [
        (urllib.request.AbstractHTTPHandler, "do_open"),
        (requests.adapters.HTTPAdapter, "send"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    egress.install()
    yield state
    if state.broker:
        asyncio.run_coroutine_threadsafe(state.broker.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
