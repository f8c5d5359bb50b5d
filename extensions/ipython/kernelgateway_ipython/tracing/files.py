"""The files that one cell reads and writes, as far as Python can tell."""

import os
import re
from typing import Any

from kernelgateway_ipython.kernel import input_links
from kernelgateway_runtime.files import stamp

_PLACES = ("/inputs/", "/outputs/", "/tmp/")
_MOST = 1000
_NEW = os.O_WRONLY | os.O_TRUNC
# pyarrow and DuckDB open these without an audit event, so a file counts when the code names it.
_DATA_FILE = re.compile(
    r"(?<![\w./-])[\w./-]{1,200}\.(?:parquet|feather|arrow|duckdb|db|csv|json)\b"
)
_SEARCHED_CHARACTERS = 2000


class Files:
    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.complete = True
        self._named: dict[str, tuple[int, ...] | None] = {}

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note(arguments[0], arguments[2])
        elif event == "sqlite3.connect" and arguments[0] not in ("", ":memory:"):
            self._note(arguments[0], os.O_RDWR)
        elif event == "os.rename":
            self._note(arguments[0], os.O_RDONLY)
            self._note(arguments[1], _NEW)
        elif event == "os.mkdir":
            self._note(arguments[0], _NEW)

    def note_names_in(self, text: str) -> None:
        for name in _DATA_FILE.findall(text, 0, _SEARCHED_CHARACTERS):
            path = os.path.abspath(name)
            if path.startswith(("/outputs/", "/tmp/")) and path not in self._named:
                self._named[path] = None if path in self.written else stamp(path)

    def finish(self) -> None:
        for path, before in self._named.items():
            after = stamp(path)
            if before and (before == after or path.endswith((".duckdb", ".db"))):
                self.read.add(path)
            if after and after != before:
                self.written.add(path)

    def _note(self, file: object, flags: int) -> None:
        if not isinstance(file, str | bytes | os.PathLike):
            return
        path = input_links.followed(os.path.abspath(os.fsdecode(file)))
        if not path.startswith(_PLACES):
            return
        if len(self.read) + len(self.written) >= _MOST:
            self.complete = False
            return
        if not flags & os.O_TRUNC and path not in self.written and os.path.isfile(path):
            self.read.add(path)
        if flags & (os.O_WRONLY | os.O_RDWR) and not path.startswith("/inputs/"):
            self.written.add(path)
