"""Which rows are totals or statistics: by their label, or in any language by their figures."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from kernelgateway_ipython.tables.arrays import Array
from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.forms import kinds_in
from kernelgateway_ipython.tables.grid import Batch, Grid
from kernelgateway_ipython.tables.group_sums import (
    CENT,
    LONG_GROUP,
    Pieces,
    Scale,
    Sum,
    best_reading,
    is_near,
    is_striking,
    sums_of_rows_above,
)

# A certain total is skipped, a likely one is an ambiguity, and a possible one gets a note.
CERTAIN, LIKELY, POSSIBLE = range(3)
_LAST_ROWS, _LABEL_COLUMNS, _SUMMED_COLUMNS = 12, 4, 12
_BITS = np.array([1, 2, 4, 8, 16], np.uint8)  # so that all marks of a row take one byte
_SUBTOTAL = r"(?:grand |sub-? ?|sous-)totals?|zwischensumme|小計|小计"
_TOTAL = (
    rf"(?:{_SUBTOTAL}|total(?:s|e|t| général)?|totaal|sum|suma|summa|gesamt|insgesamt"
    r"|(?:gesamt)?summe|合計|合计|总计|합계|итого) ?:?"
)
_JUST_A_LABEL = rf"(?i)^\s*{_TOTAL}\s*$"
_ANY_LABEL = rf"(?i)^\s*(?:{_TOTAL}|(?:(?:sub)?total|summe) .+|.+ (?:sub)?total:?)\s*$"
_STATISTIC = re.compile(
    r"(\w+ )?(mean|average|median)|(avg|min(imum)?|max(imum)?|st(an)?d(ard)?\.? ?(dev\w*)?|count"
    r"|highest|lowest|variance|mittelwert|durchschnitt|moyenne|promedio|平均|\d\d%)[.:]?",
    re.IGNORECASE,
)
_ABOUT_ALL = re.compile(r"\b(all|overall|total|sum|average|balance)\b", re.IGNORECASE)


class Suspect(NamedTuple):
    likelihood: int
    lines: list[int]
    reason: str


class _Row(NamedTuple):
    line: int
    label: str  # its first cell that is filled
    amounts: Array  # one for each column of numbers, and 0 where it has none
    is_dated: bool
    lacks_key: bool  # it has a word in place of its date or number, or no key
    gaps: int  # the texts and dates that only this row lacks


def suspects(columns: Sequence[Column], rows: Grid, empty_rows: Grid) -> list[Suspect]:
    """The likeliest first."""
    if not (columns := [column for column in columns if column.kind != "empty"]):
        return []
    marks = rows.scan(lambda batch: _marks(columns, batch))
    totals, subtotals, named, labelled, keyless = (rows.only(marks & bit > 0) for bit in _BITS)
    search, ends_in_total = _Search(columns, rows.only(marks != 1)), 1 in marks[-1:]
    found = [
        *search.by_figures(labelled, keyless),
        *search.below_the_data(empty_rows),
        Suspect(LIKELY, subtotals.lines(), "the label says so"),
        # Total is also the name of a company.
        Suspect(POSSIBLE, named.lines(), "it has a total's label"),
    ]
    if len(totals):
        claims = next(search.held(totals.only(slice(-1, None)))).amounts
        adds_up = ends_in_total and is_near(claims, search.sums, CENT)[claims != 0].any()
        if adds_up:  # so it counts all other rows as data
            found = [s._replace(likelihood=POSSIBLE) for s in found if s.likelihood != POSSIBLE]
        likelihood = CERTAIN if adds_up or (ends_in_total and not claims.any()) else LIKELY
        found.append(Suspect(likelihood, totals.lines(), "the label says so"))
    return sorted((s for s in found if s.lines), key=lambda s: (s.likelihood, -len(s.lines)))


def _marks(columns: Sequence[Column], batch: Batch) -> Array:
    """1 for a row that is a total's label and figures. Else, a bit for each lesser mark of one."""
    leads, is_subtotal, is_named, has_label, is_begun = np.zeros((5, len(batch.lines)), bool)
    every = [batch.column(column.place) for column in columns]
    for cells in every[:_LABEL_COLUMNS]:
        has_words = any(form.kind == "text" for form, _, _ in cells.spellings)
        if has_words and (labels := cells.matching(_ANY_LABEL)).any():
            has_label |= labels
            is_named |= (is_exact := cells.matching(_JUST_A_LABEL))
            is_subtotal |= (is_exact & ~is_begun) | cells.matching(rf"(?i)^\s*(?:{_SUBTOTAL})")
            leads |= labels & ~is_begun & (is_exact | (batch.filled() < len(columns)))
        is_begun |= cells.filled()
    if leads.any():
        words = [c.having(lambda f: f.kind not in ("empty", "number", "marker")) for c in every]
        leads &= (np.sum(words, axis=0) == 1) & (len(columns) > 1)
    lesser = map(np.multiply, (is_subtotal, is_named, has_label, ~every[0].filled()), _BITS[1:])
    return np.where(leads, _BITS[0], sum(lesser))


