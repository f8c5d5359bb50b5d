"""The sheet and notes of format 1, whose signature covers only the events.

Such a notebook is verified by making its Markdown cells again. So what this package writes must
never change by a character, and it uses no wording from outside. Today's wording, in `../wording`,
extends its three classes: to word something differently, override it there.
"""

from collections.abc import Iterable

from kernelgateway.evidence.chain import Link, Seal, digest
from kernelgateway.evidence.format_1.notes import Notes
from kernelgateway.evidence.format_1.sheet import Sheet
from kernelgateway.evidence.format_1.timeline import Timeline
from kernelgateway.evidence.notebook import Part


def outline(links: Iterable[Link], seal: Seal) -> list[Part]:
    timeline = Timeline(links)
    return Notes(timeline).parts(Sheet(timeline, seal.head, digest(seal.key)).text())
