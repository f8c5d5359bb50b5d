"""The variables that cells have made, and the gateway's requests to save and load them."""

import io
import os
import pickle
from typing import Any

from kernelgateway_ipython.kernel import calls, messages
from kernelgateway_ipython.state import loading, settings
from kernelgateway_ipython.tracing.tracer import Tracer

# Small enough for one call under any profile.
_PIECE_BYTES = 255 << 10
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
        self.tracer = Tracer(values)

    def variables(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._values.copy().items()
            if type(name) is str
            and not (name in self._own and self._own[name] is value)
            and not (name.startswith("__") and name.endswith("__"))
        }

    def begin_cell(self) -> None:
        self.tracer.begin(self._reported)

    def end_cell(self, *, failed: bool) -> dict[str, Any]:
        """The report of what the cell bound, deleted, read and changed."""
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
        used = {key: _some(sorted(names), _USED_BYTES) for key, names in whole.items()}
        defined = _some([name for name in now if name in usage.bound])
        listed = len(defined) + sum(map(len, used.values()))
        is_uncut = listed == len(usage.bound) + sum(map(len, whole.values()))
        complete = usage.complete and usage.files.complete and is_uncut
        if usage.only_code:  # a name that is cut from these only counts as data
            used["only_code"] = _some(sorted(usage.only_code), _ONLY_CODE_BYTES)
        return {
            "defined": defined,
            "removed": _some(sorted(before.keys() - now.keys())),
            "opened": _some(sorted(path.removeprefix("/inputs/") for path in inputs), _USED_BYTES),
            "used": {**used, "statements": usage.statements, "complete": complete},
        }

    def save(self, state_bytes: int, memory_bytes: int, save_seconds: float) -> dict[str, Any]:
        # Imported late: an image without cloudpickle still runs cells.
        from kernelgateway_ipython.state import saving

        with saving.within_memory(memory_bytes):
            upload = _Upload()
            unsaved = saving.save(self.variables(), upload, state_bytes, save_seconds)
            upload.send()
        return _reply(unsaved)

    def load(self, without: list[str], size: int, pipe: str | None) -> dict[str, Any]:
        sources: list[io.RawIOBase] = [_Download(), _Pipe(pipe, size) if pipe else _Download()]
        variables, failures = loading.load(lambda: io.BufferedReader(sources.pop(), 1 << 18))
        for name in without:
            variables.pop(name, None)
        self._values.update(variables)
        variables = self.variables()
        self._reported = {name: id(value) for name, value in variables.items()}
        self.tracer.note_restored(variables)
        return _reply(failures)


def _reply(missing: dict[str, str]) -> dict[str, Any]:
    listed = _some(list(missing.items()))
    if more := len(missing) - len(listed):
        listed.append((f"{more} more", "there are too many to name"))
    return {"status": "ok", "missing": dict(listed)}


def _is_scratch_or_folder(path: str) -> bool:
    return os.path.exists(path) if path.startswith("/tmp/") else os.path.isdir(path)


def _some(items: list[Any], most_bytes: int = _LISTED_BYTES) -> list[Any]:
    while items and len(messages.pack(items)) > most_bytes:
        del items[len(items) * 3 // 4 :]
    return items


class _Upload:
    def __init__(self) -> None:
        self._piece = bytearray()

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        while view:
            room = _PIECE_BYTES - len(self._piece)
            self._piece += view[:room]
            view = view[room:]
            if len(self._piece) == _PIECE_BYTES:
                self.send()

    def send(self) -> None:
        with messages.uninterrupted():  # the kernel lives on, and needs its line in one piece
            reply, _ = calls.call({"kind": "state"}, bytes(self._piece))
        self._piece.clear()
        if "error" in reply:
            raise OSError(reply["message"])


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
