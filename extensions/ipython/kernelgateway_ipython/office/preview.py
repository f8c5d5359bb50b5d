"""A reviewer's preview of a file: a table's first rows, or a page as `show_pages` draws it."""

import os
import re
from typing import Any

from IPython.display import display

from kernelgateway_ipython.office import pages, workbook_file
from kernelgateway_ipython.tables.preview import preview as table_preview
from kernelgateway_ipython.tables.report import TableError, clip, compact

# The first rows of a sheet, however wide it is, with the list of its columns before them.
_SHEET_START_BYTES = 4 << 20
_SHOWN_COLUMNS = 100
_FORMULA_CHARACTERS = 200
_FORMULAS_BYTES = 256 << 10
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


def _table(path: str, sheet: str | None) -> dict[str, Any]:
    shown = table_preview(path, sheet)
    if shown["format"] != "xlsx":
        return shown
    try:
        workbook = workbook_file.WorkbookFile(path)
        shown |= _formulas_and_hidden_parts(workbook, shown)
        if workbook.sheets_bytes <= _DRAWN_SHEETS_BYTES:
            display({"image/png": pages.Sheets(path).png(shown["sheet"])}, raw=True)
            shown["doubt"] = f"{shown['doubt'] or ''} {pages.Sheets.doubts}".strip()
    except Exception as error:  # the rows are worth showing without these
        what = "picture" if "formulas" in shown else "formulas, hidden parts and picture"
        shown["doubt"] = f"The sheet's {what} could not be read: {clip(str(error), 200)}."
    return shown


def _formulas_and_hidden_parts(
    workbook: workbook_file.WorkbookFile, shown: dict[str, Any]
) -> dict[str, Any]:
    with workbook.archive.open(workbook.parts[shown["sheet"]]) as part:
        xml = part.read(_SHEET_START_BYTES).decode(errors="ignore")
    last_row = max(shown["lines"], default=0)
    formulas, room, doubt = [], _FORMULAS_BYTES, None
    for formula in workbook_file.formulas_in(shown["sheet"], xml):
        row, column = workbook_file.place_of(formula.address)
        if row <= last_row and column <= _SHOWN_COLUMNS:
            is_copy = not formula.match["text"]
            text = clip(f"{'as in the first cell: ' * is_copy}={formula.text}", _FORMULA_CHARACTERS)
            if (room := room - len(compact(text).encode()) - 40) < 0:
                doubt = f"Formulas are marked only above row {row}."
                break
            formulas.append({"line": row, "column": column, "text": text})
    spans = [(int(one["min"]), int(one["max"])) for one in _hidden("col", xml)]
    return {
        "formulas": formulas,
        "hidden_sheets": workbook.hidden_sheets,
        "hidden_lines": sorted({int(row["r"]) for row in _hidden("row", xml)} & {*shown["lines"]}),
        "hidden_columns": [
            column
            for column in range(1, _SHOWN_COLUMNS + 1)
            if any(first <= column <= last for first, last in spans)
        ],
        "doubt": doubt,
    }


def _hidden(tag: str, xml: str) -> list[dict[str, str]]:
    found = re.findall(rf"""<(?:\w+:)?{tag} [^>]*hidden=["'](?:1|true)[^>]*""", xml)
    return list(map(workbook_file.attributes_of, found))
