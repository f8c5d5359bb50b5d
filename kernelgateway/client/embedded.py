"""A whole gateway inside this process: on a loopback port, with a token and a thread of its own.

The thread keeps the limits on time working while the program blocks its own loop.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
from pydantic import SecretStr

from kernelgateway.audit.keys import Keys
from kernelgateway.client.background import Background, close_at_exit, forget_at_exit
from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.server.app import serving
from kernelgateway.settings import Settings, load_settings


class Embedded:
    url: str
    data_dir: Path
    # The folder that it would have taken, had another gateway not held it.
    _wanted: Path | None = None

    def __init__(self, token: str | None = None) -> None:
        self.token = token or secrets.token_urlsafe(32)
        self._background = Background("kernelgateway-embedded")
        self._opened = contextlib.AsyncExitStack()
        close_at_exit(self.close)

    async def start(
        self,
        config: str | PathLike[str] | Mapping[str, Any] | None,
        data_dir: str | PathLike[str] | None,
        backend: str | None,
        progress: Callable[[str], None] | None,
    ) -> None:
        file, flags = (None, config) if isinstance(config, Mapping) else (config, {})
        flags = {**flags, **{k: v for k, v in [("data_dir", data_dir), ("backend", backend)] if v}}

        async def work() -> None:
            settings = load_settings(Path(file) if file else None, flags)
            await self._open(private(settings, self.token), "data_dir" in flags, progress)

        try:
            await asyncio.wrap_future(self._background.submit(work()))
        except BaseException:
            await asyncio.to_thread(self.close)
            raise

    def check_keys(self) -> None:
        """In a second folder a key would find nothing, and its chat would start over in silence."""
        if self._wanted:
            message = (
                f"Keyed conversations are kept in {self._wanted}, which another gateway is using. "
                "Give this program a data folder of its own, or share one `kernelgateway serve`."
            )
            raise Conflict("data_folder_in_use", message)

    def close(self) -> None:
        """Blocks until the sandboxes are gone and the notebooks are written."""
        try:
            if self._background.running:
                self._background.call(self._opened.aclose())
        finally:
            self._background.stop()
            forget_at_exit(self.close)

    async def _open(
        self, settings: Settings, named: bool, progress: Callable[[str], None] | None
    ) -> None:
        for folder in _folders(settings.data_dir, named):
            changes: dict[str, Path] = {"data_dir": folder}
            if folder != settings.data_dir:
                changes["signing_key"] = await asyncio.to_thread(_shared_key, settings)
            try:
                opening = serving(settings.model_copy(update=changes), progress)
                self.url = (await self._opened.enter_async_context(opening)).url
            except Conflict as conflict:
                if conflict.code != "data_folder_in_use":
                    raise
                self._wanted = self._wanted or folder
            else:
                self.data_dir = folder
                return


def private(settings: Settings, token: str) -> Settings:
    """The settings may be those of `serve`. Their limits hold here, but not their address."""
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
        "token": SecretStr(token),
        "data_dir": settings.data_dir.absolute(),
        "shutdown_seconds": 0,  # nobody is left to take a result
        "profiles": profiles,
    }
    return settings.model_copy(update=changes)


def _folders(data_dir: Path, named: bool) -> Iterator[Path]:
    """Unless the program named the data folder, it is left for a `serve` that may start later."""
    if named:
        yield data_dir
    for number in itertools.count(1):
        yield data_dir / "embedded" / str(number)


def _shared_key(settings: Settings) -> Path:
    """Whichever folder a gateway gets, its notebooks verify with the data folder's key."""
    folder = settings.data_dir
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(folder / "signing-key.lock", timeout=30, mode=0o600):
            Keys(folder, settings.signing_key)
    except OSError as error:
        message = f"Cannot open the data folder {folder}: {error}."
        raise Unavailable("data_folder_unusable", message) from error
    return settings.signing_key or folder / "signing-key.pem"
