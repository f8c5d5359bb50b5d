"""A whole gateway for the length of one command, reached as any agent would reach it."""

import contextlib
from collections.abc import AsyncIterator

from kernelgateway.cli.terminal import one_line, progress, say
from kernelgateway.client import AsyncClient
from kernelgateway.settings import Profile, Settings


@contextlib.asynccontextmanager
async def embedded(settings: Settings, name: str, profile: Profile) -> AsyncIterator[AsyncClient]:
    """It has this one profile. Others would have their images built and pools filled in vain."""
    profiles = dict.fromkeys(("default", name), profile.model_copy(update={"pool": 0}))
    # Deleting old records is the serving gateway's business.
    config = dict(settings) | {"profiles": profiles, "retention_days": None}
    async with contextlib.AsyncExitStack() as opened:
        with progress() as step:
            starting = AsyncClient(config=config, progress=step, retries=0)
            client = await opened.enter_async_context(starting)
        if client.data_dir != settings.data_dir.absolute():
            moved = f"{settings.data_dir} is in use, so the record goes to {client.data_dir}."
            say(one_line(moved), err=True)
        yield client
