from urllib.parse import quote

import pytest

from tests.server.calls import answer, begin, conversation_on, refusal, run

DEEP = b"[" * 5000 + b"]" * 5000


@pytest.fixture(autouse=True)
def nothing_changes(gateway, chat, caplog):
    # A conversation that another file's tests left open may go to sleep at any time.
    since = quote(gateway.http.get(chat).json()["created"])

    def state():
        paths = (f"/v1/conversations?status=open&since={since}", f"{chat}/inputs")
        return [gateway.http.get(path).json() for path in paths]

    before = state()
    assert before[0]["conversations"]
    yield
    assert state() == before
    assert [line for line in caplog.get_records("call") if line.levelname == "ERROR"] == []


BODIES = [
    ("cells", b"{", "invalid_json", "EOF"),
    ("cells", b'{"code": "1"} x', "invalid_json", "trailing"),
    ("cells", b'{"code": "\xff"}', "invalid_json", "column"),
    ("cells", b'{"code": "1", "timeout": NaN}', "invalid_json", "column"),
    ("cells", b'{"code": "1", "timeout": Infinity}', "invalid_json", "column"),
    ("cells", b'{"code": ' + DEEP + b"}", "invalid_json", "recursion"),
    ("cells", b'{"code": "1", "model": "\\ud800"}', "invalid_json", "surrogate"),
    ("cells", b'{"code": "\\udc00", "model": "\\udc00"}', "invalid_json", "surrogate"),
    ("cells", b'{"code": "1", "timeout": ' + b"9" * 9000 + b"}", "invalid_json", "range"),
    ("cells", b'{"code": "1", "timeout": ' + b"9" * 400 + b"}", "invalid_request", "timeout"),
    ("cells", b'{"code": "1", "timeout": 1e999}', "invalid_request", "timeout"),
    ("cells", b'{"code": "1", "timeout": 0}', "invalid_request", "timeout"),
    ("cells", b'{"code": "1", "timeout": "5"}', "invalid_request", "timeout"),
    ("cells", b'{"code": "1", "timeout": true}', "invalid_request", "timeout"),
    ("cells", b'{"code": "1", "timout": 5}', "invalid_request", "timout: no such field"),
    ("cells", b'{"code": 1}', "invalid_request", "code"),
    ("cells", b'{"code": "1", "model": "\\u001b[2J"}', "invalid_request", "model"),
    ("cells", b"", "invalid_request", "code"),
    ("cells", b"[]", "invalid_request", "object"),
    ("operations", b'{"operation": "drop"}', "invalid_request", "total"),
    ("operations", b'{"operation": "describe", "input": "../a"}', "invalid_request", "input"),
    ("cells/1/approval", b'{"approve": "yes"}', "invalid_request", "approve"),
    ("fork", b'{"cell": 1}', "invalid_request", "cell"),
    ("", b'{"profile": "none"}', "unknown_profile", "default"),
    ("", b'{"metadata": []}', "invalid_request", "metadata"),
    ("", b'{"metadata": {"a": 1e999}}', "invalid_metadata", "metadata"),
    ("", b'{"metadata": {"a": 9007199254740993}}', "invalid_metadata", "metadata"),
    ("", b'{"metadata": {"a": ' + b"[" * 50 + b"]" * 50 + b"}}", "invalid_metadata", "levels"),
]


