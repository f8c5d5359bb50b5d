"""The rows that hold the sum of their group, found by the figures of one column.

The next group starts after each such row. Small amounts also add up by chance, so every reading
of the column is followed, and the one with the most sums is taken.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kernelgateway_ipython.tables.arrays import Array

LONG_GROUP, CENT = 2048, 0.01
_KEPT_READINGS, _SUMS_PER_PROOF = 8, 16

Pieces = Iterable[tuple[Array, Array]]  # the lines and the amounts of the terms other than 0


class Scale(NamedTuple):
    """What is known of a whole column before the search."""

    gains: float  # the sum of its positive terms
    losses: float  # and of its negative ones, without the sign
    largest: float  # the size of its largest term
    usual: float  # the mean size

    def can_end(self, group: float) -> bool:
        """Whether a group that holds this much could still come to some term of the column."""
        return -self.gains - self.largest <= group <= self.losses + self.largest


class Sum(NamedTuple):
    """A row that ends a group, in one reading. The defaults stand for the column's start."""

    earlier: "Sum | None" = None
    line: int = 0
    amount: float = 0
    place: int = -1  # among the terms
    so_far: float = 0  # all terms up to here, with this one
    level: int = 0  # 1 for a sum of rows, 2 for a sum of those sums, and so on
    expected: tuple[float, ...] = (0, 0, 0)  # what the next sum of level 2, 3 and 4 would hold
    is_twin: bool = False  # of the term before it, as a lone row's sum is
    sums: int = 0  # of the reading, up to here
    proofs: int = 0  # those that are no twins

    def rank(self) -> tuple[int, ...]:
        return self.proofs, self.sums, self.place


def best_reading(pieces: Pieces, scale: Scale, keyless: Array) -> list[Sum]:
    """Its sums, from the last. The search stops where no group can end any more."""
    best, done, so_far, last_amount = Sum(), 0, np.zeros(1), 0
    waiting = {best.place: best}
    for lines, amounts in pieces:
        so_far, tried = so_far[-1] + amounts.cumsum(), list[Sum]()
        # A row without a key speaks for itself, so its sum may be rounded, or small.
        lacks_key, sizes = _among(lines, keyless), abs(amounts)
        slack = np.where(lacks_key, np.minimum(CENT, sizes / 1000), sizes * 1e-9)
        stands_out = lacks_key | (sizes > 5 * scale.usual)
        while waiting:
            tried.append(start := waiting.pop(min(waiting)))
            for n, level, expected in _ends(start, done, amounts, so_far, slack, stands_out):
                is_twin = amounts[n] == (amounts[n - 1] if n else last_amount)
                row = int(lines[n]), amounts[n], done + n, so_far[n], level, expected, is_twin
                end = Sum(start, *row, start.sums + 1, start.proofs + (not is_twin))
                # In a column that never changes, every row is a twin.
                if end.sums <= _SUMS_PER_PROOF * (end.proofs + 1):
                    waiting[end.place] = max(waiting.get(end.place, end), end, key=Sum.rank)
        best, done, last_amount = max(best, *tried, key=Sum.rank), done + len(lines), amounts[-1]
        waiting = {start.place: start for start in tried[-_KEPT_READINGS:]}
        if not any(scale.can_end(so_far[-1] - start.so_far) for start in waiting.values()):
            break
    sums = []
    while best.earlier:
        sums.append(best)
        best = best.earlier
    return sums


def _ends(
    start: Sum, done: int, amounts: Array, so_far: Array, slack: Array, stands_out: Array
) -> Iterator[tuple[int, int, tuple[float, ...]]]:
    """Where the sum after `start` may stand in the piece that follows `done` terms.

    Gives each place in the piece with that sum's `level` and `expected`.
    """
    first, level, expected = start.place + 1 - done, start.level, start.expected
    is_next = 0 <= first < len(amounts) and 0 < level <= len(expected)
    if is_next and is_near(amounts[first], expected[level - 1], 0):
        yield first, level + 1, (0,) * level + expected[level:]
    is_sum = is_near(so_far - 2 * amounts, start.so_far, slack)
    for n in np.flatnonzero(is_sum).tolist():
        amount, size = amounts[n], n - first
        if size > LONG_GROUP:  # among so many rows, an ordinary amount fits by chance
            is_likely = stands_out[n]
        else:
            is_likely = size == 1 or (size > 1 and amount not in amounts[max(0, first) : n])
        if is_likely:
            yield n, 1, tuple(total + amount for total in expected)


def sums_of_rows_above(pieces: Pieces, labelled: Array) -> Iterator[int]:
    """Which of the `labelled` lines hold such a sum. Their groups may start at any row."""
    earlier = np.zeros(1)
    for lines, amounts in pieces if len(labelled) else ():
        so_far = earlier[-1] + amounts.cumsum()
        if (has_label := _among(lines, labelled)).any():
            # An amount that has come before is more likely a price than a sum.
            firsts = np.unique(amounts, return_index=True)[1]
            own = firsts[has_label[firsts]]
            starts = (so_far - 2 * amounts)[own].round(4)
            yield from lines[own][np.isin(starts, np.hstack([earlier, so_far]).round(4))].tolist()
        earlier = so_far


def _among(lines: Array, ascending: Array) -> Array:
    """As `np.isin`, which would sort all of `ascending` again for each piece."""
    return np.asarray(ascending.searchsorted(lines, "right") > ascending.searchsorted(lines))


def is_striking(claim: float, terms: int) -> bool:
    """1, 2, 3 and 10, 20, 30 add up by chance."""
    digits = f"{abs(claim):.6f}".replace(".", "").strip("0")
    return len(digits) > 2 or (terms > 2 and abs(claim) >= 10)


def is_near(one: Array, other: Array | float, slack: Array | float) -> Array:
    return np.asarray(abs(one - other) <= slack + 1e-9 + abs(one) * 1e-13)
