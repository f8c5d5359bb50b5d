"""The fixed operations. The gateway has checked the shape of their arguments."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from decimal import Decimal, localcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kernelgateway_ipython.tables import numbers
from kernelgateway_ipython.tables.arrays import Array, joined, numpy_of
from kernelgateway_ipython.tables.cells import Batch
from kernelgateway_ipython.tables.columns import CHOICES, Column, Values
from kernelgateway_ipython.tables.conditions import Condition, as_keys, lookalikes, ranks
from kernelgateway_ipython.tables.header import unique_names
from kernelgateway_ipython.tables.report import compact, fitted
from kernelgateway_ipython.tables.source import Options, TableError, clip, listed
from kernelgateway_ipython.tables.sums import Sums
from kernelgateway_ipython.tables.table import Table, open_source
from kernelgateway_ipython.tables.writing import Batches, values_of, write

INPUTS = Path("/inputs")
_LIMIT = 15 * 1024
_SHOWN = 10
_SHOWN_GROUPS = 300
_MAX_GROUPS = 200_000
_MAX_COMPARED = 4_000_000

Result = dict[str, Any]


def _shown(columns: Sequence[Values], rows: int) -> list[list[str | bool | None]]:
    """Numbers are shown as text, since a JSON number is a float to most readers."""

    def show(values: Values, code: int) -> str | bool | None:
        text: str | None = values.texts[code].as_py()
        is_boolean = values.kind == "boolean" and values.valid[code]
        return text == "true" if is_boolean else text and clip(text, 200)

    return [[show(v, v.codes[n]) for v in columns] for n in range(min(rows, len(columns[0].codes)))]


def _refuse_if(*doubts: str | None) -> None:
    for doubt in filter(None, doubts):
        raise TableError(doubt)


def _chosen(table: Table, names: Sequence[str]) -> list[Column]:
    """By default all columns. A hidden one that the caller names is meant."""
    chosen = list(dict.fromkeys(map(table.column, names))) or table.columns
    _refuse_if(None if names else table.hidden_doubt, *(column.doubt for column in chosen))
    return chosen


def _unparseable(columns: Sequence[Column]) -> list[Result]:
    return [
        {"column": facts["name"], "count": facts["unparseable"], "examples": facts["examples"]}
        for facts in map(Column.describe, columns)
        if facts["unparseable"]
    ]


def _values(columns: Sequence[Column], batch: Batch) -> list[Values]:
    """Rows to show or write. An ambiguous column is passed on as it was written."""
    return [c.read(batch.columns[c.place], "text" if c.ambiguity() else None) for c in columns]


def _selected(table: Table, chosen: Array) -> Iterator[tuple[Batch, Array]]:
    """The `chosen` of all rows, with their numbers."""
    start = 0
    for batch in table.batches() if chosen.any() else ():
        if len(own := np.flatnonzero(chosen[start : start + len(batch.lines)])):
            yield batch.only(own), own + start
        start += len(batch.lines)


def _deliver(table: Table, output: str | None, names: list[str], batches: Batches) -> Result:
    if not output:
        return {}
    _refuse_if(table.source.encoding_doubt)
    table.notes += write(output, unique_names(names, len(names)), batches)
    return {"output": output}


class _LeftOut:
    """The rows that an answer does not cover, because they could not be read."""

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self._table, self._columns, self._count = table, columns, 0
        self._examples: list[Result] = []

    def add(self, batch: Batch, unparseable: Sequence[Array]) -> Array:
        """Takes the rows that do not parse in each column, and gives all that are left out."""
        overlong = self._table.overlong(batch)
        rows: Array = np.any([overlong, *unparseable], axis=0)
        self._count += int(rows.sum())
        for n in np.flatnonzero(rows)[: _SHOWN - len(self._examples)]:
            [(line, row)] = batch.only(slice(n, n + 1)).rows().items()
            cause = {"problem": "too many fields"}
            if not overlong[n]:
                column = self._columns[[each[n] for each in unparseable].index(True)]
                cause = {"column": clip(column.name), "value": clip(row[column.place])}
            self._examples.append({"line": line, **cause})
        return rows

    def report(self, what: str) -> Result:
        if not self._count:
            return {"unparseable_rows": 0}
        self._table.notes.insert(
            0, f"Rows that could not be read are not in {what}: {self._count}."
        )
        return {"unparseable_rows": self._count, "examples": self._examples}


def _ends(values: Values) -> list[str]:
    if not values.valid.any():
        return []
    order, texts = ranks(values)[values.valid], values.texts.filter(values.valid)
    return [texts[int(place)].as_py() for place in (order.argmin(), order.argmax())]


def _describe(table: Table, columns: Sequence[str] = ()) -> Result:
    chosen = list(dict.fromkeys(map(table.column, columns))) or table.columns
    ranged = [c for c in chosen if c.kind in CHOICES and not (c.ambiguity() or c.doubt)]
    ends: dict[Column, list[str]] = {column: [] for column in ranged if not table.doubts}
    sums = {column: Sums() for column in ends if column.kind == "number"}
    for batch in table.batches() if ends else ():
        for column in ends:
            ends[column] += _ends(values := column.read(batch.columns[column.place]))
            if column in sums:
                rows = values.valid.take(values.codes)
                sums[column].add([values], rows, np.zeros(len(rows), int))
    described = [
        column.describe()
        | dict(
            zip(("min", "max"), _ends(values_of(column.kind, ends.get(column, []))), strict=False)
        )
        | ({"sum": f"{sums[column].totals()[0]:f}"} if column in sums else {})
        for column in chosen
    ]
    return {"columns": described}


def _grouped(keys: Sequence[Values], rows: int, known: dict[tuple[Any, ...], int]) -> Array:
    """For each row its group's number in `known`. A key has each text, and whether it is valid."""
    groups, first = np.zeros(rows, np.int64), np.zeros(1, np.int64)
    for values in keys:
        pairs = pa.array(groups * len(values.texts) + values.codes)
        groups = numpy_of(pairs.dictionary_encode().indices).astype(np.int64)
        # They are numbered in the order of their first rows.
        first = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    codes = [(values, values.codes[first]) for values in keys]
    parts = [p for v, c in codes for p in (v.texts.take(c).to_pylist(), v.valid[c].tolist())]
    names = zip(*parts, strict=True) if keys else [()]
    return np.array([known.setdefault(name, len(known)) for name in names]).take(groups)


