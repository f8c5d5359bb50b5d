"""Which rows of a sheet or a text file are the header, and which are no data at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile

from kernelgateway_ipython.tables.source import Cell, Row
from kernelgateway_ipython.tables.values import UNIT, as_text, kind_of

HEAD_ROWS = 250
_TYPED = ("number", "date", "boolean")
_UNIT_CELL = re.compile(rf"{UNIT}|[-stlh]|[(\[].{{1,15}}[)\]]")
_TOTAL_STEMS = ("tota", "sum", "gesamt", "合計", "合计", "总计", "합계", "итого")
_TOTAL = re.compile(
    r"((grand |sub-? ?|sous-)?total(s|e|t| général)?|totaal|sum|suma|summa|(gesamt|zwischen)?summe"
    r"|gesamt|合計|合计|总计|합계|итого) ?:?"
)
_GROUP_TOTAL = re.compile(r"(sub)?total .{1,40}|.{1,40} (sub)?total:?")


def is_filled(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def is_blank(row: Row) -> bool:
    return not any(map(is_filled, row))


def _kinds(row: Row) -> dict[int, str]:
    return {place: kind_of(cell) for place, cell in enumerate(row) if is_filled(cell)}


def _is_series(row: Row) -> bool:
    """Whether the numbers in a row are names: years, or a count of the columns."""
    texts = [as_text(cell).strip() for cell in row if kind_of(cell) in _TYPED]
    if not all(text.isdecimal() for text in texts):
        return False
    numbers = list(map(int, texts))
    if len(numbers) > 1 and all(1900 <= number <= 2100 for number in numbers):
        return sorted(set(numbers)) in (numbers, numbers[::-1])
    return len(numbers) > 1 and numbers == list(range(len(row)))


class Head:
    """The first rows of a table, and what is usual among them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        used = [index for index, row in enumerate(rows) if not is_blank(row)]
        self.kinds = {index: _kinds(rows[index]) for index in used[:60]}
        body = list(self.kinds.values())[len(self.kinds) // 2 :]
        seen = Counter(pair for kinds in body for pair in kinds.items())
        self.typed = {
            p: kind for (p, kind), n in seen.items() if kind in _TYPED and n * 2 >= len(body)
        }
        self.reach = sorted(map(len, body))[len(body) // 2]

    def _names_values(self, index: int) -> bool:
        """Whether a row has nothing but words, and has them above columns of values."""
        kinds = self.kinds[index]
        is_words = all(kind in ("text", "code") for kind in kinds.values())
        return is_words and any(place in kinds for place in self.typed)

    def _is_header(self, index: int) -> bool:
        """Whether a row has words above every column of values."""
        kinds = self.kinds[index]
        covers = self.typed.keys() <= kinds.keys() and len(kinds) >= self.reach
        return covers and self._names_values(index) and not self.is_units(index)

    def _is_data(self, index: int) -> bool:
        kinds = self.kinds[index]
        fits = [kinds[place] == kind for place, kind in self.typed.items() if place in kinds]
        return bool(fits) and all(fits) and not _is_series(self.rows[index])

    def find(self) -> tuple[int, bool]:
        """Where the table starts, and whether that row is a header."""
        order = list(self.kinds)
        # A comment may have as many commas as the table. But a header, too, may start with "#".
        rest = list(dropwhile(lambda index: as_text(self.rows[index][0]).startswith("#"), order))
        if rest and self._is_header(rest[0]):
            order = rest
        at = next(n for n, index in enumerate(order) if len(self.kinds[index]) >= self.reach)
        first = order[at]
        size = len(self.kinds[first])
        for n, index in enumerate(order[at + 1 : at + 10], at + 1):
            # Export details and group names can be as wide as the table below them.
            more = len(self.kinds[index]) - size
            apart = index - 1 not in self.kinds
            is_better = (apart and more >= 0) or (more > 0 and n == at + 1)
            if is_better and self._names_values(index) and not self.is_units(index):
                before = sum(map(self._is_data, order[at + 1 : n]))
                if before * 2 < max(1, n - at - 1) or not self._names_values(first):
                    return index, True
        # Rows with gaps may lie between the header and the first full row.
        for index in reversed(order[:at]):
            kinds = self.kinds[index]
            lacks_corner = len(kinds) == size - 1 and min(kinds) > min(self.kinds[first])
            if lacks_corner and index == first - 1 and (self._is_data(first) or not self.typed):
                return index, True
            if self._is_data(first) and len(kinds) > 1 and self._names_values(index):
                return index, True
        if len(order) > 1 and self._is_data(first):
            return next(i for i in order if self._is_data(i)), False
        return first, True

    def is_units(self, index: int) -> bool:
        kinds = self.kinds.get(index, {})
        cells = [as_text(self.rows[index][place]).strip() for place in kinds]
        return any(kinds.get(place) == "text" for place in self.typed) and all(
            map(_UNIT_CELL.fullmatch, cells)
        )


def tidy(text: str) -> str:
    """Text as it is compared: without outer spaces, and with one spelling of accents and spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").lstrip("\ufeff")
    return text.strip()


def unique_names(header: Sequence[str], width: int) -> list[str]:
    """A distinct, tidy name for each of `width` columns."""
    wanted = list(map(tidy, header))
    wanted += [""] * (width - len(wanted))
    taken, copies = set(wanted), Counter[str]()
    names = []
    for place, name in enumerate(wanted, 1):
        if not name or copies[name]:
            stem = name or "column"
            number = copies[name] + 1 if name else place
            while f"{stem}_{number}" in taken:
                number += 1
            taken.add(f"{stem}_{number}")
            names.append(f"{stem}_{number}")
        else:
            names.append(name)
        copies[name] += 1
    return names


def totals_among(columns: Sequence[Sequence[Cell]]) -> list[int]:
    """The places of the rows that are totals. Their label is in one of the first columns."""
    found: list[int] = []
    rows: Sequence[int] = range(len(columns[0]))
    for column in columns[:4]:
        texts = {cell for cell in map(column.__getitem__, rows) if isinstance(cell, str)}
        if _has_stem("\n".join(texts)):
            labels = set(filter(_has_stem, texts))
            suspects = (n for n in rows if column[n] in labels)
            found += [n for n in suspects if _is_totals([each[n] for each in columns])]
        blanks = {text for text in texts if not text.strip()}
        rows = [n for n in rows if column[n] in blanks] if blanks else ()
    return sorted(found)


def _has_stem(text: str) -> bool:
    return any(map(text.lower().__contains__, _TOTAL_STEMS))


def _is_totals(row: Row) -> bool:
    """Whether a row is a label such as "Total", followed by numbers alone."""
    label, *rest = filter(is_filled, row)
    text = as_text(label).strip().lower()
    has_gaps = len(rest) + 1 < len(row)
    if not (_TOTAL.fullmatch(text) or (has_gaps and _GROUP_TOTAL.fullmatch(text))):
        return False
    return all(kind_of(cell) in ("number", "marker") for cell in rest)


def footer_start(rows: Sequence[Row]) -> int:
    """Where the remarks below a table begin: lone texts after an empty row, or a code fence."""
    start = len(rows)
    for index in reversed(range(len(rows))):
        kinds = _kinds(rows[index])
        if not kinds or as_text(rows[index][0]).strip() == "```":
            start = index
        elif list(kinds.values()) != ["text"]:
            break
    return start
