"""Turns a record into the steps that would repeat it, in the order in which they happened."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import TypeAdapter

from kernelgateway import events
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.conversation.rerun import format_1_operations
from kernelgateway.errors import Invalid
from kernelgateway.events import (
    CallFinished,
    CallStarted,
    CellFinished,
    InputAdded,
    KernelRestarted,
)
from kernelgateway.evidence.chain import Entry
from kernelgateway.policy.operations import Operation, code_for

_OPERATION: TypeAdapter[Operation] = TypeAdapter(Operation)


@dataclass
class RecordedCell:
    """`number` is its place in the notebook. `seed` is set when it needs a new kernel.

    `kernel` is equal among cells that shared their variables, and None if it never started.
    """

    number: int
    submitted: events.CellSubmitted
    # The cell's own, or else its conversation's.
    model: str | None = None
    kernel: int | None = None
    seed: int | None = None
    image: str | None = None
    calls: list[tuple[CallStarted, CallFinished]] = field(default_factory=list)
    started_at: datetime | None = None
    finished: CellFinished | None = None
    # For format 1, whose results do not say whether a cell's changes stayed.
    kernel_survived: bool = False
    showed_a_figure: bool = False

    @property
    def started(self) -> bool:
        return self.kernel is not None

    @property
    def repeatable(self) -> bool:
        """Whether it ran to its end or raised an error, and so was not stopped or denied."""
        finished = self.finished
        return bool(finished and not finished.stopped and finished.status in ("ok", "error"))

    @property
    def left_traces(self) -> bool:
        """It was stopped part of the way, and what it had done to variables stayed."""
        if not self.started or self.repeatable:
            return False
        if self.finished and "defined" in self.finished.model_fields_set:
            return self.finished.defined is not None
        return self.kernel_survived

    @property
    def clock(self) -> list[int]:
        """What it read from the clock. If the record has no reading, the time of its start."""
        if self.finished and self.finished.clock:
            return self.finished.clock
        return [int(self.started_at.timestamp() * 1e6)] if self.started_at else []

    @property
    def rolled_back(self) -> bool:
        return bool(self.finished and self.finished.variables == "rolled_back")

    @property
    def approved(self) -> bool:
        """Whether it needed approval and got it. Without approval it would not have started."""
        return self.started and any(found.action == "approve" for found in self.submitted.findings)

    @property
    def operation(self) -> Operation | None:
        """An operation skips the policy, so a cell is one only if its code is the gateway's own."""
        submitted = self.submitted
        if not submitted.operation:
            return None
        recorded = submitted.operation_json or format_1_operations.operation_json(submitted.code)
        try:
            operation = _OPERATION.validate_json(recorded or "")
        except ValueError:
            return None
        return operation if code_for(operation) == submitted.code else None


class SavePoint:
    """Here a state was saved that a `KernelLost` goes back to."""


class KernelLost:
    """The conversation went on from a saved state that was older, or lacked something.

    A restore that lost nothing needs no step, since a replay's kernel can simply live on.
    """


@dataclass
class RecoveryStep:
    """After it, `kernel` held what `cells` had made. Or else `failure` says why not."""

    cells: list[RecordedCell]
    kernel: int
    across_loss: bool
    failure: str | None


Step = RecordedCell | InputAdded | KernelRestarted | SavePoint | KernelLost | RecoveryStep


def steps_of(entries: Iterable[Entry]) -> list[Step]:
    """Cells are in the order of their results, since approval can delay one behind others."""
    steps: list[Step] = []
    unfinished: dict[str, RecordedCell] = {}
    state = KernelState()
    model = image = request = seed = None
    latest: RecordedCell | None = None  # in the present kernel
    recovery = events.RecoveryStarted(cells=[])
    saved_at: int | None = None
    for entry in entries:
        state.apply(event := entry.event)
        match event:
            case events.ConversationStarted():
                model = event.model
            case events.SandboxStarted():
                image = event.image.digest
            case InputAdded() | KernelRestarted():
                steps.append(event)
            case events.SaveFinished(sha256=str()):
                saved_at = len(steps)
            case events.RestoreFinished(outcome="restored") if state.has_untold_loss:
                if saved_at is not None:
                    steps.insert(saved_at, SavePoint())
                    saved_at = None
                steps.append(KernelLost())
            case events.RecoveryStarted():
                recovery = event
            case events.RecoveryFinished():
                wanted = set(recovery.cells)
                again = [cell for cell in cells_of(steps) if cell.submitted.cell in wanted]
                failure = None if event.recovered else event.detail
                steps.append(RecoveryStep(again, state.kernel, recovery.across_loss, failure))
                if event.recovered:
                    seed = latest = None
            case events.CellSubmitted():
                unfinished[event.cell] = RecordedCell(state.cells, event, event.model or model)
            case events.CellStarted() if cell := unfinished.get(event.cell):
                if event.seed is not None:
                    seed = event.seed
                elif latest:
                    latest.kernel_survived = True
                cell.kernel, cell.image, latest = state.kernel, image, cell
                with contextlib.suppress(ValueError):  # anyone can sign a record
                    cell.started_at = datetime.fromisoformat(entry.time)
            case CallStarted():
                request = event
            case CallFinished() if request and event.cell in unfinished:
                unfinished[event.cell].calls.append((request, event))
                request = None
            case CellFinished() if cell := unfinished.pop(event.cell, None):
                cell.finished = event
                cell.showed_a_figure = any(map(_is_a_figure, event.outputs))
                cell.kernel_survived = event.variables != "lost"
                # The seed of a kernel whose first cell was stopped goes to the next that runs.
                if cell.started and cell.repeatable:
                    cell.seed, seed = seed, None
                steps.append(cell)
    return [*steps, *unfinished.values()]


def _is_a_figure(output: dict[str, Any]) -> bool:
    data = output.get("data")
    return isinstance(data, dict) and str(data.get("text/plain")).startswith("<Figure")


def cells_of(steps: Iterable[Step]) -> list[RecordedCell]:
    return [step for step in steps if isinstance(step, RecordedCell)]


def inputs_of(steps: Iterable[Step]) -> list[InputAdded]:
    return [step for step in steps if isinstance(step, InputAdded)]


def parent_of(
    entries: Sequence[Entry],
    steps: Sequence[Step],
    conversation: str,
    relation: Literal["replay", "fork"],
    cell: str | None = None,
) -> events.Parent:
    cells = cells_of(steps)
    return events.Parent(
        relation=relation,
        conversation=conversation,
        head=entries[-1].hash,
        cell=cell,
        cells=len(cells),
        images=list(dict.fromkeys(each.image for each in cells if each.image)),
    )


def check_seeds(steps: Sequence[Step]) -> None:
    """For a record from elsewhere: anyone can sign one."""
    for cell in cells_of(steps):
        if cell.seed is not None and not 0 <= cell.seed < 1 << 32:
            raise Invalid("bad_record", f"Cell {cell.number} has a seed that no gateway gives.")
