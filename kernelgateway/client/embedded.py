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

from kernelgateway.client.background import Background, close_at_exit, forget_at_exit
from kernelgateway.errors import Conflict
from kernelgateway.files.data_folder import EMBEDDED
from kernelgateway.gateway.embedded import start_privately
from kernelgateway.server.app import serving
from kernelgateway.settings import load_settings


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
            folders = _folders(settings.data_dir.absolute(), named="data_dir" in flags)
            wanted = next(folders)
            starting = start_privately(
                serving, settings, itertools.chain([wanted], folders), progress, self.token
            )
            server = await self._opened.enter_async_context(starting)
            self.url, self.data_dir = server.url, server.gateway.settings.data_dir
            self._wanted = None if self.data_dir == wanted else wanted

        try:
            await asyncio.wrap_future(self._background.submit(work()))
        except BaseException:
            await asyncio.to_thread(self.close)
            raise

    def check_keys(self) -> None:
        """Refuse keys in a fallback folder, where a chat would start over with no warning."""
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


def _folders(data_dir: Path, named: bool) -> Iterator[Path]:
    """Unless the program named the data folder, it is left for a `serve` that may start later."""
    if named:
        yield data_dir
    for number in itertools.count(1):
        yield data_dir / EMBEDDED / str(number)
