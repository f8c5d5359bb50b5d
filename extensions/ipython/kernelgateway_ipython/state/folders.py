"""The files in /tmp, and what the record does not keep of /outputs: empty folders, modes and times.

The order of a folder's names is kept too, since `glob` and `os.listdir` show it.
"""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

SCRATCH, OUTPUTS = "/tmp", "/outputs"
_PIECE_BYTES = 1 << 20

# A path, its mode, its time, its size, and what a link leads to.
Entry = tuple[str, int, int, int, str | None]


def listing(most_bytes: int) -> tuple[list[Entry], dict[str, str]]:
    """Also gives the paths that are left out, each with its reason. The largest go first."""
    entries = [entry for root in (SCRATCH, OUTPUTS) for entry in _walk(root, {})]
    left_out = {}
    for entry in sorted(filter(_has_content, entries), key=lambda entry: entry[3]):
        if not os.access(entry[0], os.R_OK):
            left_out[entry[0]] = "it cannot be read. Write it again"
        elif (most_bytes := most_bytes - entry[3]) < 0:
            left_out[entry[0]] = "it does not fit in a saved state. Write it again"
    return [entry for entry in entries if not left_out.keys() & {entry[0], entry[4]}], left_out


def content_bytes(entries: list[Entry]) -> int:
    return sum(entry[3] for entry in filter(_has_content, entries))


def write(entries: list[Entry], sink: Callable[[Any], object]) -> None:
    for path, _, _, size, _ in filter(_has_content, entries):
        with open(path, "rb") as file:
            _copy(file, sink, size)


def put_back(entries: list[Entry], source: BinaryIO) -> None:
    """The gateway has already put the files of /outputs there."""
    names: dict[str, list[str]] = {}
    for entry in entries:
        path, mode, _, size, target = entry
        names.setdefault(os.path.dirname(path), []).append(os.path.basename(path))
        if _has_content(entry):
            if os.path.lexists(path):  # from a first try
                os.unlink(path)
            with open(path, "wb") as file:
                _copy(source, file.write, size)
        elif os.path.lexists(path):
            continue
        elif stat.S_ISDIR(mode):
            os.makedirs(path)
        elif target:
            (os.symlink if stat.S_ISLNK(mode) else os.link)(target, path)
    for folder in names:
        if os.path.isdir(folder):
            _put_in_order(folder, names[folder])
    for path, mode, time, size, _ in reversed(entries):
        # A later cell, or an upload, may have replaced or removed a file of /outputs.
        if (stat.S_ISDIR(mode) and os.path.isdir(path)) or _is_file_of(path, size):
            os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(time, time))


def _walk(folder: str, first_names: dict[int, str]) -> Iterator[Entry]:
    for name in os.listdir(folder):
        status = os.lstat(path := f"{folder}/{name}")
        target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
        if folder.startswith(SCRATCH) and first_names.setdefault(status.st_ino, path) != path:
            target = first_names[status.st_ino]
        yield path, status.st_mode, status.st_mtime_ns, status.st_size, target
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            yield from _walk(path, first_names)


def _has_content(entry: Entry) -> bool:
    return entry[0].startswith(SCRATCH) and stat.S_ISREG(entry[1]) and not entry[4]


def _is_file_of(path: str, size: int) -> bool:
    return os.path.isfile(path) and not os.path.islink(path) and os.path.getsize(path) == size


def _copy(source: BinaryIO, sink: Callable[[Any], object], size: int) -> None:
    while size:
        if not (piece := source.read(min(size, _PIECE_BYTES))):
            raise EOFError("a file in /tmp is shorter than it was")
        sink(piece)
        size -= len(piece)


def _put_in_order(folder: str, names: list[str]) -> None:
    """A file that is renamed moves to one end of the list. Which end depends on the system."""
    present = set(os.listdir(folder))
    names = [name for name in names if name in present]
    spare = f"{folder}/.{os.urandom(8).hex()}"
    for order in (names[::-1], names):
        if os.listdir(folder) == names:
            return
        for name in order:
            os.rename(f"{folder}/{name}", spare)
            os.rename(spare, f"{folder}/{name}")
