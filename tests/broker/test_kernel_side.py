"""The modules that run in a kernel, joined to a real broker and loopback servers."""

import datetime
import gzip
import io
import json
import re
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import httpx
import pandas as pd
import pytest
import requests

from kernelgateway.broker.broker import Broker
from kernelgateway.errors import Invalid
from kernelgateway.settings.profile import Profile
from kernelgateway_ipython.kernel import tools

KEY = "key/4f9a+77c1"
CREDENTIAL = {"env": "RATES_KEY"}
CLIENTS = [urllib.request.urlopen, requests.get, pd.read_csv]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("RATES_KEY", KEY)


@pytest.fixture
def site(kernel, server):
    kernel.use(egress={"allow": [{"url": f"{server.url}/ok", "methods": ["GET", "HEAD", "POST"]}]})
    return server


def test_the_usual_clients_read_an_allowed_url(site):
    site.routes["/ok/a.csv"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a\n1\n2\n"))
    url = f"{site.url}/ok/a.csv"
    assert pd.read_csv(url)["a"].sum() == 3
    assert list(requests.get(url, stream=True).iter_lines()) == [b"a", b"1", b"2"]
    with urllib.request.urlopen(url) as response:
        assert (response.status, response.url, response.read()) == (200, url, b"a\n1\n2\n")


def test_statuses_and_head_behave_as_they_always_do(site):
    site.routes["/ok"] = (404, {}, b"gone")
    with pytest.raises(urllib.error.HTTPError, match="404: Not Found") as caught:
        urllib.request.urlopen(f"{site.url}/ok")
    assert caught.value.read() == b"gone"
    head = requests.head(f"{site.url}/ok")
    assert (head.status_code, head.headers["Content-Length"], head.content) == (404, "4", b"")


@pytest.mark.parametrize("data", [b"ab", "ab", io.BytesIO(b"ab"), iter([b"a", b"b"])])
def test_a_body_of_any_kind_is_sent(site, data):
    assert requests.post(f"{site.url}/ok", data=data).json()["body"] == "ab"


def test_the_same_upload_makes_the_same_request(site, kernel):
    for _ in range(2):
        echo = requests.post(f"{site.url}/ok", files={"a": b"content"}).json()
    assert kernel.sent[0] == kernel.sent[1]
    assert echo["body"].endswith(f"--{echo['headers']['Content-Type'].partition('=')[2]}--\r\n")


def test_a_session_follows_a_redirect_with_its_own_cookies(site, kernel):
    site.routes["/ok"] = (302, {"Location": "/ok/next", "Set-Cookie": "a=b"}, b"")
    response = requests.Session().get(f"{site.url}/ok")
    assert (response.url, response.json()["headers"]["Cookie"]) == (f"{site.url}/ok/next", "a=b")
    assert [reply.detail.get("redirect") for reply in kernel.replies] == ["/ok/next", None]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_redirect_out_of_the_rules_is_denied(site, serve, client):
    other = serve()
    site.routes["/ok"] = (302, {"Location": f"{other.url}/ok"}, b"")
    with pytest.raises(OSError, match=f"^GET {other.url}/ok is not allowed") as caught:
        client(f"{site.url}/ok")
    assert (caught.typename, other.seen) == ("EgressDenied", [])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_egress_is_off_by_default(kernel, server, client, scheme):
    kernel.use()
    with pytest.raises(OSError, match=r"^Network access is off"):
        client(f"{scheme}://127.0.0.1:{server.port}/")
    assert server.seen == []


@pytest.mark.parametrize(
    ("client", "error"), [(requests.get, requests.Timeout), (urllib.request.urlopen, TimeoutError)]
)
def test_a_timeout_in_the_code_is_kept(site, monkeypatch, client, error):
    async def time_out(_, request):
        given.append(request.extensions["timeout"])
        raise httpx.ReadTimeout("")

    given = []
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", time_out)
    with pytest.raises(error, match="did not answer in time"):
        client(f"{site.url}/ok", timeout=7)
    assert given == [{"connect": 7, "read": 7, "write": 7}]


def test_requests_is_adapted_when_it_is_imported_later(server):
    code = (
        "import sys, kernelgateway_ipython.libraries.patches as patches; patches.install()\n"
        "assert 'requests' not in sys.modules\n"
        f"import requests; requests.get('{server.url}')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ConnectionError: The gateway could not be asked" in done.stderr
    assert server.seen == []


@pytest.fixture
def api(kernel, server):
    echo = {
        "url": server.url + "/v1/{name}/end?q={query}&key={credential}",
        "headers": {"Authorization": "Bearer {credential}", "X-Note": "{note}"},
        "credential": CREDENTIAL,
        "arguments": {
            "name": "string",
            "query": {"type": "string", "default": ""},
            "note": {"type": "string", "default": "none"},
            "count": {"type": "integer", "default": 1, "minimum": 1},
        },
    }
    kernel.use(tools={"echo": echo, "post": {**echo, "method": "POST"}})
    return server


def test_a_credential_reaches_the_server_and_nothing_else(api, kernel):
    assert tools.echo(name="a")["headers"]["Authorization"] == "Bearer [masked]"
    assert api.seen[0]["headers"]["Authorization"] == f"Bearer {KEY}"
    api.routes["/v1/b/end"] = (401, {}, f"bad key {KEY}".encode())
    with pytest.raises(tools.ToolError, match=r"401: bad key \[masked\]"):
        tools.echo(name="b")
    api.routes["/v1/c/end"] = lambda handler: handler.wfile.write(f"{KEY}\r\n\r\n".encode())
    with pytest.raises(tools.ToolError, match="failed"):
        tools.echo(name="c")
    assert kernel.broker.secrets == (KEY,)
    assert "4f9a" not in repr([kernel.replies, kernel.broker.signatures()])


def test_a_tool_never_follows_a_redirect(api, serve, kernel):
    other = serve()
    api.routes["/v1/a/end"] = (307, {"Location": f"{other.url}/?key={KEY}"}, b"")
    with pytest.raises(tools.ToolError, match="redirects"):
        tools.echo(name="a")
    assert other.seen == []
    assert kernel.replies[0].detail["redirect"] == f"{other.url}/?key=[masked]"


def test_arguments_stay_data(api):
    echo = tools.echo(name="a/b?c#", query="&key={credential}", note="{credential}")
    query = "q=%26key%3D%7Bcredential%7D&key=[masked]&count=1"
    assert echo["path"] == f"/v1/a%2Fb%3Fc%23/end?{query}"
    assert echo["headers"]["X-Note"] == "{credential}"


def test_other_arguments_of_a_post_go_in_a_json_body(api):
    echo = tools.post(name=datetime.date(2025, 1, 2), count=pd.Series([2, 3]).sum())
    assert echo["path"].startswith("/v1/2025-01-02/")
    assert json.loads(echo["body"]) == {"count": 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"name is missing. Call it as tools.echo\(name: str, query: str = ''"),
        ({"name": 1}, "name: Input should be a valid string"),
        ({"name": "a", "count": True}, "valid integer"),
        ({"name": "a", "count": 0}, "greater than or equal to 1"),
        ({"name": "a", "credential": "x"}, "no argument 'credential'"),
        ({"name": ".."}, "cannot be empty"),
        ({"name": ""}, "cannot be empty"),
        ({"name": "../a"}, "encoded '..'"),
        ({"name": "a", "note": "a\r\nB: c"}, "X-Note"),
        ({"name": "\ud800"}, "not valid JSON"),
        ({"name": object()}, "must be JSON data"),
    ],
)
def test_wrong_arguments_are_explained_and_never_sent(api, arguments, message):
    with pytest.raises(tools.ToolError, match=message):
        tools.echo(**arguments)
    assert api.seen == []


