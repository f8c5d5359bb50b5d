"""The chat's own words on the record, and the check of the figures in them and in documents."""

import asyncio
from collections.abc import Sequence

from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import TooLarge
from kernelgateway.events import CellFinished, CellSubmitted, MessageAdded, Speaker
from kernelgateway.evidence.figures import documents
from kernelgateway.evidence.figures.prose import Figure, figures_in
from kernelgateway.evidence.figures.verdicts import Search
from kernelgateway.outputs.characters import inert
from kernelgateway.outputs.redaction import Redactor
from kernelgateway.results import CheckedFigure, Notice

MOST_FIGURES = 5000


async def add(workspace: Workspace, caller: str, role: Speaker, text: str) -> list[CheckedFigure]:
    """Call it within a turn, so that the verdicts rest on just the events before the message."""
    await workspace.services.quotas.check_code(workspace.owner, len(text))
    redactor = Redactor(workspace.profile.redact, workspace.secrets)
    text = await asyncio.to_thread(lambda: redactor.redact(inert(text)))
    figures = await asyncio.to_thread(figures_in, text) if role == "assistant" else []
    if len(figures) > MOST_FIGURES:
        raise TooLarge("message_too_large", f"An answer may have {MOST_FIGURES:,} figures.")
    checked = (await _search(workspace, figures)).checked() if figures else []
    await workspace.journal.write(
        MessageAdded(caller=caller, role=role, text=text, figures=checked)
    )
    return checked


async def typed_figures(
    workspace: Workspace, submitted: CellSubmitted, finished: CellFinished
) -> list[Notice]:
    """For a cell that is on the record, and whose result is not yet."""
    saved = [file.name for file in finished.files]
    if submitted.operation or finished.stopped or not documents.writes_text(submitted.code, saved):
        return []
    if not (figures := await asyncio.to_thread(documents.typed_figures, submitted.code)):
        return []
    search = await _search(workspace, figures)
    await asyncio.to_thread(search.add, finished.model_dump())
    return documents.notices(search)


async def _search(workspace: Workspace, figures: Sequence[Figure]) -> Search:
    search = Search(figures)
    await workspace.services.record.visit_events(workspace.owner.conversation, search.add)
    return search
