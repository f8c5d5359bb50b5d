"""Runs a recording in a new conversation. Each cell is checked and recorded as usual."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import Cell, Rerun
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.rerun.comparison import Comparison
from kernelgateway.conversation.rerun.loop import Compared, Recording, run_again
from kernelgateway.conversation.rerun.steps import (
    KernelLost,
    RecordedCell,
    RecoveryStep,
    SavePoint,
    cells_of,
    steps_of,
)
from kernelgateway.conversation.workspace.environment import passed_on
from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.events import CellCompared, InputAdded, InputCompared, KernelRestarted
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.layouts import LayoutComparison, compare_layouts
from kernelgateway.results import Input

OLD_REPLIES = "Calls got their recorded replies, so results mix this new file with old data."


@dataclass(frozen=True)
class Uploaded:
    """`layout` is set if `input` is a new file in the recorded one's place."""

    recorded: InputAdded
    input: Input
    layout: LayoutComparison | None


@dataclass
class Replayer:
    gateway: Gateway
    caller: Caller
    conversation: Conversation
    recording: Recording
    # The recording is from a gateway whose approvals, and summaries of inputs, count here.
    is_trusted: bool = False
    # The caller may learn the values of environment variables.
    with_environment: bool = False
    # By an input's name, the hash of a file to take its place.
    replacements: Mapping[str, str] = field(default_factory=dict)
    # The proof of a job has no parent to compare with, and reads its inputs as `run` will.
    is_proof: bool = False
    _recover: bool = field(default=False, init=False)

    async def play(self) -> AsyncIterator[Uploaded | Compared]:
        conversation = self.conversation
        has_new_data = bool(self.replacements)
        recording = replace(self.recording, has_new_data=has_new_data)
        async for step in run_again(recording, self._run, conversation.locate):
            match step:
                case InputAdded():
                    with recording.pinned(step.sha256):
                        uploaded = await self._upload(step)
                    yield uploaded
                case KernelRestarted():
                    await conversation.restart(self.caller)
                case SavePoint():
                    await conversation.save_for_replay()
                case KernelLost():
                    await conversation.lose_kernel_for_replay()
                case RecoveryStep():
                    self._recover |= step.across_loss and step.failure is None
                case RecordedCell() | Compared():
                    if isinstance(step, RecordedCell):
                        step = Compared(step, None, _skipped(step))
                    if not self.is_proof:
                        await conversation.journal.write(verdict_event(step))
                    yield step

    async def _run(self, step: RecordedCell, rerun: Rerun) -> RecordedCell:
        cell = Cell(
            step.submitted.code,
            timeout=step.submitted.timeout,
            model=step.model,
            recover=self._recover,
            operation=step.operation,
            environment=passed_on(step.submitted.environment, self.with_environment),
            rerun=replace(rerun, approved=self.is_trusted and step.approved),
        )
        result = await self.conversation.execute(self.caller, cell)
        if result.status != "unavailable":
            entries = await self.gateway.record.cell(self.conversation.id, result.id)
            for again in cells_of(steps_of(entries)):
                if again.finished:
                    self._recover &= not again.started
                    return again
        reason = result.error.message if result.error else "It has no result."
        raise Unavailable("replay_failed", f"Cell {step.number} could not run again. {reason}")

    async def _upload(self, recorded: InputAdded) -> Uploaded:
        name = recorded.name
        sha256 = self.replacements.get(name, recorded.sha256)
        changed = f"The file for the input {name!r} no longer has the hash {sha256}."
        blobs = self.gateway.record.blobs
        if (path := await asyncio.to_thread(self.recording.locate, sha256)) is None:
            if await blobs.has(sha256):
                raise Conflict("input_changed", changed)
            raise NotFound("input_missing", f"The stored file of the input {name!r} is gone.")
        self.conversation.room_for_input(name)
        async with blobs.writer() as upload:
            try:
                with await asyncio.to_thread(path.open, "rb") as file:
                    while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                        await upload.write(chunk)
            except OSError as error:
                message = f"Cannot read the input {name!r}: {error.strerror}."
                raise Unavailable("storage_failed", message) from error
            if await upload.finish() != sha256:
                raise Conflict("input_changed", changed)
            is_known = sha256 == recorded.sha256 and "error" not in (recorded.summary or {})
            known = recorded if is_known and self.is_trusted and not self.is_proof else None
            new = await self.conversation.add_input(self.caller, name, upload, known=known)
        if sha256 == recorded.sha256:
            return Uploaded(recorded, new, None)
        layout = compare_layouts(recorded.summary, new.summary)
        if not self.recording.is_live and any(c.calls for c in cells_of(self.recording.steps)):
            layout.gaps.append(OLD_REPLIES)
        warnings = [*layout.changes, *layout.gaps]
        event = InputCompared(name=name, original=recorded.sha256, changes=warnings)
        await self.conversation.journal.write(event)
        return Uploaded(recorded, new, layout)


def verdict_event(compared: Compared) -> CellCompared:
    return CellCompared(
        cell=compared.again.cell if compared.again else None,
        original=compared.original.submitted.cell,
        verdict=compared.comparison.verdict,
        detail=compared.comparison.detail,
        new_failure=compared.comparison.new_failure,
    )


def _skipped(cell: RecordedCell) -> Comparison:
    if cell.finished is None:
        return Comparison("skipped", "The record holds no result for it.")
    if not cell.started:
        reason = "was denied" if cell.finished.status == "denied" else "never reached the kernel"
        return Comparison("skipped", f"It {reason}.")
    detail = f"It was stopped ({cell.finished.status})."
    if cell.rolled_back:
        detail += " It was rolled back, so it left nothing for later cells."
    elif cell.left_traces:
        detail += " Its kernel lived on, so it may have changed variables that later cells use."
    return Comparison("skipped", detail)
