"""Rows in bulk. Each column of a batch is its distinct texts, and a code for each row.

Arrow and numpy do all work that is per row or per text. Python sees each way of writing a value
once, and the few rows that decide the layout.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.arrays import Array, Texts, flags, matching
from kernelgateway_ipython.tables.forms import Form, Row, spellings

# A source puts this noncharacter before a value that had its type in the file.
NATIVE = "\ufdd0"
_UNPACKED_BYTES = 64 << 20


@dataclass
class Cells:
    texts: Texts
    spellings: list[tuple[Form, Any, Array]]  # each form, its recipe, and the places of its texts
    codes: Array

    @classmethod
    def of(cls, column: Texts | Row, *, has_types: bool = False) -> "Cells":
        array = column if isinstance(column, pa.Array) else pa.array(column, pa.string())
        encoded = array.dictionary_encode()
        native = flags(pc.starts_with(encoded.dictionary, NATIVE)) & has_types
        texts = pc.utf8_ltrim(encoded.dictionary, NATIVE) if has_types else encoded.dictionary
        codes = np.asarray(encoded.indices, np.min_scalar_type(len(texts)))
        return cls(texts, list(spellings(texts, native)), codes)

    @cached_property
    def times(self) -> Array:
        """How many rows have each text."""
        times = np.bincount(self.codes, minlength=len(self.texts))
        return times.astype(np.min_scalar_type(times.max(initial=0)))

    def where(self, chosen: Array) -> Array:
        """For each row, whether its text is among the `chosen` of the distinct ones."""
        if chosen.all() or not chosen.any():
            return np.full(len(self.codes), chosen.any())
        return chosen.take(self.codes)

    def having(self, test: Callable[[Form], object]) -> Array:
        chosen = np.zeros(len(self.texts), bool)
        for form, _, places in self.spellings:
            chosen[places] = bool(test(form))
        return self.where(chosen)

    def filled(self) -> Array:
        return self.having(lambda form: form.kind != "empty")

    def matching(self, pattern: str) -> Array:
        return self.where(matching(self.texts, pattern))


class Batch(NamedTuple):
    lines: Array  # on which each row starts
    columns: list[Cells]
    widths: Any = None  # the fields of each row, in a text file

    def column(self, place: int) -> Cells:
        if place < len(self.columns):
            return self.columns[place]
        return replace(Cells.of([""]), codes=np.zeros(len(self.lines), np.uint8))

    def only(self, rows: Array | slice) -> "Batch":
        columns = [replace(cells, codes=cells.codes[rows]) for cells in self.columns]
        return Batch(self.lines[rows], columns, None if self.widths is None else self.widths[rows])

    def filled(self, start: int = 0) -> Array:
        """For each row, how many of its cells from column `start` on hold something."""
        return sum(map(Cells.filled, self.columns[start:]), np.zeros(len(self.lines), np.int16))

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row with its line. In a sheet, a row ends at its last value."""
        columns = [cells.texts.take(cells.codes).to_pylist() for cells in self.columns]
        for n, line in enumerate(self.lines.tolist()):
            row = [column[n] for column in columns]
            while self.widths is None and row and not row[-1]:
                row.pop()
            yield line, row if self.widths is None else row[: self.widths[n]]


_Part = tuple[int, Callable[[], Batch]]  # how many rows a batch has, and how to get it


class Grid:
    """A file's rows, or a view of some. It is parsed once, and most of a large one is packed."""

    def __init__(self, parts: Iterable[_Part]) -> None:
        self._parts = [part for part in parts if part[0]]

    @classmethod
    def of(cls, batches: Iterable[Batch]) -> "Grid":
        room: float = _UNPACKED_BYTES

        def kept(batch: Batch) -> Callable[[], Batch]:
            nonlocal room
            # An estimate, with the places of the forms and the rows' lines.
            room -= sum(1.5 * cells.texts.nbytes + 4 * len(cells.codes) for cells in batch.columns)
            if room > 0:
                return lambda: batch
            pa.default_memory_pool().release_unused()  # parsing has left large holes in the heap
            size = len(pickled := pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
            packed = pa.compress(pickled, "zstd", asbytes=True)
            return lambda: pickle.loads(pa.decompress(packed, size, "zstd"))

        return cls((len(batch.lines), kept(batch)) for batch in batches)

    def __len__(self) -> int:
        return sum(size for size, _ in self._parts)

    def __iter__(self) -> Iterator[Batch]:
        return (load() for _, load in self._parts)

    def __reversed__(self) -> Iterator[Batch]:
        return (load() for _, load in reversed(self._parts))

    def scan(self, facts: Callable[[Batch], Any]) -> Array:
        """Joins what `facts` says of each row of each batch. It may give several arrays."""
        return np.hstack([facts(batch) for batch in self] or [facts(Batch(np.zeros(0, int), []))])

    def _split(self, by_row: Array) -> list[Array]:
        return np.split(by_row, np.cumsum([size for size, _ in self._parts], dtype=int))[:-1]

    def beside(self, by_row: Array) -> Iterator[tuple[Batch, Array]]:
        """Each batch, with its part of an array that has an item for each row."""
        return zip(self, self._split(by_row), strict=True)

    def only(self, rows: Array | slice) -> "Grid":
        chosen = np.zeros(len(self), bool)
        chosen[rows] = True

        def narrowed(part: _Part, mask: Array) -> _Part:
            size, own = int(np.count_nonzero(mask)), mask.copy()  # a view would keep all masks
            return part if size == len(own) else (size, lambda: part[1]().only(own))

        return self if chosen.all() else Grid(map(narrowed, self._parts, self._split(chosen)))

    @cached_property
    def filled(self) -> Array:
        """For each row, whether it has 0, 1, or 2 and more cells that hold something."""
        return self.scan(lambda batch: batch.filled().clip(0, 2).astype(np.uint8))

    def on_lines(self, lines: list[int]) -> Array:
        wanted = np.array(lines, int)
        return self.scan(lambda b: np.isin(b.lines, wanted)) if lines else np.zeros(len(self), bool)

    def lines(self) -> list[int]:
        return [line for batch in self for line in batch.lines.tolist()]

    def rows(self) -> dict[int, Row]:
        return {line: row for batch in self for line, row in batch.rows()}
