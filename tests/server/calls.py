"""Short forms of the requests that these tests make again and again."""

import contextlib
import http.client
import json
import socket
import time
from urllib.parse import urlsplit

import httpx

EVENTS = {"Accept": "text/event-stream"}


@contextlib.contextmanager
def conversation_on(client, **asked):
    reply = client.post("/v1/conversations", json=asked)
    assert reply.status_code == 201, reply.text
    path = f"/v1/conversations/{reply.json()['id']}"
    try:
        yield path
    finally:
        client.delete(path)


def run(client, path, code, headers=None, **more):
    reply = client.post(f"{path}/cells", json={"code": code, **more}, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply):
    """The status and code of a reply, which must have the contract's shape."""
    assert reply.headers["Content-Type"] == "application/json"
    body = reply.json()
    assert list(body) == ["error"] and list(body["error"]) == ["code", "message"], body
    assert body["error"]["message"] and "Traceback" not in reply.text
    return reply.status_code, body["error"]["code"]


def events_in(text):
    """The (name, data) of each server-sent event."""
    blocks = [block.split("\n") for block in text.split("\n\n") if block.startswith("event")]
    return [(name[len("event: ") :], json.loads(data[len("data: ") :])) for name, data in blocks]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return value


def connect(running):
    connection = socket.socket()
    # Small, so that a client which does not read soon holds the server's writes up.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", urlsplit(running.url).port))
    return connection


def begin(running, line, headers=None, body=b""):
    """Send a request exactly as given, and give its socket."""
    headers = {
        "Host": "localhost",
        "Authorization": f"Bearer {running.token}",
        **({"Content-Length": len(body)} if body else {}),
        **(headers or {}),
    }
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    connection = connect(running)
    connection.sendall("\r\n".join(lines).encode("latin-1") + body)
    return connection


def answer(connection):
    with connection, contextlib.closing(http.client.HTTPResponse(connection)) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())
