"""Sees which inputs are opened, by any library or process, from where no cell can interfere.

Linux gives a user few inotify instances (often 128), and all sandboxes count as one user. So an
instance is held only by a sandbox that has inputs, and is closed after `REST_SECONDS` without a
request.
"""

import contextlib
import os
import struct

from kernelgateway_runtime import linux

REST_SECONDS = 1.0
_IN_OPEN = 0x20
# The watch was unmounted or removed, or the queue overflowed.
_IN_TROUBLE = 0x2000 | 0x4000 | 0x8000
_EVENT = struct.Struct("iIII")
# A cell can keep the queue full, and the supervisor has other things to watch.
_READS_AT_ONCE = 16
_READ_BYTES = 1 << 16


class Opens:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}  # by an input's path
        self._inotify: int | None = None
        self._folders: dict[int, bytes] = {}  # by watch
        self._has_new_inputs = False
        self._opened: set[int] = set()
        self._complete = True

    @property
    def watching(self) -> bool:
        return self._inotify is not None

    def add(self, name: str) -> None:
        """Inputs are numbered from 0, in the order of their first arrival."""
        self._numbers.setdefault(b"/inputs/" + name.encode(), len(self._numbers))
        self._has_new_inputs = True

    def begin(self) -> None:
        """Before a request. Opens from before it are forgotten."""
        self.collect()
        if not self._complete:
            self.rest()
        self._opened, self._complete = set(), True
        if self._numbers and (self._has_new_inputs or not self.watching):
            try:
                self._watch_folders()
            except OSError:
                self._complete = False

    def _watch_folders(self) -> None:
        if self._inotify is None:
            self._inotify = linux.inotify_init()
        for folder in {os.path.dirname(path) for path in self._numbers}:
            self._folders[linux.inotify_add_watch(self._inotify, folder, _IN_OPEN)] = folder
        self._has_new_inputs = False

    def collect(self) -> bool:
        """Gives whether the queue is now empty."""
        if self._inotify is None:
            return True
        with contextlib.suppress(BlockingIOError):
            for _ in range(_READS_AT_ONCE):
                self._note(os.read(self._inotify, _READ_BYTES))
            return False
        return True

    def _note(self, events: bytes) -> None:
        end = 0
        while end < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            if mask & _IN_TROUBLE:
                self._complete = False
                continue
            path = self._folders[watch] + b"/" + events[end - length : end].rstrip(b"\0")
            if path in self._numbers:
                self._opened.add(self._numbers[path])

    def finish(self) -> dict[str, object]:
        """After a request, when all else is stopped."""
        if not self.collect():
            self._complete = False
        return {"opened": sorted(self._opened), "saw_all_opens": self._complete}

    def rest(self) -> None:
        if self._inotify is not None:
            os.close(self._inotify)
        self._inotify, self._folders = None, {}
