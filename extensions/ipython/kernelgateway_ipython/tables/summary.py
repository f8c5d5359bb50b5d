"""What a model needs to know about an uploaded table before it writes code."""

from decimal import Decimal
from typing import Any

from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.pandas_call import pandas_call
from kernelgateway_ipython.tables.report import fitted
from kernelgateway_ipython.tables.source import Options, listed
from kernelgateway_ipython.tables.table import Batch, Table, open_source, open_table

_LIMIT = 44 * 1024


def summarize(path: str) -> dict[str, Any] | None:
    """Describe a table, or give None for another file. Raises TableError if it cannot be read."""
    source = open_source(path, Options())
    if source is None:
        return None
    table = Table(source, Options())
    if mixed := [column.name for column in table.columns if column.is_mixed]:
        table.notes.append(f"`read` keeps {listed(mixed)} as text: a third or more is words.")
    if padded := [column.name for column in table.padded]:
        table.notes.append(
            f"`read` removes the spaces and tabs around the texts in {listed(padded)}."
        )
    summary = {
        "format": source.format,
        **source.facts,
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

    table = open_table(path, Options(**options))
    frames = [
        pd.DataFrame({column.name: _series(column, batch) for column in table.columns})
        for batch in table.batches()
    ]
    if not frames:
        return pd.DataFrame(columns=[column.name for column in table.columns])
    frame = pd.concat(frames, ignore_index=True)
    for column in table.padded:
        frame[column.name] = frame[column.name].str.strip()
    return frame


def _series(column: Column, batch: Batch) -> Any:
    import pandas as pd

    cells = batch.cells[column.place]
    if column.kind == "empty" or column.stays_text:
        return pd.Series(column.read(cells, "text"), dtype="str")
    read: list[Any] = [None if isinstance(value, str) else value for value in column.read(cells)]
    if column.kind == "boolean":
        return pd.Series(read, dtype="boolean")
    if column.kind == "date":
        zoned = any("%z" in pattern for pattern in column.patterns)
        zoned |= any(getattr(value, "tzinfo", None) for value in read)
        return pd.to_datetime(pd.Series(read, dtype=object), utc=zoned).dt.as_unit("us")
    if column.type == "integer" and all(v is None or abs(v) < 2**63 for v in read):
        return pd.Series([None if v is None else int(v) for v in read], dtype="Int64")
    return pd.Series([None if v is None else float(Decimal(v)) for v in read], dtype="float64")
