"""Whether a new input is laid out like the one for which the code was written. No I/O.

A layout is an input's summary without its figures: its format, its columns and their types.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelgateway.evidence.wording.rows import has_other_sheets
from kernelgateway.files import summaries
from kernelgateway.files.summaries import Summary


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
            closest = compare_layouts(others[0], summary)
            for layout in others[1:]:
                if not closest.changes:
                    break
                found = compare_layouts(layout, summary)
                closest = found if len(found.changes) < len(closest.changes) else closest
            yield name, closest


def _top(name: str) -> str:
    return name.partition("/")[0]
