"""The fixed operations. The gateway has checked the shape of their arguments."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from decimal import Decimal, localcontext
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kernelgateway_ipython.tables import numbers
from kernelgateway_ipython.tables.arrays import Array, joined
from kernelgateway_ipython.tables.columns import CHOICES, Column, Values, values_of
from kernelgateway_ipython.tables.conditions import Condition, as_keys, lookalikes, ranks
from kernelgateway_ipython.tables.grid import Batch, Grid
from kernelgateway_ipython.tables.report import TableError, clip, compact, fitted, listed
from kernelgateway_ipython.tables.source import Options
from kernelgateway_ipython.tables.table import Table, open_source
from kernelgateway_ipython.tables.writing import Batches, write

INPUTS = Path("/inputs")
_LIMIT = 15 * 1024
_SHOWN, _SHOWN_TWINS, _SHOWN_GROUPS = 10, 5, 300
_MAX_GROUPS, _MAX_COMPARED = 200_000, 4_000_000

Names = Sequence[str]
Result = dict[str, Any]
_Key = tuple[tuple[str | None, bool], ...]  # for each column its text, and whether that is valid


def _refuse_if(*doubts: str | None) -> None:
    for doubt in filter(None, doubts):
        raise TableError(doubt)


def _chosen(table: Table, names: Names) -> list[Column]:
    """By default all columns. A hidden one that the caller names is meant."""
    chosen = list(dict.fromkeys(map(table.column, names))) or table.columns
    _refuse_if(None if names else table.hidden_doubt, *(column.doubt for column in chosen))
    return chosen


def _values(columns: Sequence[Column], rows: Iterable[Batch]) -> Iterator[list[Values]]:
    """Rows to show or write. An ambiguous column is passed on as it was written."""
    return ([c.read(batch, "text" if c.ambiguity() else None) for c in columns] for batch in rows)


def _shown(batches: Iterable[list[Values]]) -> list[list[str | bool | None]]:
    """Numbers are shown as text, since a JSON number is a float to most readers."""

    def show(values: Values, row: int) -> str | bool | None:
        text: str | None = values.texts[code := values.codes[row]].as_py()
        is_boolean = values.kind == "boolean" and values.valid[code]
        return text == "true" if is_boolean else text and clip(text, 200)

    rows = ((b, row) for b in batches for row in range(min(len(b[0].codes), _SHOWN_GROUPS)))
    return [[show(values, row) for values in batch] for batch, row in rows]


def _deliver(table: Table, output: str | None, names: list[str], batches: Batches) -> Result:
    if not output:
        return {}
    _refuse_if(table.source.encoding_doubt)
    table.notes += write(output, names, batches)
    return {"output": output}


def _unparseable(columns: Sequence[Column]) -> list[Result]:
    found = [facts for facts in map(Column.describe, columns) if facts["unparseable"]]
    return [
        {"column": f["name"], "count": f["unparseable"], "examples": f["examples"]} for f in found
    ]


def _passing(table: Table, tests: list[Condition], what: str) -> tuple[Array, Result]:
    """The rows that pass all tests, and an account of those that might but could not be read."""
    verdicts = [table.data.scan(test.verdicts) for test in tests]
    may_pass = reduce(np.logical_and, (passes for passes, _ in verdicts))
    is_long = table.data.on_lines(table.unusual["long_rows"].lines())
    bad = [is_long, *(unparseable & may_pass for _, unparseable in verdicts)]
    if not len(places := np.flatnonzero(rows := reduce(np.logical_or, bad))):
        return may_pass, {"unparseable_rows": 0}
    table.notes.insert(0, f"Rows that could not be read are not in {what}: {len(places)}.")
    examples, shown = [], table.data.only(places[:_SHOWN]).rows()
    for n, (line, row) in zip(places, shown.items(), strict=False):
        column = [None, *(test.column for test in tests)][[each[n] for each in bad].index(True)]
        cause = column and {"column": clip(column.name), "value": clip(row[column.place])}
        examples.append({"line": line, **(cause or {"problem": "too many fields"})})
    return may_pass & ~rows, {"unparseable_rows": len(places), "examples": examples}


def _sums(factors: Sequence[Values], groups: Array, count: int) -> Array:
    """For each group, the Decimal sum of its rows' products. Until then, amounts are integers."""
    scaled = [(*numbers.scaled(values.or_else("0")), values.codes) for values in factors]
    bound = math.prod(int(abs(amounts).max()) + 1 for amounts, _, _ in scaled) * (len(groups) + 1)
    kind, scale = np.int64 if bound < 2**63 else object, sum(int(p.max()) for _, p, _ in scaled)
    products: Any = math.prod(amounts.astype(kind).take(codes) for amounts, _, codes in scaled)
    np.add.at(sums := np.zeros(count, kind), groups, products)
    # A sum is written with the decimal places of its finest term.
    places = sum(own.take(codes) for _, own, codes in scaled)
    np.maximum.at(finest := np.zeros(count, int), groups, places)
    return np.asarray(sums // 10 ** (scale - finest.astype(object)) * Decimal("0.1") ** finest)


def _describe(table: Table, columns: Names = ()) -> Result:
    chosen = list(dict.fromkeys(map(table.column, columns))) or table.columns
    facts = {column: column.describe() for column in chosen}
    sure = [column for column in chosen if not (table.doubts or column.doubt or column.ambiguity())]
    ranged = [column for column in sure if column.kind in CHOICES]
    for batch in table.data:
        for column in ranged:
            values, own = column.read(batch), facts[column]
            ends = pa.array([own[end] for end in ("min", "max") if end in own], "str")
            if len(texts := pa.concat_arrays([ends, values.texts.filter(values.valid)])):
                order = ranks(column.kind, texts)
                own["min"], own["max"] = texts.take([order.argmin(), order.argmax()]).to_pylist()
            if column.kind == "number":
                [more] = _sums([values], np.zeros(len(batch.lines), int), 1)
                own["sum"] = f"{Decimal(own.get('sum', 0)) + more:f}"
    return {"columns": list(facts.values())}


def _groups(keys: list[Column], batch: Batch) -> tuple[Array, list[_Key]]:
    """A number for each row, in the order in which they first come, and the key of each number."""
    labels, groups = [as_keys(column.read(batch)) for column in keys], np.zeros_like(batch.lines)
    for values in labels:
        pairs = pa.array(groups * np.int64(len(values.texts)) + values.codes)
        groups = np.asarray(pairs.dictionary_encode().indices)
    firsts = np.maximum.accumulate(groups).searchsorted(np.arange(groups.max() + 1))
    parts = [list(zip(v.texts.to_pylist(), v.valid.tolist(), strict=True)) for v in labels]
    columns = (map(p.__getitem__, v.codes[firsts]) for p, v in zip(parts, labels, strict=True))
    return groups, list(zip(*columns, strict=True)) or [()]


def _total(table: Table, columns: Names, group_by: Names = (), output: str | None = None) -> Result:
    factors, keys = list(map(table.column, columns)), _chosen(table, group_by) if group_by else []
    _refuse_if(*(column.doubt for column in factors), table.source.encoding_doubt if keys else None)
    for column in factors:
        if column.kind != "empty" and not column.of_kind("number"):
            texts = listed([example["value"] for example in column.examples(column.forms)])
            raise TableError(f"column {clip(column.name)!r} holds no numbers, but {texts}")
    tests = [Condition(column, "not_empty", None, "number") for column in factors]
    is_summed, left_out = _passing(table, tests, "the total")
    known: dict[_Key, int] = {}
    sums, rows = np.full(_MAX_GROUPS, Decimal(0)), np.zeros(_MAX_GROUPS, int)
    for batch, own in table.data.beside(is_summed):
        groups, found = _groups(keys, batch)
        places = np.array([known.setdefault(key, len(known)) for key in found])
        if len(known) > _MAX_GROUPS:
            raise TableError(f"there are more than {_MAX_GROUPS} groups; group by fewer columns")
        groups, amounts = groups[own], (column.read(batch, "number") for column in factors)
        more = _sums([v._replace(codes=v.codes[own]) for v in amounts], groups, len(found))
        np.add.at(sums, places, more)
        np.add.at(rows, places, np.bincount(groups, minlength=len(found)))
    ranked, labels = np.argsort(-sums[: len(known)], kind="stable"), []
    for n, column in enumerate(keys):
        written, valid = [key[n][0] for key in known], np.array([key[n][1] for key in known], bool)
        table.notes += lookalikes(column, list(filter(None, written)))
        labels.append(Values(column.kind, pa.array(written, "str"), valid, ranked))
    counts, totals = rows[ranked].tolist(), [f"{total:f}" for total in sums[ranked]]
    result: Result = {"total": f"{sum(sums[ranked], Decimal(0)):f}", "summed_rows": sum(counts)}
    result["empty_rows"] = len(is_summed) - sum(counts) - left_out["unparseable_rows"]
    result |= left_out
    if keys:
        shown = zip(_shown([labels]), counts, totals, strict=False)
        result["group_count"] = len(ranked)
        result["groups"] = [{"key": key, "rows": n, "total": total} for key, n, total in shown]
        result["left_out"] = {"groups": max(0, len(ranked) - _SHOWN_GROUPS)}
    made = [*labels, values_of("number", counts), values_of("number", totals)]
    names = [*(column.name for column in keys), "rows", "total"]
    return result | _deliver(table, output, names, lambda: [made] if totals else [])


def _first_twins(rows: Grid, keys: list[Column], choice: int, by_value: bool) -> Array:
    """For each row the place of the first row with its key.

    Only a hash of 128 bits is kept of a row. `choice` picks the reading of ambiguous columns.
    """
    hashes = np.zeros((len(rows), 2), np.int64)
    for batch, own in rows.beside(hashes):
        for column in keys:
            values = as_keys(column.read(batch, choice=choice), by_value=by_value)
            for half in (0, 1):
                salted = joined(f"{column.place} {half} ", values.texts.fill_null("")).to_pylist()
                own[:, half] += np.fromiter(map(hash, salted), np.int64).take(values.codes)
    order, firsts = np.lexsort(hashes.T).astype(np.int32), np.empty(len(rows), np.int32)
    is_start = np.any([np.diff(half[order], prepend=0) != 0 for half in hashes.T], axis=0)
    firsts[order] = order[is_start][is_start.cumsum(dtype=np.int32) - 1]
    return firsts


def _duplicates(table: Table, columns: Names = (), output: str | None = None) -> Result:
    keys, written, rows = _chosen(table, columns), _chosen(table, ()) if output else [], table.data
    if len(rows) > _MAX_COMPARED:
        raise TableError(f"duplicates compares {_MAX_COMPARED} rows at most, not {len(rows)}")
    firsts, doubts = _first_twins(rows, keys, 0, not columns), [c.ambiguity() for c in keys]
    if any(doubts) and not np.array_equal(firsts, _first_twins(rows, keys, 1, not columns)):
        _refuse_if(*doubts)
    copies, lines = np.bincount(firsts), rows.scan(lambda batch: batch.lines)
    twins, repeated = np.flatnonzero(copies[firsts] > 1), np.flatnonzero(copies > 1)
    shown = zip(repeated, _shown(_values(keys, rows.only(repeated[:_SHOWN_TWINS]))), strict=False)

    def batches() -> Iterator[list[Values]]:
        for batch, own in rows.only(twins).beside(firsts[twins]):
            facts = [values_of("number", each) for each in (batch.lines, lines[own], copies[own])]
            yield next(_values(written, [batch])) + facts

    names = [*(column.name for column in written), "line", "first_line", "copies"]
    return {
        "rows_with_twin": len(twins),
        "extra_copies": len(twins) - len(repeated),
        "distinct_keys": int(np.count_nonzero(copies)),
        "repeated_keys": len(repeated),
        "examples": [{"line": int(lines[n]), "copies": int(copies[n]), "key": k} for n, k in shown],
        "unparseable": _unparseable(keys),
    } | _deliver(table, output, names, batches)


def _filter(
    table: Table, where: Sequence[Result], columns: Names = (), output: str | None = None
) -> Result:
    tests = [Condition(table.column(w["column"]), w["test"], w.get("value")) for w in where]
    _refuse_if(table.source.encoding_doubt, *(test.column.doubt for test in tests))
    given = json.dumps([w.get("value") for w in where], ensure_ascii=False, default=str)
    is_western = table.source.facts.get("encoding") == "cp1252"
    if is_western and len(given.encode("cp1252", "ignore")) < len(given):
        raise TableError("a value has a letter that cp1252 lacks; set the file's encoding")
    passes, left_out = _passing(table, tests, "the result")
    kept, matches = _chosen(table, columns), table.data.only(passes)
    table.notes += [note for test in tests for note in test.notes()]
    return {
        "matched_rows": len(matches),
        **left_out,
        "columns": [clip(column.name, 200) for column in kept],
        "first_rows": _shown(_values(kept, matches.only(slice(_SHOWN)))),
        "left_out": {"first_rows": max(0, len(matches) - _SHOWN)},
    } | _deliver(table, output, [column.name for column in kept], lambda: _values(kept, matches))


def _convert(table: Table, output: str, columns: Names = ()) -> Result:
    kept = _chosen(table, columns)
    _refuse_if(*(column.ambiguity() for column in kept))
    if unparseable := _unparseable(kept):
        table.notes.append("Unparseable values are written as the text that they were.")
    written = _deliver(table, output, [c.name for c in kept], lambda: _values(kept, table.data))
    return {"unparseable": unparseable} | written


_OPERATIONS: dict[str, Callable[..., Result]] = {
    run.__name__.lstrip("_"): run for run in (_describe, _total, _duplicates, _filter, _convert)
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
    table = Table(open_source(str(INPUTS / file), options))
    if name != "describe":
        _refuse_if(*table.doubts)
    with localcontext(numbers.EXACT):
        result = _OPERATIONS[name](table, **arguments)
    remarks = {"ambiguities": table.ambiguities, "notes": table.notes}
    report = {"operation": name, "input": file, "rows": len(table.data), **result, **remarks}
    print(compact(fitted(report, _LIMIT)))
    del table
    pa.default_memory_pool().release_unused()  # or it would count toward the next cell's memory
