"""What the kernel notices about a cell that nothing in its output would show.

A remark is a code and a short detail. It travels in the reply's report, and the gateway, which
knows a fixed set of codes, words the notice.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from types import FrameType

from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX

_PER_CODE = 10
_DETAIL_CHARACTERS = 300
_SCANNED_FILES = 500
_NAMED_FILES = 3
_DELIVERABLES = (
    *(".csv", ".docx", ".gif", ".html", ".jpeg", ".jpg", ".json", ".md", ".parquet", ".pdf"),
    *(".png", ".pptx", ".svg", ".tsv", ".txt", ".xlsx", ".xml", ".zip"),
)

_details: dict[str, list[str]] = {}
# Each file in /tmp that has been seen, with the time of its last change.
_scratch: dict[str, int] = {}


def add(code: str, detail: str = "") -> None:
    details = _details.setdefault(code, [])
    if len(detail) > _DETAIL_CHARACTERS:
        detail = "(too long to show)"  # a cut could leave half of a secret
    if len(details) < _PER_CODE and detail not in details:
        details.append(detail)


def add_all(code: str, details: list[str]) -> None:
    if len(details) > _PER_CODE:
        details = [*details[: _PER_CODE - 1], f"and {len(details) - _PER_CODE + 1:,} more"]
    for detail in details:
        add(code, detail)


def take() -> dict[str, list[str]]:
    """The remarks of the cell that has just ended."""
    _note_files_in_tmp()
    taken = dict(_details)
    _details.clear()
    return taken


def note_missing_module(error: BaseException | None) -> None:
    """Follows the causes, because libraries wrap the failure of an optional import."""
    for _ in range(5):
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            add("missing_module", error.name)
        error = error and (error.__cause__ or error.__context__)


class MissingModules:
    """Last of the finders, it sees the imports that fail, even those that the cell catches."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if path is None and frame and frame.f_code.co_filename.startswith(CELL_PREFIX):
            add("missing_module", name)


def _note_files_in_tmp() -> None:
    found = dict(_files_under("/tmp"))
    new = sorted(path for path, changed in found.items() if _scratch.get(path) != changed)
    if new := _without_temporary(new):
        more = " and others" if len(new) > _NAMED_FILES else ""
        add("file_in_tmp", ", ".join(new[:_NAMED_FILES]) + more)
    _scratch.clear()
    _scratch.update(found)


def _without_temporary(paths: list[str]) -> list[str]:
    """A file that `tempfile` has named and that is still open will probably delete itself."""
    temporary = {path for path in paths if path.startswith("/tmp/tmp")}
    if not temporary:
        return paths
    temporary &= {os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")}
    return [path for path in paths if path not in temporary]


def _files_under(top: str) -> Iterator[tuple[str, int]]:
    """Those that a user might be waiting for, among the first few hundred names."""
    folders, room = [top], _SCANNED_FILES
    while folders and room > 0:
        try:
            with os.scandir(folders.pop(0)) as listing:
                entries = list(islice(listing, room))
            room -= len(entries)
            for entry in entries:
                if entry.name.startswith("."):  # where libraries keep their caches
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.name.lower().endswith(_DELIVERABLES) and not entry.is_symlink():
                    yield entry.path, entry.stat().st_mtime_ns
        except OSError:
            continue