class _Search:
    """Floats are good enough to recognise a sum."""

    def __init__(self, columns: Sequence[Column], rows: Grid) -> None:
        self._columns, self._numbers = columns, [c for c in columns if c.kind == "number"]
        self.sums, self._terms, self._sizes, self._largest = self._sum(rows)
        self._rows = rows
        self._last = list(self.held(rows.only(slice(-_LAST_ROWS, None))))

    def _sum(self, rows: Grid) -> Array:
        """Each column's sum, its terms other than 0, and the sum and the largest of their sizes."""
        found = np.zeros((4, len(self._numbers)))
        for batch in rows:
            for n, column in enumerate(self._numbers):
                amounts, times = _floats(column, batch)[0], batch.column(column.place).times
                found[:3, n] += np.array([amounts, amounts != 0, abs(amounts)]) @ times[times > 0]
                found[3, n] = abs(amounts).max(initial=found[3, n])
        return found

    def held(self, rows: Grid) -> Iterator[_Row]:
        first = self._columns[0]
        keys = [c for c in self._columns if c.kind == "date" or (c is first and c.kind == "number")]
        with_one_gap = [column for column in self._columns if column.of_kind("empty").total() == 1]
        for batch in rows:
            columns = [_floats(column, batch) for column in self._numbers]
            for n, (line, row) in enumerate(batch.rows()):
                amounts = np.array([distinct[codes[n]] for distinct, codes in columns])
                kinds, label = kinds_in(row), next(filter(str.strip, row), "").strip()
                gaps = [column for column in with_one_gap if column.place not in kinds]
                lacks_key = first in gaps or any(kinds.get(key.place) == "text" for key in keys)
                count = sum(column.kind != "number" for column in gaps)
                yield _Row(line, label, amounts, "date" in kinds.values(), lacks_key, count)

    def by_figures(self, labelled: Grid, keyless: Grid) -> Iterator[Suspect]:
        if len(self._rows) < 2:
            return
        last = self._last[1:][-3:]  # a balance or a count may follow the total
        for n, row in reversed(list(enumerate(last))):
            likelihood = self._as_sum_of_the_rest(last[n:], 0.005)
            if likelihood is not None and (row is last[-1] or likelihood != POSSIBLE):
                yield Suspect(likelihood, [row.line], "it holds the sum of the rows above it")
        for n in range(1, len(self._last)):
            if self._is_mean_of_the_rest(rows := self._last[n:], self._last[n - 1]):
                yield Suspect(LIKELY, [row.line for row in rows], "the mean of the rest is there")
        first = next(self.held(self._rows.only(slice(1))))
        if (likelihood := self._as_sum_of_the_rest([first], 0)) is not None:
            yield Suspect(max(likelihood, LIKELY), [first.line], "it holds the sum of those below")
        for some, rounding in ((labelled, 0.005), (keyless, 0)):
            if self._are_subtotals(some, rounding):
                yield Suspect(LIKELY, some.lines(), "they hold the sum of the other rows")
                return  # then any other row could be a sum only by chance
        # Where rows without a key are many, that says nothing of any one of them.
        marked = np.array(labelled.lines()), np.array(keyless.only(slice(LONG_GROUP)).lines())
        for n in range(min(len(self._numbers), _SUMMED_COLUMNS)):
            below, above = self._group_sums(n, *marked, 1), self._group_sums(n, *marked, -1)
            found = above if len(above) > max(1, len(below)) else below
            yield Suspect(LIKELY, sorted(found), "it is a group's sum")

    def _as_sum_of_the_rest(self, rows: Sequence[_Row], rounding: float) -> int | None:
        """Compares the first of `rows` with the sums of all the table's other rows."""
        row, apart, size = rows[0], np.array([row.amounts for row in rows]), abs(rows[0].amounts)
        rest = self.sums - apart.sum(0)
        terms = (self._terms - np.count_nonzero(apart, 0)) * (size > 0)
        # Each rounded figure may be off by half of its last place.
        error = (terms + 1) / 2 * [1 if c.type == "integer" else 0.1 for c in self._numbers]
        slack = np.maximum(np.minimum(error, size / 50), size * rounding)
        exact = (terms > 1) & is_near(row.amounts, rest, np.minimum(CENT, size / 1000))
        if not (close := exact | ((terms > 2) & is_near(row.amounts, rest, slack))).any():
            return None
        stands_out = any(map(is_striking, size[close], terms[close]))
        is_clear = stands_out and close.sum() * 2 >= np.count_nonzero(size)
        if row.lacks_key or row.gaps > 1:
            return CERTAIN if is_clear and exact.sum() == close.sum() else LIKELY
        if is_clear and not row.is_dated:
            return LIKELY
        return POSSIBLE if stands_out or exact.sum() == np.count_nonzero(size) else None

    def _is_mean_of_the_rest(self, rows: Sequence[_Row], above: _Row) -> bool:
        """Of the first of `rows`. Other statistics may follow it."""
        claims, count = rows[0].amounts, len(self._rows) - len(rows)
        means = (self.sums - np.sum([row.amounts for row in rows], axis=0)) / count
        # In a column that never changes, every row holds the mean.
        stands_out = any(is_striking(claim, 0) for claim in claims[claims != above.amounts])
        is_mean = is_near(claims, means, CENT / 2)[claims != 0].all()
        return bool(count > 2 and is_mean and stands_out and not rows[0].is_dated)

    def _are_subtotals(self, rows: Grid, rounding: float) -> bool:
        """They add up to the other rows, or to twice as much with a grand total among them."""
        claims, terms, _, _ = self._sum(rows)
        slack = np.maximum(np.minimum(CENT * terms, abs(claims) / 1000), abs(claims) * rounding)
        once, twice = (is_near(claims, (self.sums - claims) * n, slack) for n in (1, 2))
        is_sum = (once & (terms > 1)) | (twice & (terms > 2))
        return bool((is_sum & (abs(claims) >= CENT) & (self._terms > 2 * terms)).any())

    def _group_sums(self, n: int, labelled: Array, keyless: Array, step: int) -> set[int]:
        """The lines of the sums that stand below their rows, or with a `step` of -1, above them."""
        pieces = partial(_pieces, self._numbers[n], self._rows, step)
        total, sizes = self.sums[n], self._sizes[n]
        usual = sizes / max(1, self._terms[n])
        scale = Scale((sizes + total) / 2, (sizes - total) / 2, self._largest[n], usual)
        sums = best_reading(pieces(), scale, keyless)
        lines = {each.line for each in sums}
        by_label = set(sums_of_rows_above(pieces(), labelled))
        if len({each.amount for each in sums}) > 1:  # and not one price again and again
            by_label |= lines.intersection(labelled.tolist())
        by_figures = lines if self._is_convincing(sums, step) else set()
        return by_figures | by_label if 2 * len(by_label) >= len(labelled) else by_figures

    def _is_convincing(self, sums: list[Sum], step: int) -> bool:
        proofs = [each.amount for each in sums if not each.is_twin]
        twins = len(sums) - len(proofs)
        # A column of few rows adds up by chance now and then; then the other columns do not.
        if len(proofs) < 2 and (step < 0 or sum(c.kind == "number" for c in self._columns[1:]) > 1):
            return False
        if len(proofs) - twins < 3 and not any(is_striking(amount, 2) for amount in proofs):
            return False
        rows = self._rows.only(self._rows.on_lines([each.line for each in sums]))
        return not any(row.is_dated for row in self.held(rows))

    def below_the_data(self, empty_rows: Grid) -> Iterator[Suspect]:
        """Statistics, and a block of other figures after an empty row."""
        last, first_kind = self._last, self._columns[0].kind
        odd = list(takewhile(lambda r: r.lacks_key or _STATISTIC.fullmatch(r.label), last[::-1]))
        is_a_name = first_kind == "text" and [row.label for row in odd] in (["Max"], ["Min"])
        if len(odd) < len(last) and not is_a_name:  # a table of statistics has only such labels
            lines = [row.line for row in odd[::-1] if row.amounts.any()]
            yield Suspect(LIKELY, lines, "that is unlike the rows above")
        gaps = [line for line in empty_rows.lines() if last and last[0].line < line < last[-1].line]
        if not gaps or first_kind == "date":
            return
        block = [row for row in last if row.line > gaps[-1]]
        longest = max(len(row.label.split()) for row in last if row.line < gaps[-1])
        claims = np.array([row.amounts for row in block])
        is_sum = is_near(claims, self.sums - claims.sum(0), CENT) & (abs(claims) >= 10)
        is_other = any(_ABOUT_ALL.search(r.label) or r.label.count(" ") > longest for r in block)
        if claims.any() and (is_other or is_sum.any()):
            yield Suspect(LIKELY, [row.line for row in block], "an empty row sets that apart")


def _floats(column: Column, batch: Batch) -> tuple[Array, Array]:
    """The distinct amounts, and each row's code."""
    values = column.read(batch, choice=0)
    return np.asarray(values.or_else("0").cast("f8")).clip(-1e200, 1e200), values.codes


def _pieces(column: Column, rows: Grid, step: int) -> Pieces:
    """With a `step` of -1, the last terms come first."""
    for batch in rows if step > 0 else reversed(rows):
        distinct, codes = _floats(column, batch)
        for start in range(0, len(codes), LONG_GROUP):
            lines, own = (each[::step][start : start + LONG_GROUP] for each in (batch.lines, codes))
            if (amounts := distinct.take(own)).any():
                yield lines[amounts != 0], amounts[amounts != 0]
