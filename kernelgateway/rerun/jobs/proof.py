"""Proves a job: runs it as the one cell of a new conversation, and compares the file."""

from dataclasses import dataclass, field, replace
from typing import Literal

from kernelgateway.conversation.rerun.loop import Compared, Recording
from kernelgateway.conversation.rerun.originals import Locate
from kernelgateway.conversation.rerun.steps import cells_of
from kernelgateway.events import CellSubmitted, StoredFile
from kernelgateway.files.equivalence import STAMPED_SUFFIXES
from kernelgateway.rerun.jobs.selection import Job, Selection
from kernelgateway.rerun.jobs.text import script
from kernelgateway.rerun.layouts import Layouts, layout_of
from kernelgateway.rerun.replayer import Replayer


@dataclass(frozen=True)
class Proof:
    """`detail` may quote the job's error. It ran in `conversation`, and met these `layouts`."""

    verdict: Literal["same", "equivalent", "different", "denied", "interrupted"]
    detail: str = ""
    layouts: Layouts = field(default_factory=Layouts)
    conversation: str | None = None

    @property
    def holds(self) -> bool:
        return self.verdict in ("same", "equivalent")


def recording_of(job: Job, selection: Selection, locate: Locate, timeout: float) -> Recording:
    """As if the job had been one recorded cell, which made only the file."""
    cells, maker = [piece.cell for piece in job.pieces], selection.maker
    seeds = [cell.seed for cell in cells_of(selection.steps) if cell.seed is not None]
    environments = [cell.submitted.environment for cell in cells if cell.submitted.environment]
    # It has no findings, since an approval was for a cell's exact code and does not carry over.
    submitted = CellSubmitted(
        cell=maker.submitted.cell,
        caller=maker.submitted.caller,
        model=None,
        code=script(job.cells),
        timeout=timeout,
        environment=environments[-1] if environments else None,
    )
    clock = [reading for piece in job.pieces for reading in piece.finished.clock]
    assert maker.finished
    whole = replace(
        maker,
        submitted=submitted,
        seed=seeds[-1] if seeds else None,
        calls=[call for cell in cells for call in cell.calls],
        finished=maker.finished.model_copy(update={"files": [selection.file], "clock": clock}),
    )
    return Recording([*job.inputs, whole], locate)


async def prove(replayer: Replayer, file: StoredFile) -> Proof:
    """The replayer has a recording from `recording_of`."""
    layouts = Layouts()
    async for outcome in replace(replayer, is_proof=True).play():
        if isinstance(outcome, Compared):
            proof = _judge(outcome, file, replayer.recording.locate)
            layouts.queries = outcome.again.queries if outcome.again else []
        else:
            layouts.inputs[outcome.input.name] = layout_of(outcome.input.summary)
    return replace(proof, layouts=layouts, conversation=replayer.conversation.id)


def _judge(compared: Compared, recorded: StoredFile, locate: Locate) -> Proof:
    if (again := compared.again) is None:
        return Proof("different", compared.comparison.detail)
    error = f"{again.error.name}: {again.error.message}" if again.error else ""
    if again.status == "denied":
        return Proof("denied", f"This profile's policy does not let it run. {error}")
    if again.status == "interrupted":
        return Proof("interrupted")
    if again.status != "ok":
        return Proof("different", f"It failed with {error}")
    made = next((file for file in again.files if file.name == recorded.name), None)
    if made is None:
        return Proof("different", "It did not write the file.")
    if made.sha256 == recorded.sha256:
        return Proof("same")
    if recorded.name in compared.comparison.restamped:
        return Proof("equivalent")
    detail = f"Its file differs: {made.size:,} bytes, against {recorded.size:,} in the record."
    if recorded.name.lower().endswith(STAMPED_SUFFIXES) and not locate(recorded.sha256):
        detail += " The recorded file is not at hand, so timestamps count too."
    return Proof("different", detail)
