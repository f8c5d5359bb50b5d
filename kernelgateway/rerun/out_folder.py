"""Saves files whose names a sandbox chose, in one folder and nowhere else."""

import base64
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from kernelgateway.errors import Invalid
from kernelgateway.files.names import artifact_name_problem

NOTEBOOK = "notebook.ipynb"

_SUFFIXES = {"image/png": ".png", "image/jpeg": ".jpg"}


class Folder:
    """A file of an earlier run is replaced.

    A link, a folder, a file of this run and a path in `spared` are never replaced. The new file
    gets a number instead.
    """

    def __init__(self, path: Path, spared: Iterable[Path] = ()) -> None:
        path.mkdir(parents=True, exist_ok=True)
        if not os.access(path, os.W_OK | os.X_OK):
            raise Invalid("folder_not_writable", f"Cannot write in the folder {path}.")
        self.path = path
        self._spared = list(spared)
        self._saved: list[Path] = []

    def save(self, name: str, content: bytes | Path) -> Path:
        """Gives the path that it took."""
        if problem := artifact_name_problem(name):
            raise Invalid("invalid_name", f"{name[:80]!r} cannot name a file: {problem}.")
        # Windows would read a colon as a drive or a stream.
        *parents, last = (name.replace(":", "_") if os.name == "nt" else name).split("/")
        folder = self.path
        for part in parents:
            folder = next(path for path in _numbered(folder, part) if self._free(path, True))
            folder.mkdir(exist_ok=True)
        target = next(path for path in _numbered(folder, last) if self._free(path, False))
        replace_file(target, content)
        self._saved.append(target)
        return target

    def _free(self, path: Path, for_folder: bool) -> bool:
        if not os.path.lexists(path):
            return True
        if path.is_symlink() or not (path.is_dir() if for_folder else path.is_file()):
            return False
        # Not by name, because a file system may ignore case.
        taken = (*self._spared, *self._saved)
        return not any(other.exists() and path.samefile(other) for other in taken)


def replace_file(target: Path, content: bytes | Path) -> None:
    """By a rename, since writing into an existing file would reach its other hard links."""
    draft = target.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        if isinstance(content, bytes):
            draft.write_bytes(content)
        else:
            shutil.copyfile(content, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def charts(displays: Iterable[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
    """A name and the bytes of each picture among a result's displays."""
    numbers = itertools.count(1)
    for display in displays:
        if kind := next((kind for kind in _SUFFIXES if kind in display), None):
            yield f"chart-{next(numbers)}{_SUFFIXES[kind]}", base64.b64decode(display[kind])


def _numbered(folder: Path, name: str) -> Iterator[Path]:
    yield folder / name
    # Short enough to leave room for the number, at four bytes for each character.
    stem, suffix = PurePosixPath(name).stem[:50], PurePosixPath(name).suffix[:10]
    for number in itertools.count(2):
        yield folder / f"{stem}-{number}{suffix}"
