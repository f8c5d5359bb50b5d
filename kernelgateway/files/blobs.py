"""Stored files, each named by its SHA-256.

A file is written under `incoming/`, synced, and only then renamed into the store, so a stored
file is always whole.
"""

import asyncio
import errno
import hashlib
import os
import re
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from io import BufferedWriter
from pathlib import Path
from typing import Self, TypeVar

from kernelgateway.errors import Invalid, NotFound, Unavailable

CHUNK_BYTES = 256 << 10

_SHA256 = re.compile(r"[0-9a-f]{64}")
_T = TypeVar("_T")


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._incoming = folder / "incoming"
        # Makes "it exists, so touch it" and "it is old, so delete it" exclude each other.
        self._lock = threading.Lock()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._incoming.mkdir(mode=0o700, exist_ok=True)

    def path(self, sha256: str) -> Path:
        if not _SHA256.fullmatch(sha256):
            raise Invalid("invalid_sha256", "A SHA-256 is 64 lower-case hexadecimal digits.")
        return self._folder / sha256[:2] / sha256

    def writer(self) -> "Writer":
        return Writer(self._incoming / secrets.token_hex(16), self._adopt)

    async def put(self, data: bytes) -> str:
        async with self.writer() as writer:
            await writer.write(data)
            return await writer.keep()

    async def read(self, sha256: str) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(sha256)])

    async def chunks(self, sha256: str) -> AsyncIterator[bytes]:
        """Holds no descriptor between chunks, so a reader that goes away leaks nothing."""
        path, offset = self.path(sha256), 0
        while chunk := await _on_disk(_read_chunk, path, offset):
            yield chunk
            if len(chunk) < CHUNK_BYTES:
                return
            offset += len(chunk)

    def sweep(self) -> None:
        """Remove what a crash left half written. Blocks; call it before the first writer."""
        for path in self._incoming.iterdir():
            path.unlink(missing_ok=True)

    def delete_unused(self, used: Callable[[str], bool], older_than: float) -> int:
        """Delete and count unused files last kept over `older_than` seconds ago. Blocks.

        The age spares a file that has been kept but is not yet in the record.
        """
        cutoff, deleted = time.time() - older_than, 0
        for path in self._folder.glob("??/*"):
            if _SHA256.fullmatch(path.name) and not used(path.name):
                with self._lock, suppress(FileNotFoundError):
                    if path.stat().st_mtime <= cutoff:
                        path.unlink()
                        deleted += 1
        return deleted

    def _adopt(self, source: Path, sha256: str) -> None:
        target = self.path(sha256)
        with self._lock, suppress(FileNotFoundError):
            os.utime(target)
            return
        _sync(source)
        if not target.parent.exists():
            target.parent.mkdir(mode=0o700, exist_ok=True)
            _sync(self._folder)
        with self._lock:
            source.replace(target)
        _sync(target.parent)


class Writer:
    """One file on its way in. End it with `keep()` or `discard()`, or use `async with`."""

    def __init__(self, path: Path, adopt: Callable[[Path, str], None]) -> None:
        self.path = path
        self.size = 0
        self._adopt = adopt
        self._hash = hashlib.sha256()
        self._file: BufferedWriter | None = None
        self._ended = False
        # A cancelled call leaves its thread running; the discard that follows must wait for it.
        self._lock = threading.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.discard()

    async def write(self, chunk: bytes) -> None:
        await _on_disk(self._write, chunk)

    async def finish(self) -> str:
        """Give the hash. The bytes are now readable at `path`, and not yet in the store."""
        await _on_disk(self._finish)
        return self._hash.hexdigest()

    async def keep(self) -> str:
        """Put the file in the store, durably, and give its hash."""
        await _on_disk(self._keep)
        return self._hash.hexdigest()

    async def discard(self) -> None:
        """Leave nothing behind. Does nothing after `keep()` or an earlier `discard()`."""
        if not self._ended:
            await asyncio.shield(_on_disk(self._discard))

    def _opened(self) -> BufferedWriter:
        if self._ended:
            raise Unavailable("upload_ended", "The file was already kept or discarded.")
        if self._file is None:
            self._file = self.path.open("xb")
        return self._file

    def _write(self, chunk: bytes) -> None:
        with self._lock:
            self._opened().write(chunk)
            self._hash.update(chunk)
            self.size += len(chunk)

    def _finish(self) -> None:
        with self._lock:
            self._opened().close()

    def _keep(self) -> None:
        with self._lock:
            self._opened().close()
            self._adopt(self.path, self._hash.hexdigest())
        self._discard()

    def _discard(self) -> None:
        with self._lock:
            self._ended = True
            if self._file:
                # Closing flushes, which fails again on a full disk; the descriptor still goes.
                with suppress(OSError):
                    self._file.close()
                self.path.unlink(missing_ok=True)


async def _on_disk(work: Callable[..., _T], *arguments: object) -> _T:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable("disk_full", "The gateway's disk is full.") from error
        message = f"The gateway's file store failed: {error.strerror}."
        raise Unavailable("storage_failed", message) from error


def _read_chunk(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)
    except FileNotFoundError:
        raise NotFound("file_not_found", f"No stored file has the hash {path.name}.") from None


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
