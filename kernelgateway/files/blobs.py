"""Stored files, each named by its SHA-256.

A file is written under `incoming/`, synced, and only then renamed into the store, so a stored
file is whole when it arrives. The disk may damage it later, so every way to its bytes checks the
hash. In the methods that do, `what` names the file in a refusal, as in "the input 'a.csv'".

`SharedBlobs` has the same interface, with the folder as a cache. So ask for a file's path, and use
it, inside `with blobs.pinned(sha256)`.
"""

import asyncio
import errno
import hashlib
import re
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext, suppress
from io import BufferedWriter
from pathlib import Path
from typing import Self, TypeVar

from kernelgateway.errors import Invalid, NotFound, Unavailable
from kernelgateway.files import disk

CHUNK_BYTES = 256 << 10
# The codes of refusals that will not pass by themselves.
DAMAGE = ("file_not_found", "file_damaged")

_SHA256 = re.compile(r"[0-9a-f]{64}")
_REPAIR = "Uploading the same bytes again repairs it."
_T = TypeVar("_T")


def is_sha256(text: str) -> bool:
    return bool(_SHA256.fullmatch(text))


def path_in(folder: Path, sha256: str) -> Path:
    if not is_sha256(sha256):
        raise Invalid("invalid_sha256", "A SHA-256 is 64 lower-case hexadecimal digits.")
    return folder / sha256[:2] / sha256


def stored_files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.glob("??/*") if is_sha256(path.name))


def check_file(path: Path, what: str = "a file") -> None:
    """Raise unless the file has the hash that it is named by. Blocks."""
    try:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        raise missing(path.name, what) from None
    if found != path.name:
        raise damaged(path.name, what)


class Blobs:
    _threads: Executor | None = None  # for work that may reach the store. None is the loop's own

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._incoming = folder / "incoming"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._incoming.mkdir(mode=0o700, exist_ok=True)

    def path(self, sha256: str) -> Path:
        """Where the file belongs. To use its bytes, ask for `checked_path`."""
        return path_in(self._folder, sha256)

    def pinned(self, *hashes: str) -> AbstractContextManager[None]:
        """In the block, the paths of these files stay good."""
        return nullcontext()

    async def checked_path(self, sha256: str, what: str = "a file") -> Path:
        return await in_thread(self._threads, self._checked, sha256, what)

    async def local_path(self, sha256: str, what: str = "a file") -> Path:
        """For a reader that starts on the bytes while `checked_path` is still at work."""
        return self._place(sha256)

    async def check(self, sha256: str, what: str = "a file") -> None:
        await in_thread(self._threads, self.check_stored, sha256, what)

    def check_stored(self, sha256: str, what: str = "a file") -> None:
        """Raise unless the store itself, and not just a cache, has the file whole. Blocks."""
        check_file(self._place(sha256), what)

    async def has(self, sha256: str) -> bool:
        """Whether there is a file under this hash, be it whole or damaged."""
        return await in_thread(self._threads, self._exists, sha256)

    def locate(self, sha256: str) -> Path | None:
        """The checked path, or None if the file is missing or damaged. Blocks."""
        try:
            return self._checked(sha256, "a file")
        except (NotFound, Unavailable) as refusal:
            if refusal.code not in DAMAGE:
                raise
        except OSError:
            pass
        return None

    def writer(self) -> "Writer":
        return Writer(self._incoming / secrets.token_hex(16), self._adopt, self._threads)

    async def put(self, data: bytes, holder: str) -> str:
        async with self.writer() as writer:
            await writer.write(data)
            return await writer.keep(holder)

    async def read(self, sha256: str, what: str = "a file") -> bytes:
        return b"".join([chunk async for chunk in self.chunks(sha256, what)])

    async def chunks(self, sha256: str, what: str = "a file") -> AsyncIterator[bytes]:
        """The last chunk comes only if the hash is right, so a damaged file is never read whole."""
        blocks = self.blocks(sha256, what)
        while chunk := await in_thread(self._threads, next, blocks, b""):
            yield chunk
            if len(chunk) < CHUNK_BYTES:
                return

    def blocks(self, sha256: str, what: str = "a file") -> Iterator[bytes]:
        """As `chunks`, but blocking. It reopens the file each time, so it needs no closing."""
        path, found, offset, last = self._place(sha256), hashlib.sha256(), 0, False
        while not last:
            try:
                with path.open("rb") as file:
                    file.seek(offset)
                    chunk, last = file.read(CHUNK_BYTES), not file.read(1)
            except FileNotFoundError:
                raise missing(sha256, what) from None
            found.update(chunk)
            offset += len(chunk)
            if last and found.hexdigest() != sha256:
                raise damaged(sha256, what)
            yield chunk

    def sweep(self) -> None:
        """Remove what a crash left half written. Blocks; call it before the first writer."""
        for path in self._incoming.iterdir():
            path.unlink(missing_ok=True)

    def _place(self, sha256: str) -> Path:
        """Where to read the file."""
        return self.path(sha256)

    def _exists(self, sha256: str) -> bool:
        return self._place(sha256).exists()

    def _checked(self, sha256: str, what: str) -> Path:
        check_file(path := self._place(sha256), what)
        return path

    def _adopt(self, source: Path, sha256: str, holder: str) -> None:
        """Move `source` into the store, unless a whole copy is there. This repairs damage."""
        target = self.path(sha256)
        with suppress(NotFound, Unavailable, OSError):
            check_file(target)
            return
        with source.open("r+b") as file:
            disk.finish(file)
        if not target.parent.exists():
            target.parent.mkdir(mode=0o700, exist_ok=True)
            disk.sync_folder(self._folder)
        disk.rename(source, target)


