"""Whether new data is laid out like that for which the code was written. No I/O.

An input's layout is its summary without its figures: its format, its columns and their types.
That of a query's result is its columns and their types.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelgateway.evidence.wording.rows import has_other_sheets
from kernelgateway.files import summaries
from kernelgateway.files.summaries import Summary
from kernelgateway.results import QueryLayout


@dataclass
class Layouts:
    """What a job expects of each input, and of its queries' results in their order."""

    inputs: dict[str, Summary | None] = field(default_factory=dict)
    queries: list[QueryLayout] = field(default_factory=list)


@dataclass(frozen=True)
class LayoutComparison:
    """Each of `changes` can make the same code wrong. `gaps` say what was not compared."""

    changes: list[str]
    gaps: list[str]


def layout_of(summary: Summary | None) -> Summary | None:
    """Of the table's values it keeps only the examples of those that cannot be read."""
    if summary is None or "error" in summary:
        return summary and {"error": summary["error"]}
    columns = [
        {fact: value for fact, value in column.items() if fact not in ("numbers", "empty")}
        for column in summary["columns"]
    ]
    return {fact: summary[fact] for fact in summary if fact not in ("read", "notes")} | {
        "rows": min(summary["rows"], 1),
        "columns": columns,
        "ambiguities": ["" for _ in summary.get("ambiguities", ())],
    }


def compare_layouts(old: Summary | None, new: Summary | None) -> LayoutComparison:
    found = summaries.changes(old, new)
    # What is said even of an unchanged file is a limit of the comparison.
    always = summaries.changes(old, old)
    gaps = [sentence for sentence in found if sentence in always]
    if has_other_sheets(old) or has_other_sheets(new):
        gaps.append("Only one sheet of the workbook was compared.")
    return LayoutComparison([sentence for sentence in found if sentence not in always], gaps)


def compare_inputs(
    expected: Mapping[str, Summary | None], given: Mapping[str, Summary | None]
) -> Iterator[tuple[str, LayoutComparison]]:
    """By each input's name. A folder may have other files, if each is like one that it had."""
    given_tops = {_top(name) for name in given}
    for top in dict.fromkeys(map(_top, expected)):
        if top not in given_tops:
            yield top, LayoutComparison(["It is missing. Give it with --input."], [])
    for name, summary in given.items():
        if name in expected:
            yield name, compare_layouts(expected[name], summary)
        elif others := [expected[other] for other in expected if _top(other) == _top(name)]:
            # Most files of a folder have one layout, which is then compared only once.
            distinct = {repr(layout): layout for layout in others}.values()
            found = (compare_layouts(layout, summary) for layout in distinct)
            yield name, min(found, key=lambda comparison: len(comparison.changes))


def compare_queries(
    expected: Sequence[QueryLayout], given: Sequence[QueryLayout]
) -> dict[str, list[str]]:
    """The changes in each source's results, by the name under which a cell has the source.

    A query's text may hold a parameter, so results are paired by their order. If a source was asked
    more or less often, each of its results must be like one that it gave.
    """
    changes: dict[str, list[str]] = {}
    for source in dict.fromkeys(query.source for query in expected):
        old, new = ([q for q in side if q.source == source] for side in (expected, given))
        for number, query in enumerate(new):
            candidates = [old[number]] if len(old) == len(new) else old
            found = min((_query_changes(each, query) for each in candidates), key=len)
            for sentence in found:
                changes.setdefault(f"sources.{source}", []).append(
                    f"Query {number + 1}: {sentence}"
                )
    return changes


def _query_changes(old: QueryLayout, new: QueryLayout) -> list[str]:
    was, now = (list(zip(query.columns, query.types, strict=False)) for query in (old, new))
    found = summaries.name_changes(old.columns, new.columns)
    for name, kind in now:
        if name in old.columns and (name, kind) not in was:
            found.append(f"Column {name!r} changed from {dict(was).get(name)} to {kind}.")
    return found or ([] if was == now else ["Columns that share a name have changed."])


def _top(name: str) -> str:
    return name.partition("/")[0]
