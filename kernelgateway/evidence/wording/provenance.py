"""What a notebook says of where files came from, and of reasons to doubt them."""

import itertools
from collections.abc import Iterable, Iterator

from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording.timeline import Timeline
from kernelgateway.wording.markdown import code, some

_UNDER_A_CELL = 20
_SOURCE_CELLS = 50
_ON_THE_SHEET = 6


def used(finished: Json) -> Iterator[str]:
    """What a cell that ran opened, read and wrote."""
    if names := _names(finished["opened"]):
        if finished.get("saw_all_opens"):
            yield f"Opened {names}, as the supervisor saw."
        else:
            yield f"Opened {names}, by the sandbox's own report, which may lack some."
    report = finished.get("used") or {}
    stayed = finished.get("defined") is not None
    lists = {
        "read": [*report.get("read", ()), *report.get("files_read", ())],
        "bound": finished.get("defined") or [],
        "changed or may have changed": report.get("changed", []) if stayed else [],
        "wrote": report.get("files_written", []),
    }
    if parts := [f"{verb} {_names(names)}" for verb, names in lists.items() if names]:
        more = "" if report.get("complete") else " The report is not complete."
        yield f"By the sandbox's own report, it {'; '.join(parts)}.{more}"


def sources_of(cell: Cell, timeline: Timeline) -> Iterator[str]:
    """Where a cell's output and files came from."""
    lineage = timeline.lineage
    if timeline.made_after_failure(cell) and cell.result["files"]:
        yield f"**Made after the new failure in cell {timeline.first_failure}.** Do not rely on it."
    if (sources := lineage.of_cell.get(cell.number)) is None:
        return
    if sources.cell_count == 1 and not (sources.input_bits or cell.result["files"]):
        return  # it rests on nothing but its own code
    inputs = sorted(lineage.inputs(sources), key=lambda added: not lineage.is_replaced(added))
    versions = [
        f"{code(added['name'])} (SHA-256 {code(added['sha256'][:12])}…"
        f"{', **since replaced**' if lineage.is_replaced(added) else ''})"
        for added in inputs[:_UNDER_A_CELL]
    ]
    queries = [
        f"cell {number}'s query of {_names(sorted(names))}"
        for number, names in timeline.queried.items()
        if sources.cell_bits >> number & 1
    ]
    cells = _cells(sources.cells, sources.cell_count, _SOURCE_CELLS)
    named = some(versions, len(versions), total=len(inputs)) or "no input"
    gaps = " There may be more, since a report is missing or not complete."
    yield (
        f"Sources, by the sandbox's own report: {some([cells, *queries], _UNDER_A_CELL)}, and "
        f"{named}.{gaps if sources.has_gaps else ''}"
    )


def warnings(timeline: Timeline) -> Iterator[str]:
    """The sheet's warnings about the files that /outputs holds at the end."""
    makers = timeline.makers
    if timeline.first_failure:
        suspect = [name for name, cell in makers.items() if timeline.made_after_failure(cell)]
        files = f" Do not rely on what was made after it: {_names(suspect)}." if suspect else ""
        yield f"**Cell {timeline.first_failure} is a new failure.**{files}"

    lineage = timeline.lineage
    replaced = {cell.number: lineage.replaced_inputs(cell.number) for cell in makers.values()}
    outdated = [
        f"{code(name)} (from {_names(replaced[cell.number], _ON_THE_SHEET)})"
        for name, cell in makers.items()
        if replaced[cell.number]
    ]
    if outdated:
        yield f"**Made from an input that was since replaced**: {some(outdated, _ON_THE_SHEET)}."


def who_saw_opens(timeline: Timeline) -> str:
    if not timeline.unwatched:
        return "Openings were seen by the supervisor, out of any cell's reach."
    cells = _cells(timeline.unwatched, len(timeline.unwatched), _ON_THE_SHEET)
    return (
        f"The supervisor **could not see all openings** in {cells}: there the sandbox's own report "
        "stands, which lacks those by pyarrow, DuckDB and other native code."
    )


def _names(names: Iterable[str], most: int = _UNDER_A_CELL) -> str:
    return some([code(name) for name in names], most)


def _cells(numbers: Iterable[int], total: int, most: int) -> str:
    first = [str(number) for number in itertools.islice(numbers, most)]
    return f"cell{'s' if total > 1 else ''} {some(first, most, total=total)}"
