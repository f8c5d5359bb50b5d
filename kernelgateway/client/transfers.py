"""Files on their way up and down. The disk is touched only in threads."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator
from pathlib import Path, PurePath
from typing import IO

import httpx

from kernelgateway.client.errors import BadReply
from kernelgateway.errors import Invalid
from kernelgateway.files import disk
from kernelgateway.files.names import artifact_name_problem

_CHUNK_BYTES = 1 << 20


class Upload:
    """The rest of a binary stream. If it has a `size`, it can be sent again."""

    def __init__(self, stream: IO[bytes]) -> None:
        if not isinstance(stream.read(0), bytes):
            raise Invalid("invalid_upload", 'Open the file in binary mode, with "rb".')
        self._stream = stream
        self.digest = hashlib.sha256()
        self.size: int | None = None
        # Some streams that claim to seek cannot find their end.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if stream.seekable():
                self._start = stream.tell()
                stream.seek(0, os.SEEK_END)
                # A file of /proc has content, though it ends at 0.
                self.size = max(0, stream.tell() - self._start) or None

    async def chunks(self) -> AsyncIterator[bytes]:
        self.digest, sent = hashlib.sha256(), 0
        if self.size is not None:
            await asyncio.to_thread(self._stream.seek, self._start)
        while chunk := await asyncio.to_thread(self._read):
            sent += len(chunk)
            if self.size is not None and sent > self.size:
                break
            yield chunk
        if self.size not in (None, sent):
            raise Invalid("upload_changed", "The file changed its size while it was being sent.")

    def _read(self) -> bytes:
        chunk = self._stream.read(_CHUNK_BYTES)
        self.digest.update(chunk)
        return chunk


async def receive(response: httpx.Response, file: IO[bytes]) -> str:
    """Replace what `file` holds by the body, and give the body's SHA-256."""
    digest = hashlib.sha256()

    def write(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)

    file.seek(0)
    await asyncio.to_thread(file.truncate)
    async for chunk in response.aiter_bytes(_CHUNK_BYTES):
        await asyncio.to_thread(write, chunk)
    return digest.hexdigest()


def check_hash(name: str, found: str, expected: str) -> None:
    if found != expected:
        message = f"{name!r} changed on its way: its SHA-256 is {found}, not {expected or 'given'}."
        raise BadReply("hash_mismatch", message)


def place_in(folder: Path, name: str) -> Path:
    """Where an artifact belongs. A sandbox chose `name`, and `folder` may hold links."""
    problem = artifact_name_problem(name)
    if os.name == "nt" and (":" in name or PurePath(name).is_reserved()):
        problem = "Windows gives it a special meaning"
    if not problem:
        target = folder / name
        if Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
            return target
        problem = "a link leads out of the folder"
    raise Invalid("unsafe_name", f"{name[:200]!r} cannot be saved in {folder}: {problem}.")


@contextlib.asynccontextmanager
async def whole_file(target: Path, folder: Path, replace: bool) -> AsyncIterator[IO[bytes]]:
    """A hidden draft in `folder`, which becomes `target` only if the block ends well."""

    def publish(file: IO[bytes]) -> None:
        draft = disk.finish(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not replace:
            target.touch(exist_ok=False)
        draft.replace(target)

    await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
    # Not in a thread: after a cancellation, that could make the draft once it was removed.
    with disk.open_draft(folder, disk.ORDINARY_MODE) as file:
        yield file
        await asyncio.to_thread(publish, file)
