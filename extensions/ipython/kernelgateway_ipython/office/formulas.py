"""Gives a workbook's formulas their results, which the libraries that write workbooks cannot.

A result is stored only where two engines confirm it. Every other formula stays empty, and is named.
"""

import contextlib
import ctypes
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelgateway_ipython.libraries import machine
from kernelgateway_ipython.office.workbook_file import (
    UNREADABLE,
    Error,
    Formula,
    Value,
    WorkbookFile,
)

# The engines take about this many bytes of memory for each byte of the sheets' XML.
_MEMORY_FOR_A_BYTE = 35
# About 500,000 cells, which take the engines five seconds.
_MOST_SHEETS_BYTES = 20 << 20
_SHOWN_CHARACTERS = 100


@dataclass
class Outcome:
    # The workbook with its results, if it has changed.
    data: bytes | None = None
    # Each line names cells, and what is the matter with them.
    errors: list[str] = field(default_factory=list)
    not_computed: list[str] = field(default_factory=list)


def with_results(path: str | os.PathLike[str]) -> bytes | None:
    """An upload's bytes with the confirmed results, or None if it needs none or is too large."""
    return compute(os.fspath(path), is_upload=True).data


def compute(path: str, *, is_upload: bool = False) -> Outcome:
    """Results that the file has are kept, but for an upload's zeros: XlsxWriter makes those up."""
    with contextlib.ExitStack() as stack:
        try:
            workbook = WorkbookFile(path)
            stack.enter_context(workbook.archive)
            if not workbook.sheets_match(rb"f>(?<=[/:]f>)"):
                return Outcome()
            if is_too_large(workbook):
                too_large = ["all its formulas: the workbook is too large to compute here"]
                return Outcome(not_computed=too_large if workbook.asks_for_calculation else [])
            formulas = workbook.formulas()
        except UNREADABLE:
            return Outcome()
        if is_upload and workbook.asks_for_calculation:
            for formula in formulas:
                if formula.stored == 0:
                    formula.stored = None
        is_complete = all(formula.stored is not None for formula in formulas)
        if is_complete and (is_upload or not workbook.asks_for_calculation):
            return Outcome()
        # What the engines free would else go on counting as the sandbox's memory.
        stack.callback(ctypes.CDLL(None).malloc_trim, 0)
        return _computed(workbook, formulas)


def is_too_large(workbook: WorkbookFile) -> bool:
    room = min(_MOST_SHEETS_BYTES, machine.free_bytes() // _MEMORY_FOR_A_BYTE)
    return workbook.sheets_bytes > room


def _computed(workbook: WorkbookFile, formulas: list[Formula]) -> Outcome:
    try:
        from kernelgateway_ipython.office.engines import DEPENDENT, Calculation, agree
    except ImportError as missing:
        return Outcome(not_computed=[f"all its formulas: the image lacks {missing.name}"])
    calculation = Calculation(workbook, formulas)
    errors: list[tuple[Formula, str]] = []
    empty: list[tuple[Formula, str]] = []
    changed = []
    for formula in formulas:
        value, doubt = calculation.values.get(formula), calculation.doubts.get(formula)
        if formula.stored is None or calculation.texts[formula] != formula.text:
            changed.append(formula)
        if doubt and doubt.is_error:
            errors.append((formula, doubt.reason))
        elif doubt:
            empty += [(formula, doubt.reason)] if formula.stored is None else []
        elif formula.stored is not None and not agree(formula.stored, value, formula.text):
            given = f"the result {_shown(formula.stored)} was given, but it is {_shown(value)}"
            errors.append((formula, given))
        # A chart leaves a gap for NA(), so that error is meant.
        elif isinstance(value, Error) and not re.search(r"(?i)\bNA\(\)", formula.text):
            errors.append((formula, value.code))

    def xml_of(formula: Formula) -> str:
        value = calculation.values.get(formula) if formula.stored is None else formula.stored
        return formula.xml(value, calculation.texts[formula])

    empty.sort(key=lambda pair: pair[1] == DEPENDENT.reason)
    data = workbook.rewritten(changed, xml_of, zipfile.ZIP_DEFLATED) if changed else None
    return Outcome(data, list(_lines(errors)), list(_lines(empty)))


def _lines(problems: list[tuple[Formula, str]]) -> Iterator[str]:
    """One line for a formula that was copied down a column."""
    alike = defaultdict(list)
    for formula, problem in problems:
        alike[formula.sheet, re.sub(r"\d+", "", formula.text + problem)].append((formula, problem))
    for (first, problem), *others in alike.values():
        more = f" and {len(others):,} more up to {others[-1][0].address}" if others else ""
        text = f" (={first.text})" if len(first.text) <= _SHOWN_CHARACTERS else ""
        yield f"{first.sheet}!{first.address}{text}{more}: {problem}"


def _shown(value: Value) -> str:
    if isinstance(value, Error):
        return value.code
    return f"{value:.15g}" if isinstance(value, float) else repr(value)
