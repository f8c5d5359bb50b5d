"""What each file format gives to the one reader above it."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import numpy as np

from kernelgateway_ipython.tables.grid import NATIVE, Batch, Cells
from kernelgateway_ipython.tables.report import TableError

MAX_COLUMNS, BATCH_CELLS = 4096, 1 << 18
Range = tuple[tuple[int, int], tuple[int, int]]  # the row and column of two corners, from 0


@dataclass(frozen=True)
class Options:
    """What the caller knows about a file. The rest is detected."""

    sheet: str | None = None
    table: int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    totals_rows: str | None = None
    hidden: str | None = None
    merged_numbers: str | None = None


@dataclass
class Source:
    format: str
    options: Options
    batches: Iterator[Batch] = field(default_factory=lambda: iter(()))
    names: list[str] | None = None  # where the format has them; may grow as the batches are read
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)  # the notes that programs act on, as codes
    doubts: list[str] = field(default_factory=list)  # about which table is meant
    encoding_doubt: str | None = None
    irregular: bool = False  # pandas would read the file in another way
    fractional: set[int] = field(default_factory=set)  # the columns that are stored as floats
    sheets: list[str] = field(default_factory=list)
    merged: dict[Range, Any] = field(default_factory=dict)  # with the value, once it is read
    column_doubts: dict[int, str] = field(default_factory=dict)
    formats: dict[tuple[int, int], str] = field(default_factory=dict)  # what cells also show
    hidden_lines: list[int] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)

    @property
    def is_sheet(self) -> bool:
        return bool(self.sheets)


def text_of(value: Any, nested: Any = float) -> str:
    """A value that has its type in the file. `nested` spells what JSON lacks, inside a list."""
    if isinstance(value, float) and math.isfinite(value):
        # A spreadsheet shows 15 digits. The rest is noise from binary arithmetic.
        text = f"{value:.15g}"
        is_ordinary = "e" in text and 1e-30 < abs(value) < 1e30
        return NATIVE + (f"{Decimal(text):f}" if is_ordinary else text)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, int | Decimal | date):
        return NATIVE + str(value).lower()
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, sort_keys=True, default=nested)
    text = value.hex() if isinstance(value, bytes) else "" if value is None else str(value)
    return text.encode(errors="backslashreplace").decode()  # it may hold half a surrogate pair


def batches_of(rows: Iterable[tuple[int, Any]], cells_of: Callable[..., Cells]) -> Iterator[Batch]:
    """From rows that Python sees one by one, each with its line."""

    def batch() -> Batch:
        columns = list(map(cells_of, zip_longest(*some.values(), fillvalue="")))
        return Batch(np.array(list(some)), columns, np.array(list(map(len, some.values()))))

    some, widest = dict[int, Any](), 1
    for line, row in rows:
        if len(row) > MAX_COLUMNS:
            raise TableError(f"the table has more than {MAX_COLUMNS} columns")
        if len(some) * (widest := max(widest, len(row))) > BATCH_CELLS:
            yield batch()
            some, widest = {}, max(1, len(row))
        some[line] = row
    if some:
        yield batch()
