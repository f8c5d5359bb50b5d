"""The databases that the gateway queries for this conversation: `sources.NAME.sql(query)`."""

# Every other name here starts with a capital or an underscore, which a source's name cannot.
import contextlib as _contextlib
import decimal as _decimal
import json as _json
import sys as _sys
from typing import Any

from kernelgateway_ipython.kernel import calls as _calls
from kernelgateway_ipython.tracing import rows as _rows
from kernelgateway_runtime import values as _values

# Arrow's arithmetic needs room above a column's precision, so the smaller is tried first.
_PRECISIONS = (18, 38)


class SourceError(Exception):
    """A query was refused, or failed."""


class Source:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<source {self.name}: call .sql(query)>"

    def sql(self, query: str, parameters: object = None) -> Any:
        """Run one read-only query, with $1, $2 for `parameters`. Gives a DataFrame."""
        if not isinstance(query, str) or not isinstance(parameters, list | tuple | dict | None):
            raise TypeError("sql takes a query as text, and its parameters as a list")
        plain = _json.loads(_json.dumps(parameters, default=_values.encode, allow_nan=False))
        with _calls.exclusive:
            request = {"kind": "sql", "source": self.name, "query": query, "parameters": plain}
            size, parquet = _calls.ask(request, SourceError)[0]["size"], bytearray()
            while len(parquet) < size:
                parquet += _calls.ask({"kind": "result"}, SourceError)[1]
        frame = _frame(parquet)
        _rows.note_read(frame, f"sources.{self.name}", _sys._getframe(1).f_lineno)
        return frame


def __getattr__(name: str) -> Source:
    if not name[:1].islower():
        raise AttributeError(f"module 'sources' has no attribute {name!r}")
    return Source(name)


def _frame(parquet: bytearray) -> Any:
    import pandas
    import pyarrow.parquet

    # Threads would prevent a rollback. Each column is let go once it is converted.
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(parquet), pre_buffer=False)
    table = file.read(use_threads=False)
    fields, columns = list(table.schema), table.columns
    del table
    frame = pandas.concat([_series(field, columns.pop(0)) for field in fields], axis=1)
    frame.columns = [field.name for field in fields]
    return frame


def _series(field: Any, column: Any) -> Any:
    """Nothing becomes a float that was not one: no decimal, and no integer beside a NULL."""
    import pandas
    import pyarrow

    if _values.DECIMAL_TEXT in (field.metadata or {}):
        column = _as_decimals(column)
        if column.type == pyarrow.string():  # NaN, or over 38 digits
            return pandas.Series([text and _decimal.Decimal(text) for text in column.to_pylist()])
    kind, types = column.type, pyarrow.types
    if types.is_decimal(kind) or types.is_date(kind) or types.is_nested(kind):
        return pandas.Series(column, dtype=pandas.ArrowDtype(kind))
    if column.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        return pandas.Series(column, dtype=pandas.ArrowDtype(kind)).convert_dtypes()
    return column.to_pandas(use_threads=False)


def _as_decimals(texts: Any) -> Any:
    import pyarrow
    from pyarrow import compute

    points = compute.find_substring(texts, ".")
    places = compute.filter(
        compute.subtract(compute.binary_length(texts), points), compute.greater_equal(points, 0)
    )
    scale = (compute.max(places).as_py() or 1) - 1
    for precision in _PRECISIONS:
        with _contextlib.suppress(ValueError):
            if scale <= precision:
                return texts.cast(pyarrow.decimal128(precision, scale))
    return texts
