"""The first rows of a table for a person to look at, with titles and totals where they stand."""

from typing import Any

from kernelgateway_ipython.tables.report import compact
from kernelgateway_ipython.tables.source import Options, Source, TableError, clip
from kernelgateway_ipython.tables.table import open_source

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
    with open_source(path, Options(sheet=sheet)) as source:
        return _first_rows(source)


def _first_rows(source: Source) -> dict[str, Any]:
    lines: list[int] = []
    rows: list[list[str]] = []
    width, room, more_rows = 0, _ROWS_BYTES, False
    starts = (batch.only(slice(_ROWS + 1)) for batch in source.batches)
    for line, row in (pair for batch in starts for pair in batch.rows().items()):
        shown = [clip(cell, _VALUE_CHARACTERS) for cell in row[:_COLUMNS]]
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
        "sheets": source.sheets,
        "names": [clip(name, _VALUE_CHARACTERS) for name in names[:_COLUMNS]],
        "lines": lines,
        "rows": rows,
        "more_rows": more_rows,
        "more_columns": max(width, len(names)) > _COLUMNS,
        "doubt": source.encoding_doubt,
    }
