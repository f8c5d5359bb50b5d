"""Which rows are totals: by their label, or in any language by their figures."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.layout import is_filled
from kernelgateway_ipython.tables.source import Cell, Row
from kernelgateway_ipython.tables.values import as_text, kind_of

LAST_ROWS = 3  # a balance or a count may follow the total
_HELD_CELLS = 50_000  # of each kind of marked row: this bounds memory and time
_CENT = 0.01
_ROUNDING = 0.005  # the share by which a total of rounded figures may miss their sum
_STEMS = ("tota", "sum", "gesamt", "合計", "合计", "总计", "합계", "итого")
_TOTAL = re.compile(
    r"((grand |sub-? ?|sous-)?total(s|e|t| général)?|totaal|sum|suma|summa|(gesamt|zwischen)?summe"
    r"|gesamt|合計|合计|总计|합계|итого) ?:?"
)
_GROUP_TOTAL = re.compile(r"(sub)?total .{1,40}|.{1,40} (sub)?total:?")

# A certain total is skipped, a likely one is an ambiguity, and a possible one gets a note.
Likelihood = Literal["certain", "likely", "possible"]


class Suspect(NamedTuple):
    lines: list[int]
    likelihood: Likelihood
    reason: str


class Marked:
    """Kept rows that may be subtotals, by their lines. Ordinary rows have these marks too."""

    def __init__(self) -> None:
        self.with_label: dict[int, Row] = {}
        self.without_key: dict[int, Row] = {}

    def add(
        self, columns: Sequence[Column], lines: Sequence[int], cells: Sequence[Sequence[Cell]]
    ) -> None:
        """Look through a batch that the columns have counted."""

        def hold(rows: dict[int, Row], column: Column, test: Callable[[str], object]) -> None:
            if (room := _HELD_CELLS // len(cells) - len(rows)) <= 0:
                return
            own = cells[column.place]
            if marks := set(filter(test, column.latest_texts)):
                for n in [n for n, cell in enumerate(own) if cell in marks][:room]:
                    rows[lines[n]] = [each[n] for each in cells]

        used = [column for column in columns if column.tally(lambda form: form.kind != "empty")]
        if used and used[0].tally(lambda form: form.kind == "empty"):
            hold(self.without_key, used[0], lambda text: not text.strip())
        for column in used[:4]:
            has_text = column.tally(lambda form: form.kind == "text")
            if has_text and _may_have_label(column.latest_texts):
                hold(self.with_label, column, lambda text: _is_label(text, or_group=True))

    def named_totals(self) -> list[int]:
        """The lines on which a cell is just a total's label, unlike "Total Energies"."""
        rows = self.with_label.items()
        return sorted(line for line, row in rows if any(_is_label(c, or_group=False) for c in row))


def labelled(columns: Sequence[Sequence[Cell]]) -> list[int]:
    """The places of the rows that call themselves totals, in one of the first columns."""
    found: list[int] = []
    rows: Sequence[int] = range(len(columns[0]))
    for column in columns[:4]:
        texts = {cell for cell in set(map(column.__getitem__, rows)) if isinstance(cell, str)}
        if _has_stem("\n".join(texts)):
            labels = set(filter(_has_stem, texts))
            suspects = (n for n in rows if column[n] in labels)
            found += [n for n in suspects if _is_labelled([each[n] for each in columns])]
        blanks = {text for text in texts if not text.strip()}
        rows = [n for n in rows if column[n] in blanks] if blanks else ()
    return sorted(found)


def _has_stem(text: str) -> bool:
    return any(map(text.lower().__contains__, _STEMS))


def _may_have_label(texts: Iterable[str]) -> bool:
    """A quick test of a whole column, so that "summer" does not send each cell to `_is_label`."""
    text = "\n".join(texts).lower()
    words = map(str.strip, text.split("\n")) if _has_stem(text) else ()
    return "total" in text or any(map(_TOTAL.fullmatch, words))


def _is_label(cell: Cell, *, or_group: bool) -> bool:
    text = as_text(cell).strip().lower()
    return bool(
        _TOTAL.fullmatch(text) or (or_group and "total" in text and _GROUP_TOTAL.fullmatch(text))
    )


def _is_labelled(row: Row) -> bool:
    """Whether a row is a label such as "Total", followed by numbers alone."""
    label, *rest = filter(is_filled, row)
    has_gaps = len(rest) + 1 < len(row)
    if not _is_label(label, or_group=has_gaps):
        return False
    return all(kind_of(cell) in ("number", "marker") for cell in rest)


def adds_up(columns: Sequence[Column], row: Row) -> bool:
    """Whether a labelled row, which the columns have not counted, has the sum of one of them."""
    claims = _numbers(columns, row)
    return not claims or any(_is_near(n, column.rough_sum, _CENT) for column, n in claims.items())


