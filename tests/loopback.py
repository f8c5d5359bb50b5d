"""An HTTP server on loopback, to stand at the far end of a brokered call."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    """Answers from `server.routes`, by path, and otherwise echoes the request as JSON."""

    def answer(self):
        self.body = body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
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


@contextlib.contextmanager
def loopback_server(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.routes, server.port = [], {}, server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        server.ending = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.ending.set()
            server.shutdown()


@pytest.fixture
def gate():
    """A cell that runs `gate.code` waits there until the test calls `gate.open()`.

    Its profile must allow `gate.url`. `gate.seen` has an entry for each cell that has arrived.
    """

    def hold(handler):
        server.ending.wait()
        handler.send_response(204)
        handler.end_headers()

    with loopback_server() as server:
        server.routes["/"] = hold
        server.code = f"import urllib.request; urllib.request.urlopen('{server.url}/')"
        server.open = server.ending.set
        yield server
