"""What a model needs to know about an uploaded table before it writes code."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.blocks import window
from kernelgateway_ipython.tables.cells import Cells
from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.header import first_rows
from kernelgateway_ipython.tables.pandas_call import pandas_call
from kernelgateway_ipython.tables.report import fitted
from kernelgateway_ipython.tables.source import Options, Source, listed
from kernelgateway_ipython.tables.table import NotATable, Table, open_source
from kernelgateway_ipython.tables.writing import typed

_LIMIT = 44 * 1024
_LARGE_BYTES = 1 << 20

Summary = dict[str, Any]


def summarize(path: str, on_sample: Callable[[Summary], None] | None = None) -> Summary | None:
    """Describe a table, or give None for another file. Raises TableError if it cannot be read.

    For a large file, `on_sample` first gets the columns as its first rows have them.
    """
    with contextlib.suppress(NotATable), open_source(path, Options()) as source:
        if on_sample and os.path.getsize(path) > _LARGE_BYTES:
            on_sample(_sample(source))
        return _summary(Table(source, Options()), path)
    return None


def _sample(source: Source) -> Summary:
    start = window(source, bottom=max(first_rows(source)[1], default=0) + 1)
    columns = Table(start, Options(table=0)).columns
    named = [{key: column.describe()[key] for key in ("name", "type")} for column in columns]
    return fitted({"format": source.format, **source.facts, "columns": named}, _LIMIT)


def _summary(table: Table, path: str) -> Summary:
    if mixed := [column.name for column in table.columns if column.is_mixed]:
        table.notes.append(f"`read` keeps {listed(mixed)} as text: a third or more is words.")
    if padded := [column.name for column in table.padded]:
        table.notes.append(
            f"`read` removes the spaces and tabs around the texts in {listed(padded)}."
        )
    summary = {
        "format": table.source.format,
        **table.source.facts,
        **({"header_line": table.header.line} if table.header else {}),
        "rows": table.rows,
        "columns": [column.describe() for column in table.columns],
        "read": pandas_call(table, path),
        "ambiguities": table.ambiguities,
        "notes": table.notes,
        **({"features": table.features} if table.features else {}),
    }
    return fitted(summary, _LIMIT)


def read_table(path: str, **options: Any) -> Any:
    """The table as a DataFrame. Unparseable values are missing; doubtful columns stay text."""
    import pandas as pd

    with open_source(path, chosen := Options(**options)) as source:
        table = Table(source, chosen)
        parts: dict[Column, list[Any]] = {column: [] for column in table.columns}
        for batch in table.batches():
            for column, arrays in parts.items():
                arrays.append(_array(column, batch.columns[column.place]))
    for column in table.padded:
        parts[column] = list(map(pc.utf8_trim_whitespace, parts[column]))
    if not table.rows:
        return pd.DataFrame(columns=[column.name for column in table.columns])
    dtypes = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    whole = pa.table({column.name: pa.chunked_array(parts.pop(column)) for column in table.columns})
    return whole.to_pandas(types_mapper=dtypes.get, use_threads=False, self_destruct=True)


def _array(column: Column, cells: Cells) -> Any:
    values = column.read(cells, "text" if column.kind == "empty" or column.stays_text else None)
    is_zoned = any("%z" in form.pattern for form in column.good)
    is_whole = column.type == "integer" and not any(form.huge for form in column.good)
    kind = {
        "boolean": pa.bool_(),
        "date": pa.timestamp("us", "UTC" if is_zoned else None),
        "number": pa.int64() if is_whole else pa.float64(),
    }.get(values.kind, pa.string())
    return typed(values, kind)
