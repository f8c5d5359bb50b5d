"""Which rows are totals or statistics: by their label, or in any language by their figures."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Literal, NamedTuple

import numpy as np

from kernelgateway_ipython.tables.arrays import Array
from kernelgateway_ipython.tables.cells import Batch, Cells
from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.forms import Form, Row, kind_of

_FIRST_ROWS, _LAST_ROWS, _LABEL_COLUMNS = 200, 12, 4
_HELD_CELLS = 50_000  # of each kind of row: this bounds memory and time
_CENT = 0.01
_TOTAL = (
    r"(?:(?:grand |sub-? ?|sous-)?total(?:s|e|t| général)?|totaal|sum|suma|summa|gesamt|insgesamt"
    r"|(?:gesamt|zwischen)?summe|合計|合计|总计|小計|小计|합계|итого) ?:?"
)
_JUST_A_LABEL = rf"(?i)^\s*{_TOTAL}\s*$"
_ANY_LABEL = rf"(?i)^\s*(?:{_TOTAL}|(?:sub)?total .+|.+ (?:sub)?total:?)\s*$"
_ONLY_A_TOTAL = re.compile(r"(grand |sub-? ?|sous-)total|zwischensumme|小[計计]", re.IGNORECASE)
_STATISTIC = re.compile(
    r"(mean|average|avg|median|min(imum)?|max(imum)?|count|st(an)?d(ard)?\.? ?(dev\w*)?|variance"
    r"|mittelwert|durchschnitt|moyenne|promedio|平均|\d\d%)[.:]?",
    re.IGNORECASE,
)
_ABOUT_ALL = re.compile(r"\b(all|overall|total|sum|average|balance)\b", re.IGNORECASE)

# A certain total is skipped, a likely one is an ambiguity, and a possible one gets a note.
Likelihood = Literal["certain", "likely", "possible"]
Rows = dict[int, Row]


class Suspect(NamedTuple):
    lines: list[int]
    likelihood: Likelihood
    reason: str


def labelled(batch: Batch, first: int, width: int) -> Array:
    """The rows that are a total's label, followed by numbers alone."""
    found, is_first = np.zeros(len(batch.lines), bool), np.ones(len(batch.lines), bool)
    for cells in batch.columns[first : first + _LABEL_COLUMNS]:
        if (rows := _has_label(cells) & is_first).any():
            is_exact = cells.where(cells.distinct.matching(_JUST_A_LABEL))
            found |= rows & (is_exact | (batch.filled() < width - first))
        is_first &= ~cells.where(cells.distinct.filled)
    if found.any():
        words = (cells.where(cells.having(_is_words)).astype(int) for cells in batch.columns)
        found &= sum(words) == 1
    return found


def _has_label(cells: Cells) -> Array:
    if not any(form.kind == "text" for form, _, _ in cells.distinct.groups):
        return np.zeros(len(cells.codes), bool)
    return cells.where(cells.distinct.matching(_ANY_LABEL))


def _is_words(form: Form) -> bool:
    return form.kind not in ("empty", "number", "marker")


