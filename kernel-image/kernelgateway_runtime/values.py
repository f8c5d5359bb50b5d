"""Values that JSON lacks, in a tool's result and a query's parameters.

Pass `encode` to `json.dumps` as `default`, and `decode` to `json.loads` as `object_hook`.
"""

import base64
import datetime
import decimal
import importlib
from collections.abc import Callable
from typing import Any

# In the metadata of a Parquet column whose text is exact decimals.
DECIMAL_TEXT = b"kernelgateway:decimal"
_KIND = "\0kind"
_DECODERS: dict[str, Callable[[Any], object]] = {
    "decimal": decimal.Decimal,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "bytes": base64.b64decode,
    "table": lambda parts: importlib.import_module("pandas").DataFrame(**parts),
}


def encode(value: Any) -> object:
    if isinstance(value, decimal.Decimal):
        return {_KIND: "decimal", "value": str(value)}
    if type(value).__name__ in ("NaTType", "NAType"):  # pandas' missing values
        return None
    for kind in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, kind):
            return {_KIND: kind.__name__, "value": value.isoformat()}
    if isinstance(value, bytes | bytearray):
        return {_KIND: "bytes", "value": base64.b64encode(value).decode()}
    if hasattr(value, "to_pydict"):  # an Arrow table
        return {_KIND: "table", "value": {"data": value.to_pydict()}}
    if hasattr(value, "columns") and hasattr(value, "to_dict"):  # a DataFrame
        flat = value.reset_index(drop=not any(value.index.names))
        return {_KIND: "table", "value": flat.to_dict("split", index=False)}
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent")


def decode(fields: dict[str, Any]) -> object:
    return _DECODERS[fields[_KIND]](fields["value"]) if _KIND in fields else fields
