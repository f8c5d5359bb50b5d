"""Stored files that are on their way into the record, and so must outlive a purge."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.events import Event
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files.blobs import Blobs, is_sha256

# A file that was kept and then never recorded becomes garbage after this long.
HOLD_SECONDS = 3600
_MARKS = "unrecorded"


def is_marked(data_dir: Path, sha256: str) -> bool:
    return (data_dir / _MARKS / sha256).exists()


@dataclass
class _Hold:
    keepers: int = 0
    until: float = 0.0

    @property
    def lasts(self) -> bool:
        return self.keepers > 0 and time.monotonic() < self.until


class HeldBlobs(Blobs):
    """A newly stored file is held, safe from deletion, until an event names it.

    A hold also leaves an empty file under `unrecorded/`. After a crash, a file with that mark never
    reached the record, and may be deleted. An unknown file without it means that the record has
    lost something.
    """

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir / "files")
        self._marks = data_dir / _MARKS
        self._marks.mkdir(mode=0o700, exist_ok=True)
        self._holds = {m.name: _Hold() for m in self._marks.iterdir() if is_sha256(m.name)}
        self._holding = threading.Lock()

    def _adopt(self, source: Path, sha256: str) -> None:
        with self._holding:
            (self._marks / sha256).touch(mode=0o600)
            hold = self._holds.setdefault(sha256, _Hold())
            hold.keepers += 1
            hold.until = time.monotonic() + HOLD_SECONDS
        super()._adopt(source, sha256)

    def release(self, events: Iterable[Event], *, recorded: bool = False) -> None:
        """End the holds on these events' files. Unless `recorded`, unused ones get deleted."""
        for file in (file for event in events for file in files_of(event)):
            with self._holding:
                if hold := self._holds.get(file.sha256):
                    hold.keepers = max(0, hold.keepers - 1)
                    if recorded and not hold.keepers:
                        self._unmark(file.sha256)

    def delete_unused(
        self, hashes: Iterable[str], used: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, OSError]]:
        """Delete the unused files among `hashes` and among those whose hold has run out.

        Gives the hashes that are still held, and those that could not be deleted. Blocks.
        """
        with self._holding:
            lapsed = {sha256 for sha256, hold in self._holds.items() if not hold.lasts}
        held, failed = set(), {}
        for sha256 in lapsed.union(hashes):
            with self._holding:
                # Check the hold before `used`: a hold ends only after its event is committed.
                if self._holds.get(sha256, _Hold()).lasts:
                    held.add(sha256)
                    continue
                try:
                    if not used(sha256):
                        self._delete(sha256)
                except OSError as error:
                    failed[sha256] = error
                else:
                    self._unmark(sha256)
        return held, failed

    def _unmark(self, sha256: str) -> None:
        if self._holds.pop(sha256, None):
            with suppress(OSError):  # a mark that stays is cleared at the next start
                (self._marks / sha256).unlink()
