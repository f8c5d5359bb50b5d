"""The files under /outputs: what a cell changed, and how to take it back.

Every method runs while all other processes are stopped, so the tree holds still.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

_MAX_NAME_BYTES = 1024
_MAX_LISTED = 10
# File times move in clock ticks, so a write this soon after another may not show in them.
_RACY_NS = 50_000_000

Stamp = tuple[int, int, int, int, int]


@dataclass
class _Known:
    stamp: Stamp
    sha256: str = ""
    doubtful: bool = False


@dataclass
class _Tree:
    files: dict[str, _Known] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


def stamp_of(status: os.stat_result) -> Stamp:
    # The last two are only hints that the content needs a look.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_atime_ns


class Outputs:
    def __init__(self, root: str) -> None:
        self._root = root
        self._tree = self._before = _Tree()
        self.changed: set[str] = set()

    def scan(self, max_files: int, max_entries: int) -> dict[str, Any]:
        """What changed since the last scan. Removes what cannot be an artifact."""
        self._before, self._tree, self.changed = self._tree, _Tree(), set()
        discarded = []
        touched = []
        entries = 0
        for name, status in walk(self._root):
            entries += 1
            if stat.S_ISDIR(status.st_mode) and len(os.fsencode(name)) < _MAX_NAME_BYTES:
                self._tree.folders.add(name)
            elif not stat.S_ISREG(status.st_mode) or len(os.fsencode(name)) > _MAX_NAME_BYTES:
                discarded.append(name[:200])
                remove(self._path(name))
            else:
                known = self._before.files.get(name)
                stamp = stamp_of(status)
                if known is None or known.doubtful or known.stamp != stamp:
                    touched.append(name)
                    if not self._same(name, known, stamp):
                        self.changed.add(name)
                        known = None
                    known = _Known(stamp, known.sha256 if known else "")
                self._tree.files[name] = known
        if len(self._tree.files) > max_files:
            return {"limit": "artifacts"}
        if entries >= max_entries:
            return {"limit": "inodes"}
        if touched:
            mapped = mapped_inodes("/outputs")
            for name in touched:
                self._settle(name, mapped)
        return {
            "changed": {name: self._tree.files[name].stamp[1] for name in sorted(self.changed)},
            "deleted": sorted(self._before.files.keys() - self._tree.files.keys()),
            "discarded": discarded[:_MAX_LISTED],
            "discarded_count": len(discarded),
        }

    def undo(self) -> list[str]:
        """Take back the last scan's changes. Gives the files that the gateway must send again."""
        before, after = self._before, self._tree
        for name in self.changed:
            remove(self._path(name))
            del after.files[name]
        for name in sorted(after.folders - before.folders, reverse=True):
            remove(self._path(name))
        for name in sorted(before.folders - after.folders):
            os.mkdir(self._path(name))
        after.folders, self._before, self.changed = before.folders, after, set()
        return sorted(before.files.keys() - after.files.keys())

    def discard(self, name: str) -> None:
        self._tree.files.pop(name, None)
        self.changed.discard(name)
        remove(self._path(name))

    def read(self, name: str, size: int) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with open(self._path(name), "rb") as file:
            while piece := file.read(size):
                digest.update(piece)
                yield piece
        self._tree.files[name].sha256 = digest.hexdigest()

    def open_for_restoring(self, name: str) -> BinaryIO:
        path = Path(self._path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        self._tree.folders.update(map(str, Path(name).parents[:-1]))
        return path.open("wb")

    def restored(self, name: str, sha256: str) -> None:
        self._tree.files[name] = _Known(stamp_of(os.lstat(self._path(name))), sha256)
        self._settle(name, set())

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _same(self, name: str, known: _Known | None, stamp: Stamp) -> bool:
        """A write moves the time forward, to the present. Loading a state only sets it back."""
        if known is None or known.stamp[:2] != stamp[:2]:
            return False
        if known.stamp[2] < stamp[2] <= time.time_ns():
            return False
        with open(self._path(name), "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == known.sha256

    def _settle(self, name: str, mapped: set[int]) -> None:
        known = self._tree.files[name]
        known.stamp, known.doubtful = settle(self._path(name), mapped)


def settle(path: str, mapped: set[int]) -> tuple[Stamp, bool]:
    """Reset the file's atime to 0. Gives its stamp, and whether a write may fail to change that.

    A write through mmap may not change the mtime. But making the mapping changes the atime.
    """
    os.utime(path, ns=(0, os.lstat(path).st_mtime_ns))
    status = os.lstat(path)
    is_recent = abs(time.time_ns() - status.st_mtime_ns) < _RACY_NS
    return stamp_of(status), status.st_ino in mapped or is_recent


def walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Names under `root`, made readable. A folder that the caller removes is not entered."""
    if not os.access(root, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(root, 0o700)
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            names = os.listdir(f"{root}/{folder}")
        except FileNotFoundError:
            continue
        for name in names:
            path = f"{root}/{folder}{name}"
            status = os.lstat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            needed = 0o700 if is_folder else 0o600 if stat.S_ISREG(status.st_mode) else 0
            if status.st_mode & needed != needed:
                os.chmod(path, status.st_mode | needed)
            if is_folder:
                pending.append(f"{folder}{name}/")
            yield folder + name, status


def remove(path: str) -> None:
    """Remove a file or a tree of any depth, by moving its folders up instead of recursing."""
    if not os.path.isdir(path) or os.path.islink(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.chmod(path, 0o700)
    while names := os.listdir(path):
        for child in (f"{path}/{name}" for name in names):
            if not stat.S_ISDIR(os.lstat(child).st_mode):
                os.unlink(child)
                continue
            os.chmod(child, 0o700)
            for name in os.listdir(child):
                if stat.S_ISDIR(os.lstat(f"{child}/{name}").st_mode):
                    os.chmod(f"{child}/{name}", 0o700)
                os.rename(f"{child}/{name}", f"{path}/{os.urandom(8).hex()}")
            os.rmdir(child)
    os.rmdir(path)


def empty(folder: str) -> None:
    for name, _ in walk(folder):
        remove(f"{folder}/{name}")


def mapped_inodes(root: str) -> set[int]:
    """Of the files under `root` that any process has mapped."""
    folder = os.fsencode(f" {root}/")
    inodes: set[int] = set()
    for maps in Path("/proc").glob("[0-9]*/maps"):
        if maps.parent.name != "1":
            with contextlib.suppress(OSError):
                if folder in (text := maps.read_bytes()):  # far quicker than the search
                    inodes.update(map(int, re.findall(rb" (\d+) *" + re.escape(folder), text)))
    return inodes
