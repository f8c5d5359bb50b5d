import http.client
import json
import socket

import pytest

from kernelgateway.server.handler import BaseHandler
from tests.gateways import RunningGateway
from tests.server.calls import (
    EVENTS,
    answer,
    begin,
    connect,
    conversation_on,
    events_in,
    refusal,
    run,
    until,
)
from tests.talks import eventually


@pytest.fixture(scope="module")
def impatient():
    with RunningGateway(client_timeout_seconds=0.5, max_sandboxes=1) as running:
        # An idle connection would be closed under the client's hands.
        running.http.headers["Connection"] = "close"
        yield running


@pytest.fixture(scope="module")
def path(impatient):
    with conversation_on(impatient.http) as path:
        yield path


def test_stalled_clients_are_cut_off_and_hold_nothing_up(impatient, path):
    run(impatient.http, path, "open('large.txt', 'w').write('a line\\n' * 2_000_000)")
    reader = begin(impatient, f"GET {path}/bundle")
    silent, half_headers = connect(impatient), connect(impatient)
    half_headers.sendall(b"GET /livez HTTP/1.1\r\nHo")
    idle = begin(impatient, "GET /livez")
    bodies = [
        begin(impatient, line, {"Content-Length": 100}, b"{")
        for line in (f"POST {path}/cells", f"PUT {path}/inputs/stalled")
    ]
    assert run(impatient.http, path, "'not held up'")["status"] == "ok"

    assert [refusal(answer(body)) for body in bodies] == [(408, "body_timeout")] * 2
    for connection, count in ((silent, 0), (half_headers, 0), (idle, 1)):
        with connection, connection.makefile("rb") as rest:
            assert rest.read().count(b"200 OK") == count
    assert reader.recv(1, socket.MSG_PEEK)
    until(lambda: not impatient.nameless_files())
    until(lambda: not any((impatient.data_dir / "files/incoming").iterdir()))
    with pytest.raises(http.client.IncompleteRead):
        answer(reader)


def test_a_trickle_is_cut_off_and_a_slow_steady_upload_is_not(gateway, chat, monkeypatch):
    """The test stands in for the clock: it has progress checked once after each piece."""
    pieces, piece = 3, bytes(32 << 10)
    check, handlers = BaseHandler._check_progress, {}

    def check_when_told(handler):
        check(handler)
        handler._body_timer.cancel()
        handlers[handler.request.path.rpartition("/")[2]] = handler

    async def check_after(name, received):
        handler = handlers[name]
        await eventually(lambda: handler._received == received and handler._stream.reading())
        handler._check_progress()

    monkeypatch.setattr(BaseHandler, "_check_progress", check_when_told)
    steady, trickle = (
        begin(gateway, f"PUT {chat}/inputs/{name}", {"Content-Length": pieces * len(piece)})
        for name in ("steady", "trickle")
    )
    until(lambda: len(handlers) == 2)
    trickle.sendall(b"x")
    gateway.call(check_after("trickle", 1))
    assert refusal(answer(trickle)) == (408, "body_timeout")
    for sent in range(1, pieces):
        steady.sendall(piece)
        gateway.call(check_after("steady", sent * len(piece)))
    steady.sendall(piece)
    assert answer(steady).json()["size"] == pieces * len(piece)


def test_a_long_cell_outlasts_the_timeout_and_its_stream_is_kept_alive(impatient, path):
    body = json.dumps({"code": "import time; print('begun'); time.sleep(50)"}).encode()
    key = {"Idempotency-Key": "long"}
    streamed = begin(impatient, f"POST {path}/cells", key | EVENTS, body)
    until(lambda: b"begun" in streamed.recv(1 << 16, socket.MSG_PEEK))
    plain = begin(impatient, f"POST {path}/cells", key, body)
    # Four of them take a whole timeout.
    until(lambda: streamed.recv(1 << 16, socket.MSG_PEEK).count(b": keep-alive\n\n") > 8)
    impatient.http.post(f"{path}/interrupt")
    result = answer(plain).json()
    assert result["status"] == "interrupted"
    assert events_in(answer(streamed).text)[-1] == ("result", result)


def test_a_gateway_with_no_sandbox_left_answers_503_with_retry_after(impatient, path):
    reply = impatient.http.post("/v1/conversations")
    assert (refusal(reply), reply.headers["Retry-After"]) == ((503, "too_many_sandboxes"), "1")


def test_readiness_fails_with_the_sandboxes_and_tells_a_stranger_no_cause(impatient, path):
    pool, stranger = impatient.server.gateway.services.pool, impatient.client()
    assert stranger.get("/healthz").status_code == 200
    pool.problems["default"] = "No engine answers at a private address."
    ready, live = stranger.get("/healthz"), stranger.get("/livez")
    pool.problems.clear()
    assert (refusal(ready), live.status_code) == ((503, "not_ready"), 200)
    assert "private" not in ready.text


def test_a_flood_on_a_stream_that_is_not_read_is_capped_and_the_cell_goes_on(gateway, chat):
    code, key = "for n in range(20): print('a line\\n' * 100_000)", {"Idempotency-Key": "unread"}
    unread = begin(gateway, f"POST {chat}/cells", EVENTS | key, json.dumps({"code": code}).encode())
    assert unread.recv(1, socket.MSG_PEEK)
    result = run(gateway.http, chat, code, key)
    *outputs, last = events_in(answer(unread).text)
    assert (result["status"], last) == ("ok", ("result", result))
    assert 0 < sum(len(data["content"]["text"]) for _, data in outputs) <= 32 << 10
