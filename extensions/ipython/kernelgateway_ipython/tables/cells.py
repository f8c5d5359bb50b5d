"""Rows in bulk. Each column of a batch is its distinct texts, and a code for each row.

Arrow and numpy do all work that is per row or per text. Python sees each way of writing a value
once, and the few rows that decide the layout.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates
from kernelgateway_ipython.tables.arrays import Array, Texts, flags, groups_of, numpy_of
from kernelgateway_ipython.tables.forms import Form, Native, Row, spellings

# A source puts this noncharacter before a value that had its type in the file.
NATIVE = "\ufdd0"
BATCH_CELLS = 1 << 19
_REMEMBERED_BYTES = 96 << 20


@dataclass(eq=False)
class Distinct:
    texts: Texts
    native: Array
    _matches: dict[str, Array] = field(default_factory=dict)

    def matching(self, pattern: str) -> Array:
        if pattern not in self._matches:
            self._matches[pattern] = flags(pc.match_substring_regex(self.texts, pattern))
        return self._matches[pattern]

    @cached_property
    def filled(self) -> Array:
        return numpy_of(pc.binary_length(pc.utf8_trim_whitespace(self.texts))) > 0

    @cached_property
    def groups(self) -> list[tuple[Form, Any, Array]]:
        """Each way of writing a value, how to read it, and the places of the texts that use it."""
        found = []
        for (form, recipe), places in spellings(self.texts, self.native):
            if form.kind != "date":
                found.append((form, recipe, places))
                continue
            # A date's shape does not tell whether it exists, or in which order: its digits do.
            for number, some in groups_of(dates.verdicts(self.texts.take(places), recipe)):
                found.append((form._replace(**dates.VERDICTS[number]), recipe, places[some]))
        return found


class Cells(NamedTuple):
    distinct: Distinct
    codes: Array

    @classmethod
    def of(cls, column: Texts, *, has_types: bool = False) -> "Cells":
        encoded = column.dictionary_encode()
        texts = encoded.dictionary
        native = flags(pc.starts_with(texts, NATIVE)) if has_types else np.zeros(len(texts), bool)
        if native.any():
            texts = pc.utf8_ltrim(texts, NATIVE)
        codes = numpy_of(encoded.indices).astype(np.min_scalar_type(len(texts)))
        return cls(Distinct(texts, native), codes)

    @classmethod
    def empty(cls, rows: int) -> "Cells":
        return cls(Distinct(pa.array([""]), np.zeros(1, bool)), np.zeros(rows, np.uint8))

    def where(self, chosen: Array) -> Array:
        """For each row, whether its text is among the `chosen` of the distinct ones."""
        if chosen.all() or not chosen.any():
            return np.full(len(self.codes), chosen.any())
        return chosen.take(self.codes)

    def having(self, test: Callable[[Form], object]) -> Array:
        """For each distinct text, whether its form passes `test`."""
        chosen = np.zeros(len(self.distinct.texts), bool)
        for form, _, places in self.distinct.groups:
            chosen[places] = bool(test(form))
        return chosen

    def as_python(self) -> list[str]:
        texts = self.distinct.texts.take(self.codes).to_pylist()
        native = self.distinct.native[self.codes].tolist()
        return [Native(text) if typed else text for text, typed in zip(texts, native, strict=True)]


class Batch(NamedTuple):
    lines: Array  # on which each row starts
    columns: list[Cells]
    widths: Array | None = None  # the fields of each row, in a text file

    def only(self, rows: Array | slice) -> "Batch":
        columns = [Cells(cells.distinct, cells.codes[rows]) for cells in self.columns]
        return Batch(self.lines[rows], columns, None if self.widths is None else self.widths[rows])

    def filled(self, start: int = 0) -> Array:
        """For each row, how many of its cells from column `start` on hold something."""
        total = np.zeros(len(self.lines), np.int16)
        for cells in self.columns[start:]:
            total += cells.where(cells.distinct.filled)
        return total

    def rows(self) -> dict[int, Row]:
        """The rows by their lines. In a sheet, a row ends at its last value."""
        columns = [cells.as_python() for cells in self.columns]
        found: dict[int, Row] = {}
        for n, line in enumerate(self.lines.tolist()):
            found[line] = row = [column[n] for column in columns]
            if self.widths is not None:
                del row[self.widths[n] :]
            while self.widths is None and row and not row[-1]:
                row.pop()
        return found


def text_batch(lines: Sequence[int], columns: Iterator[Row], *, has_types: bool) -> Batch:
    cells = [Cells.of(pa.array(column, pa.string()), has_types=has_types) for column in columns]
    return Batch(np.array(lines, np.int64), cells)


class Remembered:
    """A file's batches. Those that fit in memory are parsed once, and the rest on each pass."""

    def __init__(self, read: Callable[[], Iterator[Batch]]) -> None:
        self._read = read
        self.forget()

    def forget(self) -> None:
        self._kept: list[Batch] = []
        self._unread, self._room = self._read(), _REMEMBERED_BYTES

    def __iter__(self) -> Iterator[Batch]:
        for n in count():
            if n == len(self._kept):
                if self._room < 0:
                    yield from islice(self._read(), n, None)
                if self._room < 0 or (batch := next(self._unread, None)) is None:
                    return
                self._kept.append(batch)
                self._room -= batch.lines.nbytes
                for distinct, codes in batch.columns:
                    self._room -= codes.nbytes + distinct.texts.nbytes + 10 * len(distinct.texts)
            yield self._kept[n]
