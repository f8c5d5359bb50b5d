"""Workbooks and Parquet files. Their libraries are slow to import, so that waits for a need."""

import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

from kernelgateway_ipython.tables.source import (
    CHUNK_CELLS,
    CHUNK_ROWS,
    Cell,
    Chunk,
    Options,
    Row,
    Source,
    TableError,
    clip,
    listed,
)

_MIB = 1 << 20
_MAX_SHARED_TEXT = 64 * _MIB  # openpyxl holds all of it in memory
_UNSAVED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (TableError, MemoryError):
        raise
    except Exception as error:  # these libraries raise every kind of error for a damaged file
        raise TableError(f"not a readable {what} file: {clip(str(error), 200)}") from None


@contextmanager
def _workbook(path: str) -> Iterator[Any]:
    import openpyxl

    # A file object, because openpyxl refuses a path with another ending.
    with _reading("xlsx"), open(path, "rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        parts = zipfile.ZipFile(file).infolist()
        if any("sharedStrings" in p.filename and p.file_size > _MAX_SHARED_TEXT for p in parts):
            raise TableError("the workbook has more than 64 MiB of text; save it as CSV")
        yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _sheet_rows(sheet: Any, limit: int | None = None) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # the declared size is often wrong, and would cut rows off
    yield from sheet.iter_rows(max_row=limit, values_only=True)


def _likeness(sheet: Any) -> int:
    """2 for a sheet that begins like a table, 1 for other content, 0 for none."""
    filled = [len(row) - row.count(None) for row in _sheet_rows(sheet, 30)]
    return 2 if sum(count > 1 for count in filled) > 1 else int(any(filled))


def _has_unsaved_formulas(sheet: Any) -> bool:
    with sheet._get_source() as xml:
        tail = b""
        for block in iter(partial(xml.read, _MIB), b""):
            if _UNSAVED_FORMULA.search(tail + block):
                return True
            tail = block[-32:]
    return False


def open_workbook(path: str, options: Options) -> Source:
    with _workbook(path) as book:
        titles = [sheet.title for sheet in book.worksheets]
        if options.sheet is None:
            sheet = max(book.worksheets, key=lambda s: (s.sheet_state == "visible", _likeness(s)))
        elif options.sheet in titles:
            sheet = book[options.sheet]
        else:
            raise TableError(f"no sheet {options.sheet!r}; the sheets are {listed(titles, 20)}")
        source = Source("xlsx", partial(_sheet_chunks, path, sheet.title))
        source.facts["sheet"] = sheet.title
        if _has_unsaved_formulas(sheet):
            source.notes.append(
                "Some formulas have no saved result, or an empty one, and count as empty. "
                "A spreadsheet program computes them when it saves the file."
            )
    if options.sheet is None and len(titles) > 1:
        titles.remove(sheet.title)
        source.notes.append(f"Other sheets, not read: {listed(titles, 20)}. Set sheet to read one.")
    return source


def _sheet_cell(value: Any) -> Cell:
    if value is None:
        return ""
    if isinstance(value, float):
        # A spreadsheet shows 15 digits. The rest is noise from binary arithmetic.
        return Decimal(f"{value:.15g}") if math.isfinite(value) else str(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return value if isinstance(value, str | int | date) else str(value)


def _sheet_chunks(path: str, title: str) -> Iterator[Chunk]:
    lines: list[int] = []
    rows: list[Row] = []
    cells = 0
    with _workbook(path) as book:
        for line, values in enumerate(_sheet_rows(book[title]), 1):
            row = list(map(_sheet_cell, values))
            while row and row[-1] == "":
                row.pop()
            lines.append(line)
            rows.append(row)
            cells += len(row)
            if len(rows) == CHUNK_ROWS or cells > CHUNK_CELLS:
                yield lines, rows
                lines, rows, cells = [], [], 0
    yield lines, rows


def open_parquet(path: str) -> Source:
    import pyarrow.parquet as pq

    with _reading("Parquet"):
        names = pq.read_schema(path).names
    return Source("parquet", partial(_parquet_chunks, path), names=names)


def _parquet_cells(array: Any) -> list[Cell]:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type):
        # Arrow prints the shortest text that gives the same float: 0.1, at either width.
        texts = array.cast(pa.string()).fill_null("").to_pylist()
        return [Decimal(text) if text[-1:].isdigit() else text for text in texts]
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    return [
        value if isinstance(value, Cell) else "" if value is None else _other_as_text(value)
        for value in array.to_pylist()
    ]


def _other_as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)


def _parquet_chunks(path: str) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    with _reading("Parquet"), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        facts = file.metadata
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        fitting = 4 * _MIB * facts.num_rows // (size + 1)
        step = max(1, min(CHUNK_ROWS, CHUNK_CELLS // max(1, facts.num_columns), fitting))
        line = 1
        for batch in file.iter_batches(step, use_threads=False):
            rows: list[Row] = list(zip(*map(_parquet_cells, batch.columns), strict=True))
            yield list(range(line, line + len(rows))), rows
            line += len(rows)
