"""Finishes the files that a cell writes: a workbook gets its results, and pages are measured.

Audit events name the files, whichever library writes them. A workbook is finished when the cell
ends, or earlier if the cell opens it again, so that code which checks its own work finds values.
"""

import contextlib
import fcntl
import os
from collections import defaultdict
from typing import Any

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.office.pages import DOCUMENTS, WORKBOOKS
from kernelgateway_runtime.files import whole_file

# A cell that writes a letter for each customer has the same faults in the first few.
_MEASURED_DOCUMENTS = 10


class Deliveries:
    def __init__(self) -> None:
        self._unfinished: set[str] = set()
        # For each file that this cell has finished, the details of each remark.
        self._found: dict[str, dict[str, list[str]]] = {}

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename"):
            return
        file = arguments[0] if event == "open" else arguments[1]
        if isinstance(file, int) or not os.fsdecode(file).lower().endswith(WORKBOOKS + DOCUMENTS):
            return
        path = os.path.realpath(os.fsdecode(file))
        if event == "os.rename" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._unfinished.add(path)
        elif path in self._unfinished and path.lower().endswith(WORKBOOKS):
            self._finish(path)

    def end_cell(self) -> None:
        self._unfinished = set(filter(os.path.isfile, self._unfinished))
        delivered = sorted(path for path in self._unfinished if path.startswith("/outputs/"))
        documents = [path for path in delivered if path.lower().endswith(DOCUMENTS)]
        self._unfinished -= set(documents[_MEASURED_DOCUMENTS:])
        for path in filter(self._unfinished.__contains__, delivered):
            self._finish(path)
        lines = defaultdict[str, list[str]](list)
        for path, found in self._found.items():
            for code, details in found.items() if os.path.exists(path) else ():
                lines[code] += (f"{path.removeprefix('/outputs/')}, {one}" for one in details)
        self._found.clear()
        for code, details in lines.items():
            remarks.add_all(code, details)

    def forget(self) -> None:
        """What a stopped cell wrote is undone."""
        self._unfinished.clear()
        self._found.clear()

    def _finish(self, path: str) -> None:
        if _is_being_written(path):
            return
        self._unfinished.discard(path)
        is_workbook = path.lower().endswith(WORKBOOKS)
        try:
            self._found[path] = _compute(path) if is_workbook else _measure(path)
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # a renderer's panic is no Exception
            failure = f"all its formulas: {type(error).__name__}: {error}"[:200]
            self._found[path] = {"formulas_not_computed": [failure]} if is_workbook else {}
        finally:
            self._unfinished.discard(path)  # storing the results has named it again


def _compute(path: str) -> dict[str, list[str]]:
    from kernelgateway_ipython.office.formulas import compute

    outcome = compute(path)
    if outcome.data:
        with whole_file(path) as file:
            file.write(outcome.data)
    return {"formula_errors": outcome.errors, "formulas_not_computed": outcome.not_computed}


def _measure(path: str) -> dict[str, list[str]]:
    from kernelgateway_ipython.office.edges import overflows

    return {"off_the_page": list(overflows(path))}


def _is_being_written(path: str) -> bool:
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # such as the listing's own, which is closed
            is_writable = fcntl.fcntl(int(number), fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_writable and os.readlink(f"/proc/self/fd/{number}") == path:
                return True
    return False
