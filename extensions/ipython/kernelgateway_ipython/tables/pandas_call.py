"""The source of an expression that reads a table into a DataFrame, as the reader here does.

It is a plain pandas call wherever pandas' own arguments can say how the file is written.
Whatever comes from the file enters the source through repr.
"""

from typing import Any

from kernelgateway_ipython.tables.columns import EXAMPLES, Column
from kernelgateway_ipython.tables.forms import EMPTY, LONGEST
from kernelgateway_ipython.tables.header import Header
from kernelgateway_ipython.tables.table import Table

_LONGEST_CALL = 6000


class _BeyondPandas(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _BeyondPandas


def _call(function: str, path: str, arguments: dict[str, Any]) -> str:
    given = [f", {key}={value!r}" for key, value in arguments.items() if value not in ({}, [])]
    return f"pd.{function}({path!r}{''.join(given)})"


def _missing(column: Column) -> list[str]:
    """Every text in the column that pandas must take as a missing value."""
    texts: list[str] = []
    bad = [] if column.stays_text else column.bad
    for form in bad + [
        form for form in column.forms if form.kind == "empty" and form.pandas_cannot_read
    ]:
        samples = column.samples[form]
        _require(len(samples) <= EXAMPLES and form.kind != "number" and not form.native)
        _require(all(len(text) <= LONGEST and text.isprintable() for text in samples))
        texts += samples
    return texts


def _needs_integers(column: Column) -> bool:
    return column.type == "integer" and any(form.long for form in column.good)


def _grid_call(table: Table, header: Header, path: str) -> str:
    source, unusual, is_sheet = table.source, table.unusual.keys(), table.source.is_sheet
    has_blanks = "empty_rows" in unusual
    _require(unusual <= {"empty_rows", "short_rows", "hidden_rows"})
    _require(not (source.irregular or table.has_untidy_blank or header.has_units))
    arguments: dict[str, Any] = {}
    if is_sheet:
        arguments["sheet_name"] = source.facts["sheet"]
        arguments["engine"] = "calamine"
    else:
        if source.facts["delimiter"] != ",":
            arguments["sep"] = source.facts["delimiter"]
        if source.facts["encoding"] != "utf-8":
            arguments["encoding"] = source.facts["encoding"]
        if source.spaced:
            arguments["skipinitialspace"] = True
    if header.above:
        arguments["skiprows"] = header.above
    if table.names != header.cells:
        is_even = not header.line and "short_rows" not in unusual
        _require(len(table.names) == len(header.cells) or is_even)
        _require(not is_sheet or table.columns[-1].name == table.names[-1])
        arguments |= {"header": 0 if header.line else None, "names": table.names}
    if len(table.columns) < len(table.names):
        arguments["usecols"] = [column.name for column in table.columns]
    arguments["dtype"] = {column.name: "str" for column in table.columns if column.stays_text}
    typed = [column for column in table.columns if not column.stays_text]
    for column in typed:
        # In a workbook, numbers and dates that are stored as text need the reader here.
        _require(
            all(
                form.native if is_sheet else not form.pandas_cannot_read
                for form in column.good
                if form != EMPTY
            )
        )
    if not is_sheet:
        arguments |= _number_arguments([column for column in typed if column.kind == "number"])
    # pandas turns integers and booleans into floats if a value is missing. An empty row counts as
    # missing values, since it is dropped only afterwards.
    for column in typed:
        has_gaps = has_blanks or column.has_gaps
        if has_gaps and column.type == "boolean":
            _require(not (is_sheet and column.bad))  # pandas converts before it looks at na_values
            arguments["dtype"][column.name] = "boolean"
        elif has_gaps and column.type == "integer" and "thousands" not in arguments:
            arguments["dtype"][column.name] = "Int64"  # pandas cannot combine the two
        elif has_gaps:
            _require(not _needs_integers(column))
    if not is_sheet:
        dates = [column for column in typed if column.kind == "date"]
        _require(all(len(column.patterns) == 1 for column in dates))
        arguments["parse_dates"] = [column.name for column in dates]
        arguments["date_format"] = {column.name: min(column.patterns) for column in dates}
    missing = {column.name: _missing(column) for column in table.columns}
    if any(
        form.kind == "marker" and form.pandas_cannot_read
        for c in table.columns
        if c.stays_text
        for form in c.forms
    ):
        arguments["keep_default_na"] = False  # NA is also Namibia
        each = {name: ["", *texts] for name, texts in missing.items()}
        arguments["na_values"] = each if any(missing.values()) else [""]
    else:
        arguments["na_values"] = {name: texts for name, texts in missing.items() if texts}
    call = _call("read_excel" if is_sheet else "read_csv", path, arguments)
    if padded := [column.name for column in table.padded]:
        call += f".apply(lambda c: c.str.strip() if c.name in {padded!r} else c)"
    if not has_blanks:
        return call
    _require(
        any(not column.bad and EMPTY not in column.forms for column in table.columns)
        or not any(missing.values())
    )
    return call + ".dropna(how='all', ignore_index=True)"


def _number_arguments(columns: list[Column]) -> dict[str, str]:
    _require(not any(form.unit or form.negative for column in columns for form in column.good))
    marks = {c.reading["number"] or "" for c in columns if c.type == "decimal"}
    thousands = {separator for column in columns for separator in column.thousands}
    _require(len(marks) <= 1 and len(thousands) <= 1 and not marks & thousands)
    arguments = {"thousands": min(thousands)} if thousands else {}
    if marks == {","} or thousands == {"."}:
        arguments["decimal"] = ","
    return arguments


def _records_call(table: Table, path: str) -> str:
    _require(table.names == table.source.names and not any(column.bad for column in table.columns))
    typed = [column for column in table.columns if not column.stays_text and column.kind != "empty"]
    _require(not any(column.has_gaps and _needs_integers(column) for column in typed))
    as_text = [column for column in typed if not all(form.native for form in column.good)]
    if table.source.format == "parquet":
        _require(not as_text)
        return _call("read_parquet", path, {})
    _require(table.source.facts["encoding"] == "utf-8" and not table.source.irregular)
    for column in as_text:
        _require(column.kind == "date" and len(column.patterns) == 1)
        _require(min(column.patterns).startswith("%Y-%m-%d"))
        _require(not any(form.pandas_cannot_read for form in column.good))
    dates = [column.name for column in as_text]
    arguments = {"lines": True, "dtype": False, "convert_axes": False, "precise_float": True}
    call = _call("read_json", path, arguments)
    return call + (f".astype({dict.fromkeys(dates, 'datetime64[us]')!r})" if dates else "")


def pandas_call(table: Table, path: str) -> str:
    try:
        call = _grid_call(table, table.header, path) if table.header else _records_call(table, path)
        _require(len(call.encode()) <= _LONGEST_CALL)
    except _BeyondPandas:
        return f"__import__('kernelgateway_ipython.tables').tables.read_table({path!r})"
    return call
