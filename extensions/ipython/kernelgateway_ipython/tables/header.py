"""Where a table starts in a sheet or a text file, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, zip_longest
from statistics import median_high, median_low

from kernelgateway_ipython.tables.forms import Row, is_blank, kind_of, kinds_in, tidy
from kernelgateway_ipython.tables.numbers import UNIT
from kernelgateway_ipython.tables.source import Source, TableError, listed

_HEAD_ROWS = 250
_COMPARED_ROWS = 60
_PREAMBLE_ROWS = 30
_DETAIL_ROWS = 10  # above a header, fewer rows than this that look like data are export details
_TYPED = ("number", "date", "boolean")
_UNIT_CELL = re.compile(rf"{UNIT}|[-stlh]|[(\[].{{1,15}}[)\]]")


@dataclass
class Header:
    line: int  # 0 where there is no header
    cells: list[str]  # as that line has them
    names: list[str]  # with what the lines above add
    above: int  # rows before the header, or before the data where there is no header
    data_line: int  # the rows from this line on are data
    has_units: bool
    width: int
    usual_width: int  # of the rows: greater, if the header lacks its last names
    notes: list[str]


def find_header(source: Source, chosen: int | None) -> Header:
    """`chosen` is the caller's header_line. Every row that is passed over gets into a note."""
    passed, found = first_rows(source, (chosen or 0) - _HEAD_ROWS // 2)
    if chosen and is_blank(found.get(chosen, ())):
        raise TableError(f"header_line is {chosen}, but no row with names starts there")
    if not found:
        raise TableError("the file holds no values")
    lines, rows = list(found), list(found.values())
    head, notes = _Head(rows), []
    if chosen is None:
        above, has_header = head.find()
    else:
        above, has_header = lines.index(chosen) if chosen else 0, bool(chosen)
    names = cells = list(map(str, rows[above])) if has_header else []
    line, titles = lines[above], rows[:above]
    if chosen is None and not has_header:
        notes.append(
            f"Line {line} holds values, so it is read as data and the columns are numbered. "
            "If it is the header, set header_line."
        )
    elif chosen is None and head.may_be_data(above):
        notes.append(f"Line {line} is read as the header. If it is data, set header_line to 0.")
    while names and titles:
        upper = len(titles) - 1
        if groups := _groups(source, lines[upper], rows[upper], names):
            pairs = zip_longest(groups, names, fillvalue="")
            names = [own if own.startswith(top) else f"{top} {own}".strip() for top, own in pairs]
        elif chosen is None and upper == above - 1 and head.is_split(above):
            pairs = zip_longest(rows[upper], names, fillvalue="")
            names = [own if own.strip() else top for top, own in pairs]
        else:
            break
        titles.pop()
    if len(titles) < above:
        notes.append(f"The names of the columns are on lines {lines[len(titles)]} and {line}.")
    if texts := [" ".join(row).strip() for row in titles if not is_blank(row)]:
        notes.append(f"Skipped above the table: {listed(texts, 3)}.")
    data_line = line + has_header
    if has_units := has_header and head.is_units(above + 1):
        units = [cell for cell in rows[above + 1] if cell.strip()]
        notes.append(f"Skipped the units on line {lines[above + 1]}: {listed(units)}.")
        data_line = lines[above + 1] + 1
    width = len(names or rows[above])
    lengths = [len(row) for row in rows[above:] if not is_blank(row)]
    # Below a header of several names, a lone field is a remark or a continuation.
    usual = median_low([n for n in lengths if n > 1 or width == 1] or lengths)
    line *= has_header
    return Header(line, cells, names, passed + above, data_line, has_units, width, usual, notes)


def first_rows(source: Source, line: int = 0) -> tuple[int, dict[int, Row]]:
    """How many rows come before the first value from `line` on, and some rows from there."""
    passed = 0
    rows: dict[int, Row] = {}
    for batch in source.batches:
        start = 0
        if not rows:
            is_wanted = (batch.filled() > 0) & (batch.lines >= line)
            passed += (start := int(is_wanted.argmax()) if is_wanted.any() else len(is_wanted))
        rows |= batch.only(slice(start, start + _HEAD_ROWS - len(rows))).rows()
        if len(rows) == _HEAD_ROWS:
            break
    return passed, rows


def _groups(source: Source, line: int, row: Row, names: list[str]) -> list[str]:
    """For each column the name of its group, if `row`, which is above the names, has such."""
    labels = [tidy(cell) for cell in row] + [""] * (len(names) - len(row))
    spans = [(a[1], b[1]) for a, b in source.merged if a[0] == line - 1 and a[1] < b[1]]
    named = [place for place, name in enumerate(names) if name.strip()]
    used = [place for place, label in enumerate(labels) if label]
    if not named or not used or used[-1] <= named[0]:  # a lone first cell is a title
        return []
    is_repeated = len({names[place] for place in named}) < len(named)
    if spans := [(left, right) for left, right in spans if left in used]:
        for left, right in spans:
            labels[left : right + 1] = [labels[left]] * len(labels[left : right + 1])
        return labels if is_repeated or _values(row) else []  # names are no use without their year
    # Saved as text, a merged cell is a label with gaps after it.
    for place in range(1, len(labels)):
        labels[place] = labels[place] or labels[place - 1]
    return labels if is_repeated and len({labels[place] for place in named}) > 1 else []


def folded(cell: str) -> str:
    return tidy(cell).lower()


def unique_names(header: Sequence[str], width: int) -> list[str]:
    """A distinct, tidy name for each of `width` columns."""
    wanted = [*map(tidy, header), *[""] * (width - len(header))]
    taken, copies = set(wanted), Counter[str]()
    for place, name in enumerate(wanted):
        if not name or copies[name]:
            stem, number = (name, copies[name] + 1) if name else ("column", place + 1)
            while f"{stem}_{number}" in taken:
                number += 1
            wanted[place] = f"{stem}_{number}"
            taken.add(wanted[place])
        copies[name] += 1
    return wanted


def _values(row: Row) -> list[str]:
    return [cell.strip() for cell in row if kind_of(cell) in _TYPED]


def is_series(row: Row) -> bool:
    """Whether the numbers in a row are names: years, or a count of the columns."""
    texts = _values(row)
    if len(texts) < 2 or not all(text.isdecimal() for text in texts):
        return False
    numbers = list(map(int, texts))
    if all(1900 <= number <= 2100 for number in numbers):
        return sorted(set(numbers)) in (numbers, numbers[::-1])
    return numbers == list(range(len(row)))


def _may_be_names(texts: Sequence[str]) -> bool:
    """Whether values could head columns: whole numbers, or a scale such as 0.25, 0.5, 1."""
    if all(text.isdecimal() for text in texts):
        return True
    if len(texts) < 2 or not all(re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) for text in texts):
        return False
    numbers = list(map(float, texts))
    return numbers == sorted(set(numbers))


