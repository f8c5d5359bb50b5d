"""Private files that a crash leaves whole."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import filelock

# As `open` makes a file, so the user's umask decides who may read it.
ORDINARY_MODE = 0o666


@contextmanager
def open_draft(folder: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A hidden file for the caller to write, `finish` and rename. Otherwise it is removed."""
    path = folder / f".draft-{secrets.token_hex(8)}"
    try:
        with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
    finally:
        path.unlink(missing_ok=True)


def finish(draft: IO[bytes]) -> Path:
    """Make a draft durable, and close it."""
    with draft:
        draft.flush()
        os.fsync(draft.fileno())
    return Path(draft.name)


@contextmanager
def draft(folder: Path, chunks: Iterable[bytes]) -> Iterator[Path]:
    """A finished, private draft of these chunks."""
    with open_draft(folder) as file:
        file.writelines(chunks)
        yield finish(file)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    sync_folder(target.parent)


def remove(path: Path) -> None:
    """Delete a file durably, so that a power cut does not bring it back."""
    with suppress(FileNotFoundError):
        path.unlink()
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_whole(path: Path, content: bytes) -> None:
    with draft(path.parent, [content]) as written:
        rename(written, path)


def exclusive(lock: Path) -> AbstractContextManager[object]:
    """For a short step. It waits for other threads and other processes alike."""
    return filelock.FileLock(lock, mode=0o600).acquire(poll_interval=0.002)
