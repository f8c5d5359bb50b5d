"""Where a table starts in a sheet or a text file, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median_high, median_low

from kernelgateway_ipython.tables.forms import Row, is_blank, kind_of, kinds_in, tidy
from kernelgateway_ipython.tables.grid import Grid
from kernelgateway_ipython.tables.numbers import UNIT
from kernelgateway_ipython.tables.report import TableError, listed
from kernelgateway_ipython.tables.source import Range

_HEAD_ROWS, _COMPARED_ROWS = 250, 60
_DETAIL_ROWS = 10  # above a header, fewer rows than this that look like data are export details
_TYPED = ("number", "date", "boolean")
_UNIT_CELL = re.compile(rf"{UNIT}|[-stlh]|[(\[].{{1,15}}[)\]]")


def first_rows(grid: Grid, line: int = 0) -> dict[int, Row]:
    """Some rows from the first value on, on `line` or below."""
    is_wanted = (grid.filled > 0) & (line <= 1 or grid.scan(lambda batch: batch.lines >= line))
    start = int(is_wanted.argmax()) if is_wanted.any() else len(grid)
    return grid.only(slice(start, start + _HEAD_ROWS)).rows()


class Header:
    """`chosen` is the caller's header_line. Every row that is passed over gets into a note."""

    def __init__(self, grid: Grid, merged: Iterable[Range], chosen: int | None) -> None:
        found = first_rows(grid, (chosen or 0) - _HEAD_ROWS // 2)
        if chosen and is_blank(found.get(chosen, ())):
            raise TableError(f"header_line is {chosen}, but no row with names starts there")
        if not found:
            raise TableError("the file holds no values")
        lines, rows = list(found), list(found.values())
        self._rows, self.notes = rows, list[str]()
        self._compare_rows()
        at, has_names = lines.index(chosen) if chosen else 0, bool(chosen)
        if chosen is None:
            at, has_names = self._find()
        line = lines[at]
        if chosen is None and not has_names:
            note = f"Line {line} holds values, so it is read as data and the columns are numbered."
            self.notes.append(f"{note} If it is the header, set header_line.")
        elif chosen is None and self._roles[at] != "names":
            note = f"Line {line} is read as the header."
            self.notes.append(f"{note} If it is data, set header_line to 0.")
        self.line = line if has_names else 0
        # The cells of that line, and the names with what the lines above add.
        self.cells = self.names = list(rows[at]) if has_names else []
        top = at
        while top and (names := self._with_upper_row(top, lines[top - 1], merged)):
            self.names, top = names, top - 1
        if top < at:
            self.notes.append(f"The names of the columns are on lines {lines[top]} and {line}.")
        if titles := [" ".join(row).strip() for row in rows[:top] if not is_blank(row)]:
            self.notes.append(f"Skipped above the table: {listed(titles, 3)}.")
        self.has_units = has_names and self._roles.get(at + 1) == "units"
        if self.has_units:
            units = listed([cell for cell in rows[at + 1] if cell.strip()])
            self.notes.append(f"Skipped the units on line {lines[at + 1]}: {units}.")
        self.rows_above = int(grid.only(slice(line)).scan(lambda batch: batch.lines < line).sum())
        self.data_row = self.rows_above + has_names + self.has_units
        self.width = len(self.names or rows[at])
        lengths = [len(row) for row in rows[at:] if not is_blank(row)]
        # Below a header of several names, a lone field is a remark or a continuation.
        self.usual_width = median_low([n for n in lengths if n > 1 or self.width == 1] or lengths)

    def _compare_rows(self) -> None:
        """Finds how many cells a full row has, the columns of values, and each row's role."""
        used = [index for index, row in enumerate(self._rows) if not is_blank(row)]
        self._kinds = {index: kinds_in(self._rows[index]) for index in used[:_COMPARED_ROWS]}
        every = list(self._kinds.values())
        # One ragged row does not set the width of a table, unless it may be the header.
        *narrower, widest_row = sorted(every, key=len)
        widest = len(widest_row)
        if narrower and set(widest_row.values()) & set(_TYPED):
            widest = max(len(narrower[-1]), min(widest, 2))
        # Nor do export details and continuation lines, of which each holds few cells.
        later = every[len(every) // 2 :]
        size = min(widest, median_high(len(kinds) for kinds in later for _ in kinds))
        body = [kinds for kinds in later if len(kinds) * 2 > size]
        self._full = min(widest, median_high(map(len, body)))
        seen = Counter(pair for kinds in body for pair in kinds.items() if pair[1] in _TYPED)
        self._typed = dict(pair for pair, count in seen.items() if count * 2 >= len(body))
        self._roles = {index: self._role(index) for index in self._kinds}

    def _role(self, index: int) -> str:
        row, kinds = self._rows[index], self._kinds[index]
        places = sorted(kinds.keys() & self._typed)
        fitting = [row[place].strip() for place in places if kinds[place] == self._typed[place]]
        is_worded = "text" in map(kinds.get, places)
        if is_worded and all(_UNIT_CELL.fullmatch(row[place].strip()) for place in kinds):
            return "units"
        if is_series(row) or (places and {"text", "code"}.issuperset(kinds.values())):
            return "names"
        if places and len(fitting) == len(places):
            return "data"
        return "unclear" if _may_be_names(fitting) else "odd data"

    def _find(self) -> tuple[int, bool]:
        """Where the table starts, and whether that row is a header: the best row above its data."""
        kinds, roles = self._kinds, self._roles
        full = next(index for index in kinds if len(kinds[index]) >= self._full)
        data = [n for n in kinds if roles[n] == "data" and len(kinds[n]) * 2 > self._full]
        names = [n for n in kinds if roles[n] == "names" and len(kinds[n]) >= min(2, self._full)]
        complete = [n for n in names if len(kinds[n]) >= self._full]
        start = min(data, default=full + 1)
        if complete and complete[0] - 1 not in kinds and start < complete[0] < full + _DETAIL_ROWS:
            start = next((index for index in data if index > complete[0]), start)
        # Empty rows, comments and export details part the titles from the header.
        rows = enumerate(self._rows[:start])
        parting = [n for n, row in rows if is_blank(row) or row[0][:1] == "#" or _is_detail(row)]
        if above := [index for index in complete if index < start]:
            return max(above, key=lambda n: (sum(p < n for p in parting), len(kinds[n]))), True
        lacks_corner = list(kinds.get(full - 1, [-1])) == list(kinds[full])[1:]
        if "data" not in roles[full]:
            return full - (lacks_corner and not self._typed), True
        if above := [index for index in names if index < full] + [full - 1] * lacks_corner:
            return above[-1], True
        return next(index for index in kinds if "data" in roles[index]), False

    def _with_upper_row(self, at: int, line: int, merged: Iterable[Range]) -> list[str] | None:
        """Fuller names, if the row above tells equal ones apart, has years or fills their gaps."""
        upper, width = self._rows[at - 1], max(len(self._rows[at - 1]), len(self.names))
        labels, names = ([*map(tidy, r), *[""] * width][:width] for r in (upper, self.names))
        named, used = ([n for n, cell in enumerate(row) if cell] for row in (names, labels))
        if not named or not used or (len(used) == 1 and used[0] <= named[0]):
            return None  # a lone first cell is a title
        spans = [(a[1], b[1]) for a, b in merged if a[0] == line - 1 and b[1] > a[1] in used]
        # Saved as text, a merged cell is a label with gaps after it.
        groups = labels.copy()
        for left, right in spans or [(place, width) for place in used]:
            groups[left : right + 1] = [labels[left]] * len(groups[left : right + 1])
        is_repeated = len({names[place] for place in named}) < len(named)
        tells_apart = is_repeated and (spans or len({groups[place] for place in named}) > 1)
        if tells_apart or (spans and _values(upper)):
            pairs = zip(groups, names, strict=True)
            return [own if own.startswith(top) else f"{top} {own}".strip() for top, own in pairs]
        below = {place for index, kinds in self._kinds.items() if index > at for place in kinds}
        gaps = {place for place in below if place < width and not names[place]}
        if gaps and gaps <= set(used) and not _is_detail(upper):
            return [own or label for own, label in zip(names, labels, strict=True)]
        return None


def folded(row: Row) -> list[str]:
    return [tidy(cell).lower() for cell in row]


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


def _is_detail(row: Row) -> bool:
    return bool(_values(row)) and not is_series(row)


def is_series(row: Row) -> bool:
    """Whether the numbers in a row are names: years, or a count of the columns."""
    if len(texts := _values(row)) < 2 or not all(map(str.isdecimal, texts)):
        return False
    numbers = list(map(int, texts))
    if all(1900 <= number <= 2100 for number in numbers):
        return sorted(set(numbers)) in (numbers, numbers[::-1])
    return numbers == list(range(len(row)))


def _may_be_names(texts: Sequence[str]) -> bool:
    """Whether values could head columns: whole numbers, or a scale such as 0.25, 0.5, 1."""
    numbers = [float(text) for text in texts if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text)]
    is_scale = len(texts) == len(numbers) > 1 and numbers == sorted(set(numbers))
    return is_scale or all(map(str.isdecimal, texts))