class _Head:
    """The first rows of a table, and what is usual among them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        used = [index for index, row in enumerate(rows) if not is_blank(row)]
        # For each row that is not blank, the kind of each cell that is filled.
        self._kinds = {index: kinds_in(rows[index]) for index in used[:_COMPARED_ROWS]}
        every = list(self._kinds.values())
        # One ragged row does not set the width of a table, unless it may be the header.
        *narrower, widest_row = sorted(every, key=len)
        widest = len(widest_row)
        if narrower and set(widest_row.values()) & set(_TYPED):
            widest = max(len(narrower[-1]), min(widest, 2))
        # Export details and continuation lines do not set it either. There may be many of them, but
        # each holds few cells.
        later = every[len(every) // 2 :]
        size = min(widest, median_high(len(kinds) for kinds in later for _ in kinds))
        body = [kinds for kinds in later if len(kinds) * 2 > size]
        self._reach = min(widest, median_high(map(len, body)))  # the filled cells of a full row
        seen = Counter(pair for kinds in body for pair in kinds.items())
        self._typed = {  # the columns of values
            place: kind
            for (place, kind), count in seen.items()
            if kind in _TYPED and count * 2 >= len(body)
        }

    def _names_values(self, index: int) -> bool:
        """Whether a row has nothing but words, and has them above columns of values."""
        kinds = self._kinds[index]
        is_words = all(kind in ("text", "code") for kind in kinds.values())
        return is_words and any(place in kinds for place in self._typed)

    def _is_header(self, index: int) -> bool:
        """Whether a row has words above every column of values."""
        kinds = self._kinds[index]
        covers = self._typed.keys() <= kinds.keys() and len(kinds) >= self._reach
        return covers and self._names_values(index) and not self.is_units(index)

    def _fitting(self, index: int) -> dict[int, bool]:
        """For each of a row's cells in a column of values, whether it is of that column's kind."""
        kinds = self._kinds[index]
        return {n: kinds[n] == kind for n, kind in sorted(self._typed.items()) if n in kinds}

    def _fits(self, index: int) -> bool:
        fitting = self._fitting(index)
        return bool(fitting) and all(fitting.values()) and not is_series(self._rows[index])

    def _is_data(self, index: int) -> bool:
        """Whether a row's values fit the columns: all of them, or some that cannot be names."""
        cells = [self._rows[index][n] for n, fits in self._fitting(index).items() if fits]
        return self._fits(index) or not _may_be_names(_values(cells))

    def find(self) -> tuple[int, bool]:
        """Where the table starts, and whether that row is a header."""
        order = list(self._kinds)
        # A comment may have as many commas as the table. But a header, too, may start with "#".
        rest = list(dropwhile(lambda index: self._rows[index][0].startswith("#"), order))
        if rest and self._is_header(rest[0]):
            order = rest
        at = next(n for n, index in enumerate(order) if len(self._kinds[index]) >= self._reach)
        first = order[at]
        for found in (self._header_below(order[at:]), self._header_above(order[:at], first)):
            if found is not None:
                return found, True
        if self._is_data(first):
            return next(filter(self._is_data, order)), False
        return first, True

    def _header_below(self, order: Sequence[int]) -> int | None:
        """The first full row, `order[0]`, may be export details or the names of groups."""
        first, found = order[0], None
        has_names = self._names_values(first) or is_series(self._rows[first])
        for n, index in enumerate(order[1:_PREAMBLE_ROWS], 1):
            if not self._names_values(index) or self.is_units(index):
                continue
            more = len(self._kinds[index]) - len(self._kinds[first])
            is_apart, is_header = index - 1 not in self._kinds, self._is_header(index)
            data_above = sum(map(self._fits, order[1:n]))
            if n == 1:
                is_better = more > 0 or (is_apart and more == 0)
            else:
                is_better = is_apart and (more >= 0 or is_header)
            may_be_details = not has_names and found is None and n < _DETAIL_ROWS
            if is_better and (data_above * 2 < max(1, n - 1) or may_be_details):
                found = index
            # With no empty row between them, the details show by values that fit no column.
            if is_header and not data_above and self._is_detail(order[n - 1]):
                found = index
        return found

    def _is_detail(self, index: int) -> bool:
        row = self._rows[index]
        return bool(_values(row)) and not is_series(row) and not self._fits(index)

    def _header_above(self, above: Sequence[int], first: int) -> int | None:
        """A header with gaps may lie above the first full row, with other such rows between."""
        full, is_data = self._kinds[first], self._is_data(first)
        for index in reversed(above):
            kinds = self._kinds[index]
            lacks_corner = len(kinds) == len(full) - 1 and min(kinds) > min(full)
            if lacks_corner and index == first - 1 and (is_data or not self._typed):
                return index
            has_names = self._names_values(index) or is_series(self._rows[index])
            if is_data and len(kinds) > 1 and has_names:
                return index
        return None

    def is_split(self, index: int) -> bool:
        """Whether the row above a header names all the columns that the header does not."""
        own, upper = self._kinds[index], self._kinds.get(index - 1, {})
        used = {place for other, kinds in self._kinds.items() if other > index for place in kinds}
        gaps = {place for place in used - own.keys() if place < len(self._rows[index])}
        gaps |= (used - own.keys()) & upper.keys()  # a sheet's rows end at their last value
        # A lone first cell is a title, and a label with its value is an export detail.
        if not gaps or not gaps <= upper.keys() or upper.keys() == {0}:
            return False
        return not _values(self._rows[index - 1]) or is_series(self._rows[index - 1])

    def may_be_data(self, index: int) -> bool:
        """Only words above values, or a series such as years, show that a row is a header."""
        return not (self._names_values(index) or is_series(self._rows[index]))

    def is_units(self, index: int) -> bool:
        kinds = self._kinds.get(index, {})
        cells = [self._rows[index][place].strip() for place in kinds]
        return any(kinds.get(place) == "text" for place in self._typed) and all(
            map(_UNIT_CELL.fullmatch, cells)
        )