@pytest.mark.parametrize(("route", "body", "code", "cause"), BODIES, ids=lambda v: repr(v)[:40])
def test_a_bad_body_is_refused_with_its_cause(gateway, chat, route, body, code, cause):
    reply = gateway.http.post(f"{chat}/{route}" if route else "/v1/conversations", content=body)
    assert refusal(reply) == (400, code)
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        ("GET /", 404, "route_not_found"),
        ("POST /v2/conversations", 404, "route_not_found"),
        ("GET /openapixjson", 404, "route_not_found"),
        ("PATCH /v1/conversations", 405, "method_not_allowed"),
        ("BREW /v1/conversations", 405, "method_not_allowed"),
        ("GET /v1/conversations/none", 404, "conversation_not_found"),
        ("DELETE /v1/conversations/..%2F%00", 404, "conversation_not_found"),
        ("GET /v1/conversations/%ff", 400, "invalid_url"),
        ("GET /v1/profiles/none", 404, "profile_not_found"),
        ("GET {}/cells/none", 404, "cell_not_found"),
        ("GET {}/cells/none?wait=nan", 400, "invalid_request"),
        ("GET {}/artifacts/none", 404, "artifact_not_found"),
        ("GET {}/artifacts/none?sha256=1", 400, "invalid_request"),
        ("GET {}/artifacts/../../record.db", 400, "invalid_name"),
        ("GET {}/artifacts/%2Fa", 400, "invalid_name"),
        ("PUT {}/inputs/..", 400, "invalid_name"),
        ("PUT {}/inputs/a//b", 400, "invalid_name"),
        ("PUT {}/inputs/..%2Fb", 400, "invalid_name"),
        ("PUT {}/inputs/a%0D%0Ab", 400, "invalid_name"),
        ("PUT {}/inputs/", 400, "invalid_name"),
        ("PUT {}/inputs/%ED%A0%80", 400, "invalid_url"),
        ("DELETE {}?purge=1", 400, "invalid_request"),
        ("GET /v1/conversations?limit=1&limit=2", 400, "invalid_request"),
        ("GET /v1/conversations?limit=1001", 400, "invalid_request"),
        ("GET /v1/conversations?modle=a", 400, "invalid_request"),
        ("GET /v1/conversations?model=%ff", 400, "invalid_url"),
        ("GET /v1/conversations?since=yesterday", 400, "invalid_request"),
        ("GET /v1/conversations?status=fine", 400, "invalid_request"),
        ("GET /v1/conversations?cursor=%C3%A9", 400, "bad_cursor"),
    ],
)
def test_a_bad_url_is_refused(gateway, chat, line, status, code):
    assert refusal(answer(begin(gateway, line.format(chat)))) == (status, code)


@pytest.mark.parametrize(
    ("headers", "status", "code"),
    [
        ({"Idempotency-Key": ""}, 400, "invalid_request"),
        ({"Idempotency-Key": "k" * 257}, 400, "invalid_request"),
        ({"Content-Encoding": "gzip"}, 415, "unsupported_encoding"),
        ({"Content-Length": "-1"}, 400, "invalid_request"),
        ({"Content-Length": "9" * 5000}, 413, "body_too_large"),
    ],
)
def test_a_bad_header_is_refused(gateway, chat, headers, status, code):
    reply = answer(begin(gateway, f"POST {chat}/cells", headers, b'{"code": "1"}'))
    assert refusal(reply) == (status, code)


def test_a_405_names_the_methods_that_work(gateway):
    assert gateway.http.put("/v1/conversations").headers["Allow"] == "POST, GET"


def test_an_oversized_body_gets_413_however_it_is_sent(gateway, chat):
    body = b'{"code": "' + b"#" * (8 << 20) + b'"}'
    for content in (body, iter([body])):
        reply = gateway.http.post(f"{chat}/cells", content=content)
        assert refusal(reply) == (413, "body_too_large")


@pytest.mark.parametrize("value", [b"1", b"[]", b'"\\\\"'])
def test_a_body_of_very_many_values_is_refused_unparsed(gateway, chat, value):
    body = b'{"code": [' + b",".join([value] * 20_000) + b"]}"
    assert refusal(gateway.http.post(f"{chat}/cells", content=body)) == (413, "body_too_large")


def test_punctuation_in_code_counts_as_no_value(gateway):
    with conversation_on(gateway.http) as path:
        assert run(gateway.http, path, "#" + '",[{\\"' * 30_000 + "\n1")["value"] == "1"


def test_the_limit_on_code_counts_its_bytes_and_not_its_escapes(strict):
    with conversation_on(strict.http, profile="small") as path:
        reply = strict.http.post(f"{path}/cells", json={"code": "#" * 1001})
        assert refusal(reply) == (413, "code_too_large")
        assert run(strict.http, path, "#" + "\x01" * 999)["status"] == "ok"


def test_the_message_about_very_many_mistakes_stays_short(gateway, chat):
    reply = gateway.http.post(f"{chat}/cells", json={f"{n}" * 100: 0 for n in range(60)})
    assert refusal(reply) == (400, "invalid_request") and len(reply.text) < 1000


def test_a_lone_surrogate_in_code_becomes_its_escape(gateway):
    at = "/v1/conversations/" + gateway.http.post("/v1/conversations").json()["id"]
    result = gateway.http.post(f"{at}/cells", content=b'{"code": "print(\'a\\ud800b\')"}').json()
    gateway.http.delete(at)
    assert (result["stdout"], result["notices"][0]["code"]) == ("a\\ud800b\n", "code_escaped")
