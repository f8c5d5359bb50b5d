"""A loopback proxy in front of a real gateway, which spoils the replies that a test picks."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def listening(handler):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Proxy:
    """Each of `faults` takes the place of one forwarding: it gets a function that forwards."""

    def __init__(self, gateway):
        self.faults, self.requests = [], []
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                proxy.requests.append(self)
                body = self.body()

                def forward():
                    headers = {k: v for k, v in self.headers.items() if k != "Transfer-Encoding"}
                    got = gateway.http.request(
                        self.command, self.path, content=body, headers=headers
                    )
                    kept = {k: got.headers[k] for k in ("Content-Type", "ETag") if k in got.headers}
                    return got.status_code, kept, got.content

                if reply := proxy.faults.pop(0)(forward) if proxy.faults else forward():
                    status, headers, content = reply
                    self.send_response(status)
                    for name, value in {"Content-Length": len(content), **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            def body(self):
                if "Transfer-Encoding" not in self.headers:
                    return self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = b""
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
                return body

            do_GET = do_POST = do_PUT = do_DELETE = answer

        self.handler = Handler


def lose_reply(forward):
    forward()


def answer(status, body=b"", **headers):
    return lambda _: (status, {k.replace("_", "-"): v for k, v in headers.items()}, body)


def rewrite(change, **headers):
    def fault(forward):
        status, kept, body = forward()
        return status, {**kept, **headers}, change(body)

    return fault
