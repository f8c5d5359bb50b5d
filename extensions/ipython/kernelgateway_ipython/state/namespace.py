"""The variables that cells have made, and the gateway's requests to save and load them."""

import builtins
import hashlib
import io
import os
import pickle
from typing import Any

from kernelgateway_ipython.kernel import calls, messages, remarks
from kernelgateway_ipython.kernel.messages import fitting
from kernelgateway_ipython.kernel.shell import cell_trees
from kernelgateway_ipython.state import first_format, library_objects, loading, settings, statements
from kernelgateway_ipython.tracing.tracer import Tracer

# Small enough for one call under any profile.
_PIECE_BYTES = 255 << 10
_PART_BYTES = 4 << 20
# An array or a text of this size begins a part, so that what precedes it does not shift its bytes.
_OWN_PART_BYTES = 1 << 20
# What one reply lists. Together they stay under what the gateway keeps of it.
_LISTED_BYTES = 24 << 10
_USED_BYTES = 12 << 10
_ONLY_CODE_BYTES = 2 << 10


class Namespace:
    def __init__(self, values: dict[str, Any]) -> None:
        """What `values` holds now is the kernel's own."""
        self._values = values
        self._own = dict(values)
        settings.first_environment.update(os.environ)
        # Identities only, since a reference would keep a deleted value alive.
        self._reported: dict[str, int] = {}
        self._number = self._last_shown = 0
        self.tracer = Tracer(values)

    def variables(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._values.copy().items()
            if type(name) is str
            and not (name in self._own and self._own[name] is value)
            and not (name.startswith("__") and name.endswith("__"))
        }

    def begin_cell(self, number: int) -> None:
        self._number, self._last_shown = number, id(vars(builtins).get("_"))
        self.tracer.begin(self._reported)

    def end_cell(self, *, failed: bool) -> dict[str, Any]:
        """The report of what the cell bound, deleted, read and changed."""
        has_shown = id(vars(builtins).get("_")) != self._last_shown
        library_objects.note_new_modules()
        while cell_trees:
            statements.note_cell(cell_trees.pop(0), self._values, self._number, has_shown)
        before, variables = self._reported, self.variables()
        now = self._reported = {name: id(value) for name, value in variables.items()}
        new = [] if now == before else [name for name in now if now[name] != before.get(name)]
        usage = self.tracer.finish(variables, new, failed=failed)
        inputs = {path for path in usage.files.read if path.startswith("/inputs/")}
        whole = {
            "read": usage.read,
            "changed": usage.changed,
            "files_read": usage.files.read - inputs,
            # The supervisor sees the artifacts by itself.
            "files_written": {p for p in usage.files.written if _is_scratch_or_folder(p)},
        }
        used = {key: fitting(sorted(names), _USED_BYTES) for key, names in whole.items()}
        defined = fitting([name for name in now if name in usage.bound], _LISTED_BYTES)
        listed = len(defined) + sum(map(len, used.values()))
        is_uncut = listed == len(usage.bound) + sum(map(len, whole.values()))
        complete = usage.complete and usage.files.complete and is_uncut
        if usage.only_code:  # a name that is cut from these only counts as data
            used["only_code"] = fitting(sorted(usage.only_code), _ONLY_CODE_BYTES)
        return {
            "defined": defined,
            "removed": fitting(sorted(before.keys() - now.keys()), _LISTED_BYTES),
            "opened": fitting(
                sorted(path.removeprefix("/inputs/") for path in inputs), _USED_BYTES
            ),
            "used": {**used, "statements": usage.statements, "complete": complete},
        }

    def save(self, state_bytes: int, save_seconds: float) -> dict[str, Any]:
        # Imported late: an image without cloudpickle still runs cells.
        from kernelgateway_ipython.state import saving

        statements.begin_save()
        with saving.within_memory():
            upload = _Upload()
            unsaved = saving.save(self.variables(), upload, state_bytes, save_seconds)
            upload.end_part()
        return _reply(unsaved, statements.lost())

    def load(self, without: list[str], size: int, pipe: str | None) -> dict[str, Any]:
        sources: list[io.RawIOBase] = [_Download(), _Pipe(pipe, size) if pipe else _Download()]
        variables, failures, is_first_format = loading.load(
            lambda: io.BufferedReader(sources.pop(), 1 << 18)
        )
        library_objects.note_new_modules()
        remarks.take()  # the files in /tmp are not new
        for name in without:
            variables.pop(name, None)
        self._values.update(variables)
        variables = self.variables()
        self._reported = {name: id(value) for name, value in variables.items()}
        self.tracer.note_restored(variables)
        return _reply(failures, [{"text": first_format.NOT_SAVED}] if is_first_format else [])


def _reply(missing: dict[str, str], settings_lost: list[dict[str, Any]]) -> dict[str, Any]:
    listed = fitting(list(missing.items()), _LISTED_BYTES)
    if more := len(missing) - len(listed):
        listed.append((f"{more} more", "there are too many to name"))
    return {"status": "ok", "missing": dict(listed), "settings_lost": settings_lost}


def _is_scratch_or_folder(path: str) -> bool:
    return os.path.exists(path) if path.startswith("/tmp/") else os.path.isdir(path)


class _Upload:
    """Cuts the stream into parts, and sends those that the last saved state does not have."""

    def __init__(self) -> None:
        self._part = bytearray()

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        if len(view) > _OWN_PART_BYTES:
            self.end_part()
        while view:
            room = _PART_BYTES - len(self._part)
            self._part += view[:room]
            view = view[room:]
            self.end_part(_PART_BYTES)

    def end_part(self, least_bytes: int = 0) -> None:
        if len(self._part) < max(least_bytes, 1):
            return
        part, self._part = memoryview(self._part), bytearray()
        if not self._call({"sha256": hashlib.sha256(part).hexdigest()}).get("is_known"):
            for start in range(0, len(part), _PIECE_BYTES):
                self._call({}, bytes(part[start : start + _PIECE_BYTES]))

    def _call(self, request: dict[str, Any], body: bytes = b"") -> dict[str, Any]:
        with messages.uninterrupted():  # the kernel lives on, and needs its line in one piece
            reply, _ = calls.call({"kind": "state", **request}, body)
        if "error" in reply:
            raise OSError(reply["message"])
        return reply


class _Download(io.RawIOBase):
    def __init__(self) -> None:
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        request = {"kind": "state", "offset": self._offset, "size": len(buffer)}
        size = calls.call_into(request, memoryview(buffer))
        self._offset += size
        return size


class _Pipe(io.RawIOBase):
    """The gateway keeps the pipe open, so the state ends at its size."""

    def __init__(self, path: str, size: int) -> None:
        self._file, self._left = io.FileIO(path), size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(memoryview(buffer)[: self._left]) or 0
        self._left -= size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