def suspect(columns: Sequence[Column], ends: dict[int, Row], marked: Marked) -> Suspect | None:
    """The likeliest totals among the marked rows and `ends`: the first row and the last few."""
    columns = [column for column in columns if column.kind != "empty"]
    found = [
        *_subtotals(columns, marked.with_label),
        *_subtotals(columns, marked.without_key),
        *_suspects(columns, ends),
    ]
    ranks = ("certain", "likely", "possible")
    return min(found, key=lambda each: ranks.index(each.likelihood), default=None)


def _subtotals(columns: Sequence[Column], rows: dict[int, Row]) -> Iterator[Suspect]:
    """Subtotals add up to the other rows, or to twice as much with a grand total among them."""
    numbers = {line: _numbers(columns, rows[line]) for line in sorted(rows)}
    for column in columns:
        claims = [each[column] for each in numbers.values() if each.get(column)]
        claim, terms = sum(claims), column.nonzero - len(claims)
        rest, slack = column.rough_sum - claim, min(_CENT * len(claims), abs(claim) / 1000)
        is_sum = _is_near(claim, rest, slack) or (
            len(claims) > 2 and _is_near(claim, 2 * rest, slack)
        )
        if is_sum and abs(claim) >= _CENT and terms > len(claims) > 1:
            lines = [line for line, each in numbers.items() if column in each]
            yield Suspect(lines, "likely", "they hold the sum of the other rows")


def _suspects(columns: Sequence[Column], ends: dict[int, Row]) -> Iterator[Suspect]:
    if len(ends) < 2:
        return
    first, *last = ends
    for n, line in reversed(list(enumerate(last))):
        is_last, stands_out = line == last[-1], _stands_out(columns, ends[line])
        later = [ends[other] for other in last[n + 1 :]]
        likelihood = _by_sums(columns, ends[line], later)
        if likelihood and (is_last or stands_out or likelihood != "possible"):
            yield Suspect([line], likelihood, "it holds the sum of the rows above it")
        elif is_last and stands_out and _numbers(columns, ends[line]):
            yield Suspect([line], "possible", "it is unlike the rows above it")
    if likelihood := _by_sums(columns, ends[first], []):
        likelihood = "likely" if likelihood == "certain" else likelihood
        yield Suspect([first], likelihood, "it holds the sum of the rows below it")


def _by_sums(columns: Sequence[Column], row: Row, later: Sequence[Row]) -> Likelihood | None:
    """Compare a row with the sums of all rows but itself and the `later` ones."""
    claims = {column: n for column, n in _numbers(columns, row).items() if n}
    others = [claims, *(_numbers(columns, each) for each in later)]
    matches, is_striking, is_close = 0, False, False
    for column, claim in claims.items():
        apart = [numbers[column] for numbers in others if numbers.get(column)]
        rest, terms = column.rough_sum - sum(apart), column.nonzero - len(apart)
        slack = min(_CENT, abs(claim) / 1000)
        if terms > 1 and _is_near(claim, rest, slack):
            matches += 1
            # 1, 2, 3 and 10, 20, 30 add up by chance.
            digits = f"{abs(claim):.6f}".replace(".", "").strip("0")
            is_striking |= len(digits) > 2 or (terms > 2 and abs(claim) >= 10)
        is_close |= terms > 2 and _is_near(claim, rest, abs(claim) * _ROUNDING)
        is_close |= terms > 3 and _is_near(2 * claim, rest, slack)  # subtotals are among the rest
    if not matches:
        return "possible" if is_close else None
    if _stands_out(columns, row):
        return "certain" if is_striking and matches * 2 >= len(claims) else "likely"
    is_dated = any(kind_of(cell) == "date" for cell in row)
    if is_striking and not is_dated and matches * 2 >= len(claims):
        return "likely"
    return "possible" if is_striking or matches == len(claims) else None


def _stands_out(columns: Sequence[Column], row: Row) -> bool:
    """Whether a row has a label in place of a key or a date, or gaps that other rows do not."""
    gaps = []
    for column in columns:
        kind = kind_of(_cell(row, column))
        is_key = column.kind == "date" or (column.kind == "number" and column is columns[0])
        if is_key and kind == "text":
            return True
        if kind == "empty" and column.tally(lambda form: form.kind == "empty") == 1:
            gaps.append(column)
    return columns[0] in gaps or sum(column.kind != "number" for column in gaps) > 1


def _cell(row: Row, column: Column) -> Cell:
    return row[column.place] if column.place < len(row) else ""


def _numbers(columns: Sequence[Column], row: Row) -> dict[Column, float]:
    found = {column: column.rough_value(_cell(row, column)) for column in columns}
    return {column: number for column, number in found.items() if number is not None}


def _is_near(one: float, other: float, slack: float) -> bool:
    return abs(one - other) <= slack + 1e-9 + abs(one) * 1e-13
