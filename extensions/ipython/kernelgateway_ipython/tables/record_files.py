"""Parquet and JSON Lines, whose columns have names and whose values have types."""

import json
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from kernelgateway_ipython.tables.arrays import joined
from kernelgateway_ipython.tables.grid import NATIVE, Batch, Cells
from kernelgateway_ipython.tables.report import TableError, clip, reading
from kernelgateway_ipython.tables.source import BATCH_CELLS, Options, Source, batches_of, text_of
from kernelgateway_ipython.tables.text_files import open_text

_NATIVE_TYPES = ("int", "uint", "float", "double", "decimal", "bool", "date", "timestamp")
_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=str).decode


def open_parquet(path: str, options: Options) -> Source:
    import pyarrow.parquet as pq

    with reading("Parquet"):
        file = pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
    schema = file.schema_arrow
    floats = {place for place, kind in enumerate(schema.types) if pa.types.is_floating(kind)}
    return Source("parquet", options, _parquet_batches(file), names=schema.names, fractional=floats)


def _parquet_batches(file: Any) -> Iterator[Batch]:
    with reading("Parquet"), file:
        facts, line = file.metadata, 1
        size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        fitting = (4 << 20) * facts.num_rows // (size + 1)
        step = max(1, min(1 << 15, BATCH_CELLS // max(1, facts.num_columns), fitting))
        for batch in file.iter_batches(step, use_threads=False):
            lines = np.arange(line, line := line + len(batch), dtype=np.int32)
            yield Batch(lines, list(map(_parquet_cells, batch.columns)))


def _parquet_cells(array: Any) -> Cells:
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if str(array.type).startswith(_NATIVE_TYPES):
        # Arrow prints the shortest text that gives the same float: 0.1, at either width.
        encoded = array.dictionary_encode()
        array = joined(NATIVE, encoded.dictionary.cast(pa.string())).take(encoded.indices)
    elif "string" not in str(array.type) or pa.types.is_nested(array.type):
        array = pa.array([text_of(value, nested=str) for value in array.to_pylist()], pa.string())
    return Cells.of(array.cast(pa.string()).fill_null(""), has_types=True)


def open_json_lines(path: str, options: Options) -> Source:
    """Arrow's reader would make floats of exact amounts."""
    source, _, blocks = open_text(path, "jsonl", options)
    keys, numbers, names = dict[str, None](), count(1), list[str]()

    def rows(block: bytes) -> Iterator[tuple[int, list[str]]]:
        for line, number in zip(map(bytes.decode, block.splitlines()), numbers, strict=False):
            try:
                keys.update(dict.fromkeys((record := _decode(line.strip() or "{}")).keys()))
            except (ValueError, ArithmeticError, RecursionError, AttributeError) as error:
                reason = getattr(error, "msg", "another kind of value, or too large")
                found = f"line {number} is {clip(line.strip())!r} ({reason})"
                raise TableError(f"JSON Lines has one object on each line, but {found}") from None
            if line.strip():
                names.extend(map(text_of, islice(keys, len(names), None)))
                yield number, list(map(text_of, map(record.get, keys)))

    cells_of = partial(Cells.of, has_types=True)
    source.names = names
    source.batches = (batch for block in blocks for batch in batches_of(rows(block), cells_of))
    return source
