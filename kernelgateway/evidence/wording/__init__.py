"""The gateway's words in a notebook: the evidence sheet, and the notes under and between cells.

They are signed as text, and `verify` does not make them again, so this package may change freely.
It has what differs from `format_1`, and inherits the rest. It sees entries without their bulk: see
`export.without_bulk`. An entry of an earlier release lacks the fields that were added since, so
read those with `get`.
"""

from collections.abc import Iterable

from kernelgateway.evidence.chain import Head, Link
from kernelgateway.evidence.notebook import Part
from kernelgateway.evidence.wording.notes import Notes
from kernelgateway.evidence.wording.sheet import Sheet
from kernelgateway.evidence.wording.timeline import Timeline


def outline(links: Iterable[Link], head: Head, fingerprint: str) -> list[Part]:
    """`fingerprint` is that of the key that will sign the notebook."""
    timeline = Timeline(links)
    return Notes(timeline).parts(Sheet(timeline, head, fingerprint).text())
