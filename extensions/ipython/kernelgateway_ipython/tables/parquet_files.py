"""Parquet files, whose values have their types."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.arrays import joined
from kernelgateway_ipython.tables.cells import BATCH_CELLS, NATIVE, Batch, Cells, Remembered
from kernelgateway_ipython.tables.source import Source, check_width, reading

_NATIVE_TYPES = ("int", "uint", "float", "double", "decimal", "bool", "date", "timestamp")


def open_parquet(path: str) -> Source:
    import pyarrow.parquet as pq

    with reading("Parquet"), open(path, "rb") as file:
        schema = pq.read_schema(file)
    check_width(len(schema))
    source = Source("parquet", Remembered(partial(_batches, path)), names=schema.names)
    source.fractional = {n for n, kind in enumerate(schema.types) if pa.types.is_floating(kind)}
    return source


def _cells(array: Any) -> Cells:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if str(array.type).startswith(_NATIVE_TYPES):
        # Arrow prints the shortest text that gives the same float: 0.1, at either width.
        encoded = array.dictionary_encode()
        array = joined(NATIVE, encoded.dictionary.cast(pa.string())).take(encoded.indices)
    elif "string" not in str(array.type) or pa.types.is_nested(array.type):
        array = pa.array(map(_as_text, array.to_pylist()), pa.string())
    return Cells.of(pc.fill_null(array.cast(pa.string()), ""), has_types=True)


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else "" if value is None else str(value)


def _batches(path: str) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    with reading("Parquet"), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        facts, line = file.metadata, 1
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        fitting = (4 << 20) * facts.num_rows // (size + 1)
        step = max(1, min(1 << 15, BATCH_CELLS // max(1, facts.num_columns), fitting))
        for batch in file.iter_batches(step, use_threads=False):
            lines = np.arange(line, line := line + len(batch))
            yield Batch(lines, list(map(_cells, batch.columns)))
