"""The first rows of a table for a person to look at, with titles and totals where they stand."""

from typing import Any

from kernelgateway_ipython.tables.report import clip, compact
from kernelgateway_ipython.tables.source import Options
from kernelgateway_ipython.tables.table import open_source

_ROWS, _COLUMNS, _VALUE_CHARACTERS, _ROWS_BYTES = 200, 100, 200, 256 << 10


def preview(path: str, sheet: str | None = None) -> dict[str, Any]:
    """Reads no further than it shows, so a large file takes no longer than a small one."""
    source = open_source(path, Options(sheet=sheet))
    rows: dict[int, list[str]] = {}
    width, room, more_rows = 0, _ROWS_BYTES, False
    for line, row in (pair for b in source.batches for pair in b.only(slice(_ROWS + 1)).rows()):
        shown = [clip(cell, _VALUE_CHARACTERS) for cell in row[:_COLUMNS]]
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
        "names": [clip(name, _VALUE_CHARACTERS) for name in names[:_COLUMNS]],
        "lines": list(rows),
        "rows": list(rows.values()),
        "more_rows": more_rows,
        "more_columns": max(width, len(names)) > _COLUMNS,
        "doubt": source.encoding_doubt,
    }
