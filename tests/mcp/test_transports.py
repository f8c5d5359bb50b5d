"""The MCP SDK's own client against the real command, on both transports."""

import asyncio
import base64
import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from kernelgateway.cli import main
from kernelgateway.client import AsyncClient
from kernelgateway.evidence.verify import verify
from kernelgateway.sandbox.image import cache_folder
from tests.client.users import CHART, picture, set_up_nothing
from tests.mcp.clients import (
    CALL,
    COMMAND,
    HELLO,
    READY,
    endpoint,
    open_session,
    over_http,
    plain_http,
    run,
)

PAGE = (Path(__file__).parents[2] / "docs/mcp.md").read_text()


def block(language):
    [found] = re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return found


async def show_state_an_error_a_chart_and_a_timeout(client):
    assert not (await run(client, "kept = 6")).is_error
    failed = await run(client, "kept / 0")
    assert failed.is_error and "ZeroDivisionError" in failed.content[0].text
    _, chart = (await run(client, CHART)).content
    assert (chart.mime_type, base64.b64decode(chart.data)[:4]) == ("image/png", b"\x89PNG")
    _, large = (await run(client, picture(1100, 1100))).content
    assert 500_000 < len(large.data) < 1_000_000
    late = await run(client, "import time; time.sleep(50)", timeout=0.2)
    assert late.is_error and "did not finish" in late.content[0].text
    assert (await run(client, "kept * 7")).content[0].text == "42"


def ended_notebooks(data_dir):
    notebooks = data_dir.glob("embedded/1/notebooks/*/*.ipynb")
    return [verify(path.read_bytes(), keys=[]).ended for path in notebooks]


async def until_ended(gateway, caller):
    async with asyncio.timeout(60), AsyncClient(gateway.url, gateway.token) as client:
        while True:
            own = [info for info in await client.conversations() if info.caller == caller]
            if all(info.ended for info in own):
                return own
            await asyncio.sleep(0.02)


@pytest.fixture(scope="module")
async def documented_server(tmp_path_factory):
    """The manual's HTTP server, and its data folder. It starts while the test of stdio runs."""
    data_dir = tmp_path_factory.mktemp("mcp") / "data"
    arguments = shlex.split(block("sh").replace("8889", "0"))[1:]
    with pytest.MonkeyPatch.context() as patch:
        set_up_nothing(patch, data_dir)
        server = await asyncio.create_subprocess_exec(
            COMMAND, *arguments, stderr=asyncio.subprocess.PIPE
        )
    yield server, data_dir
    if server.returncode is None:
        server.terminate()
        await server.communicate()


@pytest.mark.usefixtures("documented_server")
async def test_the_documented_desktop_configuration_works_over_stdio(no_gateway, tmp_path):
    configured = json.loads(block("json"))["mcpServers"]["kernelgateway"]
    (reports := tmp_path / "reports").mkdir()
    (reports / "t.csv").write_text("n\n1\n2\n")
    cache = str(cache_folder().parent)
    environment = {**os.environ, "HOME": str(tmp_path), "KERNELGATEWAY_CACHE_DIR": cache}
    command = str(Path(sys.executable).with_name(configured["command"]))
    server = StdioServerParameters(command=command, args=configured["args"], env=environment)
    async with Client(server) as client:
        listed = {tool.name for tool in (await client.list_tools()).tools}
        table = PAGE.partition("## Tools")[2].partition("## HTTP")[0]
        assert listed == set(re.findall(r"`(\w+)`", "".join(re.findall(r"\n\| ([^|]*)", table))))
        await show_state_an_error_a_chart_and_a_timeout(client)

        await client.call_tool("add_input", {"path": "~/reports/t.csv"})
        await run(client, "import shutil; shutil.copy('/inputs/t.csv', 'copy.csv')")
        await client.call_tool("save_artifact", {"name": "copy.csv"})
        assert (reports / "copy.csv").read_text() == "n\n1\n2\n"

        begun = asyncio.Queue()
        code = "print('begun', flush=True); time.sleep(50); kept = 0"
        call = client.call_tool(
            "execute_python", {"code": code}, progress_callback=lambda *told: begun.put(told)
        )
        calling = asyncio.create_task(call)
        assert (await begun.get())[2] == "begun\n"
        calling.cancel()
        await asyncio.wait([calling])
        assert (await run(client, "kept")).content[0].text == "6"
    assert ended_notebooks(no_gateway) == [True]


