"""What a network, a proxy or a newer gateway can do to a reply."""

import asyncio
import io
import json
import os
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest

from kernelgateway import client as sdk
from kernelgateway.client import retries, wire
from tests.client.proxy import Proxy, answer, listening, lose_reply, rewrite

BUSY, STOPPING, STARTING = (
    json.dumps({"error": {"code": code, "message": "Busy."}}).encode()
    for code in ("queue_full", "shutting_down", "starting")
)


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    noted = []

    async def sleep(seconds):
        noted.append(seconds)

    monkeypatch.setattr(wire, "asyncio", SimpleNamespace(sleep=sleep))
    return noted


@pytest.fixture
def proxy(gateway, conversation, pauses):
    proxy = Proxy(gateway)
    with listening(proxy.handler) as proxy.url, sdk.Client(proxy.url, gateway.token) as client:
        proxy.client, proxy.conversation = client, client.attach(conversation.id)
        proxy.requests.clear()
        yield proxy


def test_a_cell_whose_reply_is_lost_runs_once(proxy, conversation):
    conversation.run("runs = 0")
    cut_short = rewrite(lambda body: body[: len(body) // 2])
    proxy.faults += [lose_reply, cut_short, answer(504, b"<html>")]
    assert proxy.conversation.run("runs += 1; runs").value == "1"
    assert len(proxy.requests) == 4
    assert conversation.run("runs").value == "1"


def test_a_callers_own_key_gives_the_first_result(conversation):
    first = conversation.run("import random; random.random()", idempotency_key="job-1")
    assert conversation.run("import random; random.random()", idempotency_key="job-1") == first


def test_a_request_that_cannot_be_repeated_is_not(proxy):
    proxy.faults.append(lose_reply)
    with pytest.raises(sdk.Unreachable) as lost:
        proxy.conversation.interrupt()
    assert (lost.value.code, len(proxy.requests)) == ("connection_lost", 1)


def test_retry_after_is_honoured_and_tries_are_bounded(proxy, pauses):
    proxy.faults += [answer(429, BUSY, Retry_After="7"), answer(503, BUSY, Retry_After="2")]
    proxy.conversation.interrupt()
    assert [int(pause) for pause in pauses] == [7, 2]
    for retry_after, tries in [("1", 4), ("soon", 4), ("3600", 1)]:
        proxy.requests.clear()
        proxy.faults[:] = [answer(429, BUSY, Retry_After=retry_after)] * 9
        with pytest.raises(sdk.TooMany, match="Busy"):
            proxy.conversation.run("1")
        assert len(proxy.requests) == tries


def test_a_restart_uses_up_no_retries_and_the_cell_runs_once(proxy, conversation):
    conversation.run("restarts = 0")
    restart = [answer(503, STOPPING)] * 5 + [answer(502)] * 5 + [answer(503, STARTING)] * 5
    proxy.faults += [lose_reply, *restart]
    assert proxy.conversation.run("restarts += 1; restarts").value == "1"
    assert len(proxy.requests) == 17


def test_a_gateway_that_stays_away_is_waited_for_once(proxy, gateway, pauses, monkeypatch):
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: 1 + sum(pauses)))

    def seconds_waited(client, fault=None):
        pauses.clear()
        proxy.faults[:] = [fault] * 1000
        with pytest.raises(sdk.Unavailable):
            client.profile()
        return sum(pauses)

    assert 120 < seconds_waited(proxy.client, answer(503, STARTING)) < 123
    with listening(proxy.handler) as url:
        patient, hasty = (sdk.Client(url, gateway.token, retries=number) for number in (3, 0))
        proxy.faults.clear()
        assert patient.profile() == hasty.profile()
    with patient, hasty:
        assert 30 < seconds_waited(patient) < 33
        assert seconds_waited(patient) < 2
        assert seconds_waited(hasty) == 0


def test_an_upload_is_sent_again_whole_or_not_at_all(proxy):
    proxy.faults.append(lose_reply)
    assert proxy.conversation.upload(io.BytesIO(b"whole"), "again.bin").size == 5
    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    proxy.faults.append(answer(503, BUSY))
    with open(reading, "rb") as pipe, pytest.raises(sdk.Unavailable):
        proxy.conversation.upload(pipe, "again.bin")
    assert [file.size for file in proxy.conversation.inputs()] == [5]


def test_a_file_that_shrinks_while_it_is_sent_is_not_added(conversation):
    class Shrinking(io.BytesIO):
        def read(self, size):
            self.truncate(3 if size else 100)
            return super().read(size)

    with pytest.raises(sdk.Invalid, match="changed its size"):
        conversation.upload(Shrinking(bytes(100)), "shrinking.bin")
    assert "shrinking.bin" not in [file.name for file in conversation.inputs()]


