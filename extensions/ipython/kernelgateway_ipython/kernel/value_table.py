"""The first rows of a DataFrame as plain values, for an application's own table.

The gateway enforces the caps itself. Keeping to them here keeps the work and the message small.
"""

import datetime
import math
import sys
from typing import Any

from kernelgateway_ipython.kernel.messages import pack

_MOST_VALUES = 2500
_MOST_COLUMNS = 100
_MOST_BYTES = 96 << 10


def table_of(value: object, message_bytes: int) -> bytes | None:
    """The content of a `table` message. None for other values, and if the frame cannot be read."""
    pandas = sys.modules.get("pandas")  # an operator's image may lack it
    if not isinstance(value, getattr(pandas, "DataFrame", ())):
        return None
    try:
        return _packed(value, min(_MOST_BYTES, message_bytes // 2))
    except Exception:  # an object's own __str__ may fail, which must not fail the cell
        return None


def _packed(frame: Any, room: int) -> bytes | None:
    index = frame.index
    only_numbers_rows = index.names == [None] and index.dtype.kind in "iu"
    levels = 0 if only_numbers_rows else index.nlevels
    total_columns = levels + frame.shape[1]
    width = min(total_columns, _MOST_COLUMNS)
    head = frame.iloc[: _MOST_VALUES // max(width, 1), : max(width - levels, 0)]
    columns = [(index.names[n], head.index.get_level_values(n)) for n in range(levels)]
    columns += head.items()
    rows: list[list[object]] = []
    table = {
        "columns": [_label(name) for name, _ in columns],
        "types": [str(values.dtype) for _, values in columns],
        "index_columns": levels,
        "rows": rows,
        "total_rows": len(frame),
        "total_columns": total_columns,
    }
    if (room := room - len(pack(table))) < 0:
        return None
    for values in zip(*(values.tolist() for _, values in columns), strict=True):
        row = [_plain(each) for each in values]
        if (room := room - len(pack(row)) - 1) < 0:
            break
        rows.append(row)
    return pack(table)


def _label(name: object) -> str:
    if isinstance(name, tuple):
        return " ".join(filter(None, map(_label, name)))
    return "" if name is None else str(name)


def _plain(value: Any) -> object:
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    if isinstance(value, numpy.number | numpy.bool_):
        value = value.item()
    if value is None or value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, int | str):
        return value
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
