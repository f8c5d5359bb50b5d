"""Local copies of stored files, within a size. The one that was used longest ago goes first."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgateway.files.blobs import path_in, stored_files

_BLOCK_BYTES = 4096  # what the smallest file takes on a disk


class Cache:
    """A copy stays while it is pinned. `add`, `drop` and `trim` block."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._lock = threading.Lock()
        self._pins: Counter[str] = Counter()
        # By the monotonic clock.
        self._spared_until: dict[str, float] = {}
        self._unwanted: set[str] = set()
        oldest_first = sorted(stored_files(folder), key=lambda path: path.stat().st_mtime)
        self._sizes = OrderedDict((path.name, _size(path)) for path in oldest_first)
        self._total = sum(self._sizes.values())
        self.trim()

    def hashes(self) -> list[str]:
        with self._lock:
            return list(self._sizes)

    @contextmanager
    def pinned(self, *hashes: str) -> Iterator[None]:
        """Also for copies that are added in the block."""
        with self._lock:
            self._pins.update(hashes)
            for sha256 in self._sizes.keys() & hashes:
                self._sizes.move_to_end(sha256)
        try:
            yield
        finally:
            with self._lock:
                self._pins -= Counter(hashes)

    def spare(self, sha256: str, seconds: float) -> None:
        """For that long, this copy does not go just to make room."""
        with self._lock:
            self._spared_until[sha256] = time.monotonic() + seconds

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
        """A copy that is pinned goes at the first `trim` after that."""
        with self._lock:
            self._unwanted.add(sha256)
        self.trim()

    def trim(self) -> None:
        with self._lock:
            for sha256 in self._unwanted - self._pins.keys():
                self._remove(sha256)
            excess, oldest, now = self._total - self._limit, [], time.monotonic()
            for sha256, size in self._sizes.items():
                if excess <= 0:
                    break
                if sha256 not in self._pins and self._spared_until.get(sha256, now) <= now:
                    oldest.append(sha256)
                    excess -= size
            for sha256 in oldest:
                self._remove(sha256)

    def _remove(self, sha256: str) -> None:
        path_in(self._folder, sha256).unlink(missing_ok=True)
        self._total -= self._sizes.pop(sha256, 0)
        self._spared_until.pop(sha256, None)
        self._unwanted.discard(sha256)


def _size(path: Path) -> int:
    return max(path.stat().st_size, _BLOCK_BYTES)
