"""Several tables in one sheet or file: side by side with an empty column between, or stacked."""

from itertools import pairwise, takewhile

import numpy as np

from kernelgateway_ipython.tables.arrays import Array
from kernelgateway_ipython.tables.forms import Row, is_blank, kinds_in
from kernelgateway_ipython.tables.grid import Batch, Grid
from kernelgateway_ipython.tables.header import first_rows, folded, is_series
from kernelgateway_ipython.tables.source import MAX_COLUMNS

_MOST_CANDIDATES, _MOST_SPLIT_AGAIN = 1000, 20


def tables_in(grid: Grid) -> list[Grid]:
    parts = _side_by_side(grid) or _stacked(grid)
    if len(parts) > _MOST_SPLIT_AGAIN:
        return parts
    return [table for part in parts for table in tables_in(part)] or [grid]


def _between(grid: Grid, left: int, right: int) -> Grid:
    """The columns keep their places, and those to the left are empty."""
    cut = (b._replace(columns=[b.column(MAX_COLUMNS)] * left + b.columns[left:right]) for b in grid)
    return Grid.of(cut)


def _side_by_side(grid: Grid) -> list[Grid]:
    rows = [kinds for row in first_rows(grid).values() if len(kinds := kinds_in(row)) > 1]
    used = sorted({place for kinds in rows for place in kinds})
    for edge in (place for last, place in pairwise(used) if place > last + 1):
        left = [kinds for kinds in rows if sum(place < edge for place in kinds) > 1]
        right = [kinds for kinds in rows if sum(place >= edge for place in kinds) > 1]
        # After a spacer within one table come more figures, for the same rows.
        has_keys = all(kinds.get(edge) != "number" for kinds in right[-2:])
        if min(len(left), len(right)) > 1 and (has_keys or abs(len(left) - len(right)) > 1):
            return [_between(grid, 0, edge - 1), _between(grid, edge, MAX_COLUMNS)]
    return []


def _heads(row: Row, *below: Row) -> bool:
    """Whether a row has names, and the rows below it have values of one kind under some."""
    kinds, under = kinds_in(row), list(map(kinds_in, below))
    names = {"text", "code", "date", "number"} if is_series(row) else {"text", "code", "date"}
    is_detail = len(kinds) < 2 or row[min(kinds)].strip().endswith(":")
    if is_detail or not names.issuperset(kinds.values()):
        return False
    return any(
        {each.get(place) for each in under} in ({"number"}, {"date"}) and kind != "date"
        for place, kind in kinds.items()
    ) or (list(kinds.values()).count("date") > 1 and under[0].get(max(kinds)) == "number")


def _has_amount(batch: Batch) -> Array:
    years = (cells.matching(r"^(19|20)\d\d$") for cells in batch.columns)
    numbers = (cells.having(lambda form: form.kind == "number") for cells in batch.columns)
    return sum(map(np.greater, numbers, years), np.zeros(len(batch.lines), bool))


def _stacked(grid: Grid) -> list[Grid]:
    """A table may start at a row without amounts that follows an empty row or a title."""
    starts = np.flatnonzero((grid.filled[:-2] < 2) & (grid.filled[1:-1] == 2)) + 1
    starts = starts[~grid.only(starts).scan(_has_amount)][:_MOST_CANDIDATES]
    if not len(starts):
        return []
    near = np.unique((starts[:, None] + np.arange(-3, 4)).clip(0, len(grid) - 1))
    found = grid.only(near).rows()
    lines = dict(zip(near.tolist(), found, strict=True))
    rows = {place: found[line] for place, line in lines.items()}
    head = first_rows(grid)
    some = list(head.values())[:60]
    triples = zip(head, some, some[1:], some[2:], strict=False)
    first = next((line for line, *three in triples if _heads(*three)), np.inf)
    edges, known = [], {tuple(folded(row)): line for line, row in reversed(head.items())}
    for start in starts.tolist():
        above = list(takewhile(lambda n: grid.filled[n] < 2, range(start)[:-4:-1]))
        edge = min([n for n in above if is_blank(rows[n])] or above)
        # Whether the titles and the names have come before, as on each page of one report.
        used = [n for n in range(edge, start + 1) if not is_blank(rows[n])]
        *titles, is_repeat = (known.get(tuple(folded(rows[n])), np.inf) < lines[edge] for n in used)
        is_title = min(kinds_in(rows[used[0]])) <= min(kinds_in(rows[start]))  # or a continuation
        if not (is_blank(rows[edge]) or is_title) or (is_repeat and titles and all(titles)):
            continue
        names = takewhile(grid.filled.item, range(len(grid))[start : start + 4])
        has_names = any(_heads(rows[a], rows[b]) for a, b in pairwise(names))
        if has_names and (is_repeat or first + 1 < lines[edge]):
            edges.append(edge)
    return [grid.only(slice(*ends)) for ends in pairwise([0, *edges, None])] if edges else []
