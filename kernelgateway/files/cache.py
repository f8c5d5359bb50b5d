"""Local copies of stored files, within a size. The one that was used longest ago goes first."""

import threading
from collections import OrderedDict
from pathlib import Path
from weakref import WeakValueDictionary

from kernelgateway.files.blobs import path_in, stored_files

_BLOCK_BYTES = 4096  # what the smallest file takes on a disk


class _PathInUse(type(Path())):  # type: ignore[misc]
    """Unlike a plain path, it can have weak references."""


class Cache:
    """A copy stays for as long as anybody holds the path that `use` gave. Every method blocks."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._lock = threading.Lock()
        self._in_use: WeakValueDictionary[str, Path] = WeakValueDictionary()
        self._unwanted: set[str] = set()
        oldest_first = sorted(stored_files(folder), key=lambda path: path.stat().st_mtime)
        self._sizes = OrderedDict((path.name, _size(path)) for path in oldest_first)
        self._total = sum(self._sizes.values())
        self.trim()

    def hashes(self) -> list[str]:
        with self._lock:
            return list(self._sizes)

    def use(self, sha256: str) -> Path:
        """Where the copy is, or will be once it is added."""
        with self._lock:
            if sha256 in self._sizes:
                self._sizes.move_to_end(sha256)
            return self._in_use.setdefault(sha256, _PathInUse(path_in(self._folder, sha256)))

    def add(self, source: Path, sha256: str) -> None:
        """Move `source` in. It is not synced, since a copy is checked whenever it is used."""
        target, size = path_in(self._folder, sha256), _size(source)
        with self._lock:
            target.parent.mkdir(mode=0o700, exist_ok=True)
            source.replace(target)
            self._total += size - self._sizes.pop(sha256, 0)
            self._sizes[sha256] = size
            self._unwanted.discard(sha256)
        self.trim()

    def drop(self, sha256: str) -> None:
        """A copy that is in use goes at the first `trim` after that use."""
        with self._lock:
            self._unwanted.add(sha256)
        self.trim()

    def trim(self) -> None:
        with self._lock:
            for sha256 in [each for each in self._unwanted if each not in self._in_use]:
                self._remove(sha256)
            excess, oldest = self._total - self._limit, []
            for sha256, size in self._sizes.items():
                if excess <= 0:
                    break
                if sha256 not in self._in_use:
                    oldest.append(sha256)
                    excess -= size
            for sha256 in oldest:
                self._remove(sha256)

    def _remove(self, sha256: str) -> None:
        path_in(self._folder, sha256).unlink(missing_ok=True)
        self._total -= self._sizes.pop(sha256, 0)
        self._unwanted.discard(sha256)


def _size(path: Path) -> int:
    return max(path.stat().st_size, _BLOCK_BYTES)