class Held:
    """The rows that may be totals, by their lines. Ordinary rows have these marks too."""

    def __init__(self) -> None:
        self.first: Rows = {}
        self.last: Rows = {}
        self.with_label: Rows = {}
        self.without_key: Rows = {}

    def add(self, batch: Batch, first_column: int) -> None:
        leading = batch.columns[first_column : first_column + _LABEL_COLUMNS]
        has_label = np.any(list(map(_has_label, leading)), axis=0)
        most, key = max(3, _HELD_CELLS // len(batch.columns)), leading[0]
        for rows, chosen, limit in (
            (self.first, np.ones(len(has_label), bool), min(most, _FIRST_ROWS)),
            (self.with_label, has_label, most),
            (self.without_key, ~key.where(key.distinct.filled), most),
        ):
            if len(rows) < limit and chosen.any():
                rows |= batch.only(np.flatnonzero(chosen)[: limit - len(rows)]).rows()
        last = self.last | batch.only(slice(-_LAST_ROWS, None)).rows()
        self.last = dict(list(last.items())[-_LAST_ROWS:])

    def named_totals(self) -> list[int]:
        """The lines on which a cell is just a total's label, unlike "Total Energies"."""
        is_label = re.compile(_JUST_A_LABEL).match
        return [n for n, row in self.with_label.items() if any(map(is_label, row))]


def adds_up(columns: Sequence[Column], row: Row) -> bool:
    """Whether a labelled row, which the columns have not counted, has the sum of one of them."""
    claims = _numbers(columns, row)
    return not claims or any(_is_near(n, column.rough_sum, _CENT) for column, n in claims.items())


def suspects(columns: Sequence[Column], held: Held, gap: int) -> list[Suspect]:
    """The likeliest first. `gap` is the line of the last empty row among the data, or 0."""
    columns = [column for column in columns if column.kind != "empty"]
    if len(held.first) < 2 or not any(column.kind == "number" for column in columns):
        return []
    found = [
        *_at_the_ends(columns, held),
        *_subtotals(columns, held.with_label, 0.005),
        *_subtotals(columns, held.without_key, 0),
        *_running_sums(columns, held),
        *_below_the_data(columns, held, gap),
    ]
    if lines := [n for n, row in held.with_label.items() if any(map(_ONLY_A_TOTAL.match, row))]:
        found.append(Suspect(lines, "likely", "the label says so"))
    ranks = ("certain", "likely", "possible")
    return sorted(found, key=lambda each: (ranks.index(each.likelihood), -len(each.lines)))


def _subtotals(columns: Sequence[Column], rows: Rows, rounding: float) -> Iterator[Suspect]:
    """Subtotals add up to the other rows, or to twice as much with a grand total among them."""
    for column in columns:
        claims = {line: n for line, row in rows.items() if (n := column.rough_value(row))}
        claim, count = sum(claims.values()), len(claims)
        slack = max(min(_CENT * count, abs(claim) / 1000), abs(claim) * rounding)
        rests = [(column.rough_sum - claim) * times for times in (1, 2)[: count - 1]]
        is_sum = any(_is_near(claim, rest, slack) for rest in rests)
        if is_sum and abs(claim) >= _CENT and column.nonzero - count > count > 1:
            yield Suspect(list(claims), "likely", "they hold the sum of the other rows")


def _running_sums(columns: Sequence[Column], held: Held) -> Iterator[Suspect]:
    """Rows near the top that hold the sum of those since the last such row, or of those rows."""
    for column in columns:
        run: list[float] = []
        sums: dict[int, float] = {}
        for line, row in held.first.items():
            if not (n := column.rough_value(row)):
                continue
            is_marked = line in held.with_label
            ways = [run[-size:] for size in range(2, len(run))] if is_marked else []
            ways += [run] if run else [list(sums.values())]
            if any(way and n not in way and _is_near(n, sum(way), 0) for way in ways):
                sums[line], run = n, []
            else:
                run.append(n)
        rows = [held.first[line] for line in sums]
        marked = [line for line in held.with_label if line in held.first]
        by_label = 2 * len(sums.keys() & marked) >= max(1, len(marked))
        by_figures = len(sums) > 2 or any(_is_striking(n, 2) for n in sums.values())
        # A column of few rows adds up by chance now and then; then the other columns do not.
        is_plain = len(sums) < 2 and sum(c.kind == "number" for c in columns[1:]) > 1
        if by_label or (by_figures and not is_plain and not any(map(_is_dated, rows))):
            yield Suspect(list(sums), "likely", "that is the sum of the rows above")


def _below_the_data(columns: Sequence[Column], held: Held, gap: int) -> Iterator[Suspect]:
    """Statistics, and a block of other figures after an empty row."""
    labels = {line: next(filter(str.strip, row), "").strip() for line, row in held.last.items()}
    named, lines = {line for line in labels if _STATISTIC.fullmatch(labels[line])}, list(labels)
    rest = list(dropwhile(lambda n: n in named or _has_no_key(columns, held.last[n]), lines[::-1]))
    odd = lines[len(rest) :] if rest else []  # a table of statistics has nothing but such labels
    is_a_name = columns[0].kind == "text" and [labels[n] for n in odd] in (["Max"], ["Min"])
    if (odd := [line for line in odd if _numbers(columns, held.last[line])]) and not is_a_name:
        yield Suspect(odd, "likely", "that is unlike the rows above")
    if gap < lines[0] or columns[0].kind == "date":
        return
    block = {line: _numbers(columns, row) for line, row in held.last.items() if line > gap}
    longest = max(len(labels[line].split()) for line in lines if line < gap)
    is_other = any(
        _ABOUT_ALL.search(labels[n]) or len(labels[n].split()) > longest + 1 for n in block
    )
    for column in columns:
        claims = [numbers[column] for numbers in block.values() if column in numbers]
        above = column.rough_sum - sum(claims)
        is_other |= any(_is_near(n, above, _CENT) and abs(n) >= 10 for n in claims)
    if is_other and any(block.values()):
        yield Suspect(list(block), "likely", "an empty row sets that apart from the table")


def _at_the_ends(columns: Sequence[Column], held: Held) -> Iterator[Suspect]:
    """The first row and the last three: a balance or a count may follow the total."""
    first = min(held.first)
    last = [line for line in held.last if line != first][-3:]
    for n, line in reversed(list(enumerate(last))):
        row = held.last[line]
        likelihood = _by_sums(columns, row, [held.last[other] for other in last[n + 1 :]], 0.005)
        if likelihood and (line == last[-1] or likelihood != "possible"):
            yield Suspect([line], likelihood, "it holds the sum of the rows above it")
    if likelihood := _by_sums(columns, held.first[first], [], 0):
        likelihood = "likely" if likelihood == "certain" else likelihood
        yield Suspect([first], likelihood, "it holds the sum of the rows below it")


def _by_sums(
    columns: Sequence[Column], row: Row, later: Sequence[Row], rounding: float
) -> Likelihood | None:
    """Compare a row with the sums of all rows but itself and the `later` ones."""
    claims = {column: n for column, n in _numbers(columns, row).items() if n}
    others = [claims, *(_numbers(columns, each) for each in later)]
    exact = close = 0
    is_striking = False
    for column, claim in claims.items():
        apart = [numbers[column] for numbers in others if numbers.get(column)]
        rest, terms = column.rough_sum - sum(apart), column.nonzero - len(apart)
        # Each rounded figure may be off by half of its last place.
        error = (terms + 1) / 2 * (1 if column.type == "integer" else _CENT * 10)
        slack = max(min(error, abs(claim) / 50), abs(claim) * rounding)
        is_exact = terms > 1 and _is_near(claim, rest, min(_CENT, abs(claim) / 1000))
        if is_exact or (terms > 2 and _is_near(claim, rest, slack)):
            exact, close = exact + is_exact, close + 1
            is_striking |= _is_striking(claim, terms)
    if not close:
        return None
    is_clear = is_striking and close * 2 >= len(claims)
    if _has_no_key(columns, row) or sum(_is_gap(c, row) for c in columns if c.kind != "number") > 1:
        return "certain" if is_clear and exact == close else "likely"
    if is_clear and not _is_dated(row):
        return "likely"
    return "possible" if is_striking or exact == len(claims) else None


def _is_striking(claim: float, terms: int) -> bool:
    """1, 2, 3 and 10, 20, 30 add up by chance."""
    digits = f"{abs(claim):.6f}".replace(".", "").strip("0")
    return len(digits) > 2 or (terms > 2 and abs(claim) >= 10)


def _is_dated(row: Row) -> bool:
    return "date" in map(kind_of, row)


def _has_no_key(columns: Sequence[Column], row: Row) -> bool:
    """Whether a row has a label in place of a key or a date, or lacks the key that others have."""
    keys = [c for c in columns if c.kind == "date" or (c.kind == "number" and c is columns[0])]
    is_worded = any(kind_of(_cell(row, c)) == "text" for c in keys)
    return is_worded or _is_gap(columns[0], row)


def _is_gap(column: Column, row: Row) -> bool:
    return not _cell(row, column).strip() and column.tally(lambda form: form.kind == "empty") == 1


def _cell(row: Row, column: Column) -> str:
    return row[column.place] if column.place < len(row) else ""


def _numbers(columns: Sequence[Column], row: Row) -> dict[Column, float]:
    return {column: n for column in columns if (n := column.rough_value(row)) is not None}


def _is_near(one: float, other: float, slack: float) -> bool:
    return abs(one - other) <= slack + 1e-9 + abs(one) * 1e-13
