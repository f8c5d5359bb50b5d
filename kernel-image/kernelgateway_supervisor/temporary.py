"""What /tmp held before a cell, so that a rollback can put it back.

Small files are kept whole. Of the others only a checksum is kept, and a change to one rules the
rollback out. Everything here runs while all other processes are stopped.
"""

import contextlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from kernelgateway_runtime.files import checksum
from kernelgateway_supervisor import outputs

_KEPT_BYTES = 4 << 20


@dataclass
class _Entry:
    status: os.stat_result
    # A small file's bytes, or a link's target.
    content: bytes | None = None
    checksum: int | None = None
    # The checksum holds while the file has this stamp. None if a write might not change the stamp.
    stamp: outputs.Stamp | None = None


class TemporaryFiles:
    def __init__(self, root: str) -> None:
        self._root = root
        self._entries: dict[str, _Entry] = {}

    def note(self) -> bool:
        """Note what the folder holds. False if it is too deep or too large to read.

        Sparse or linked files can make it far larger than its file system.
        """
        with contextlib.suppress(OSError):
            return self._note()
        return False

    def put_back(self) -> bool:
        """False if that is not possible. The folder may then be in any state."""
        with contextlib.suppress(OSError):
            present = set()
            for name, status in outputs.walk(self._root):
                entry = self._entries.get(name)
                if entry and self._is_the_same_file(name, entry, status):
                    present.add(name)
                else:
                    outputs.remove(str(self._path(name)))
            # A folder was noted before what it holds.
            return all(self._restore(name, name in present) for name in self._entries)
        return False

    def _note(self) -> bool:
        found = dict(outputs.walk(self._root))
        space = os.statvfs(self._root)
        if sum(status.st_size for status in found.values()) > 2 * space.f_blocks * space.f_frsize:
            return False
        before, self._entries = self._entries, {name: _Entry(found[name]) for name in found}
        room = _KEPT_BYTES
        touched = []
        for name, entry in sorted(self._entries.items(), key=lambda item: item[1].status.st_size):
            status, path = entry.status, self._path(name)
            if stat.S_ISLNK(status.st_mode):
                entry.content = os.fsencode(os.readlink(path))
            elif not stat.S_ISREG(status.st_mode):
                continue
            elif status.st_size <= room:
                entry.content = path.read_bytes()
                room -= status.st_size
            elif name in before and before[name].stamp == outputs.stamp_of(status):
                entry.checksum, entry.stamp = before[name].checksum, before[name].stamp
            else:
                touched.append((path, entry))
        mapped = outputs.mapped_inodes(self._root) if touched else set()
        for path, entry in touched:
            entry.checksum = checksum(path)
            stamp, doubtful = outputs.settle(str(path), mapped)
            entry.stamp = None if doubtful else stamp
        return True

    def _is_the_same_file(self, name: str, entry: _Entry, now: os.stat_result) -> bool:
        then = entry.status
        if (then.st_ino, stat.S_IFMT(then.st_mode)) != (now.st_ino, stat.S_IFMT(now.st_mode)):
            return False
        if entry.checksum is None:
            return True
        return now.st_size == then.st_size and checksum(self._path(name)) == entry.checksum

    def _restore(self, name: str, present: bool) -> bool:
        entry, path = self._entries[name], self._path(name)
        mode = entry.status.st_mode
        if stat.S_ISLNK(mode):
            if not present:
                path.symlink_to(os.fsdecode(entry.content or b""))
            return True
        if stat.S_ISDIR(mode):
            path.mkdir(exist_ok=True)
        elif entry.content is not None:
            path.write_bytes(entry.content)  # in place, for the copy may have it open
        elif not present:
            return False
        path.chmod(stat.S_IMODE(mode) | (0o700 if stat.S_ISDIR(mode) else 0))
        os.utime(path, ns=(entry.status.st_atime_ns, entry.status.st_mtime_ns))
        return True

    def _path(self, name: str) -> Path:
        return Path(self._root, name)
