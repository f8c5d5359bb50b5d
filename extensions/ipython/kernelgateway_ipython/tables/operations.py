"""The fixed operations. The gateway has checked the shape of their arguments."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from decimal import Decimal, localcontext
from hashlib import blake2b
from itertools import compress, islice
from pathlib import Path
from typing import Any

from kernelgateway_ipython.tables.columns import CHOICES, Column
from kernelgateway_ipython.tables.conditions import Condition, comparable, lookalikes
from kernelgateway_ipython.tables.layout import unique_names
from kernelgateway_ipython.tables.report import compact, fitted
from kernelgateway_ipython.tables.source import Cell, Options, TableError, clip, listed
from kernelgateway_ipython.tables.table import Batch, Table, open_table
from kernelgateway_ipython.tables.values import EXACT, as_text
from kernelgateway_ipython.tables.writing import Rows, Values, write

INPUTS = Path("/inputs")
_LIMIT = 15 * 1024
_SHOWN = 10
_SHOWN_GROUPS = 300
_MAX_GROUPS = 200_000
_MAX_COMPARED = 2_000_000

Result = dict[str, Any]


def _shown(value: Cell | None) -> str | bool | None:
    """Numbers are shown as text, since a JSON number is a float to most readers."""
    return value if value is None or isinstance(value, bool) else clip(as_text(value), 200)


def _refuse_if(*doubts: str | None) -> None:
    for doubt in filter(None, doubts):
        raise TableError(doubt)


def _chosen(table: Table, names: Sequence[str]) -> list[Column]:
    return list(dict.fromkeys(map(table.column, names))) or table.columns


def _unparseable(columns: Sequence[Column]) -> list[Result]:
    return [
        {"column": facts["name"], "count": facts["unparseable"], "examples": facts["examples"]}
        for facts in map(Column.describe, columns)
        if facts["unparseable"]
    ]


def _rows(columns: Sequence[Column], batch: Batch) -> Iterator[Values]:
    """Rows to show or write. An ambiguous column is passed on as it was written."""
    read = [c.read(batch.cells[c.place], "text" if c.ambiguity() else None) for c in columns]
    return zip(*read, strict=True)


def _only(batch: Batch, keep: Sequence[object]) -> Batch:
    cells: list[Sequence[Cell]] = [list(compress(column, keep)) for column in batch.cells]
    return batch._replace(lines=list(compress(batch.lines, keep)), cells=cells)


def _deliver(table: Table, output: str | None, names: list[str], rows: Rows) -> Result:
    if not output:
        return {}
    _refuse_if(table.source.encoding_doubt)
    table.notes += write(output, unique_names(names, len(names)), rows)
    return {"output": output}


class _LeftOut:
    """The rows that an answer does not cover, because they could not be read."""

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[Result] = []

    def add(self, batch: Batch, row: int, column: Column | None) -> None:
        self.count += 1
        if len(self.examples) < _SHOWN:
            cause: Result = {"problem": "too many fields"}
            if column:
                value = clip(as_text(batch.cells[column.place][row]))
                cause = {"column": clip(column.name), "value": value}
            self.examples.append({"line": batch.lines[row], **cause})

    def report(self, table: Table, what: str) -> Result:
        if self.count:
            table.notes.insert(0, f"Rows that could not be read are not in {what}: {self.count}.")
        return {"unparseable_rows": self.count} | (
            {"examples": self.examples} if self.count else {}
        )


def _describe(table: Table, columns: Sequence[str] = ()) -> Result:
    chosen = _chosen(table, columns)
    ranged = [column for column in chosen if column.kind in CHOICES and not column.ambiguity()]
    ends: dict[Column, list[Any]] = {column: [] for column in ranged}
    sums: dict[Column, Any] = {column: 0 for column in ranged if column.kind == "number"}
    for batch in table.batches() if ranged else ():
        for column in ranged:
            read = column.read(batch.cells[column.place])
            found: list[Any] = [v for v in read if v is not None and not isinstance(v, str)]
            if column in sums:
                sums[column] += sum(found)
            found += ends[column]
            key = comparable if column.kind == "date" else None
            ends[column] = [min(found, key=key), max(found, key=key)] if found else []
    described = [
        column.describe()
        | dict(zip(("min", "max"), map(as_text, ends.get(column, ())), strict=False))
        | ({"sum": as_text(sums[column])} if column in sums else {})
        for column in chosen
    ]
    return {"columns": described}


def _total(
    table: Table, columns: Sequence[str], group_by: Sequence[str] = (), output: str | None = None
) -> Result:
    factors = list(map(table.column, columns))
    keys = list(dict.fromkeys(map(table.column, group_by)))
    for column in factors:
        if column.kind != "empty" and not column.tally(lambda form: form.kind == "number"):
            found = listed([example["value"] for example in column.examples(column.forms)])
            raise TableError(f"column {clip(column.name)!r} holds no numbers, but {found}")
    _refuse_if(table.source.encoding_doubt if keys else None)
    groups: dict[tuple[Any, ...], list[Any]] = {}
    left_out, empty = _LeftOut(), 0
    for batch in table.batches():
        numbers = [column.read(batch.cells[column.place], "number") for column in factors]
        labels = [map(comparable, column.read(batch.cells[column.place])) for column in keys]
        named = zip(*labels, strict=True) if keys else [()] * len(batch.lines)
        for n, (key, row) in enumerate(zip(named, zip(*numbers, strict=True), strict=True)):
            group = groups.get(key) or groups.setdefault(key, [0, 0])
            kinds = list(map(type, row))
            if batch.lines[n] in batch.overlong:
                left_out.add(batch, n, None)
            elif str in kinds:
                left_out.add(batch, n, factors[kinds.index(str)])
            elif type(None) in kinds:
                empty += 1
            else:
                group[0] += 1
                group[1] += math.prod(row)
        if len(groups) > _MAX_GROUPS:
            raise TableError(f"there are more than {_MAX_GROUPS} groups; group by fewer columns")
    for place, column in enumerate(keys):
        table.notes += lookalikes(column, (key[place] for key in groups))
    ranked = sorted(groups.items(), key=lambda item: item[1][1], reverse=True)
    result = {
        "total": as_text(sum(amount for _, amount in groups.values())),
        "summed_rows": sum(count for count, _ in groups.values()),
        "empty_rows": empty,
        **left_out.report(table, "the total"),
    }
    if keys:
        result["group_count"] = len(ranked)
        result["groups"] = [
            {"key": list(map(_shown, key)), "rows": count, "total": as_text(amount)}
            for key, (count, amount) in ranked[:_SHOWN_GROUPS]
        ]
        result["left_out"] = {"groups": len(ranked) - len(result["groups"])}
    names = [*(column.name for column in keys), "rows", "total"]
    return result | _deliver(table, output, names, lambda: ((*k, *group) for k, group in ranked))


def _spelling(value: Cell | None) -> object:
    if isinstance(value, Decimal) or type(value) is int:
        return (str(Decimal(value).normalize() + 0),)  # a tuple, so that no text is the same
    return comparable(value)


def _twins(table: Table, keys: list[Column], choice: int) -> tuple[Any, Any]:
    """For each row the number of its key, and for each key the number of its rows.

    Only 16 bytes are kept of a row. `choice` picks the reading of ambiguous columns.
    """
    import numpy as np

    readings = [CHOICES[c.kind][choice] if c.ambiguity() else None for c in keys]
    digests = bytearray()
    for batch in table.batches():
        spelled = []
        for column, reading in zip(keys, readings, strict=True):
            cells = batch.cells[column.place]
            distinct = list({(type(cell), cell): cell for cell in cells}.values())
            read = column.read(distinct, reading=reading)
            known = {(type(c), c): repr(_spelling(v)) for c, v in zip(distinct, read, strict=True)}
            spelled.append(map(known.__getitem__, zip(map(type, cells), cells, strict=True)))
        for row in zip(*spelled, strict=True):
            digests += blake2b(",".join(row).encode(), digest_size=16).digest()
    _, first, numbers, counts = np.unique(
        np.frombuffer(digests, "S16"), return_index=True, return_inverse=True, return_counts=True
    )
    return first[numbers], counts[numbers]


def _duplicates(table: Table, columns: Sequence[str] = (), output: str | None = None) -> Result:
    import numpy as np

    keys = _chosen(table, columns)
    if table.rows > _MAX_COMPARED:
        raise TableError(f"duplicates compares {_MAX_COMPARED} rows at most, not {table.rows}")
    firsts, copies = _twins(table, keys, 0)
    doubts = [column.ambiguity() for column in keys]
    if any(doubts) and not np.array_equal(firsts, _twins(table, keys, 1)[0]):
        _refuse_if(*doubts)
    has_twin, is_first = copies > 1, firsts == np.arange(table.rows)
    lines = np.zeros(table.rows, np.int64)

    def rows() -> Iterator[Values]:
        start = 0
        for batch in table.batches() if has_twin.any() else ():
            span = slice(start, start := start + len(batch.lines))
            lines[span], keep = batch.lines, has_twin[span]
            part = _only(batch, keep.tolist())
            facts = zip(
                lines[firsts[span][keep]].tolist(), copies[span][keep].tolist(), strict=True
            )
            for line, fact, row in zip(part.lines, facts, _rows(table.columns, part), strict=True):
                yield (*row, line, *fact)

    names = [*(column.name for column in table.columns), "line", "first_line", "copies"]
    places = [table.columns.index(column) for column in keys]
    examples = islice((row for row in rows() if row[-3] == row[-2]), 5)
    return {
        "rows_with_twin": int(has_twin.sum()),
        "extra_copies": table.rows - int(is_first.sum()),
        "distinct_keys": int(is_first.sum()),
        "repeated_keys": int((is_first & has_twin).sum()),
        "examples": [
            {"line": row[-3], "copies": row[-1], "key": [_shown(row[n]) for n in places]}
            for row in examples
        ],
        "unparseable": _unparseable(keys),
    } | _deliver(table, output, names, rows)


def _filter(
    table: Table, where: Sequence[Result], columns: Sequence[str] = (), output: str | None = None
) -> Result:
    _refuse_if(table.source.encoding_doubt)
    kept = _chosen(table, columns)
    tests = [Condition(table.column(w["column"]), w["test"], w.get("value")) for w in where]
    left_out, matches = _LeftOut(), bytearray()
    first: list[list[str | bool | None]] = []
    for batch in table.batches():
        verdicts = [test.verdicts(batch.cells[test.column.place]) for test in tests]
        keep = []
        for n, row in enumerate(zip(*verdicts, strict=True)):
            if batch.lines[n] in batch.overlong:
                left_out.add(batch, n, None)
            elif None in row and False not in row:
                left_out.add(batch, n, tests[row.index(None)].column)
            keep.append(all(row) and batch.lines[n] not in batch.overlong)
        matches.extend(keep)
        if len(first) < _SHOWN:
            found = islice(_rows(kept, _only(batch, keep)), _SHOWN - len(first))
            first += [list(map(_shown, row)) for row in found]
    table.notes += [note for test in tests for note in test.notes()]

    def rows() -> Iterator[Values]:
        start = 0
        for batch in table.batches():
            yield from _rows(
                kept, _only(batch, matches[start : (start := start + len(batch.lines))])
            )

    names = [column.name for column in kept]
    return {
        "matched_rows": matches.count(1),
        **left_out.report(table, "the result"),
        "columns": [clip(name, 200) for name in names],
        "first_rows": first,
        "left_out": {"first_rows": matches.count(1) - len(first)},
    } | _deliver(table, output, names, rows)


def _convert(table: Table, output: str, columns: Sequence[str] = ()) -> Result:
    kept = _chosen(table, columns)
    _refuse_if(*(column.ambiguity() for column in kept))
    if unparseable := _unparseable(kept):
        table.notes.append("Unparseable values are written as the text that they were.")
    return {"unparseable": unparseable} | _deliver(
        table,
        output,
        [column.name for column in kept],
        lambda: (row for batch in table.batches() for row in _rows(kept, batch)),
    )


_OPERATIONS: dict[str, Callable[..., Result]] = {
    "describe": _describe,
    "total": _total,
    "duplicates": _duplicates,
    "filter": _filter,
    "convert": _convert,
}


def run_operation(name: str, arguments_json: str) -> None:
    """Run an operation on an input, and print its result as one JSON object."""
    if name not in _OPERATIONS:
        raise TableError(f"no operation {name!r}; there are {listed(list(_OPERATIONS))}")
    arguments = json.loads(arguments_json, parse_float=Decimal)
    file = arguments.pop("input")
    present = sorted(str(p.relative_to(INPUTS)) for p in INPUTS.rglob("*") if p.is_file())
    if file not in present:
        raise TableError(f"no input {file!r}; the inputs are {listed(present, 20) or 'none'}")
    options = Options(**{each.name: arguments.pop(each.name, None) for each in fields(Options)})
    table = open_table(str(INPUTS / file), options)
    if name != "describe":
        _refuse_if(table.totals_doubt)
    with localcontext(EXACT):
        result = _OPERATIONS[name](table, **arguments)
    remarks = {"ambiguities": table.ambiguities, "notes": table.notes}
    report = {"operation": name, "input": file, "rows": table.rows, **result, **remarks}
    print(compact(fitted(report, _LIMIT)))
