"""Makes pandas report to the ledger of rows. Each watcher looks at a result and changes nothing.

Only what the user's code asks for is reported, and not what seaborn or pandas itself does inside.
"""

import contextlib
import functools
import itertools
import linecache
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

from kernelgateway_ipython.kernel import input_links
from kernelgateway_ipython.kernel.tracebacks import USER_CODE
from kernelgateway_ipython.tracing.rows import (
    EXAMPLES,
    ledger,
    note_read,
    set_trail,
    stacked,
    trail_of,
)

# The functions of pandas through which the user's code may reach a watched one.
_APPLYING = ("apply", "transform", "pipe", "map")
_PIVOTING = ("pivot_table", "crosstab")
_OF_GROUPS = (
    *("__iter__", "agg", "aggregate", "all", "any", "apply", "count", "describe", "first"),
    *("idxmax", "idxmin", "last", "max", "mean", "median", "min", "nunique", "prod", "quantile"),
    *("sem", "size", "std", "sum", "value_counts", "var"),
)
# The functions inside pandas that pick some rows, and the methods whose result stands for all.
_SELECTING = {"take", "_slice", "_getitem_slice", "_get_rows_with_mask", "_reindex_with_indexers"}
_SUMMARISING = {
    *("count", "describe", "max", "mean", "median", "melt", "min", "stack", "sum", "transpose"),
    "unstack",
}
_BAD_LINE = re.compile(r"Skipping (line \d+)|Expected \d+ columns, but found \d+")
_ALREADY_MISSING = {"", "nan", "nat", "none", "<na>"}
_ROWS_FOR_EXAMPLES = 200

# Warnings name the first line outside pandas' folder, so our wrappers claim to be inside it.
_wrappers_file = ""


def watch(pandas: Any) -> None:
    global _wrappers_file
    _wrappers_file = os.path.join(os.path.dirname(pandas.__file__), "kernelgateway_rows.py")
    core = pandas.core
    _pass_trails_on(core.generic.NDFrame)
    _after(core.generic.NDFrame, "_update_inplace", _changed_in_place)
    for name in ("read_csv", "read_table", "read_fwf"):
        _watch_text_files(pandas, name)
    _watch_chunks(pandas.io.parsers.readers.TextFileReader)
    _after(pandas.ExcelFile, "parse", _read_workbook)
    for name in ("read_parquet", "read_feather", "read_json"):
        _after(pandas, name, _read_file)
    for name in ("to_csv", "to_excel", "to_json"):
        _after(core.generic.NDFrame, name, _written)
    for name in ("to_parquet", "to_feather"):
        _after(pandas.DataFrame, name, _written)
    for name in ("to_numeric", "to_datetime", "to_timedelta"):
        _after(pandas, name, _converted)
    _after(pandas.Series, "map", _mapped)
    merge = core.reshape.merge._MergeOperation
    _after(merge, "_get_join_info", lambda info, join: setattr(join, "_indexers", info[1:]))
    _after(merge, "get_result", _joined)
    groups = core.groupby
    for kind in (groups.GroupBy, groups.DataFrameGroupBy, groups.SeriesGroupBy):
        for name in _OF_GROUPS:
            if name in vars(kind) or (name == "__iter__" and kind is groups.GroupBy):
                _after(kind, name, _grouped)


def _replace(owner: Any, name: str, wrapper: Any) -> None:
    wrapper.__code__ = wrapper.__code__.replace(co_filename=_wrappers_file)
    functools.update_wrapper(wrapper, getattr(owner, name))
    if not isinstance(owner, type):
        wrapper.__module__ = owner.__name__  # where pickle looks for it
    setattr(owner, name, wrapper)


