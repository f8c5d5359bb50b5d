"""Workbooks. openpyxl streams xlsx; calamine reads xls, xlsb and ods, a whole sheet at a time.

Both are imported only when they are needed.
"""

import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from kernelgateway_ipython.tables.source import (
    CHUNK_CELLS,
    CHUNK_ROWS,
    Cell,
    Chunk,
    Options,
    Row,
    Source,
    TableError,
    listed,
    reading,
)

ZIP, COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MIB = 1 << 20
_MAX_SHARED_TEXT = 64 * _MIB  # both libraries hold all of it in memory
_UNSAVED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


class _Sheet(NamedTuple):
    is_visible: bool
    rows: Callable[[], Iterable[Sequence[Any]]]  # from the first row and the first column
    has_unsaved_formulas: Callable[[], bool] = lambda: False


def open_workbook(path: str, options: Options) -> Source:
    kind = _kind(path)
    with _sheets(path, kind) as sheets:
        title = options.sheet
        if title is None and len(sheets) == 1:
            [title] = sheets
        elif title is None:
            title = max(sheets, key=lambda each: (sheets[each].is_visible, _likeness(sheets[each])))
        elif title not in sheets:
            raise TableError(f"no sheet {title!r}; the sheets are {listed(list(sheets), 20)}")
        source = Source(kind, partial(_chunks, path, kind, title, []), facts={"sheet": title})
        source.hides_errors = kind != "xlsx"
        if sheets[title].has_unsaved_formulas():
            source.notes.append(
                "Some formulas have no saved result, or an empty one, and count as empty. "
                "A spreadsheet program computes them when it saves the file."
            )
    if options.sheet is None and (others := [each for each in sheets if each != title]):
        source.notes.append(f"Other sheets, not read: {listed(others, 20)}. Set sheet to read one.")
        source.features.append("other_sheets")
    return source


def titles(path: str) -> list[str]:
    with _sheets(path, _kind(path)) as sheets:
        return list(sheets)


def _kind(path: str) -> str:
    with reading("xlsx"), open(path, "rb") as file:
        if file.read(4) == COMPOUND_FILE:
            if _ENCRYPTED in file.read(_MIB):
                raise TableError("the workbook has a password; save it without one")
            return "xls"
        parts = {part.filename: part.file_size for part in zipfile.ZipFile(file).infolist()}
    if any("sharedStrings" in name and size > _MAX_SHARED_TEXT for name, size in parts.items()):
        raise TableError("the workbook has more than 64 MiB of text; save it as CSV")
    return "ods" if "content.xml" in parts else "xlsb" if "xl/workbook.bin" in parts else "xlsx"


@contextmanager
def _sheets(path: str, kind: str) -> Iterator[dict[str, _Sheet]]:
    # A file object, because both libraries would go by a path's ending.
    with reading(kind), open(path, "rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield _openpyxl_sheets(file) if kind == "xlsx" else _calamine_sheets(file)


def _openpyxl_sheets(file: Any) -> dict[str, _Sheet]:
    import openpyxl

    def rows(sheet: Any) -> Any:
        sheet.reset_dimensions()  # the declared size is often wrong, and would cut rows off
        return sheet.iter_rows(values_only=True)

    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return {
        sheet.title: _Sheet(
            sheet.sheet_state == "visible",
            partial(rows, sheet),
            partial(_has_unsaved_formulas, sheet),
        )
        for sheet in book.worksheets
    }


def _calamine_sheets(file: Any) -> dict[str, _Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Any:
        return book.get_sheet_by_name(title).to_python(skip_empty_area=False)

    book = CalamineWorkbook.from_filelike(file)
    return {
        sheet.name: _Sheet(sheet.visible == SheetVisibleEnum.Visible, partial(rows, sheet.name))
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _likeness(sheet: _Sheet) -> int:
    """2 for a sheet that begins like a table, 1 for other content, 0 for none."""
    filled = [len(row) - row.count(None) - row.count("") for row in islice(sheet.rows(), 30)]
    return 2 if sum(count > 1 for count in filled) > 1 else int(any(filled))


def _has_unsaved_formulas(sheet: Any) -> bool:
    with sheet._get_source() as xml:
        tail = b""
        for block in iter(partial(xml.read, _MIB), b""):
            if _UNSAVED_FORMULA.search(tail + block):
                return True
            tail = block[-32:]
    return False


def _cell(value: Any) -> Cell:
    if value is None:
        return ""
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 1e15:
            return int(value)
        # A spreadsheet shows 15 digits. The rest is noise from binary arithmetic.
        return Decimal(f"{value:.15g}") if math.isfinite(value) else str(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return value if isinstance(value, str | int | date) else str(value)


def _chunks(path: str, kind: str, title: str, kept: list[Chunk]) -> Iterator[Chunk]:
    """A sheet that fits in one chunk stays in `kept`, so that it is parsed only once."""
    if kept:
        yield from kept
        return
    lines: list[int] = []
    rows: list[Row] = []
    cells = line = 0
    with _sheets(path, kind) as sheets:
        for line, values in enumerate(sheets[title].rows(), 1):
            row = list(map(_cell, values))
            while row and row[-1] == "":
                row.pop()
            lines.append(line)
            rows.append(row)
            cells += len(row)
            if len(rows) == CHUNK_ROWS or cells > CHUNK_CELLS:
                yield lines, rows
                lines, rows, cells = [], [], 0
    if len(rows) == line:
        kept.append((lines, rows))
    yield lines, rows
