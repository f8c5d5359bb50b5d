"""A reviewer's preview of a file: a table's first rows, or a page as `show_pages` draws it."""

import os
from typing import Any

from IPython.display import display

from kernelgateway_ipython.office import pages, workbook_file
from kernelgateway_ipython.tables.report import TableError, clip, compact
from kernelgateway_ipython.tables.source import Options
from kernelgateway_ipython.tables.table import open_source

_ROWS, _COLUMNS, _CELL_CHARACTERS = 200, 100, 200
_ROWS_BYTES = _FORMULAS_BYTES = 256 << 10
# The first rows of a sheet, however wide it is.
_SHEET_START_BYTES = 4 << 20
# A larger workbook would take seconds to draw.
_DRAWN_SHEETS_BYTES = 2 << 20


def print_preview(path: str, sheet: str | None) -> None:
    """Prints one JSON object, the preview or {"error": ...}, and displays any picture."""
    try:
        shown = (
            _page(path, sheet) if path.lower().endswith(pages.DOCUMENTS) else _table(path, sheet)
        )
    except TableError as error:
        shown = {"error": str(error)}
    print(compact(shown))


def _page(path: str, number: str | None) -> dict[str, Any]:
    document, number = pages.Pages(path), number or "1"
    if number not in document.names:
        raise TableError(f"it has no page {number}")
    display({"image/png": document.png(number)}, raw=True)
    kind, doubt = os.path.splitext(path)[1][1:].lower(), document.doubts or None
    return {"format": kind, "sheet": number, "sheets": document.names, "doubt": doubt}


def first_rows(path: str, sheet: str | None = None) -> dict[str, Any]:
    """Titles and totals stay where they stand. Rows are parsed only as far as they are shown."""
    source = open_source(path, Options(sheet=sheet))
    rows: dict[int, list[str]] = {}
    width, room, more_rows = 0, _ROWS_BYTES, False
    for line, row in (pair for b in source.batches for pair in b.only(slice(_ROWS + 1)).rows()):
        shown = [clip(cell, _CELL_CHARACTERS) for cell in row[:_COLUMNS]]
        room -= len(compact(shown).encode())
        if more_rows := len(rows) == _ROWS or room < 0:
            break
        rows[line], width = shown, max(width, len(row))
    names = source.names or []
    return {
        "format": source.format,
        "encoding": source.facts.get("encoding"),
        "sheet": source.facts.get("sheet"),
        "sheets": source.sheets,
        "names": [clip(name, _CELL_CHARACTERS) for name in names[:_COLUMNS]],
        "lines": list(rows),
        "rows": list(rows.values()),
        "more_rows": more_rows,
        "more_columns": max(width, len(names)) > _COLUMNS,
        "hidden_lines": sorted(rows.keys() & source.hidden_lines),
        "hidden_columns": sorted(n + 1 for n in source.hidden_columns if n < _COLUMNS),
        "doubt": source.encoding_doubt,
    }


def _table(path: str, sheet: str | None) -> dict[str, Any]:
    shown = first_rows(path, sheet)
    if shown["format"] != "xlsx":
        return shown
    try:
        workbook = workbook_file.WorkbookFile(path)
        shown |= {"hidden_sheets": workbook.hidden_sheets} | _formulas(workbook, shown)
        if workbook.sheets_bytes <= _DRAWN_SHEETS_BYTES:
            display({"image/png": pages.Sheets(path).png(shown["sheet"])}, raw=True)
            shown["doubt"] = f"{shown['doubt'] or ''} {pages.Sheets.doubts}".strip()
    except Exception as error:  # the rows are worth showing without these
        what = "picture" if "formulas" in shown else "formulas and picture"
        shown["doubt"] = f"The sheet's {what} could not be read: {clip(str(error), 200)}."
    return shown


def _formulas(workbook: workbook_file.WorkbookFile, shown: dict[str, Any]) -> dict[str, Any]:
    with workbook.archive.open(workbook.parts[shown["sheet"]]) as part:
        xml = part.read(_SHEET_START_BYTES).decode(errors="ignore")
    last_row = max(shown["lines"], default=0)
    formulas, room, doubt = [], _FORMULAS_BYTES, None
    for formula in workbook_file.formulas_in(shown["sheet"], xml):
        row, column = workbook_file.place_of(formula.address)
        if row <= last_row and column <= _COLUMNS:
            is_copy = not formula.match["text"]
            text = clip(f"{'as in the first cell: ' * is_copy}={formula.text}", _CELL_CHARACTERS)
            if (room := room - len(compact(text).encode()) - 40) < 0:
                doubt = f"Formulas are marked only above row {row}."
                break
            formulas.append({"line": row, "column": column, "text": text})
    return {"formulas": formulas, "doubt": doubt}