def _total(
    table: Table, columns: Sequence[str], group_by: Sequence[str] = (), output: str | None = None
) -> Result:
    factors = list(map(table.column, columns))
    keys = list(dict.fromkeys(map(table.column, group_by)))
    _refuse_if(*(c.doubt for c in factors + keys), table.source.encoding_doubt if keys else None)
    for column in factors:
        if column.kind != "empty" and not column.tally(lambda form: form.kind == "number"):
            found = listed([example["value"] for example in column.examples(column.forms)])
            raise TableError(f"column {clip(column.name)!r} holds no numbers, but {found}")
    groups: dict[tuple[Any, ...], int] = {}
    sums, left_out, empty = Sums(), _LeftOut(table, factors), 0
    for batch in table.batches():
        amounts = [column.read(batch.columns[column.place], "number") for column in factors]
        is_read = ~left_out.add(batch, [v.unparseable.take(v.codes) for v in amounts])
        rows = np.all([is_read, *(values.valid.take(values.codes) for values in amounts)], axis=0)
        empty += int((is_read & ~rows).sum())
        named = [as_keys(column.read(batch.columns[column.place])) for column in keys]
        sums.add(amounts, rows, _grouped(named, len(rows), groups))
        if len(groups) > _MAX_GROUPS:
            raise TableError(f"there are more than {_MAX_GROUPS} groups; group by fewer columns")
    exact = sums.totals()
    ranked = sorted(groups, key=lambda key: exact[groups[key]], reverse=True)
    labels = []
    for n, column in enumerate(keys):
        table.notes += lookalikes(column, filter(None, (key[2 * n] for key in groups)))
        valid = np.array([key[2 * n + 1] for key in ranked], bool)
        labels.append(values_of(column.kind, [key[2 * n] for key in ranked])._replace(valid=valid))
    counts = [int(sums.rows[groups[key]]) for key in ranked]
    totals = [f"{exact[groups[key]]:f}" for key in ranked]
    result = {
        "total": f"{sum(exact, Decimal(0)):f}",
        "summed_rows": sum(counts),
        "empty_rows": empty,
        **left_out.report("the total"),
    }
    if keys:
        shown = zip(_shown(labels, _SHOWN_GROUPS), counts, totals, strict=False)
        result["group_count"] = len(ranked)
        result["groups"] = [{"key": key, "rows": n, "total": total} for key, n, total in shown]
        result["left_out"] = {"groups": max(0, len(ranked) - _SHOWN_GROUPS)}
    written = (
        [[*labels, values_of("number", counts), values_of("number", totals)]] if ranked else []
    )
    return result | _deliver(
        table, output, [*(c.name for c in keys), "rows", "total"], lambda: written
    )


def _twins(table: Table, keys: list[Column], choice: int, by_value: bool) -> tuple[Array, Array]:
    """For each row the number of the first row with its key, and how many rows have that key.

    Only a hash of 128 bits is kept of a row. `choice` picks the reading of ambiguous columns.
    """
    hashes, start = np.zeros((2, table.rows), np.int64), 0
    for batch in table.batches():
        own = hashes[:, start : (start := start + len(batch.lines))]
        for column in keys:
            reading = column.reading.get(column.kind, "")
            reading = CHOICES[column.kind][choice] if reading is None else reading
            values = as_keys(
                column.read(batch.columns[column.place], reading=reading), by_value=by_value
            )
            for half in (0, 1):
                salted = joined(f"{column.place} {half} ", values.texts.fill_null("")).to_pylist()
                own[half] += np.fromiter(map(hash, salted), np.int64).take(values.codes)
    order = np.lexsort(hashes).astype(np.int32)
    is_start = np.zeros(table.rows, bool)
    is_start[:1] = True
    for half in (0, 1):
        is_start[1:] |= np.diff(hashes[half][order]) != 0
    starts, numbered = np.flatnonzero(is_start), np.empty(table.rows, np.int32)
    numbered[order] = is_start.cumsum(dtype=np.int32) - 1
    return order[starts][numbered], np.diff(starts, append=table.rows).astype(np.int32)[numbered]


