"""What a model is told about an uploaded table, and the `read` call that gives it a frame."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.forms import EMPTY
from kernelgateway_ipython.tables.grid import Batch
from kernelgateway_ipython.tables.layout import Header
from kernelgateway_ipython.tables.report import NotATable, TableError, fitted, listed
from kernelgateway_ipython.tables.source import Options
from kernelgateway_ipython.tables.table import Table, open_source

_LIMIT = 44 * 1024
_LARGE_BYTES = 1 << 20
_LONGEST_CALL = 6000
_WITH_GAPS = {"integer": "Int64", "boolean": "boolean"}  # pandas would make floats of these

Summary = dict[str, Any]


def summarize(path: str, on_sample: Callable[[Summary], None] | None = None) -> Summary | None:
    """Describe a table, or give None for another file. Raises TableError if it cannot be read.

    For a large file, `on_sample` first gets the columns as its first rows have them.
    """
    try:
        source = open_source(path, Options())
    except NotATable:
        return None
    if on_sample and os.path.getsize(path) > _LARGE_BYTES:
        start = list(islice(source.batches, 1))
        sample = replace(source, options=Options(table=0), batches=iter(start))
        source.batches = chain(start, source.batches)
        with suppress(TableError):
            described = map(Column.describe, Table(sample).columns)
            columns = [{"name": each["name"], "type": each["type"]} for each in described]
            on_sample(fitted({"format": source.format, **source.facts, "columns": columns}, _LIMIT))
    table = Table(source)
    if mixed := [column.name for column in table.columns if column.is_mixed]:
        table.notes.append(f"`read` keeps {listed(mixed)} as text: a third or more is words.")
    if padded := listed([column.name for column in table.padded]):
        table.notes.append(f"`read` removes the spaces and tabs around the texts in {padded}.")
    summary = {
        "format": table.source.format,
        **table.source.facts,
        **({"header_line": table.header.line} if table.header else {}),
        "rows": len(table.data),
        "columns": [column.describe() for column in table.columns],
        "read": _read_call(table, path),
        "ambiguities": table.ambiguities,
        "notes": table.notes,
        **({"features": table.features} if table.features else {}),
    }
    return fitted(summary, _LIMIT)


def _read_call(table: Table, path: str) -> str:
    """A plain pandas call, if nothing has to be skipped, trimmed or blanked."""
    call = None
    if not (table.source.irregular or table.padded or any(c.bad for c in table.columns)):
        call = _grid_call(table, table.header, path) if table.header else _records_call(table, path)
    if call and len(call.encode()) <= _LONGEST_CALL:
        return call
    return f"__import__('kernelgateway_ipython.tables').tables.read_table({path!r})"


def _call(function: str, path: str, **arguments: Any) -> str:
    """Whatever comes from the file enters the source through repr."""
    given = [f", {key}={value!r}" for key, value in arguments.items() if value not in ({}, [])]
    return f"pd.{function}({path!r}{''.join(given)})"


def _grid_call(table: Table, header: Header, path: str) -> str | None:
    facts, is_sheet = table.source.facts, bool(table.source.sheets)
    blanks = table.unusual["empty_rows"]
    typed = [column for column in table.columns if not column.stays_text]
    # A workbook's values have their types. Those that it stores as text need the reader here.
    forms = [form for column in typed for form in column.forms if form != EMPTY]
    parsed = [] if is_sheet else typed
    dates = {column.name: column.patterns for column in parsed if column.kind == "date"}
    marks = {column.reading["number"] for column in parsed if column.type == "decimal"}
    thousands = {separator for column in parsed for separator in column.thousands}
    with_gaps = {c.name: c.type for c in typed if c.type in _WITH_GAPS and (blanks or c.has_gaps)}
    if (
        set(table.features) - {"empty_rows", "hidden_rows", "hidden_columns", "other_sheets"}
        or len(table.names) != header.width
        or any(len(row) > header.width or any(row) for b in blanks for _, row in b.rows())
        or not all(form.native if is_sheet else form.pandas_reads for form in forms)
        or max(len(marks), len(thousands), *map(len, dates.values())) > 1
        or (thousands and (marks & thousands or "integer" in with_gaps.values()))
    ):
        return None
    arguments: dict[str, Any] = {"sheet_name": facts.get("sheet"), "engine": "calamine"}
    if not is_sheet:
        given = {"sep": facts["delimiter"], "encoding": facts["encoding"]}
        arguments = {key: value for key, value in given.items() if value not in (",", "utf-8")}
    if header.rows_above:
        arguments["skiprows"] = header.rows_above
    if table.names != header.cells:
        arguments |= {"header": 0 if header.line else None, "names": table.names}
    if len(table.columns) < len(table.names):
        arguments["usecols"] = [column.name for column in table.columns]
    arguments["dtype"] = {column.name: "str" for column in table.columns if column.stays_text}
    arguments["dtype"] |= {name: _WITH_GAPS[type] for name, type in with_gaps.items()}
    if thousands:
        arguments["thousands"] = min(thousands)
    if marks == {","} or thousands == {"."}:
        arguments["decimal"] = ","
    arguments["parse_dates"] = list(dates)
    arguments["date_format"] = {name: min(patterns) for name, patterns in dates.items()}
    if any(column.of_kind("marker") for column in table.columns):
        arguments |= {"keep_default_na": False, "na_values": [""]}  # NA is also Namibia
    call = _call("read_excel" if is_sheet else "read_csv", path, **arguments)
    return call + ".dropna(how='all', ignore_index=True)" if blanks else call


def _records_call(table: Table, path: str) -> str | None:
    typed = [column for column in table.columns if not column.stays_text and column.kind != "empty"]
    is_stored_as_text = not all(form.native for column in typed for form in column.good)
    would_round = any(c.has_gaps and any(form.long for form in c.good) for c in typed)
    is_utf_8 = table.source.facts.get("encoding", "utf-8") == "utf-8"
    if is_stored_as_text or would_round or not is_utf_8 or table.names != table.source.names:
        return None
    if table.source.format == "parquet":
        return _call("read_parquet", path)
    return _call("read_json", path, lines=True, dtype=False, convert_axes=False, precise_float=True)


def read_table(path: str, **options: Any) -> Any:
    """The table as a DataFrame. Unparseable values are missing; doubtful columns stay text."""
    import pandas as pd

    table = Table(open_source(path, Options(**options)))
    names, padded = [column.name for column in table.columns], table.padded
    parts = [[_array(c, batch, trim=c in padded) for c in table.columns] for batch in table.data]
    if not parts:
        return pd.DataFrame(columns=names)
    whole = pa.table(list(map(pa.chunked_array, zip(*parts, strict=True))), names)
    del table, parts  # so that each column is freed once pandas has it
    dtypes = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return whole.to_pandas(types_mapper=dtypes.get, use_threads=False, self_destruct=True)


def _array(column: Column, batch: Batch, *, trim: bool) -> Any:
    values = column.read(batch, "text" if column.kind == "empty" or column.stays_text else None)
    is_zoned = any("%z" in form.pattern for form in column.good)
    is_whole = column.type == "integer" and not any(form.huge for form in column.good)
    kind = {
        "boolean": pa.bool_(),
        "date": pa.timestamp("us", "UTC" if is_zoned else None),
        "number": pa.int64() if is_whole else pa.float64(),
    }.get(values.kind, pa.string())
    return pc.utf8_trim_whitespace(values.typed(kind)) if trim else values.typed(kind)