def _after(owner: Any, name: str, watcher: Callable[..., None]) -> None:
    """`watcher` gets each call's result, and then its arguments."""
    original = getattr(owner, name)

    def watched(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        try:
            watcher(result, *arguments, **options)
        except Exception:  # an odd table must not fail the cell
            ledger.is_complete = False
        return result

    _replace(owner, name, watched)


def _caller(through: Collection[str] = ()) -> FrameType | None:
    """The user's frame, if it called the watched function itself or `through` one of these."""
    folder, between = os.path.dirname(_wrappers_file) + os.sep, set()
    frame: FrameType | None = sys._getframe(1)
    while frame and (file := frame.f_code.co_filename).startswith((folder, __file__)):
        if file not in (__file__, _wrappers_file):
            between.add(frame.f_code.co_name)
        frame = frame.f_back
    is_users = frame and frame.f_code.co_filename.startswith(USER_CODE)
    return frame if is_users and (not between or not between.isdisjoint(through)) else None


def _says(frame: FrameType, text: str) -> bool:
    """Whether the lines of the running call, or the rest of its method chain, have this text."""
    code = frame.f_code
    first, last, _, _ = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    lines = linecache.getlines(code.co_filename)
    chain = itertools.takewhile(lambda line: line.lstrip().startswith("."), lines[last or 0 :])
    return any(text in line for line in (*lines[(first or 1) - 1 : last], *chain))


def _pass_trails_on(table_class: Any) -> None:
    """pandas calls `__finalize__` on each new table, with the table that it was made from."""
    original = table_class.__finalize__

    def finalize(self: Any, other: Any, method: str | None = None, **options: Any) -> Any:
        if isinstance(other, table_class):
            if trail := trail_of(other):
                _inherit(self, other, trail, method)
        elif method == "concat":
            _inherit_from_parts(self, list(getattr(other, "input_objs", None) or other.objs))
        return original(self, other, method, **options)

    _replace(table_class, "__finalize__", finalize)


def _inherit(table: Any, parent: Any, trail: Any, method: str | None) -> None:
    before, after = len(parent), len(table)
    if before == after or method in _SUMMARISING:
        set_trail(table, trail)
    elif after < before and sys._getframe(2).f_code.co_name in _SELECTING:
        set_trail(table, [origin.changed(before, after) for origin in trail])


def _inherit_from_parts(table: Any, parts: list[Any]) -> None:
    if len(table) == sum(map(len, parts)):
        set_trail(table, stacked(origin for part in parts for origin in trail_of(part)))
    elif len(table) == len(parts[0]):  # side by side
        set_trail(table, trail_of(parts[0]))


def _changed_in_place(_: None, table: Any, result: Any, *more: Any, **options: Any) -> None:
    set_trail(table, trail_of(result))


def _path(file: object) -> str | None:
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    if not isinstance(name, str | os.PathLike) or not os.path.isfile(name):
        return None
    return input_links.followed(os.path.abspath(name))


def _note_read(table: Any, file: object, caller: FrameType | None) -> None:
    if caller and hasattr(table, "ndim") and (path := _path(file)):
        note_read(table, path, caller.f_lineno)


def _read_file(table: Any, *arguments: Any, **options: Any) -> None:
    file = arguments[0] if arguments else options.get("path", options.get("path_or_buf"))
    _note_read(table, file, _caller())


def _read_workbook(result: Any, workbook: Any, *_: Any, **__: Any) -> None:
    caller = _caller(through=["read_excel"])
    for table in result.values() if isinstance(result, dict) else [result]:
        _note_read(table, vars(workbook).get("_io"), caller)


def _watch_text_files(pandas: Any, name: str) -> None:
    """pandas does not count the lines that it skips. It is asked to warn of them, out of sight."""
    original = getattr(pandas, name)

    def read_text(*arguments: Any, **options: Any) -> Any:
        file = arguments[0] if arguments else options.get("filepath_or_buffer")
        if skips := options.get("on_bad_lines") == "skip":
            options["on_bad_lines"] = "warn"
        with _hidden_bad_lines(skips) as skipped:
            result = original(*arguments, **options)
        if hasattr(type(result), "get_chunk"):
            result._kernelgateway_reads = file, skips
        _note_text(result, file, skipped, _caller())
        return result

    _replace(pandas, name, read_text)


def _watch_chunks(reader_class: Any) -> None:
    original = reader_class.read

    def read(self: Any, nrows: int | None = None) -> Any:
        file, skips = vars(self).get("_kernelgateway_reads", (None, False))
        with _hidden_bad_lines(skips) as skipped:
            table = original(self, nrows)
        _note_text(table, file, skipped, _caller(through=["get_chunk"]))
        return table

    _replace(reader_class, "read", read)


@contextlib.contextmanager
def _hidden_bad_lines(skips: bool) -> Iterator[list[str]]:
    """Afterwards the list has an item for each bad line. Other warnings are passed on."""
    skipped: list[str] = []
    if not skips:
        yield skipped
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield skipped
    for each in caught:
        skipped += (found := _BAD_LINE.findall(str(each.message)))
        if not found:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def _note_text(table: Any, file: object, skipped: list[str], caller: FrameType | None) -> None:
    _note_read(table, file, caller)
    if skipped and caller:
        lines = len(skipped) + (len(table) if hasattr(table, "ndim") else 0)
        examples = filter(None, skipped[:EXAMPLES])
        ledger.note("skipped", caller.f_lineno, _path(file) or "", lines, len(skipped), examples)


def _written(_: object, table: Any, *arguments: Any, **options: Any) -> None:
    names = ("path_or_buf", "excel_writer", "path")
    file = arguments[0] if arguments else next((options[n] for n in names if n in options), None)
    if handles := getattr(file, "_handles", None):  # an ExcelWriter
        file = handles.handle
    if _caller() and (path := _path(file)):
        sheet = options.get("sheet_name", "")
        ledger.note_written(path, sheet, table, appends="a" in options.get("mode", ""))


def _converted(result: Any, *arguments: Any, **options: Any) -> None:
    if options.get("errors", arguments[1] if arguments[1:] else None) == "coerce":
        given = arguments[0] if arguments else options["arg"]
        _note_blanked(given, result, _APPLYING)


def _mapped(result: Any, given: Any, *arguments: Any, **options: Any) -> None:
    mapping = arguments[0] if arguments else options.get("func", options.get("arg"))
    if isinstance(mapping, Mapping | sys.modules["pandas"].Series):
        _note_blanked(given, result, (), mapping)


def _note_blanked(given: Any, result: Any, through: Collection[str], mapping: Any = None) -> None:
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    is_missing = numpy.atleast_1d(pandas.isna(result))
    if not is_missing.any() or getattr(given, "ndim", 1) > 1 or not (caller := _caller(through)):
        return
    if not isinstance(given, pandas.Series):
        given = pandas.Series(given if pandas.api.types.is_list_like(given) else [given])
    if not (is_lost := is_missing & pandas.notna(given.array)).any():
        return
    lost = given[is_lost]
    if mapping is None:
        lost = lost[~lost.astype(str).str.strip().str.lower().isin(_ALREADY_MISSING)]
    else:
        lost = lost[~lost.isin(list(mapping.keys()))]
    if len(lost):
        name = "" if given.name is None else given.name
        is_news = mapping is None or not _says(caller, ".fillna(")
        examples = _examples(lost.array[:_ROWS_FOR_EXAMPLES])
        ledger.note("blanked", caller.f_lineno, name, 0, len(lost), examples, is_news=is_news)


def _examples(*columns: Any) -> list[str]:
    """A few different rows of these columns."""
    found: dict[str, None] = {}
    for row in zip(*columns, strict=True):
        found[", ".join(map(str, row))] = None
        if len(found) == EXAMPLES:
            break
    return list(found)


def _grouped(result: Any, groups: Any, *_: Any, **__: Any) -> None:
    if not (caller := _caller(_PIVOTING)):
        return
    grouper = vars(groups).get("_grouper") or groups.grouper
    ids = grouper.ids if hasattr(grouper, "ids") else grouper.group_info[0]
    rows = len(groups.obj)
    if left_out := rows - int((ids >= 0).sum()):
        keys = ", ".join(str(name) for name in grouper.names if name is not None)
        is_news = not _says(caller, "dropna=True")
        ledger.note("ungrouped", caller.f_lineno, keys, rows, left_out, is_news=is_news)
    if hasattr(result, "ndim"):
        trail = trail_of(groups.obj)
        set_trail(result, [origin.changed(rows, rows - left_out) for origin in trail])


class _Side:
    """One table of a join. `uses` says how often each of its rows is in the result."""

    def __init__(self, table: Any, indexer: Any, keys: list[Any]) -> None:
        numpy = sys.modules["numpy"]
        self.table, self.rows, self._keys = table, len(table), keys
        self.indexer = numpy.arange(self.rows) if indexer is None else indexer
        self.uses = numpy.bincount(self.indexer + 1, minlength=self.rows + 1)[1:]
        self.matched, self.total = int(numpy.count_nonzero(self.uses)), int(self.uses.sum())
        self.repeats = self.total > self.matched

    def examples(self, chosen: Any) -> list[str]:
        places = chosen.nonzero()[0][:_ROWS_FOR_EXAMPLES]
        return _examples(*(key[places] for key in self._keys or [self.table.index]))


def _joined(result: Any, join: Any) -> None:
    indexers = vars(join).pop("_indexers")
    if join.how not in ("inner", "left", "right", "outer") or "Cross" in type(join).__name__:
        return
    if not (caller := _caller(["merge", "join"])):
        return
    left = _Side(join.left, indexers[0], join.left_join_keys)
    right = _Side(join.right, indexers[1], join.right_join_keys)
    # `main` has the rows that are analysed, and `lookup` adds columns to them.
    is_left_a_lookup = left.repeats and left.rows < right.rows and _mostly_repeats(left)
    swapped = join.how == "right" or (join.how != "left" and is_left_a_lookup)
    main, lookup = (right, left) if swapped else (left, right)
    names = [key for key in join.left_on if isinstance(key, str)]
    keys, line = ", ".join(names) or "the index", caller.f_lineno

    # In a join of one to one, a second table with amounts of its own is no mere lookup.
    is_peer = not (main.repeats or lookup.repeats) and _has_amounts(lookup.table, names)
    for side in (main, lookup) if is_peer and join.how == "inner" else (main,):
        if unmatched := side.rows - side.matched:
            kind = "unmatched_left" if side is left else "unmatched_right"
            ledger.note(kind, line, keys, side.rows, unmatched, side.examples(side.uses == 0))
    if main.repeats:
        # Orders that are joined to their lines repeat as a rule, and each line comes once.
        is_one_to_many = not lookup.repeats and _mostly_repeats(main)
        is_news = not (is_one_to_many or _says(caller, "validate="))
        added, examples = main.total - main.matched, main.examples(main.uses > 1)
        ledger.note("multiplied", line, keys, main.matched, added, examples, is_news=is_news)

    trail = [
        origin.changed(main.rows, main.matched).changed(main.matched, main.total)
        for origin in trail_of(main.table)
    ]
    files = {origin.file for origin in trail}
    others = [origin for origin in trail_of(lookup.table) if origin.file not in files]
    set_trail(result, trail + [origin.changed(lookup.rows, lookup.matched) for origin in others])


def _mostly_repeats(side: _Side) -> bool:
    return bool((side.uses > 1).sum() * 2 > side.matched)


def _has_amounts(table: Any, keys: list[str]) -> bool:
    return any(dtype.kind in "iuf" and name not in keys for name, dtype in table.dtypes.items())