def _duplicates(table: Table, columns: Sequence[str] = (), output: str | None = None) -> Result:
    keys, written = _chosen(table, columns), _chosen(table, ()) if output else []
    if table.rows > _MAX_COMPARED:
        raise TableError(f"duplicates compares {_MAX_COMPARED} rows at most, not {table.rows}")
    firsts, copies = _twins(table, keys, 0, not columns)
    doubts = [column.ambiguity() for column in keys]
    if any(doubts) and not np.array_equal(firsts, _twins(table, keys, 1, not columns)[0]):
        _refuse_if(*doubts)
    has_twin, is_first = copies > 1, firsts == np.arange(table.rows)
    examples: list[Result] = []
    for batch, rows in _selected(table, is_first & has_twin):
        shown = zip(
            batch.lines.tolist(),
            copies[rows].tolist(),
            _shown(_values(keys, batch), 5),
            strict=False,
        )
        examples += [{"line": line, "copies": count, "key": key} for line, count, key in shown]
        if len(examples) >= 5:
            break

    def batches() -> Iterator[list[Values]]:
        lines = np.zeros(table.rows, np.int64)
        for batch, rows in _selected(table, has_twin):
            lines[rows] = batch.lines
            facts = (batch.lines, lines[firsts[rows]], copies[rows])
            yield [*_values(written, batch), *(values_of("number", each) for each in facts)]

    names = [*(column.name for column in written), "line", "first_line", "copies"]
    return {
        "rows_with_twin": int(has_twin.sum()),
        "extra_copies": table.rows - int(is_first.sum()),
        "distinct_keys": int(is_first.sum()),
        "repeated_keys": int((is_first & has_twin).sum()),
        "examples": examples[:5],
        "unparseable": _unparseable(keys),
    } | _deliver(table, output, names, batches)


def _filter(
    table: Table, where: Sequence[Result], columns: Sequence[str] = (), output: str | None = None
) -> Result:
    tests = [Condition(table.column(w["column"]), w["test"], w.get("value")) for w in where]
    _refuse_if(table.source.encoding_doubt, *(test.column.doubt for test in tests))
    given = json.dumps([w.get("value") for w in where], ensure_ascii=False, default=str)
    is_western = table.source.facts.get("encoding") == "cp1252"
    if is_western and len(given.encode("cp1252", "ignore")) < len(given):
        raise TableError("a value has a letter that cp1252 lacks; set the file's encoding")
    kept, left_out = _chosen(table, columns), _LeftOut(table, [test.column for test in tests])
    matches = [np.zeros(0, bool)]
    first: list[list[str | bool | None]] = []
    for batch in table.batches():
        verdicts = [test.verdicts(batch.columns[test.column.place]) for test in tests]
        may_pass = np.all([passes | unparseable for passes, unparseable in verdicts], axis=0)
        matches.append(may_pass & ~left_out.add(batch, [bad & may_pass for _, bad in verdicts]))
        if len(rows := np.flatnonzero(matches[-1])[: _SHOWN - len(first)]):
            first += _shown(_values(kept, batch.only(rows)), _SHOWN)
    table.notes += [note for test in tests for note in test.notes()]
    chosen, names = np.concatenate(matches), [column.name for column in kept]
    return {
        "matched_rows": int(chosen.sum()),
        **left_out.report("the result"),
        "columns": [clip(name, 200) for name in names],
        "first_rows": first,
        "left_out": {"first_rows": int(chosen.sum()) - len(first)},
    } | _deliver(
        table, output, names, lambda: (_values(kept, b) for b, _ in _selected(table, chosen))
    )


def _convert(table: Table, output: str, columns: Sequence[str] = ()) -> Result:
    kept = _chosen(table, columns)
    _refuse_if(*(column.ambiguity() for column in kept))
    if unparseable := _unparseable(kept):
        table.notes.append("Unparseable values are written as the text that they were.")
    names = [column.name for column in kept]
    written = _deliver(table, output, names, lambda: (_values(kept, b) for b in table.batches()))
    return {"unparseable": unparseable} | written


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
    with open_source(str(INPUTS / file), options) as source, localcontext(numbers.EXACT):
        table = Table(source, options)
        if name != "describe":
            _refuse_if(*table.doubts)
        result = _OPERATIONS[name](table, **arguments)
    remarks = {"ambiguities": table.ambiguities, "notes": table.notes}
    report = {"operation": name, "input": file, "rows": table.rows, **result, **remarks}
    print(compact(fitted(report, _LIMIT)))
