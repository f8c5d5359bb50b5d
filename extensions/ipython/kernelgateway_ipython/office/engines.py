"""Two independent engines compute every formula, and only what they agree on counts.

Each alone gives wrong values with no error. A formula that depends on one in doubt is in doubt too,
since a wrong value can give the same result in both.
"""

import math
import re
from datetime import UTC, datetime
from zipfile import ZIP_STORED

import betteroffice_xlsx
import formualizer

from kernelgateway_ipython.office import noise
from kernelgateway_ipython.office.formula_text import Doubt, Reader, with_prefixes
from kernelgateway_ipython.office.table_references import TableReferences
from kernelgateway_ipython.office.workbook_file import (
    Error,
    Formula,
    Value,
    WorkbookFile,
    place_of,
    places_in,
)

# The second engine has a fixed budget of its own, of ten million cells read.
_FIRST_ENGINE_MILLISECONDS = 10_000
_MOST_LINKS = 1_000_000
_CODES = {"Div": "#DIV/0!", "Na": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!"}
_CODES |= {"Ref": "#REF!", "Value": "#VALUE!"}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_x[0-9A-F]{4}_")
# Excel writes a number into a text with 15 digits, and both engines with all of them.
_TOO_MANY_DIGITS = re.compile(r"[1-9](?:\.?\d){15}")
_SKIPS_HIDDEN_ROWS = re.compile(r"(?i)\b(?:SUBTOTAL|AGGREGATE)\(")
_HIDDEN_ROW = rb"""row [^>]*hidden=["'](?:1|true)"""
# What these refer to is known only once they are computed.
_HIDES_ITS_PRECEDENTS = re.compile(r"(?i)\b(?:INDIRECT|OFFSET)\(")
_READS_THE_CLOCK = re.compile(r"(?i)TODAY\(|NOW\(")
_NEVER = datetime.fromtimestamp(0, UTC)
_SERIAL_OF_1970 = 25569

_DISAGREED = Doubt("two engines gave different results")
_TOO_MUCH_WORK = Doubt("the formulas read too many cells")
_SEVERAL_VALUES = Doubt("it gives several values, and the file has no cells for them")
_CIRCULAR = Doubt("a circular reference", is_error=True)
DEPENDENT = Doubt("it depends on a cell that has no value")


class Calculation:
    """Every formula is either in `values` or in `doubts`. `texts` have their missing prefixes."""

    def __init__(self, workbook: WorkbookFile, formulas: list[Formula]) -> None:
        self.values: dict[Formula, Value] = {}
        self.doubts: dict[Formula, Doubt] = {}
        self.texts = {formula: formula.text for formula in formulas}
        self._formulas = formulas
        self._resolved: dict[Formula, str] = {}
        try:
            self._read_texts(workbook)
            if workbook.calculation.get("fullPrecision") in ("0", "false"):
                raise ValueError("the workbook computes with numbers as they are displayed")
            self._compute(workbook)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in an engine is no Exception
            self._doubt_all(Doubt(f"the calculation failed: {str(error)[:80]}"))

    def _read_texts(self, workbook: WorkbookFile) -> None:
        has_macros = "xl/vbaProject.bin" in workbook.archive.namelist()
        reader = Reader(workbook.names, has_macros=has_macros)
        tables = TableReferences(workbook)
        for formula in self._formulas:
            is_array = bool(formula.array) or formula.lies_in_an_array
            doubt, prefixes = reader.read(tables.resolved(formula.text, formula), is_array=is_array)
            if prefixes:
                self.texts[formula] = with_prefixes(formula.text, prefixes)
            self._resolved[formula] = tables.resolved(self.texts[formula], formula)
            if doubt:
                self.doubts[formula] = doubt
        skipping = [one for one in self._formulas if _SKIPS_HIDDEN_ROWS.search(one.text)]
        for formula in skipping if skipping and workbook.sheets_match(_HIDDEN_ROW) else ():
            self._doubt(formula, Doubt("the engines here do not know which rows are hidden"))

    def _for_first_engine(self, formula: Formula) -> str:
        if formula in self.doubts:
            return self._for_second_engine(formula)
        text = noise.without_noise(self._resolved[formula], is_array=bool(formula.array))
        return formula.xml(None, text)

    def _for_second_engine(self, formula: Formula) -> str:
        """With no stored result, which this engine gives back for what it cannot read."""
        if formula in self.doubts:
            return formula.xml(None, "NA()", alone=True)
        return formula.xml(None, self._resolved[formula])

    def _compute(self, workbook: WorkbookFile) -> None:
        # A reading of the clock goes on the record, so that a replay gets the same values.
        texts = {*(one.text for one in self._formulas), *(text for _, text in workbook.names)}
        now = datetime.now(UTC) if _READS_THE_CLOCK.search(" ".join(texts)) else _NEVER
        now, copy = now.replace(microsecond=0), workbook.rewritten
        first = _first_engine(workbook, copy(self._formulas, self._for_first_engine, ZIP_STORED))
        first.set_deterministic_clock(now)
        first.evaluate_all()
        data = copy(self._formulas, self._for_second_engine, ZIP_STORED)
        second = betteroffice_xlsx.Workbook.open(data)
        serial = _SERIAL_OF_1970 + now.timestamp() / 86400
        report = second.recalculate(now_serial=serial)

        present = {(formula.sheet, place_of(formula.address)) for formula in self._formulas}
        for formula in self._formulas:
            if formula in self.doubts:
                continue
            one = _plain(first.get_value(formula.sheet, *place_of(formula.address)))
            other = _plain(second.value(formula.sheet, formula.address))
            if one == Error("Circ") and report.cycles:
                self.doubts[formula] = _CIRCULAR
            elif one == Error("Spill") or not _fits(formula, first, present):
                self.doubts[formula] = _SEVERAL_VALUES
            elif report.limited and other == Error("#NUM!"):
                self.doubts[formula] = _TOO_MUCH_WORK
            elif agree(one, other, formula.text):
                self.values[formula] = one
            elif isinstance(one, Error) and isinstance(other, Error) and one.code.startswith("#"):
                self.doubts[formula] = Doubt(f"{one.code} or {other.code}", is_error=True)
            else:
                self.doubts[formula] = _DISAGREED
        if self.doubts:
            self._doubt_dependents(first)

    def _doubt_dependents(self, engine: formualizer.Workbook) -> None:
        by_place = {(formula.sheet, formula.address): formula for formula in self._formulas}
        waiting, seen, links = list(self.doubts), set[Formula](), 0
        for formula in [one for one in self.values if _HIDES_ITS_PRECEDENTS.search(one.text)]:
            self._doubt(formula, DEPENDENT)
            waiting.append(formula)
        while waiting:
            if (formula := waiting.pop()) in seen:
                continue
            seen.add(formula)
            found = engine.dependents(
                formula.reference, max_results=_MOST_LINKS, max_work=_MOST_LINKS
            )
            if (
                found.truncation.incomplete
                or (links := links + len(found.dependents)) > _MOST_LINKS
            ):
                return self._doubt_all(_TOO_MUCH_WORK)
            for dependent in found.dependents:
                sheet, _, address = dependent.cell.rpartition("!")
                sheet = sheet[1:-1].replace("''", "'") if sheet.startswith("'") else sheet
                waiting.append(reached := by_place[sheet, address])
                self._doubt(reached, DEPENDENT)
            if ":" in formula.array:
                places = set(places_in(formula.array))
                for other in self._formulas:
                    if other.sheet == formula.sheet and place_of(other.address) in places:
                        self._doubt(other, DEPENDENT)
                        waiting.append(other)
        return None

    def _doubt(self, formula: Formula, doubt: Doubt) -> None:
        self.values.pop(formula, None)
        self.doubts.setdefault(formula, doubt)

    def _doubt_all(self, doubt: Doubt) -> None:
        for formula in self._formulas:
            self._doubt(formula, doubt)


def _first_engine(workbook: WorkbookFile, data: bytes) -> formualizer.Workbook:
    settings = formualizer.EvaluationConfig()
    settings.enable_parallel = False  # a thread would prevent a rollback
    settings.max_eval_time_ms = _FIRST_ENGINE_MILLISECONDS
    settings.date_system = workbook.first_year
    config = formualizer.WorkbookConfig(eval_config=settings)
    engine = formualizer.Workbook.from_bytes(data, config=config)
    engine.set_temporal_egress("serial")
    for name, function in noise.FUNCTIONS.items():
        engine.register_function(name, function, min_args=1, max_args=1)
    return engine


def agree(one: Value, other: Value, text: str) -> bool:
    if type(one) is float and type(other) is float:
        residue = noise.RESIDUE if noise.can_cancel(text) else 0
        return math.isfinite(one) and math.isclose(one, other, rel_tol=1e-9, abs_tol=residue)
    if isinstance(one, str) and _NOT_IN_XML.search(one):
        return False
    if isinstance(one, str) and _TOO_MANY_DIGITS.search(one) and re.search("&|CONCAT|JOIN", text):
        return False
    return one is not None and type(one) is type(other) and one == other


def _plain(value: object) -> Value:
    if isinstance(value, dict):
        return Error(_CODES.get(kind := str(value["kind"]), kind))
    if isinstance(value, betteroffice_xlsx.CellError):
        return Error(value.code)
    if isinstance(value, bool | str):
        return value
    return float(value) if isinstance(value, int | float) else None


def _fits(
    formula: Formula, engine: formualizer.Workbook, present: set[tuple[str, tuple[int, int]]]
) -> bool:
    """Whether the formula gives as many values as the file has cells for."""
    if formula.lies_in_an_array:
        return True
    spill = engine.inspect_cell(formula.reference, include_values=False).cell.spill
    if not (spill and spill.extent) and ":" not in formula.array:
        return True
    filled = places_in(
        spill.extent.rpartition("!")[2] if spill and spill.extent else formula.address
    )
    is_whole = all((formula.sheet, place) in present for place in filled)
    return is_whole and filled == places_in(formula.array or formula.address)
