"""The source of an expression that reads a table into a DataFrame, as the reader here does.

It is a plain pandas call for a table that has nothing to skip, trim or blank.
Whatever comes from the file enters the source through repr.
"""

from typing import Any

from kernelgateway_ipython.tables.forms import EMPTY
from kernelgateway_ipython.tables.header import Header
from kernelgateway_ipython.tables.table import Table

_LONGEST_CALL = 6000
_WITH_GAPS = {"integer": "Int64", "boolean": "boolean"}  # pandas would make floats of these


def pandas_call(table: Table, path: str) -> str:
    call = None
    if not (table.source.irregular or table.padded or any(c.bad for c in table.columns)):
        call = _grid_call(table, table.header, path) if table.header else _records_call(table, path)
    if call and len(call.encode()) <= _LONGEST_CALL:
        return call
    return f"__import__('kernelgateway_ipython.tables').tables.read_table({path!r})"


def _call(function: str, path: str, **arguments: Any) -> str:
    given = [f", {key}={value!r}" for key, value in arguments.items() if value not in ({}, [])]
    return f"pd.{function}({path!r}{''.join(given)})"


def _grid_call(table: Table, header: Header, path: str) -> str | None:
    facts, is_sheet = table.source.facts, table.source.is_sheet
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
