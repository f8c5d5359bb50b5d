"""The MCP SDK's server, on top of sessions. Its low-level form, since tools differ by profile."""

import itertools
from collections.abc import Callable
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from kernelgateway import __version__
from kernelgateway.client import Output, Refusal
from kernelgateway.mcp.session import Session

Context = ServerRequestContext[Any, Any]


def make_server(session_of: Callable[[Context], Session]) -> Server[Any]:
    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult(tools=await session_of(context).list_tools())
        except Refusal as refusal:
            raise MCPError(types.INTERNAL_ERROR, refusal.message) from None

    async def call_tool(
        context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        steps = itertools.count(1)

        async def report(output: Output) -> None:
            await context.session.report_progress(next(steps), message=output.text)

        return await session_of(context).call(call.name, call.arguments or {}, report)

    return Server(
        "kernelgateway",
        version=__version__,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header. Without this, the SDK lists all tools for each call.
        get_tool_input_schema=lambda name: None,
    )