def test_a_spoiled_download_leaves_the_old_file_and_nothing_else(proxy, tmp_path):
    [artifact] = proxy.conversation.run("open('sum.txt', 'w').write('100')").artifacts
    (old := tmp_path / "sum.txt").write_text("old")
    cut_off = rewrite(lambda body: body[:1], **{"Content-Length": 3})
    for wanted, faults, code in [
        ("sum.txt", [rewrite(lambda _: b"900")], "hash_mismatch"),
        (artifact, [rewrite(lambda _: b"900", ETag="")], "hash_mismatch"),
        ("sum.txt", [rewrite(bytes, ETag="")], "hash_missing"),
        ("sum.txt", [cut_off] * 4, "connection_lost"),
    ]:
        proxy.faults[:] = faults
        with pytest.raises(sdk.Unavailable) as failure:
            proxy.conversation.download(wanted, tmp_path)
        assert failure.value.code == code
        assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")
    proxy.faults[:] = [cut_off]
    assert proxy.conversation.download("sum.txt", tmp_path).read_text() == "100"


def test_a_newer_gateways_fields_values_and_events_are_understood(proxy):
    def newer(body):
        body = body.replace(b'"status":"ok"', b'"status":"paused","gpu":{"seconds":2}')
        body = body.replace(b'"kept"', b'"migrated"').replace(b'"usage":{', b'"usage":{"watts":3,')
        return b"event: forecast\ndata: {}\n\n" + body

    proxy.faults.append(rewrite(newer))
    result = proxy.conversation.run("1")
    assert (result.status, result.variables, result.ok) == ("paused", "migrated", False)
    assert (result.value, result.gpu) == ("1", {"seconds": 2})
    proxy.faults.append(answer(451, BUSY))
    with pytest.raises(sdk.Invalid) as refused:
        proxy.conversation.info()
    assert (refused.value.status, refused.value.code) == (451, "queue_full")


@pytest.mark.parametrize("status, body", [(200, b"<html>"), (200, b"{}"), (404, b"[]"), (302, b"")])
def test_another_kind_of_server_is_a_bad_reply(proxy, status, body):
    proxy.faults.append(answer(status, body, Location="/elsewhere"))
    with pytest.raises(sdk.BadReply, match="Check the URL"):
        proxy.client.start()
    assert len(proxy.requests) == 1


def test_silence_times_out(proxy, gateway):
    released = threading.Event()
    proxy.faults.append(lambda _: released.wait(30) and None)
    with (
        # The timeout also limits connecting, which must succeed.
        sdk.Client(proxy.url, gateway.token, timeout=2.5, retries=0) as client,
        pytest.raises(sdk.Unreachable, match=r"for 2\.5 s"),
    ):
        client.profile()
    released.set()


def test_a_closed_port_is_tried_again_and_then_unreachable(pauses):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(sdk.Unreachable, match="Cannot connect"):
            sdk.connect(f"http://127.0.0.1:{unheard.getsockname()[1]}", "token", retries=2)
    assert len(pauses) == 2


def test_a_proxy_variable_does_not_get_a_loopback_gateways_token(proxy, gateway, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    proxy.faults.append(answer(403))
    with sdk.Client(gateway.url, gateway.token) as client:
        assert client.profile().name == "default"
    assert proxy.requests == []


async def test_a_cell_queued_behind_the_end_is_a_conflict(gateway):
    async with sdk.AsyncClient(gateway.url, gateway.token) as client:
        first = await client.start()
        second, begun = await client.attach(first.id), asyncio.Event()
        code = "import time; print(flush=True); time.sleep(50)"
        running = asyncio.create_task(first.run(code, on_output=lambda _: begun.set()))
        await begun.wait()
        queued = asyncio.create_task(second.run("1"))
        await asyncio.sleep(0.3)  # so that its stream has most likely opened; either way is right
        await first.end()
        assert (await running).status == "interrupted"
        with pytest.raises(sdk.Conflict, match="has ended"):
            await queued


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
async def test_events_survive_any_split(size):
    stream = ": keep-alive\n\nevent: a\r\ndata:x\u2028y\r\n\r\nevent:b\ndata:1\ndata:2\n\ndata:cut"

    async def chunks():
        for start in range(0, len(data := stream.encode()), size):
            yield data[start : start + size]

    events = [event async for event in wire.events_of(httpx.Response(200, content=chunks()))]
    assert events == [(b"a", "x\u2028y".encode()), (b"b", b"1\n2")]
