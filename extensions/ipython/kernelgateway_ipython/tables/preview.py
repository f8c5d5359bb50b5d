"""The first rows of a table for a person to look at, with titles and totals where they stand."""

from typing import Any

from kernelgateway_ipython.tables import workbooks
from kernelgateway_ipython.tables.report import compact
from kernelgateway_ipython.tables.source import Options, TableError, clip
from kernelgateway_ipython.tables.table import open_source
from kernelgateway_ipython.tables.values import as_text

_ROWS = 200
_COLUMNS = 100
_VALUE_CHARACTERS = 200
_ROWS_BYTES = 256 << 10


def print_preview(path: str, sheet: str | None) -> None:
    """Prints one JSON object: the preview, or {"error": ...}."""
    try:
        print(compact(preview(path, sheet)))
    except TableError as error:
        print(compact({"error": str(error)}))


def preview(path: str, sheet: str | None = None) -> dict[str, Any]:
    """Reads no further than it shows, so a large file takes no longer than a small one."""
    source = open_source(path, Options(sheet=sheet))
    if source is None:
        raise TableError("it is not a CSV, workbook, Parquet or JSON Lines file")
    lines: list[int] = []
    rows: list[list[str]] = []
    width, room, more_rows = 0, _ROWS_BYTES, False
    for line, row in (pair for chunk in source.chunks() for pair in zip(*chunk, strict=True)):
        shown = [clip(as_text(cell), _VALUE_CHARACTERS) for cell in row[:_COLUMNS]]
        room -= len(compact(shown).encode())
        if more_rows := len(rows) == _ROWS or room < 0:
            break
        lines.append(line)
        rows.append(shown)
        width = max(width, len(row))
    names = source.names or []
    return {
        "format": source.format,
        "encoding": source.facts.get("encoding"),
        "sheet": source.facts.get("sheet"),
        "sheets": workbooks.titles(path) if source.is_sheet else [],
        "names": [clip(name, _VALUE_CHARACTERS) for name in names[:_COLUMNS]],
        "lines": lines,
        "rows": rows,
        "more_rows": more_rows,
        "more_columns": max(width, len(names)) > _COLUMNS,
        "doubt": source.encoding_doubt,
    }
