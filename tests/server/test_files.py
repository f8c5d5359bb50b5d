import hashlib
import socket
import tracemalloc
import urllib.error
import urllib.request
from urllib.parse import quote

import pytest

from tests.server.calls import answer, begin, conversation_on, refusal, run, until

MIB = 1 << 20


@pytest.fixture(scope="module")
def small(strict):
    with conversation_on(strict.http, profile="small") as path:
        yield path


def arriving(running):
    return list((running.data_dir / "files/incoming").iterdir())


@pytest.mark.parametrize("content", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_an_upload_arrives_unaltered_whatever_type_it_claims(gateway, chat, content):
    name, form = "März 100% a+b?.bin", {"Content-Type": "application/x-www-form-urlencoded"}
    reply = gateway.http.put(f"{chat}/inputs/{quote(name)}", content=content, headers=form)
    added = reply.json()
    assert (reply.status_code, added["path"]) == (201, f"/inputs/{name}")
    assert (added["size"], added["sha256"]) == (len(content), hashlib.sha256(content).hexdigest())
    assert added in gateway.http.get(f"{chat}/inputs").json()["inputs"]
    assert run(gateway.http, chat, f"open({added['path']!r}, 'rb').read()")["value"] == repr(
        content
    )


def test_large_files_pass_both_ways_in_flat_memory(gateway, chat):
    run(gateway.http, chat, "open('large.txt', 'w').write('a line\\n' * 5_000_000)")
    tracemalloc.start()
    try:
        added = gateway.http.put(f"{chat}/inputs/large.bin", content=iter([bytes(MIB)] * 40))
        with gateway.http.stream("GET", f"{chat}/artifacts/large.txt") as reply:
            size = sum(map(len, reply.iter_raw()))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (added.json()["size"], size) == (40 * MIB, 35_000_000)
    assert peak < 10 * MIB


def test_an_upload_is_refused_before_its_body_is_sent(strict, small):
    line, promise = f"PUT {small}/inputs/a", {"Content-Length": MIB, "Expect": "100-continue"}
    for headers, expected in (
        ({"Authorization": "Bearer wrong"}, (401, "token_invalid")),
        ({"Content-Length": MIB + 1}, (413, "input_too_large")),
        ({"Content-Type": "multipart/form-data; boundary=x"}, (415, "unsupported_form")),
    ):
        connection = begin(strict, line, promise | headers)
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 %d" % expected[0]
        assert refusal(answer(connection)) == expected


def test_a_chunked_upload_is_refused_as_it_passes_the_limit(strict, small):
    connection = begin(strict, f"PUT {small}/inputs/a", {"Transfer-Encoding": "chunked"})
    connection.sendall(b"%x\r\n" % (100 * MIB) + bytes(MIB + 1))
    assert refusal(answer(connection)) == (413, "input_too_large")
    until(lambda: not arriving(strict))


def test_a_client_that_sends_all_before_it_reads_still_sees_the_413(strict, small):
    headers = {"Authorization": f"Bearer {strict.token}"}
    put = urllib.request.Request(f"{strict.url}{small}/inputs/a", bytes(16 * MIB), headers)
    put.method = "PUT"
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(put)
    with raised.value as reply:
        assert reply.status == 413 and b"input_too_large" in reply.read()


def test_dropped_uploads_are_capped_and_leave_nothing(strict, small):
    line, half = f"PUT {small}/inputs/dropped", ({"Content-Length": 2000}, bytes(1000))
    with begin(strict, line, *half), begin(strict, line, *half):
        until(lambda: len(arriving(strict)) == 2)
        assert refusal(answer(begin(strict, line, *half))) == (429, "queue_full")
    until(lambda: not arriving(strict))
    assert strict.http.get(f"{small}/inputs").json() == {"inputs": []}


def test_the_limit_on_all_inputs_counts_a_replaced_file_once(strict, small):
    replies = [strict.http.put(f"{small}/inputs/{name}", content=bytes(MIB)) for name in "aab"]
    assert [reply.status_code for reply in replies] == [201, 201, 413]


def test_a_download_is_an_inert_attachment_and_old_versions_stay(gateway, chat):
    name, page = 'out/Übersicht "1".html', "<html><script>alert(1)</script></html>"
    write = f"import os; os.makedirs('out', exist_ok=True); open({name!r}, 'w').write"
    (first,) = run(gateway.http, chat, f"{write}({page!r})")["artifacts"]
    (second,) = run(gateway.http, chat, f"{write}('')")["artifacts"]
    assert second in gateway.http.get(f"{chat}/artifacts").json()["artifacts"]
    for url in (quote(name), quote(name, safe="")):
        assert gateway.http.get(f"{chat}/artifacts/{url}").content == b""

    reply = gateway.http.get(f"{chat}/artifacts/{quote(name)}", params={"sha256": first["sha256"]})
    assert (reply.text, reply.headers["ETag"]) == (page, f'"{first["sha256"]}"')
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert reply.headers["Content-Disposition"] == (
        'attachment; filename="Ubersicht _1_.html";'
        " filename*=UTF-8''%C3%9Cbersicht%20%221%22.html"
    )
