"""What a model needs to know about an uploaded table before it writes code."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.grid import Batch
from kernelgateway_ipython.tables.pandas_call import pandas_call
from kernelgateway_ipython.tables.report import NotATable, TableError, fitted, listed
from kernelgateway_ipython.tables.source import Options
from kernelgateway_ipython.tables.table import Table, open_source

_LIMIT = 44 * 1024
_LARGE_BYTES = 1 << 20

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
        "read": pandas_call(table, path),
        "ambiguities": table.ambiguities,
        "notes": table.notes,
        **({"features": table.features} if table.features else {}),
    }
    return fitted(summary, _LIMIT)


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
