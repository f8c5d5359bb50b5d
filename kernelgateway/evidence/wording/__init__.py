"""The gateway's words in a notebook: the evidence sheet, and the notes under and between cells.

They are signed as text, and `verify` does not make them again. So `sheet`, `notes`, `timeline` and
`markdown` may change freely. They see entries without their bulk: see `export.without_bulk`. An
entry of an earlier release lacks the fields that were added since, so read those with `get`.
"""

from collections.abc import Iterable

from kernelgateway.evidence.chain import Head, Link
from kernelgateway.evidence.notebook import Part
from kernelgateway.evidence.wording import notes
from kernelgateway.evidence.wording.sheet import sheet
from kernelgateway.evidence.wording.timeline import Cell, Timeline


def outline(links: Iterable[Link], head: Head, fingerprint: str) -> list[Part]:
    """`fingerprint` is that of the key that will sign the notebook."""
    timeline = Timeline(links)
    parts = [_markdown("evidence", sheet(timeline, head, fingerprint), timeline)]
    for part in timeline.parts:
        if isinstance(part, Cell):
            parts.append(Part(part.submitted["event"]["cell"], None))
            first, text = part.submitted, notes.under(part, timeline)
        else:
            first, text = part[0], notes.between(part, timeline)
        parts.append(_markdown(f"note-{first['seq']}", text, timeline))
    return parts


def _markdown(id: str, text: str, timeline: Timeline) -> Part:
    while id in timeline.cells:  # the ids of a notebook's cells must differ
        id += "_"
    return Part(id, text)
