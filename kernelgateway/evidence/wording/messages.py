"""The user's questions and the model's answers in a notebook, with each figure's verdict."""

from collections import Counter
from collections.abc import Iterator

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording.timeline import Timeline
from kernelgateway.wording.figures import LIMITS, VERDICTS, is_founded
from kernelgateway.wording.markdown import code, count, moment, quotation, some

_ON_THE_SHEET = 10


def message(link: Link, timeline: Timeline) -> str:
    event = link["event"]
    who = "The user wrote" if event["role"] == "user" else "The model answered"
    headline = f"**{who}** · {moment(link['time'])} · as {code(event['caller'])} reports it"
    by_origin: dict[str, list[str]] = {}
    for figure in sorted(event["figures"], key=lambda figure: is_founded(figure["verdict"])):
        by_origin.setdefault(_origin(figure, timeline), []).append(code(figure["text"]))
    lines = [f"- {', '.join(texts)}: {origin}." for origin, texts in by_origin.items()]
    return "\n\n".join(filter(None, [headline, quotation(event["text"]), "\n".join(lines)]))


def on_the_sheet(timeline: Timeline) -> Iterator[str]:
    figures = [each for event in timeline.events("message_added") for each in event["figures"]]
    if not figures:
        yield "**Not shown.** No answer with a figure is on the record."
    elif doubtful := [figure for figure in figures if not is_founded(figure["verdict"])]:
        yield f"**No.** {len(doubtful):,} of {count(len(figures), 'figure')} did not. {LIMITS}"
        lines = [f"{code(figure['text'])}: {_origin(figure, timeline)}." for figure in doubtful]
        yield "- " + some(list(dict.fromkeys(lines)), _ON_THE_SHEET, "\n- ")
    else:
        tally = Counter(figure["verdict"] for figure in figures)
        given = f", and {tally['given']:,} came from the user" if tally["given"] else ""
        yield f"**Yes.** Cells computed {count(tally['computed'], 'figure')}{given}. {LIMITS}"


def _origin(figure: Json, timeline: Timeline) -> str:
    cell = timeline.cells.get(figure["cell"])
    words = VERDICTS[figure["verdict"]].format(cell=cell and cell.number)
    return words if is_founded(figure["verdict"]) else f"**{words}**"
