"""The stored files of a data folder, with each hold as an empty file under `unrecorded/`.

Such a mark is named SHA256.HOLD, and was made at its time of modification. After a crash, a file
with a mark never reached the record, and may be deleted. An unknown file without one means that the
record has lost something.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from kernelgateway.files import data_folder, disk
from kernelgateway.files.blobs import is_sha256, path_in
from kernelgateway.record import holds
from kernelgateway.record.holds import HeldBlobs

_MARKS = "unrecorded"
# An upload waits for no more deletions than these.
_DELETIONS_AT_ONCE = 32


def marks_in(folder: Path) -> dict[str, list[Path]]:
    """By the hash of the file that they hold."""
    found = defaultdict(list)
    with suppress(FileNotFoundError):
        for mark in (folder / _MARKS).iterdir():
            if is_sha256(sha256 := mark.name.partition(".")[0]):
                found[sha256].append(mark)
    return dict(found)


class FolderBlobs(HeldBlobs):
    """It also reads the files of the data folder's other gateways."""

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir / "files")
        (data_dir / _MARKS).mkdir(mode=0o700, exist_ok=True)
        self._data_dir = data_dir
        self._lock = data_dir / "holds.lock"

    def sweep(self) -> None:
        super().sweep()
        self._expire(lambda _: True)

    def note_recorded(self, conversation: str, hashes: Collection[str]) -> None:
        """The marks go at once, so that these files are safe even if the database loses them."""
        for hold, sha256 in self.holds.take(conversation, hashes).items():
            with suppress(OSError):  # then it runs out
                self._mark(sha256, hold).unlink()

    def expire_holds(self, conversation: str) -> set[str]:
        return self._expire(lambda hold: hold.startswith(f"{conversation}."))

    def delete_unused(
        self, hashes: Iterable[str], used: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, OSError]]:
        with self.holds.forgetting_ended() as ended:
            if ended:
                self._expire(ended.__contains__)
        lapsed = (
            sha for sha, marks in marks_in(self._data_dir).items() if any(map(_ran_out, marks))
        )
        candidates, held, failed = [*{*hashes, *lapsed}], set(), {}
        for first in range(0, len(candidates), _DELETIONS_AT_ONCE):
            with disk.exclusive(self._lock):
                # The marks are read before `used`: a hold ends only after its event is committed.
                marks = marks_in(self._data_dir)
                for sha256 in candidates[first : first + _DELETIONS_AT_ONCE]:
                    over = [mark for mark in marks.get(sha256, ()) if _ran_out(mark)]
                    try:
                        if len(over) < len(marks.get(sha256, ())):
                            held.add(sha256)
                        elif not used(sha256):
                            disk.remove(self.path(sha256))
                        for mark in over:
                            mark.unlink()
                    except OSError as error:
                        failed[sha256] = error
        return held, failed

    def _expire(self, is_meant: Callable[[str], bool]) -> set[str]:
        """`is_meant` gets the name of a hold. Gives the files' hashes."""
        hashes = set()
        for sha256, marks in marks_in(self._data_dir).items():
            for mark in marks:
                if is_meant(mark.name.partition(".")[2]):
                    hashes.add(sha256)
                    with suppress(FileNotFoundError):
                        os.utime(mark, (0, 0))
        return hashes

    def _adopt(self, source: Path, sha256: str, holder: str) -> None:
        mark = self._mark(sha256, self.holds.begin(holder, sha256))
        with disk.exclusive(self._lock):
            mark.touch(mode=0o600)
        super()._adopt(source, sha256, holder)

    def _mark(self, sha256: str, hold: str) -> Path:
        return self._data_dir / _MARKS / f"{sha256}.{hold}"

    def _place(self, sha256: str) -> Path:
        if (own := self.path(sha256)).exists():
            return own
        others = (path_in(each / "files", sha256) for each in data_folder.others(self._data_dir))
        return next(filter(Path.exists, others), own)


def _ran_out(mark: Path) -> bool:
    try:
        return mark.stat().st_mtime <= time.time() - holds.HOLD_SECONDS
    except FileNotFoundError:
        return False  # another gateway has just dealt with it
