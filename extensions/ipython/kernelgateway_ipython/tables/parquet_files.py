"""Parquet files. pyarrow is slow to import, so it is imported only when it is needed."""

import json
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from kernelgateway_ipython.tables.source import (
    CHUNK_CELLS,
    CHUNK_ROWS,
    Cell,
    Chunk,
    Row,
    Source,
    reading,
)

_MIB = 1 << 20


def open_parquet(path: str) -> Source:
    import pyarrow.parquet as pq

    with reading("Parquet"):
        names = pq.read_schema(path).names
    return Source("parquet", partial(_parquet_chunks, path), names=names)


def _parquet_cells(array: Any) -> list[Cell]:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type):
        # Arrow prints the shortest text that gives the same float: 0.1, at either width.
        texts = array.cast(pa.string()).fill_null("").to_pylist()
        return [Decimal(text) if text[-1:].isdigit() else text for text in texts]
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    return [
        value if isinstance(value, Cell) else "" if value is None else _other_as_text(value)
        for value in array.to_pylist()
    ]


def _other_as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)


def _parquet_chunks(path: str) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    with reading("Parquet"), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        facts = file.metadata
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        fitting = 4 * _MIB * facts.num_rows // (size + 1)
        step = max(1, min(CHUNK_ROWS, CHUNK_CELLS // max(1, facts.num_columns), fitting))
        line = 1
        for batch in file.iter_batches(step, use_threads=False):
            rows: list[Row] = list(zip(*map(_parquet_cells, batch.columns), strict=True))
            yield list(range(line, line + len(rows))), rows
            line += len(rows)
