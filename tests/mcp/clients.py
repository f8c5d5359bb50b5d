"""An MCP endpoint in this process, and clients for it."""

import asyncio
import contextlib
import functools
import sys
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from kernelgateway.client import AsyncClient
from kernelgateway.mcp.http import Endpoint, serve_http
from kernelgateway.mcp.server import make_server
from kernelgateway.mcp.session import Session
from kernelgateway.settings import Settings

COMMAND = str(Path(sys.executable).with_name("kernelgateway"))
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
READY = {"jsonrpc": "2.0", "method": "notifications/initialized"}
CALL = {
    "jsonrpc": "2.0",
    "id": 2,
    "method": "tools/call",
    "params": {"name": "execute_python", "arguments": {"code": "6 * 7"}},
}


async def run(client, code, **more):
    return await client.call_tool("execute_python", {"code": code, **more})


@contextlib.asynccontextmanager
async def over_http(url, token, headers=None, **options):
    async with (
        plain_http(token, headers) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def plain_http(token, more=None):
    headers = {"Accept": "application/json, text/event-stream", **(more or {})}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False)


async def open_session(http, url):
    """As a client that will never say goodbye."""
    session = {"Mcp-Session-Id": (await http.post(url, json=HELLO)).headers["Mcp-Session-Id"]}
    await http.post(url, json=READY, headers=session)
    assert '"42"' in (await http.post(url, json=CALL, headers=session)).text
    return session


@contextlib.asynccontextmanager
async def endpoint(gateway, **more):
    settings, listening = Settings(port=0), asyncio.Future()
    app = Endpoint(functools.partial(AsyncClient, gateway.url), "default", settings, **more)
    serving = asyncio.create_task(serve_http(app, settings, lambda *a: listening.set_result(a)))
    url, stop = await listening
    try:
        yield url
    finally:
        stop()
        await serving


class Model:
    def __init__(self, client):
        self.client = client

    async def get(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.content

    async def text(self, tool, **arguments):
        return (await self.get(tool, **arguments))[0].text

    async def error(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@contextlib.asynccontextmanager
async def model_on(gateway, profile="default", folders=None, **options):
    session = Session(AsyncClient(gateway.url, gateway.token), profile, folders, **options)
    try:
        async with Client(make_server(lambda _: session)) as client:
            yield Model(client)
    finally:
        await session.close()
