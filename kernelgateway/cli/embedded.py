"""A whole gateway for the length of one command."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TypeVar

from kernelgateway.cli.terminal import progress, say_line
from kernelgateway.client import AsyncClient
from kernelgateway.gateway.embedded import Start, for_one_command, start_privately
from kernelgateway.settings import Profile, Settings

T = TypeVar("T")


@contextlib.asynccontextmanager
async def started(
    start: Start[T], settings: Settings, *, spare: Path | None = None, token: str | None = None
) -> AsyncIterator[T]:
    """Shows the progress of the start. `spare` is taken if the data folder is in use."""
    folders = [settings.data_dir, *filter(None, [spare])]
    async with contextlib.AsyncExitStack() as opened:
        with progress() as step:
            starting = start_privately(start, settings, folders, step, token)
            running = await opened.enter_async_context(starting)
        yield running


@contextlib.asynccontextmanager
async def embedded(settings: Settings, name: str, profile: Profile) -> AsyncIterator[AsyncClient]:
    """A gateway with this one profile, reached as any agent would reach it."""
    config = dict(for_one_command(settings, dict.fromkeys(("default", name), profile)))
    async with contextlib.AsyncExitStack() as opened:
        with progress() as step:
            starting = AsyncClient(config=config, progress=step, retries=0)
            client = await opened.enter_async_context(starting)
        if client.data_dir != settings.data_dir.absolute():
            moved = f"{settings.data_dir} is in use, so the record goes to {client.data_dir}."
            say_line(moved, err=True)
        yield client
