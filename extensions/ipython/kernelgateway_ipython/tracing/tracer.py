"""Follows a running cell through audit events, to report the variables and files that it used.

IPython runs each top-level statement with `exec`. Just before one runs, the tracer looks into the
values that it names, and after the cell it looks again. A change to an object counts for every
variable that holds it, which is how an alias or a function's argument is noticed.
"""

import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PosixPath
from types import CodeType
from typing import Any

from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX
from kernelgateway_ipython.tracing.bytecode import Names, names_in, names_in_function
from kernelgateway_ipython.tracing.contents import Contents, Opaque, is_only_code, look_into
from kernelgateway_ipython.tracing.files import Files

_MAGIC_FILES = ("<timed ", "<magic-timeit>")
# Only this many calls of eval() are traced, so that a loop around one stays fast.
_TRACED_EVALS = 50
# Of processor time in one cell, for one that uses thousands of large values.
_LOOKING_SECONDS = 0.25


@dataclass
class Usage:
    read: set[str] = field(default_factory=set)
    # Those of `read` that hold no data.
    only_code: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    files: Files = field(default_factory=Files)
    # Top-level statements that ran to their end.
    statements: int = 0
    complete: bool = True


class Tracer:
    """Holds identities only, since a reference would keep a deleted value alive."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        # What each variable held when a cell last used it.
        self._held: dict[str, set[int | Opaque]] = {}
        self._tracing = False
        self._reset({})

    def _reset(self, earlier: dict[str, int]) -> None:
        self._usage, self._earlier = Usage(), earlier
        self._before: dict[str, tuple[int, Contents]] = {}
        self._written: set[int] = set()
        self._writes = False
        self._running: Names | None = None
        self._file: str | None = None
        self._evals = 0
        self._seconds = 0.0

    def begin(self, earlier: dict[str, int]) -> None:
        """`earlier` has the identity of each variable's value."""
        self._reset(earlier)
        self._tracing = True

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._tracing:
            return
        try:
            if event == "exec" and type(arguments[0]) is CodeType:
                self._on_exec(arguments[0])
            else:
                self._usage.files.on_audit_event(event, arguments)
        except Exception:  # an odd value must not fail the cell
            self._usage.complete = False

    def _on_exec(self, code: CodeType) -> None:
        file = code.co_filename
        if file.startswith(CELL_PREFIX):
            self._file = self._file or file
        elif not (file.startswith(_MAGIC_FILES) or self._is_called_by_a_cell()):
            return
        if file == self._file:
            self._end_statement()
            names = self._running = names_in(code)
        elif (evals := self._evals + 1) > _TRACED_EVALS:
            self._usage.complete = False
            return
        else:
            self._evals, names = evals, names_in(code)
        self._follow(names)

    def _is_called_by_a_cell(self) -> bool:
        # Above this frame: `_on_exec`, `on_audit_event`, the kernel's hook, and then the caller.
        return sys._getframe(4).f_globals is self._values

    def _end_statement(self) -> None:
        if self._running:
            self._usage.bound |= self._running.bound
            self._usage.statements += 1
            self._note_written(self._running.written)  # a loop's variable has a value only now

    def _follow(self, statement: Names) -> None:
        """Note what a statement reads, with all that the functions among those values read."""
        usage, waiting, code = self._usage, [statement], dict[str, list[CodeType]]()
        # Whatever a caller reads may reach a function as its argument.
        passed, writes_to_argument = set[str](), False
        while waiting:
            names = waiting.pop()
            usage.changed |= names.maybe_bound
            for text in names.texts:
                usage.files.note_names_in(text)
            for name in (names.read - code.keys()) & self._values.keys():
                code[name] = self._read(name).code
                waiting += map(names_in_function, code[name])
            if any(map(code.get, names.read)):
                passed |= names.read
            self._writes |= names.writes
            writes_to_argument |= names.writes_to_argument
            self._note_written(names.written)
        if writes_to_argument:
            self._note_written(passed | statement.read)

    def _note_written(self, names: set[str]) -> None:
        self._written.update(id(self._values[name]) for name in names if name in self._values)

    def _read(self, name: str) -> Contents:
        value = self._values[name]
        if name in self._before and self._before[name][0] == id(value):
            return self._before[name][1]
        if type(value) is str or type(value) is PosixPath:
            self._usage.files.note_names_in(str(value))
        contents = self._look_into(value)
        if self._earlier.get(name) == id(value) and name not in self._usage.bound:
            self._usage.read.add(name)
            if is_only_code(value):
                self._usage.only_code.add(name)
            self._before[name] = id(value), contents
        return contents

    def _look_into(self, value: object) -> Contents:
        if self._seconds > _LOOKING_SECONDS:
            self._usage.complete = False
            return Contents()
        begun = time.thread_time()
        contents = look_into(value, self._values)
        self._seconds += time.thread_time() - begun
        return contents

    def finish(self, variables: dict[str, Any], defined: Iterable[str], *, failed: bool) -> Usage:
        """`defined` are the variables whose values have another identity than before."""
        self._tracing = False
        if not failed:
            self._end_statement()
        usage = self._usage
        usage.bound = (usage.bound | set(defined)) & variables.keys()
        try:
            usage.files.finish()
            usage.changed |= self._find_changes(variables)
        except Exception:
            usage.complete = False
        usage.changed = (usage.changed & variables.keys()) - usage.bound
        self._reset({})
        return usage

    def note_restored(self, variables: dict[str, Any]) -> None:
        """Restored variables are new objects, so find again which of them are aliases."""
        self._held.clear()
        self.finish(variables, variables, failed=False)

    def _find_changes(self, variables: dict[str, Any]) -> set[str]:
        usage = self._usage
        used = (usage.read | usage.bound) & variables.keys()
        after = {name: self._look_into(variables[name]) for name in used}
        checksums = {id: sum for each in after.values() for id, sum in each.checksums.items()}
        touched: set[int | Opaque] = set()
        for name, (_, before) in self._before.items():
            touched |= {id for id, sum in before.checksums.items() if checksums.get(id, sum) != sum}
            touched |= self._written & before.checksums.keys()
            if self._writes and before.is_partial:  # the write may be to a part that was not seen
                touched |= before.checksums.keys()
            # Nobody can tell whether a figure or a connection changed, so using one counts.
            touched |= before.opaque
            touched |= {part for part in self._held.get(name, ()) if type(part) is tuple}
            self._held.setdefault(name, set()).update(before.checksums, before.opaque)

        changed = set()
        if touched:
            changed = {name for name, held in self._held.items() if not held.isdisjoint(touched)}
        # A workbook and its sheet, or a figure and its axes, come from one package in one cell.
        related = {part for part in touched if type(part) is tuple}
        related.update(*(each.opaque for each in after.values()))
        for name, contents in after.items():
            packages = {package for package, _ in contents.opaque}
            relatives = (part for part in related if part[0] in packages)
            self._held[name] = {*contents.checksums, *relatives}
        for name in self._held.keys() - variables.keys():
            del self._held[name]
        return changed
