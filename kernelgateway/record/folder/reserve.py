"""Disk space that the record keeps for itself, so that a full disk can still be read and purged."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NAME = "reserve"
# Deleted rows are overwritten through the write-ahead log, so this must hold the largest event.
_BYTES = 32 << 20
_LARGEST_SHARE_OF_THE_DISK = 1 / 8
# With less than this free, the disk counts as full.
_LEAST_FREE_BYTES = 256 << 10
# What a starting gateway needs after the record has opened: for the tokens, and for sandboxes.
_TO_START_BYTES = 2 * _LEAST_FREE_BYTES
_PLENTY_BYTES = 1 << 30
_BLOCK_BYTES = 64 << 10


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return free_bytes(folder) < _LEAST_FREE_BYTES
    return False


def make_a_little_room(folder: Path) -> None:
    """Free part of the reserve, so that tokens can be read and revoked on a full disk. Blocks."""
    if is_full(folder):
        with suppress(OSError):
            os.truncate(folder / NAME, max(0, (folder / NAME).stat().st_size - _TO_START_BYTES))


class Reserve:
    """A file that only takes up room. Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / NAME
        self._wanted = min(
            _BYTES, int(shutil.disk_usage(folder).total * _LARGEST_SHARE_OF_THE_DISK)
        )
        self._lock = threading.Lock()

    @property
    def disk_is_full(self) -> bool:
        """Space that the reserve still needs in order to refill does not count as free."""
        with suppress(OSError):
            return free_bytes(self._folder) - self._lacking() < _LEAST_FREE_BYTES
        return False

    @contextmanager
    def lent(self, *, to_start: bool = False) -> Iterator[None]:
        """Frees the room, and afterwards takes back as much of it as is left."""
        with self._lock:
            with suppress(OSError):
                os.truncate(self._path, 0)
            try:
                yield
            finally:
                self._fill(_TO_START_BYTES if to_start else 0)

    def refill(self) -> None:
        with self._lock:
            self._fill(_TO_START_BYTES)

    def close(self) -> None:
        """Delete the reserve if the disk has plenty of room, since the next start can remake it."""
        with suppress(OSError):
            if free_bytes(self._folder) > _PLENTY_BYTES:
                self._path.unlink()

    def _lacking(self) -> int:
        try:
            return max(0, self._wanted - self._path.stat().st_size)
        except FileNotFoundError:
            return self._wanted

    def _fill(self, leave: int) -> None:
        with suppress(OSError):
            more = min(self._lacking(), free_bytes(self._folder) - leave)
            if more <= 0:
                return
            self._path.touch(mode=0o600)
            with self._path.open("ab", buffering=0) as file:
                if hasattr(os, "posix_fallocate"):
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), file.tell(), more)
                        return
                # In steps, to take whatever there is.
                for start in range(0, more, _BLOCK_BYTES):
                    file.write(bytes(min(_BLOCK_BYTES, more - start)))
