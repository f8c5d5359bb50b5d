"""The one loop that runs recorded cells again, for a replay, a fork, a recovery and a proof.

Each cell gets its recorded seed, clock and replies, and is compared with its recorded result. Where
it runs, and what the other steps mean, is for the caller to say.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgateway.conversation.cell import Rerun
from kernelgateway.conversation.rerun.comparison import Comparison
from kernelgateway.conversation.rerun.originals import Locate, Original
from kernelgateway.conversation.rerun.steps import RecordedCell, Step, cells_of, steps_of
from kernelgateway.errors import Invalid, TooLarge, Unavailable
from kernelgateway.events import CallFinished, CallStarted, CellFinished, CellSubmitted
from kernelgateway.evidence.chain import Entry
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.record.record import Record

Load = Callable[[RecordedCell], Awaitable[RecordedCell]]


@dataclass(frozen=True)
class Recording:
    """With `load`, the cells of `steps` lack their outputs, and maybe more, until it is called."""

    steps: Sequence[Step]
    locate: Locate
    load: Load | None = None
    # Cells make real calls to the broker.
    is_live: bool = False
    # Cells run on new data, so they must not take today for the recorded day.
    has_new_data: bool = False
    # As `Blobs.pinned`, if the located files are in a cache.
    pinned: Callable[..., AbstractContextManager[None]] = lambda *hashes: nullcontext()


@dataclass(frozen=True)
class Compared:
    """`again` is None if the cell was refused."""

    original: RecordedCell
    again: CellFinished | None
    comparison: Comparison


async def run_again(
    recording: Recording,
    run: Callable[[RecordedCell, Rerun], Awaitable[RecordedCell]],
    locate_new: Locate,
    is_wanted: Callable[[RecordedCell], bool] = lambda cell: cell.repeatable,
) -> AsyncIterator[Step | Compared]:
    """Gives `Compared` for each wanted cell, and every other step as it is.

    `run` gives the cell with its new result, whose files `locate_new` finds.
    """
    seed = None
    for step in recording.steps:
        if isinstance(step, RecordedCell) and step.seed is not None:
            seed = step.seed
        if not (isinstance(step, RecordedCell) and is_wanted(step)):
            yield step
            continue
        cell = await recording.load(step) if recording.load else step
        original = Original(cell, recording.locate, is_live=recording.is_live)
        rerun = Rerun(
            seed,
            replies=None if recording.is_live else original.reply,
            clock=() if recording.is_live or recording.has_new_data else cell.clock,
        )
        try:
            with recording.pinned(*_hashes_of(cell)):
                again = await run(cell, rerun)
        except (Invalid, TooLarge) as refusal:
            detail = f"It did not run. {refusal.message}"
            yield Compared(cell, None, Comparison("different", detail, new_failure=True))
            continue
        if again.started:  # otherwise today's policy denied it, and the seed waits
            seed = None
        with recording.pinned(*_hashes_of(cell), *_hashes_of(again)):
            comparison = await asyncio.to_thread(original.compare, again, locate_new)
        yield Compared(cell, again.finished, comparison)


def _hashes_of(cell: RecordedCell) -> list[str]:
    events = filter(None, (cell.finished, *(call for _, call in cell.calls)))
    return [file.sha256 for event in events for file in files_of(event)]


async def read_recording(record: Record, conversation: str) -> tuple[list[Entry], Recording]:
    """From a gateway's record. Only one cell's code, outputs and replies are in memory at once."""
    entries = await record.entries_without_bulk(conversation)
    signed = defaultdict[str, set[str]](set)
    for entry in entries:
        if isinstance(entry.event, CellSubmitted | CallStarted | CallFinished | CellFinished):
            signed[entry.event.cell].add(entry.hash)

    async def load(cell: RecordedCell) -> RecordedCell:
        id = cell.submitted.cell
        found = [entry for entry in await record.cell(conversation, id) if entry.hash in signed[id]]
        if len(found) != len(signed[id]):
            message = f"The record of cell {cell.number} changed while it was read."
            raise Unavailable("record_altered", message)
        [whole] = cells_of(steps_of(found))
        return replace(cell, submitted=whole.submitted, calls=whole.calls, finished=whole.finished)

    steps = await asyncio.to_thread(steps_of, entries)
    return entries, Recording(steps, record.blobs.locate, load, pinned=record.blobs.pinned)


def set_outputs_aside(steps: Sequence[Step], folder: Path) -> Load:
    """Moves the outputs of a notebook's cells to files, and gives the `load` for them. Blocks."""
    for cell in cells_of(steps):
        if finished := cell.finished:
            bulk = {"outputs": finished.outputs, "cleared": finished.cleared}
            (folder / f"{cell.number}.json").write_text(json.dumps(bulk))
            # In place, since the notebook's entries hold the same event.
            finished.outputs, finished.cleared, finished.text, finished.table = [], [], "", None

    async def load(cell: RecordedCell) -> RecordedCell:
        assert cell.finished
        bulk = json.loads(await asyncio.to_thread((folder / f"{cell.number}.json").read_text))
        return replace(cell, finished=cell.finished.model_copy(update=bulk))

    return load
