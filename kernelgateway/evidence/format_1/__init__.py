"""The sheet and notes of format 1, whose signature covers only the events.

Such a notebook is verified by making its Markdown cells again. So what this package writes must
never change by a character, and it shares no code with the wording of later formats. It serves
only to verify format 1, and to export a record that has had no event since format 1.
"""

from collections.abc import Iterable

from kernelgateway.evidence.chain import Link, Seal
from kernelgateway.evidence.format_1 import notes
from kernelgateway.evidence.format_1.sheet import sheet
from kernelgateway.evidence.format_1.timeline import Cell, Timeline
from kernelgateway.evidence.notebook import Part


def outline(links: Iterable[Link], seal: Seal) -> list[Part]:
    timeline = Timeline(links)

    def markdown(id: str, text: str) -> Part:
        while id in timeline.cells:
            id += "_"
        return Part(id, text)

    parts = [markdown("evidence", sheet(timeline, seal))]
    for part in timeline.parts:
        if isinstance(part, Cell):
            parts.append(Part(part.submitted["event"]["cell"], None))
            parts.append(markdown(f"note-{part.submitted['seq']}", notes.under(part, timeline)))
        else:
            parts.append(markdown(f"note-{part[0]['seq']}", notes.between(part, timeline)))
    return parts
