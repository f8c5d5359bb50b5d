"""Writes a file whole, and tells whether one has changed."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def whole_file(path: str) -> Iterator[IO[bytes]]:
    """If the block fails, as on a full disk, `path` stays as it was."""
    draft = Path(path).with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def stamp(path: str | Path) -> tuple[int, ...] | None:
    """Changes when the file is replaced, rewritten or deleted."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def checksum(path: str | Path) -> int:
    found = 0
    with open(path, "rb", 0) as file:
        while piece := file.read(1 << 20):
            found = zlib.crc32(piece, found)
    return found
