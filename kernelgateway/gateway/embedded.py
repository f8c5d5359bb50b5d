"""Starts a gateway that serves one program or one command, and nobody else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import SecretStr

from kernelgateway.errors import Conflict
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import data_folder
from kernelgateway.sandbox.image import Progress
from kernelgateway.settings import Profile, Settings

T = TypeVar("T")
# `open_gateway`, or `serving` for a gateway with its HTTP server.
Start = Callable[[Settings, Progress | None], contextlib.AbstractAsyncContextManager[T]]


def for_one_command(settings: Settings, profiles: Mapping[str, Profile]) -> Settings:
    """Only these profiles, with no warm sandboxes. Old records are left to the serving gateway."""
    cold = {name: profile.model_copy(update={"pool": 0}) for name, profile in profiles.items()}
    changes = {"profiles": cold, "retention_days": None, "end_after_idle_days": None}
    return settings.model_copy(update=changes)


@contextlib.asynccontextmanager
async def start_privately(
    start: Start[T],
    settings: Settings,
    folders: Iterable[Path],
    progress: Progress | None,
    token: str | None = None,
) -> AsyncIterator[T]:
    """Start on the first of `folders` that no other gateway is using.

    The settings may be those of `serve`. Their limits apply, and their address does not. In any of
    the folders, notebooks are signed with the key of the settings' own data folder.
    """
    settings = _private(settings, token)
    in_use = None
    async with contextlib.AsyncExitStack() as opened:
        for folder in map(Path.absolute, folders):
            changes = {"data_dir": folder}
            if folder != settings.data_dir:
                changes["signing_key"] = await asyncio.to_thread(_shared_key, settings)
            try:
                starting = start(settings.model_copy(update=changes), progress)
                started = await opened.enter_async_context(starting)
            except Conflict as conflict:
                if conflict.code != "data_folder_in_use":
                    raise
                in_use = conflict
            else:
                yield started
                return
    assert in_use
    raise in_use


def _private(settings: Settings, token: str | None) -> Settings:
    profiles = {
        name: profile.model_copy(update={} if "pool" in profile.model_fields_set else {"pool": 0})
        for name, profile in settings.profiles.items()
    }
    changes = {
        "host": "127.0.0.1",
        "port": 0,
        "tls_certificate": None,
        "tls_key": None,
        "allowed_hosts": (),
        "allowed_origins": (),
        "replicas": None,  # the other gateways could not reach this one
        "token": SecretStr(token) if token else None,
        "data_dir": settings.data_dir.absolute(),
        "shutdown_seconds": 0,  # nobody is left to take a result
        "profiles": profiles,
    }
    return settings.model_copy(update=changes)


def _shared_key(settings: Settings) -> Path:
    folder = settings.data_dir
    try:
        data_folder.take(folder)
        with filelock.FileLock(folder / "signing-key.lock", timeout=30, mode=0o600):
            Keys(folder, settings.signing_key)
    except OSError as error:
        raise data_folder.unusable(folder, error) from error
    return settings.signing_key or folder / "signing-key.pem"
