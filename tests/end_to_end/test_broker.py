import base64
import gzip
import json

import pytest

from tests.end_to_end.chats import KEY, codes
from tests.loopback import loopback_server

CLIENTS = {
    "urllib": "import urllib.request; urllib.request.urlopen({!r}).read().count(b'7')",
    "requests": "import requests; requests.get({!r}).text.count('7')",
    "pandas": "import pandas as pd; len(pd.read_csv({!r}))",
}
TABLE = b"n\n" + b"7\n" * 50_000


@pytest.fixture
def connected(chat_in, site):
    site.seen.clear()
    site.routes["/open/t.csv"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(TABLE))
    return chat_in("connected")


def outcomes(chat, result):
    return [call["outcome"] for call in chat.recorded("call_finished", result)]


@pytest.mark.parametrize("client", CLIENTS)
def test_an_allowed_url_is_read_and_recorded(connected, site, client):
    url = f"{site.url}/open/t.csv"
    result = connected.ok(CLIENTS[client].format(url))
    assert result.value == "50000"
    (call,) = connected.recorded("call_finished", result)
    assert call["detail"] == {
        "destination": f"GET {url}",
        "address": "127.0.0.1",
        "status": 200,
        "request_bytes": 0,
        "response_bytes": len(TABLE),
    }


@pytest.mark.parametrize("client", CLIENTS)
def test_any_other_url_is_denied_in_few_words(connected, chat, site, client):
    url = f"{site.url}/open/../closed"
    for where, told in [(connected, f"{site.url}/open"), (chat, "Network access is off")]:
        result = where.run(CLIENTS[client].format(url))
        assert result.error.name == "EgressDenied" and told in result.error.message
        assert len(result.text) < 600
        assert where.recorded("call_started", result)[0]["target"].endswith("/closed")
        assert outcomes(where, result) == ["denied"]
    assert site.seen == []


@pytest.mark.parametrize("client", CLIENTS)
def test_each_redirect_is_checked(connected, site, client):
    with loopback_server() as other:
        site.routes["/open/a"] = (302, {"Location": "/open/b"}, b"")
        site.routes["/open/b"] = (302, {"Location": f"{other.url}/open"}, b"")
        result = connected.run(CLIENTS[client].format(f"{site.url}/open/a"))
    assert (result.error.name, other.seen) == ("EgressDenied", [])
    assert outcomes(connected, result) == ["ok", "ok", "denied"]


def test_a_rule_gives_the_sandbox_no_route(connected, site):
    result = connected.run(
        f"import http.client; http.client.HTTPConnection('127.0.0.1', {site.port}).connect()"
    )
    assert (result.status, site.seen) == ("error", [])
    assert "Hint: The sandbox opens no connections" in result.text


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("requests.get(url + '/bomb')", "limit of 200000 bytes"),
        ("requests.post(url, b'x' * 2001)", "limit of 2000 bytes"),
        ("requests.post(url, b'x' * 1_000_000)", "over the limit"),
        ("requests.delete(url)", "not allowed"),
        ("[requests.get(url) for _ in range(6)]", "at most 5 calls"),
    ],
)
def test_a_limit_is_named_and_the_next_cell_may_call(connected, site, call, told):
    site.routes["/open/bomb"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(200_001)))
    result = connected.run(f"import requests; url = '{site.url}/open'\n{call}")
    assert told in result.error.message
    assert connected.ok("requests.post(url, 'sent').json()['body']").value == "'sent'"


def test_a_cell_that_waits_for_a_server_ends_on_time_with_its_call_on_the_record(connected, site):
    site.routes["/open/never"] = lambda handler: handler.server.ending.wait()
    connected.ok(f"import requests; url = '{site.url}/open'")
    result = connected.run("requests.get(url + '/never')", timeout=2)
    assert (result.status, result.variables) == ("timeout", "kept")
    (started,) = connected.recorded("call_started", result)
    assert (started["target"], outcomes(connected, result)) == (f"GET {site.url}/open/never", [])
    assert connected.ok("requests.get(url).json()['path']").value == "'/open'"


def test_a_tools_key_reaches_its_server_and_nothing_else(connected, site):
    result = connected.ok("import json; print(json.dumps(tools.rate(base='a/b?c')))")
    echo = json.loads(result.stdout)
    assert (echo["path"], echo["headers"]["X-Key"]) == ("/rates/a%2Fb%3Fc", "[masked]")
    assert (site.seen[0]["headers"]["X-Key"], codes(result)) == (KEY, [])
    (call,) = connected.recorded("call_finished", result)
    assert KEY not in connected.notebook() + base64.b64decode(call["reply"]).decode("latin-1")
    assert call["detail"]["arguments"] == '{"base": "a/b?c"}'


def test_an_entry_point_is_called_like_a_function(connected):
    assert connected.ok("tools.shorten(text='one two three', width=9)").value == "'one [...]'"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("tools.rate(base=1)", "Call it as tools.rate(base: str)"),
        ("tools.rates()", "The tools are: tools.rate(base: str)"),
        ("tools.rate(base='moved')", "tools never follow"),
    ],
)
def test_a_tool_that_fails_says_why(connected, site, call, told):
    site.routes["/rates/moved"] = (307, {"Location": "/rates/new"}, b"")
    result = connected.run(call)
    assert result.error.name == "ToolError" and told in result.error.message
    assert "/rates/new" not in [request["path"] for request in site.seen]