class Writer:
    """One file on its way in. End it with `keep()` or `discard()`, or use `async with`."""

    def __init__(
        self, path: Path, adopt: Callable[[Path, str, str], None], threads: Executor | None
    ) -> None:
        self.path = path
        self.size = 0
        self._adopt, self._threads = adopt, threads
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
        await in_thread(None, self._write, chunk)

    async def finish(self) -> str:
        """Give the hash. The bytes are now readable at `path`, and not yet in the store."""
        await in_thread(None, self._finish)
        return self._hash.hexdigest()

    async def keep(self, holder: str) -> str:
        """Put the file in the store, durably, and give its hash.

        `holder` is the conversation for whose record it is meant. See `record/holds.py`.
        """
        try:
            await in_thread(self._threads, self._keep, holder)
        finally:
            await self.discard()  # after a cancel, this waits until the hold is known
        return self._hash.hexdigest()

    async def discard(self) -> None:
        """Leave nothing behind. Does nothing after `keep()` or an earlier `discard()`."""
        if not self._ended:
            await asyncio.shield(in_thread(None, self._discard))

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

    def _keep(self, holder: str) -> None:
        with self._lock:
            self._opened().close()
            self._adopt(self.path, self._hash.hexdigest(), holder)
        self._discard()

    def _discard(self) -> None:
        with self._lock:
            self._ended = True
            if self._file:
                # Closing flushes, which fails again on a full disk; the descriptor still goes.
                with suppress(OSError):
                    self._file.close()
                self.path.unlink(missing_ok=True)


async def in_thread(threads: Executor | None, work: Callable[..., _T], *arguments: object) -> _T:
    """Run work on the data folder. A failure of the disk becomes a refusal."""
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full() from error
        message = f"The gateway's file store failed: {error.strerror}."
        raise Unavailable("storage_failed", message) from error


def disk_full() -> Unavailable:
    return Unavailable("disk_full", "The gateway's disk is full.")


def missing(sha256: str, what: str) -> NotFound:
    message = f"The stored copy of {what} is missing. {_REPAIR} Its SHA-256 is {sha256}."
    return NotFound("file_not_found", message)


def damaged(sha256: str, what: str) -> Unavailable:
    message = f"The stored copy of {what} is damaged. {_REPAIR} Its SHA-256 was {sha256}."
    return Unavailable("file_damaged", message)