def test_an_unknown_tool_lists_the_known_ones(api):
    with pytest.raises(tools.ToolError, match=r"no tool 'json'.*tools.echo\("):
        tools.json()
    with pytest.raises(TypeError, match="keyword arguments"):
        tools.echo("a")


@pytest.mark.parametrize(
    ("content_type", "value"), [("text/plain; charset=latin-1", "é"), ("image/png", b"\xe9")]
)
def test_a_reply_that_is_not_json_is_text_or_bytes(api, content_type, value):
    api.routes["/v1/a/end"] = (200, {"Content-Type": content_type}, b"\xe9")
    assert tools.echo(name="a") == value


FUNCTIONS = """
import asyncio
def plain(how, credential):
    if how == "value": return {"key": credential}
    if how == "set": return {1}
    if how == "large": return "x" * 2000
    raise {"refuse": ValueError, "break": KeyError, "exit": SystemExit}[how](credential)
async def slow(seconds):
    return await asyncio.sleep(seconds, "woke")
"""


def test_an_entry_point_is_called_within_the_limits(kernel, tmp_path, monkeypatch):
    (tmp_path / "operator_tools.py").write_text(FUNCTIONS)
    (tmp_path / "key").write_text(KEY + "\n")
    monkeypatch.syspath_prepend(tmp_path)
    plain = {"entry_point": "operator_tools:plain", "arguments": {"how": "string"}}
    slow = {"entry_point": "operator_tools:slow", "arguments": {"seconds": "number"}}
    kernel.use(
        egress={"response_bytes": 1000},
        tools={"plain": {**plain, "credential": {"file": tmp_path / "key"}}, "slow": slow},
    )
    assert (tools.plain(how="value"), tools.slow(seconds=0)) == ({"key": "[masked]"}, "woke")
    for how, message in [
        ("refuse", r"refused: \[masked\]"),
        ("break", r"failed with KeyError\.$"),
        ("exit", "failed with SystemExit"),
        ("set", "not JSON"),
        ("large", "limit of 1000 bytes"),
    ]:
        with pytest.raises(tools.ToolError, match=message):
            tools.plain(how=how)
    kernel.use(egress={"seconds": 0.05}, tools={"slow": slow})
    with pytest.raises(tools.ToolError, match="longer than the limit"):
        tools.slow(seconds=60)


