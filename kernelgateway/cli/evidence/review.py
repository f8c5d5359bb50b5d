"""`kernelgateway review`."""

import asyncio
import contextlib
import functools
import getpass
import hashlib
import importlib.util
import os
import secrets
import threading
import webbrowser
from collections.abc import AsyncIterator
from pathlib import Path

import click
import platformdirs

from kernelgateway.cli import options
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.client import AsyncClient
from kernelgateway.errors import Conflict, NotFound
from kernelgateway.evidence.verify_file import read_public_key
from kernelgateway.files import data_folder
from kernelgateway.server.connections import bind
from kernelgateway.settings import Settings, load_settings


@click.command("review")
@options.url
@options.data_dir
@options.keys
@options.approved_images
@options.folder(
    "--copies",
    help="Where your copies of notebooks are saved.  [default: beside the user's data folder]",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="JupyterLab's.  [default: a free one]"
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--hub", "under_hub", is_flag=True, help="Run as a person's server in JupyterHub.")
@options.backend
@options.config
def command(
    url: str | None,
    data_dir: Path | None,
    keys: tuple[Path, ...],
    images: tuple[str, ...],
    copies: Path | None,
    port: int,
    no_browser: bool,
    under_hub: bool,
    backend: str | None,
    config: Path | None,
) -> None:
    """Search, read and approve in the browser: on a running gateway, or in a data folder.

    Notebooks open in JupyterLab, verified and read-only. The cells of a copy run in a recorded
    sandbox. With --url, KERNELGATEWAY_TOKEN holds a reviewer's or an approver's token.
    """
    if importlib.util.find_spec("jupyterlab") is None:
        raise ModuleNotFoundError(name="jupyterlab")
    if url:
        url = options.gateway_url(url, data_dir, backend, config)
    if under_hub and not url:
        raise click.UsageError("--hub needs --url.")
    trusted = [read_public_key(path) for path in keys]
    folder = copies or platformdirs.user_data_path("kernelgateway-review")
    host, hub = "127.0.0.1", None
    if under_hub:
        from kernelgateway_review.hub import Hub

        hub = Hub()
        host, port = hub.address.hostname or "0.0.0.0", hub.address.port or 80
        folder /= hashlib.sha256(hub.user.encode()).hexdigest()[:32]

    async def review() -> None:
        async with contextlib.AsyncExitStack() as opened:
            (listening,) = bind(Settings(host=host, port=port))
            opened.enter_context(listening)
            if url:
                address, token = url.rstrip("/"), os.environ.get("KERNELGATEWAY_TOKEN", "").strip()
                token = await hub.access_token() if hub else token
            else:
                settings = load_settings(config, {"data_dir": data_dir, "backend": backend})
                address, token = await opened.enter_async_context(_local(settings))
            client = await opened.enter_async_context(AsyncClient(address, token, retries=0))
            await client.signing_key()  # a wrong URL or token is told here
            # Last, because JupyterLab takes seconds to import.
            from kernelgateway_review.records import Records
            from kernelgateway_review.server import serving_lab

            records = Records(client, trusted, images)
            lab = await opened.enter_async_context(
                serving_lab(records, folder, address, token, listening, hub)
            )
            stopped = asyncio.Event()
            on_stop(stopped.set)
            if not hub:
                say(f"JupyterLab is at {lab.url}", bold=True)
                say(f"Your copies are saved in {one_line(folder)}. Ctrl-C stops it.")
            if not (hub or no_browser):
                opening = [lab.opener.as_uri()]
                threading.Thread(target=webbrowser.open, args=opening, daemon=True).start()
            await stopped.wait()

    asyncio.run(review())


@contextlib.asynccontextmanager
async def _local(settings: Settings) -> AsyncIterator[tuple[str, str]]:
    """A private gateway on a data folder, which deletes no record and warms no sandbox."""
    from kernelgateway.cli.embedded import started
    from kernelgateway.gateway.embedded import for_one_command
    from kernelgateway.server.app import serving

    folder, token = settings.data_dir, secrets.token_urlsafe(32)
    if not any((each / "record.db").is_file() for each in (folder, *data_folder.others(folder))):
        raise NotFound("no_record", f"{folder} holds no record. Give --data-dir or --url.")
    settings = for_one_command(settings, settings.profiles)
    try:
        account = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        account = str(os.getuid())
    serve = functools.partial(serving, owner=f"local:{account}")
    try:
        async with started(serve, settings, token=token) as server:
            yield server.url, token
    except Conflict as conflict:
        if conflict.code != "data_folder_in_use":
            raise
        message = f"A gateway is running on {folder}. Give its --url, and KERNELGATEWAY_TOKEN."
        raise Conflict(conflict.code, message) from None
