"""The process that runs queries, one at a time, each on a new connection that never commits.

A job is a line of JSON on stdin. On stdout come pieces of Parquet, each after its length in four
bytes, then a length of zero, and then a line of JSON with the report. A column that would arrive
with a wrong value is refused.
"""

import contextlib
import datetime
import hashlib
import io
import json
import os
import queue
import resource
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from kernelgateway.broker.sources import engines
from kernelgateway_runtime import values

_GROUP_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20
# A worker that has grown beyond this is not kept for the next query.
_SMALL_BYTES = 200 << 20
_ERROR_CHARACTERS = 4000
_LAYOUT_COLUMNS = 200
_NAME_CHARACTERS = 80


_running: list[engines.Engine] = []


def main() -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[lines], daemon=True).start()
    while True:
        report = _work(lines.get())
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        report["is_small"] = pages * resource.getpagesize() < _SMALL_BYTES
        sys.stdout.buffer.write(bytes(4) + json.dumps(report).encode() + b"\n")
        sys.stdout.buffer.flush()


def _listen(lines: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        lines.put(line)
    with contextlib.suppress(Exception):
        _running[0].cursor.adbc_cancel()
    os._exit(0)


def _work(line: bytes) -> dict[str, Any]:
    try:
        job = json.loads(line, object_hook=values.decode)
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (job["memory_bytes"], hard))
        _running.append(engine := engines.connect(job))
        with contextlib.closing(engine.connection), contextlib.closing(engine.cursor):
            engine.check_cannot_write()
            if "query" not in job:
                return {"tables": _tables(engine)}
            return _write(engine.execute(job["query"], job["parameters"]))
    except MemoryError:
        return {"error": "The query needs more than the source's `memory_bytes`."}
    except Exception as error:
        return {"error": str(error).partition("\nQuery was:")[0].strip()[:_ERROR_CHARACTERS]}
    finally:
        _running.clear()


class _Pieces(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = memoryview(data)[:_PIECE_BYTES]
        if piece:
            sys.stdout.buffer.writelines([len(piece).to_bytes(4), piece])
        return len(piece)


def _tables(engine: engines.Engine) -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    if engine.columns_query:
        names, columns = engine.execute(engine.columns_query).read_all().columns
        for name, column in zip(names.to_pylist(), columns.to_pylist(), strict=True):
            tables.setdefault(name, []).append(column)
    return tables


def _write(batches: Any) -> dict[str, Any]:
    schema = pyarrow.schema(map(_stored_field, batches.schema))
    if not schema.names:
        raise ValueError("The statement gives no result. A source takes one query, and only reads.")
    rows, group = 0, list[Any]()
    options = {"compression": "zstd", "compression_level": 1, "write_statistics": False}
    with (
        io.BufferedWriter(_Pieces(), _PIECE_BYTES) as pieces,
        pyarrow.parquet.ParquetWriter(pieces, schema, **options) as writer,
    ):
        for batch in batches:
            columns = list(map(_stored_column, batch.columns, schema))
            group.append(pyarrow.RecordBatch.from_arrays(columns, schema=schema))
            rows += batch.num_rows
            if sum(each.nbytes for each in group) > _GROUP_BYTES:
                writer.write_table(pyarrow.Table.from_batches(group))
                group.clear()
        writer.write_table(pyarrow.Table.from_batches(group, schema))
    return {"rows": rows, "layout": _layout(schema)}


def _layout(schema: Any) -> dict[str, list[str]]:
    """Bounded, since each cell's result carries it. A hash stands for what is left out."""
    names = [_short(name) for name in schema.names]
    types = [
        "numeric" if values.DECIMAL_TEXT in (field.metadata or {}) else _short(str(field.type))
        for field in schema
    ]
    if rest := list(zip(names, types, strict=True))[_LAYOUT_COLUMNS:]:
        names[_LAYOUT_COLUMNS:], types[_LAYOUT_COLUMNS:] = ["(the others)"], [_hash(str(rest))]
    return {"columns": names, "types": types}


def _short(text: str) -> str:
    return text if len(text) <= _NAME_CHARACTERS else f"{text[:_NAME_CHARACTERS]}… {_hash(text)}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _stored_field(field: Any) -> Any:
    """PostgreSQL's NUMERIC stays exact text, marked so that the kernel makes decimals of it."""
    name, kind = field.name, field.type
    theirs = (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
    if theirs == "numeric":
        return pyarrow.field(name, pyarrow.string(), metadata={values.DECIMAL_TEXT: "true"})
    # The driver gives money without its decimal point, flattens arrays, and leaves others as bytes.
    if theirs == "money" or theirs.startswith("_") or isinstance(kind, pyarrow.OpaqueType):
        raise _unfit(name, f"has the type {theirs or kind}, which would not arrive as it is")
    if kind == pyarrow.month_day_nano_interval():
        kind = pyarrow.duration("us")
    elif isinstance(kind, pyarrow.UuidType | pyarrow.JsonType):
        kind = pyarrow.string()
    return pyarrow.field(name, kind)


def _stored_column(column: Any, field: Any) -> Any:
    if isinstance(column.type, pyarrow.UuidType):
        return pyarrow.array([each and str(each) for each in column.to_pylist()], field.type)
    if column.type == pyarrow.month_day_nano_interval():
        spans = column.to_pylist()
        if any(span and span.months for span in spans):
            raise _unfit(field.name, "has an interval of months, which has no fixed length")
        lengths = [s and datetime.timedelta(s.days, 0, s.nanoseconds // 1000) for s in spans]
        return pyarrow.array(lengths, field.type)
    if pyarrow.types.is_date(field.type) or pyarrow.types.is_timestamp(field.type):
        ends = pyarrow.compute.min_max(column)
        try:
            ends.as_py()
        except (OverflowError, ValueError):  # the driver turns 'infinity' into the far past
            raise _unfit(field.name, "has a time outside the years 1 to 9999") from None
    return getattr(column, "storage", column)


def _unfit(column: str, reason: str) -> ValueError:
    return ValueError(f"The column {column!r} {reason}. Cast it in the query, such as to text.")


if __name__ == "__main__":
    main()