URL = "https://a.example/"


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"url": URL, "credential": {"env": "ABSENT_KEY"}}, "variable ABSENT_KEY"),
        ({"url": URL, "credential": {"file": "absent.key"}}, "file absent.key"),
        ({"url": URL, "credential": CREDENTIAL}, "credential is not used"),
        ({"url": URL + "{typo}"}, "{typo} is not declared"),
        ({"url": "https://{host}/", "arguments": {"host": "string"}}, "path or query"),
        ({"url": "file:///a"}, "must start with http"),
        ({"url": URL, "arguments": {"from": "string"}}, "'from' must be a Python name"),
        ({"url": URL, "arguments": {"a": {"type": "integer", "default": "1"}}}, "valid integer"),
        ({"url": URL, "arguments": {"a": {"type": "string", "pattern": "["}}}, "unclosed"),
        ({"entry_point": "absent_module:f"}, "absent_module:f"),
        ({"entry_point": "textwrap:shorten"}, "missing a required argument"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_at_start_by_name(tool, message):
    with pytest.raises(Invalid, match=f"Tool rate: .*{re.escape(message)}"):
        Broker(Profile(tools={"rate": tool}))


def test_the_examples_in_the_manual_run(kernel, server):
    page = (Path(__file__).parents[2] / "docs/egress.md").read_text()
    page = re.sub(r"https://\w+\.example\.com", server.url, page)
    settings = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", page, re.S)))
    kernel.use(**settings["profiles"]["reports"])
    server.routes["/public/rates.csv"] = (200, {}, b"rate\n1.2\n")
    server.routes["/v1/GBP"] = (200, {"Content-Type": "application/json"}, b"1.17")
    names = {"tools": tools}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert (names["rate"], names["label"]) == (1.17, "Invoices for [...]")
    assert names["reply"].json()["body"] == '{"rows": 1}'
    assert kernel.broker.signatures()[0] == (
        "tools.exchange_rate(base: str, quote: 'EUR' | 'USD' = 'EUR'): "
        "Today's rate from one currency to another."
    )
    with pytest.raises(tools.ToolError, match="should match pattern"):
        tools.exchange_rate(base="GBPX")
    with pytest.raises(tools.ToolError, match="must be one of"):
        tools.exchange_rate(base="GBP", quote="JPY")
