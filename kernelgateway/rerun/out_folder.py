"""Saves a run's files, whose names a sandbox chose, in one folder and nowhere else.

A file is replaced only if an earlier run saved it there, nobody has changed it since, and this run
succeeded. Otherwise the new file gets a number.

The folder's notebook records what its own run saved. What other runs left, such as stale files and
those of a failed run, is listed with its hash in a hidden file. That exists only while they do.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter

from kernelgateway.errors import Invalid
from kernelgateway.events import CellFinished, ConversationStarted
from kernelgateway.evidence.verify import VerificationError, read_notebook, verify
from kernelgateway.files import disk
from kernelgateway.files.names import artifact_name_problem

NOTEBOOK = "notebook.ipynb"

_LISTING = ".kernelgateway-files.json"
_HASHES = TypeAdapter(dict[str, str])
_SUFFIXES = {"image/png": ".png", "image/jpeg": ".jpg"}


class OutFolder:
    """Every method blocks. Nothing in `spared` is replaced, or written into."""

    def __init__(self, path: Path, spared: Iterable[Path] = ()) -> None:
        make_writable_folder(path)
        self.path = path
        # What earlier runs saved here, and this one has not replaced. Set when `saving` ends.
        self.stale: list[Path] = []
        self._spared = list(spared)
        self._earlier: dict[Path, str] = {}
        self._may_replace = False
        self._saved: list[Path] = []
        self._reserved = {path / _LISTING}
        # Not by name, because a file system may ignore case.
        self._taken: set[tuple[int, int]] = set()

    @contextlib.contextmanager
    def saving(self, *, succeeded: bool) -> Iterator[None]:
        """Call `save` within this block."""
        self._may_replace = succeeded
        self._earlier = self._recorded_in_notebook() | self._listed()
        self._taken = {_identity(path) for path in self._spared if path.exists()}
        try:
            yield
        finally:
            left = filter(self._is_unchanged, sorted(self._earlier.keys() - set(self._saved)))
            self.stale = list(left)
            self._write_listing([*self.stale, *filter(Path.is_file, self._saved)])

    def reserve(self, name: str) -> None:
        """No file that is saved will take this name."""
        self._reserved.add(self.path / name)

    def save(self, name: str, content: bytes | Path) -> Path:
        """Gives the path that it took."""
        if problem := artifact_name_problem(name):
            raise Invalid("invalid_name", f"{name[:80]!r} cannot name a file: {problem}.")
        # Windows would read a colon as a drive or a stream.
        *parents, last = (name.replace(":", "_") if os.name == "nt" else name).split("/")
        folder = self.path
        for part in parents:
            folder = next(filter(self._can_be_folder, _numbered(folder, part)))
            folder.mkdir(exist_ok=True)
        target = next(path for path in _numbered(folder, last) if self._can_take(path, content))
        replace_file(target, content)
        self._saved.append(target)
        self._taken.add(_identity(target))
        return target

    def _can_be_folder(self, path: Path) -> bool:
        is_folder = path.is_dir() and not path.is_symlink()
        return _identity(path) not in self._taken if is_folder else not os.path.lexists(path)

    def _can_take(self, path: Path, content: bytes | Path) -> bool:
        if path in self._reserved:
            return False
        if not os.path.lexists(path):
            return True
        if not _is_regular(path) or _identity(path) in self._taken:
            return False
        if self._may_replace and self._is_unchanged(path):
            return True
        return sha256_of(path) == sha256_of(content)  # then nothing is lost

    def _is_unchanged(self, path: Path) -> bool:
        return _is_regular(path) and self._earlier.get(path) == sha256_of(path)

    def _recorded_in_notebook(self) -> dict[Path, str]:
        """The files that the folder's notebook records, if `run` or `replay` made it."""
        notebook = self.path / NOTEBOOK
        if not _is_regular(notebook):
            return {}
        try:
            content = read_notebook(notebook)
            opening, *events = (entry.event for entry in verify(content, keys=[]).entries)
        except VerificationError:
            return {}
        assert isinstance(opening, ConversationStarted)
        is_replay = opening.parent is not None and opening.parent.relation == "replay"
        if not (is_replay or "script" in opening.metadata):
            return {}
        results = [event for event in events if isinstance(event, CellFinished)]
        hashes = {file.name: file.sha256 for result in results for file in result.files}
        displays = (output.get("data", {}) for result in results for output in result.outputs)
        if not is_replay:
            hashes = {name: sha256_of(picture) for name, picture in charts(displays)} | hashes
        return self._inside(hashes | {NOTEBOOK: sha256_of(content)})

    def _listed(self) -> dict[Path, str]:
        try:
            return self._inside(_HASHES.validate_json((self.path / _LISTING).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}  # so those files count as the user's own

    def _inside(self, hashes: dict[str, str]) -> dict[Path, str]:
        return {
            self.path / name: hashes[name] for name in hashes if not artifact_name_problem(name)
        }

    def _write_listing(self, ours: Iterable[Path]) -> None:
        hashes = {path: sha256_of(path) for path in ours}
        if others := sorted(hashes.items() - self._recorded_in_notebook().items()):
            listing = {path.relative_to(self.path).as_posix(): sha256 for path, sha256 in others}
            replace_file(self.path / _LISTING, json.dumps(listing, indent=1).encode())
        else:
            (self.path / _LISTING).unlink(missing_ok=True)


def make_writable_folder(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK | os.X_OK):
        raise Invalid("folder_not_writable", f"Cannot write in the folder {path}.")


def replace_file(target: Path, content: bytes | Path) -> None:
    """By a rename, since writing into an existing file would reach its other hard links."""
    with disk.open_draft(target.parent, disk.ORDINARY_MODE) as draft:
        if isinstance(content, bytes):
            draft.write(content)
        else:
            with content.open("rb") as source:
                shutil.copyfileobj(source, draft)
        disk.finish(draft).replace(target)


def sha256_of(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def charts(displays: Iterable[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
    """A name and the bytes of each picture among a result's displays."""
    numbers = itertools.count(1)
    for display in displays:
        if kind := next((kind for kind in _SUFFIXES if kind in display), None):
            yield f"chart-{next(numbers)}{_SUFFIXES[kind]}", base64.b64decode(display[kind])


def _is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _numbered(folder: Path, name: str) -> Iterator[Path]:
    yield folder / name
    # Short enough to leave room for the number, at four bytes for each character.
    stem, suffix = PurePosixPath(name).stem[:50], PurePosixPath(name).suffix[:10]
    for number in itertools.count(2):
        yield folder / f"{stem}-{number}{suffix}"
