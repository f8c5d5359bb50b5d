"""Leads from one figure back to its cells, their changes to rows, and their inputs. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelgateway.errors import Invalid
from kernelgateway.events import Rows
from kernelgateway.evidence.figures.prose import Figure, figures_in
from kernelgateway.evidence.figures.verdicts import Search
from kernelgateway.evidence.notebook import Json
from kernelgateway.results import Verdict
from kernelgateway.wording import rows as words
from kernelgateway.wording.figures import LIMITS, VERDICTS
from kernelgateway.wording.markdown import some

_OTHER_CELLS = 20


@dataclass(frozen=True)
class Trace:
    """`cells` showed the figure, or typed it. The rest is about the first of them.

    `steps` has each cell that it depends on, with sentences on that cell's queries and rows.
    `inputs` are `input_added` events, and `replaced` the hashes of those that are out of date.
    """

    figure: str
    verdict: Verdict
    cells: list[int]
    steps: dict[int, list[str]]
    inputs: list[Json]
    replaced: set[str]
    has_gaps: bool

    def lines(self) -> Iterator[str]:
        verdict = VERDICTS[self.verdict].format(cell=next(iter(self.cells), None))
        yield f"{self.figure} is {verdict}."
        if others := [str(number) for number in self.cells[1:]]:
            yield f"It also stands in cell{'s' if others[1:] else ''} {some(others, _OTHER_CELLS)}."
        for number, sentences in self.steps.items():
            yield f"Cell {number}"
            yield from (f"  {sentence}" for sentence in sentences)
        for added in self.inputs:
            replaced = ", since replaced" if added["sha256"] in self.replaced else ""
            yield f"Input {added['name']!r}, SHA-256 {added['sha256']}{replaced}"
        if self.steps:
            gaps = " Some report is missing or was cut, so there may be more."
            yield f"Cells and rows are the sandbox's own report.{gaps if self.has_gaps else ''}"
        yield LIMITS


def one_figure(text: str) -> Figure:
    # With a sign of currency, a number that could be a year counts too.
    found = figures_in(text) or figures_in(f"${text.strip()}")
    if len(found) != 1:
        raise Invalid("bad_figure", f"{text!r} is not one figure, such as 180,667.75 or 23.9%.")
    return found[0]


def trace(text: str, events: Iterable[Json]) -> Trace:
    search = Search([one_figure(text)])
    sentences: dict[str, list[str]] = {}  # by each cell's id, in the cells' order
    for event in events:
        search.add(event)
        if event["type"] == "cell_submitted" or event.get("cell") in sentences:
            sentences.setdefault(event["cell"], []).extend(_sentences(event))
    [(verdict, first)] = search.verdicts()
    cells, lineage = search.places[0].get(verdict, []), search.lineage
    if verdict == "typed" or first is None or first not in lineage.of_cell:
        return Trace(text, verdict, cells, {}, [], set(), has_gaps=False)
    sources, by_number = lineage.of_cell[first], dict(enumerate(sentences.values(), 1))
    inputs = lineage.inputs(sources)
    replaced = {added["sha256"] for added in inputs if lineage.is_replaced(added)}
    steps = {number: by_number[number] for number in sources.cells}
    return Trace(text, verdict, cells, steps, inputs, replaced, sources.has_gaps)


def _sentences(event: Json) -> Iterator[str]:
    if event["type"] == "call_started" and event.get("query"):
        yield f"Queried the source {event['target']!r}: {' '.join(event['query'].split())}"
    elif event["type"] == "call_started":
        yield f"Asked the broker for {event['kind']} {event['target']!r}."
    if event["type"] == "cell_finished" and event.get("rows"):
        rows = Rows.model_validate(event["rows"])
        yield from (words.sentence(fact, repr) for fact in rows.facts)
        if rows.tables:
            yield f"Rows of its tables: {', '.join(words.lengths(rows, str))}."