async def test_a_signal_ends_the_conversation_of_a_stdio_server(remote, monkeypatch):
    monkeypatch.setenv("KERNELGATEWAY_TOKEN", remote.make_token("mcp-stdio", ["agent"]))
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(COMMAND, "mcp", stdin=pipe, stdout=pipe)
    try:
        server.stdin.write("".join(json.dumps(m) + "\n" for m in (HELLO, READY, CALL)).encode())
        assert "result" in json.loads(await server.stdout.readline())
        assert b'"42"' in await server.stdout.readline()
    finally:
        server.terminate()
    assert await server.wait() == -signal.SIGTERM
    assert len(await until_ended(remote, "mcp-stdio")) == 1


async def test_the_documented_command_and_client_work_over_http(documented_server, monkeypatch):
    server, data_dir = documented_server
    try:
        told = (await server.stderr.readuntil(b"/mcp\n")).decode()
        token, url = re.search(r"stops: (\S+)\nServing MCP at (\S+)", told).groups()
        monkeypatch.setenv("KERNELGATEWAY_TOKEN", token)
        await asyncio.to_thread(exec, block("python").replace("http://127.0.0.1:8889/mcp", url), {})
        async with plain_http(token) as http:
            await open_session(http, url)
    finally:
        server.terminate()
    _, log = await server.communicate()
    levels = {json.loads(line)["level"] for line in log.splitlines()}
    assert (server.returncode, levels, token.encode() in log) == (0, {"info"}, False)
    assert ended_notebooks(data_dir) == [True, True]


async def test_each_http_session_has_a_sandbox_that_goes_with_it(gateway):
    token = gateway.make_token("mcp-http", ["agent"])
    async with endpoint(gateway) as url:
        async with over_http(url, token) as first, over_http(url, token) as second:
            await show_state_an_error_a_chart_and_a_timeout(first)
            assert "NameError" in (await run(second, "kept")).content[0].text
            assert "save_artifact" not in {tool.name for tool in (await first.list_tools()).tools}
            assert (await first.call_tool("add_input", {"path": __file__})).is_error
        assert len(await until_ended(gateway, "mcp-http")) == 2


async def test_the_conversation_of_a_client_that_vanished_is_ended(gateway):
    async with (
        # The session must outlast the gaps between the requests that open it.
        endpoint(gateway, idle_seconds=4) as url,
        plain_http(gateway.make_token("mcp-vanished", ["agent"])) as http,
    ):
        await open_session(http, url)
        assert len(await until_ended(gateway, "mcp-vanished")) == 1


async def test_http_refuses_strangers_other_tokens_and_foreign_pages(gateway):
    other = gateway.make_token("mcp-other", ["agent"])
    async with endpoint(gateway) as url, plain_http(None) as http:

        async def status(token, **headers):
            headers |= {"Authorization": f"Bearer {token}"} if token else {}
            return (await http.post(url, json=CALL, headers=session | headers)).status_code

        async with plain_http(gateway.token) as owner:
            session = await open_session(owner, url)
        assert await status(gateway.token) == 200
        assert (await status(None), await status("wrong"), await status(other)) == (401, 401, 404)
        assert await status(gateway.token, Origin="https://page.example") == 403
        assert await status(gateway.token, Host="page.example") == 403
        assert await status(None, Host="page.example") == 403  # before the token is looked at


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["--http", "--folder", "."], "for stdio"),
        (["--port", "1"], "need --http"),
        (["--http", "--key", "chat"], "X-Conversation-Key"),
        (["--key", ""], "cannot be empty"),
        (["--tools", "execute_python,shell"], "no tool 'shell'"),
        (["--tools", "save_artifact"], "needs --folder"),
        (["--folder", "no-such-folder"], "not a folder"),
        (["--profile", "none"], "default"),
        (["--http", "--url", "nowhere"], "like http"),
        (["--url", "http://127.0.0.1:9", "--backend", "local"], "that gateway's"),
    ],
)
def test_wrong_options_are_explained(no_gateway, monkeypatch, arguments, words):
    monkeypatch.setattr("kernelgateway.cli.serving.mcp.configure_logging", lambda level: None)
    outcome = CliRunner().invoke(main, ["mcp", *arguments])
    assert outcome.exit_code == 2
    assert words in outcome.output
