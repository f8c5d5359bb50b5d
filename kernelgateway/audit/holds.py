"""Stored files that are on their way into the record, and so must outlive a purge."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path

from kernelgateway.events import CallFinished, CellFinished, Event, InputAdded
from kernelgateway.files.blobs import Blobs

# A file that was kept and then never recorded becomes garbage after this long.
_HOLD_SECONDS = 3600
# A file's time comes from a clock that may lag behind time.time() by a tick.
_TICK_SECONDS = 0.02


class HeldBlobs(Blobs):
    """Each keeping of a file holds it, until an event that names it has been committed."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._holds: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._holding = threading.Lock()

    def _adopt(self, source: Path, sha256: str) -> None:
        with self._holding:
            self._drop_lapsed()
            count, _ = self._holds.pop(sha256, (0, 0.0))
            self._holds[sha256] = (count + 1, time.monotonic() + _HOLD_SECONDS)
        super()._adopt(source, sha256)

    def release(self, recorded: Iterable[Event]) -> None:
        with self._holding:
            for sha256 in (sha256 for event in recorded for sha256 in _files_of(event)):
                count, deadline = self._holds.get(sha256, (0, 0.0))
                if count > 1:
                    self._holds[sha256] = (count - 1, deadline)
                elif count:
                    del self._holds[sha256]

    def delete_unrecorded(self, recorded: Callable[[str], bool]) -> None:
        """Blocks. The hold is asked first, since it ends only once `recorded` would say yes."""
        with self._holding:
            self._drop_lapsed()
        time.sleep(_TICK_SECONDS)
        self.delete_unused(lambda sha256: self._held(sha256) or recorded(sha256), _TICK_SECONDS)

    def _held(self, sha256: str) -> bool:
        with self._holding:
            return sha256 in self._holds

    def _drop_lapsed(self) -> None:
        while self._holds and next(iter(self._holds.values()))[1] < time.monotonic():
            self._holds.popitem(last=False)


def _files_of(event: Event) -> list[str]:
    match event:
        case InputAdded():
            return [event.sha256]
        case CellFinished():
            return [file.sha256 for file in event.files]
        case CallFinished(reply=None):
            return [event.reply_sha256]
    return []
