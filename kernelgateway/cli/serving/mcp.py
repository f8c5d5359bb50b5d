"""`kernelgateway mcp`."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import options
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import say_line
from kernelgateway.client import AsyncClient
from kernelgateway.errors import Invalid
from kernelgateway.mcp.folders import Folders
from kernelgateway.server.claims import KEY_HEADER, USER_HEADER
from kernelgateway.server.logs import configure_logging
from kernelgateway.settings import Settings, load_settings


@click.command("mcp")
@click.option(
    "--folder",
    "folders",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="DIR",
    help="Over stdio, a folder where the model may read files and save new ones. Repeatable.",
)
@click.option(
    "--tools",
    multiple=True,
    metavar="NAME,...",
    help="Offer only these tools, such as execute_python.  [default: all]",
)
@click.option("--key", help="Over stdio, the chat's id. Its conversation outlives this process.")
@click.option("--user", help="Over stdio, whom the chat belongs to. It goes on the record.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP instead of stdio.")
@click.option("--host", help="With --http, the address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="With --http, the port.  [default: 8889]")
@options.url
@options.profile
@options.backend
@options.config
@options.data_dir
def command(
    folders: tuple[Path, ...],
    tools: tuple[str, ...],
    key: str | None,
    user: str | None,
    http: bool,
    host: str | None,
    port: int | None,
    url: str | None,
    profile: str | None,
    **embedding: Any,
) -> None:
    """Give an MCP client a sandbox, on a running gateway or else on one of its own."""
    from kernelgateway.mcp.session import TOOLS, Session, check_tools

    tools = tuple(name.strip() for names in tools for name in names.split(","))
    check_tools(tools, bool(folders))
    tools = tools or tuple(TOOLS)
    if http and (key, user) != (None, None):
        message = f"With --http, each client sends the headers {KEY_HEADER} and {USER_HEADER}."
        raise Invalid("bad_settings", f"--key and --user are for stdio. {message}")
    if "" in (key, user):
        raise Invalid("bad_settings", "--key and --user cannot be empty.")
    if http and folders:
        raise Invalid("bad_settings", "--folder is for stdio: HTTP clients get no host files.")
    if not http and (host, port) != (None, None):
        raise Invalid("bad_settings", "--host and --port need --http.")
    config = embedding["config"]
    if url and (embedding["backend"] or embedding["data_dir"] or (config and not http)):
        message = "With a gateway's URL, --backend, --data-dir and --config are that gateway's."
        raise Invalid("bad_settings", message)
    profile = profile or "default"
    address = {"host": host or "127.0.0.1", "port": 8889 if port is None else port}
    settings = load_settings(config, address)
    if not url:
        options.chosen_profile(settings, profile)
    configure_logging(logging.WARNING)
    logging.getLogger("kernelgateway.mcp").setLevel(logging.INFO)

    if http:
        asyncio.run(_serve_http(url, profile, tools, settings, embedding))
        return
    from kernelgateway.mcp.stdio import serve_stdio

    client = AsyncClient(url, progress=_tell, **embedding)
    shared = Folders(folders) if folders else None
    asyncio.run(serve_stdio(Session(client, profile, shared, key=key, user=user, tools=tools)))


async def _serve_http(
    url: str | None,
    profile: str,
    tools: tuple[str, ...],
    settings: Settings,
    embedding: dict[str, Any],
) -> None:
    from kernelgateway.mcp.http import Endpoint, serve_http

    def on_listening(endpoint: str, stop: Callable[[], None]) -> None:
        on_stop(stop)
        _tell(f"Serving MCP at {endpoint}")

    async with contextlib.AsyncExitStack() as opened:
        embedded = None
        if not url:
            from kernelgateway.client.embedded import Embedded

            embedded = Embedded(settings.token.get_secret_value() if settings.token else None)
            await embedded.start(progress=_tell, **embedding)
            opened.push_async_callback(asyncio.to_thread, embedded.close)
            url = embedded.url
            _tell(f"The gateway is at {url}, and its record in {embedded.data_dir}")
            if not settings.token:
                _tell(f"The token, until this server stops: {embedded.token}")
        await AsyncClient(url, "none").close()  # a malformed URL fails now, not at each request
        endpoint = Endpoint(
            functools.partial(AsyncClient, url),
            profile,
            settings,
            tools=tools,
            check_keys=embedded.check_keys if embedded else lambda: None,
        )
        await serve_http(endpoint, settings, on_listening)


def _tell(line: str) -> None:
    """stdout belongs to the protocol."""
    say_line(line, err=True)
