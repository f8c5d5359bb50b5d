"""One chat is one conversation, however often its client connects."""

import asyncio
import contextlib
import os

import pytest
from mcp import Client, StdioServerParameters, types

from kernelgateway.client import AsyncClient
from tests.mcp.clients import (
    CALL,
    COMMAND,
    endpoint,
    open_session,
    over_http,
    plain_http,
    run,
)

SESSIONLESS = "2026-07-28"


@pytest.fixture(scope="module")
async def url(gateway):
    async with endpoint(gateway) as url:
        yield url


@pytest.fixture
async def backend(gateway, chat):
    async with AsyncClient(gateway.url, gateway.token) as client:
        yield client
        for info in await client.conversations(key=chat["key"]):
            await (await client.attach(info.id)).end()


@pytest.fixture
def chat(request):
    return {"key": request.node.name, "user": "u"}


@pytest.fixture
def headers(chat):
    return {"X-Conversation-Key": chat["key"], "X-User": chat["user"]}


async def test_connections_of_every_revision_and_the_backend_share_a_chat(
    gateway, url, backend, chat, headers
):
    async with over_http(url, gateway.token, headers, mode="legacy") as client:
        await client.list_tools()
        assert await backend.conversations(**chat) == []
        assert "is new" not in (await run(client, "x")).content[0].text
        await run(client, "x = 40")
    conversation = await backend.start(**chat)
    await conversation.upload(b"price\n2\n", "t.csv")

    async with over_http(url, gateway.token, headers) as client:
        assert client.protocol_version == SESSIONLESS
        assert "'price'" in (await client.list_tools()).tools[0].description
        result = await run(client, "open('a.txt', 'w').write('a'); x + 2")
        assert result.meta["kernelgateway"] == {
            "conversation": conversation.id,
            "cell": (await conversation.result(result.meta["kernelgateway"]["cell"])).id,
            "status": "ok",
            "variables": "kept",
            "artifacts": [file.model_dump() for file in await conversation.artifacts()],
        }
        assert result.content[0].text.startswith("42")
        assert (await run(client, "1 / 0")).meta["kernelgateway"]["status"] == "error"
        assert (await client.call_tool("execute_python")).meta["kernelgateway"][
            "status"
        ] == "refused"

    async with over_http(url, gateway.token, {"X-Conversation-Key": chat["key"]}) as no_user:
        assert "t.csv" not in (await no_user.list_tools()).tools[0].description
        assert "NameError" in (await run(no_user, "x")).content[0].text


async def test_a_session_follows_its_key_to_the_next_conversation(
    gateway, url, backend, chat, headers
):
    async with over_http(url, gateway.token, headers, mode="legacy") as client:
        await run(client, "x = 1")
        await (await backend.start(**chat)).end()
        following = await backend.start(**chat)
        result = await run(client, "x")
        assert result.meta["kernelgateway"]["conversation"] == following.id
        assert "was ended" in result.content[0].text

        await following.end()
        await backend.start(**chat, profile="small")
        assert "has the profile 'small'" in (await run(client, "1")).content[0].text


async def test_a_new_connection_hears_once_that_its_chat_was_ended(
    gateway, url, backend, chat, headers
):
    await (await backend.start(**chat)).end()
    for is_told in (True, False):
        async with over_http(url, gateway.token, headers) as client:
            assert ("was ended" in (await run(client, "x")).content[0].text) == is_told


async def test_a_key_outlasts_its_session_and_cannot_be_changed_in_it(
    gateway, url, backend, chat, headers
):
    async with plain_http(gateway.token, headers) as http:
        session = await open_session(http, url)
        for changed in ({"X-User": "v"}, {"X-Conversation-Key": "other"}):
            assert (await http.post(url, json=CALL, headers=session | changed)).status_code == 404
        empty = await http.post(url, json=CALL, headers={"X-Conversation-Key": ""})
        assert empty.status_code == 400 and "with a value" in empty.text
        async with endpoint(gateway) as restarted:
            assert '"42"' in (await http.post(restarted, json=CALL, headers=session)).text
    [info] = await backend.conversations(**chat)
    assert (info.cells, info.ended) == (2, None)


async def test_hanging_up_without_a_session_interrupts_the_cell(
    gateway, url, backend, chat, headers
):
    conversation = await backend.start(**chat)
    async with over_http(url, gateway.token, headers) as client:
        calling = asyncio.create_task(run(client, "import time; time.sleep(50)"))
        while not (await conversation.info()).cells:
            await asyncio.sleep(0.02)
        calling.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await calling
        assert (await run(client, "1")).content[0].text == "1"
    assert len(await backend.conversations(**chat, status="interrupted")) == 1


async def test_with_no_key_a_client_falls_back_and_hears_that_its_conversation_is_new(gateway, url):
    async with plain_http(gateway.token, {"MCP-Protocol-Version": SESSIONLESS}) as http:
        reply = await http.post(url, json=CALL | {"method": "server/discover"})
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, types.INVALID_REQUEST)
    async with over_http(url, gateway.token) as client:
        assert client.protocol_version != SESSIONLESS
        first, second = await run(client, "x"), await run(client, "x")
        assert "This conversation is new" in first.content[0].text
        assert "NameError" in second.content[0].text and "is new" not in second.content[0].text


async def test_over_stdio_options_give_the_key_and_choose_the_tools(remote, backend, chat):
    conversation = await backend.start(**chat)
    await conversation.run("x = 41")
    options = ["--key", chat["key"], "--user", chat["user"], "--tools", "execute_python,restart"]
    server = StdioServerParameters(command=COMMAND, args=["mcp", *options], env=dict(os.environ))
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["execute_python", "restart"]
        assert "add_input" not in tools[0].description
        assert (await client.call_tool("list_artifacts")).is_error
        await run(client, "x += 1")
    assert (await conversation.run("x")).value == "42"
