"""Several tables in one sheet or file: side by side with an empty column between, or stacked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

from kernelgateway_ipython.tables.cells import Batch, Cells
from kernelgateway_ipython.tables.forms import Row, is_blank, kinds_in
from kernelgateway_ipython.tables.header import first_rows, folded, is_series
from kernelgateway_ipython.tables.source import MAX_COLUMNS, Options, Source, TableError, listed

_END = 2**62
_MOST_CANDIDATES, _MOST_SPLIT_AGAIN = 1000, 20
# In an outline, a row is _ if blank, t with one cell, w with several but no amount, or else v.
_AFTER_A_GAP = re.compile(rb"(?<=[_t])w{1,3}+(?=[tvw])")


@dataclass
class _Window:
    """Part of a sheet. The columns keep their places, and those to its left are empty."""

    source: Source
    top: int = 0
    bottom: int = _END  # the line after its last
    left: int = 0
    right: int = MAX_COLUMNS

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.source.batches:
            start, stop = batch.lines.searchsorted([self.top, self.bottom])
            if start < stop:
                lines, columns, widths = batch.only(slice(start, stop))
                columns = [Cells.empty(len(lines))] * self.left + columns[self.left : self.right]
                yield Batch(lines, columns, None if widths is None else widths.clip(0, self.right))
            if stop < len(batch.lines):
                return


def window(source: Source, **bounds: int) -> Source:
    return replace(source, batches=_Window(source, **bounds), irregular=True)


def chosen_table(source: Source, options: Options) -> Source:
    """The table that the caller means. If there are several and no choice, the first, in doubt."""
    if options.table == 0 or source.names is not None:
        return source
    tables = _split(source)
    if options.header_line and not options.table:  # what ends above the header is no table
        tables = [t for t in tables if any(b.lines[-1] >= options.header_line for b in t.batches)]
    if (options.table or 0) > len(tables):
        raise TableError(f"table is {options.table}, but the file has {len(tables)}")
    if len(tables) < 2:
        return source
    chosen = tables[(options.table or 1) - 1]
    chosen.features.append("other_tables")
    if not options.table:
        starts = [next(iter(first_rows(table)[1].items())) for table in tables[:8]]
        shown = "; ".join(
            f"{n} starts on line {line} with {listed([cell for cell in row if cell.strip()], 3)}"
            for n, (line, row) in enumerate(starts, 1)
        )
        chosen.doubts.append(
            f"There are {len(tables)} tables, of which the first is read: {shown}. "
            "Set table to the number of one, or to 0 if they are one table."
        )
    return chosen


def _split(source: Source) -> list[Source]:
    parts = _side_by_side(source) or _stacked(source)
    if len(parts) > _MOST_SPLIT_AGAIN:
        return parts
    return [table for part in parts for table in _split(part)] or [source]


def _heads(row: Row, *below: Row) -> bool:
    """Whether a row has names, and the rows below it have values of one kind under some."""
    kinds, under = kinds_in(row), list(map(kinds_in, below))
    if len(kinds) < 2 or row[min(kinds)].strip().endswith(":"):  # as export details have it
        return False
    names = ("text", "code", "date", "number") if is_series(row) else ("text", "code", "date")
    if any(kind not in names for kind in kinds.values()):
        return False
    return any(
        {each.get(place) for each in under} in ({"number"}, {"date"}) and kind != "date"
        for place, kind in kinds.items()
    ) or (list(kinds.values()).count("date") > 1 and under[0].get(max(kinds)) == "number")


def _first_header(rows: dict[int, Row]) -> int | None:
    """The line of the first row that heads two rows of values."""
    some = list(rows.items())[:60]
    triples = zip(some, some[1:], some[2:], strict=False)
    return next((line for (line, a), (_, b), (_, c) in triples if _heads(a, b, c)), None)


def _side_by_side(source: Source) -> list[Source]:
    rows = first_rows(source)[1]
    filled = [[n for n, cell in enumerate(row) if cell.strip()] for row in rows.values()]
    used = sorted({place for places in filled if len(places) > 1 for place in places})
    for edge in (place for last, place in pairwise(used) if place > last + 1):
        sides = [
            [kinds for row in rows.values() if len(kinds := kinds_in(row[part])) > 1]
            for part in (slice(edge), slice(edge, None))
        ]
        if min(map(len, sides)) < 2:
            continue
        # After a spacer within one table come more figures, for the same rows.
        has_keys = all(kinds.get(0) != "number" for kinds in sides[1][-2:])
        if has_keys or abs(len(sides[0]) - len(sides[1])) > 1:
            return [window(source, right=edge - 1), window(source, left=edge)]
    return []


def _outline(source: Source) -> bytearray:
    outline = bytearray()
    for batch in source.batches:
        filled = batch.filled()
        has_amount = np.full(len(filled), filled.min() > 1 and not outline[-3:].strip(b"v"))
        for cells in batch.columns if not has_amount[0] else ():
            amounts = cells.having(lambda form: form.kind == "number")
            has_amount |= cells.where(amounts & ~cells.distinct.matching(r"^(19|20)\d\d$"))
        letters = np.where(filled > 1, 2 + has_amount, filled)
        outline += np.frombuffer(b"_twv", np.uint8).take(letters).tobytes()
    return outline


def _stacked(source: Source) -> list[Source]:
    outline = _outline(source)
    candidates = [m.span() for m in islice(_AFTER_A_GAP.finditer(outline), _MOST_CANDIDATES)]
    if not candidates:
        return []
    head = first_rows(source)[1]
    first = _first_header(head)
    near = np.unique([n for start, end in candidates for n in range(start - 4, end + 2)])
    rows: dict[int, tuple[int, Row]] = {}
    passed = 0
    for batch in source.batches:
        own = near[(near >= passed) & (near < passed + len(batch.lines))]
        rows |= zip(own.tolist(), batch.only(own - passed).rows().items(), strict=True)
        passed += len(batch.lines)
    top = first or next((n for n, row in head.items() if len(kinds_in(row)) > 1), min(head))
    names = list(map(folded, head[top]))
    titles = {folded("".join(row)) for line, row in head.items() if line < top}
    edges = []
    for start, end in candidates:
        above = start  # where its title begins
        while above > start - 3 and above and outline[above - 1] in b"_t":
            above -= 1
        between = [rows[n][1] for n in range(above, start)]
        gap = next((n for n, row in enumerate(between) if is_blank(row)), None)
        between = between[gap or 0 :]
        is_titled = any(
            row and row[0].strip() and folded("".join(row)) not in titles for row in between
        )
        if rows[start][0] <= top or not (is_titled or gap is not None):
            continue
        if list(map(folded, rows[start][1])) == names:  # as on each page of one report
            is_table = is_titled or (source.is_sheet and all(map(is_blank, between)))
        else:
            is_table = first is not None and any(
                _heads(rows[n][1], rows[n + 1][1]) for n in range(start, end)
            )
        if is_table and rows[start - len(between)][0] > top + 1:
            edges.append(rows[start - len(between)][0])
    bounds = pairwise([0, *edges, _END])
    return [window(source, top=top, bottom=bottom) for top, bottom in bounds] if edges else []
