"""Proves a job: runs it as the one cell of a new conversation, and compares the file."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import Cell, Rerun
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.workspace.environment import passed_on
from kernelgateway.errors import Invalid, TooLarge, Unavailable
from kernelgateway.events import CellFinished
from kernelgateway.files.equivalence import STAMPED_SUFFIXES, same_but_for_stamps
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.job import cells_of_job, script
from kernelgateway.rerun.originals import Locate, Original
from kernelgateway.rerun.replayer import upload_recorded
from kernelgateway.rerun.selection import Job, Piece, Selection
from kernelgateway.rerun.steps import cells_of


@dataclass(frozen=True)
class Proof:
    """`detail` may quote the job's error."""

    verdict: Literal["same", "equivalent", "different", "denied", "interrupted"]
    detail: str = ""

    @property
    def holds(self) -> bool:
        return self.verdict in ("same", "equivalent")


@dataclass(frozen=True)
class Prover:
    """`with_environment` says that the caller may learn the values of environment variables."""

    gateway: Gateway
    caller: Caller
    selection: Selection
    locate: Locate
    with_environment: bool

    async def prove(self, conversation: Conversation, job: Job) -> Proof:
        for added in job.inputs:
            await upload_recorded(
                self.gateway, self.caller, conversation, self.locate, added.name, added.sha256
            )
        try:
            result = await conversation.execute(self.caller, self._cell(job.pieces))
        except (Invalid, TooLarge) as refusal:
            return Proof("different", f"It did not run. {refusal.message}")
        error = f"{result.error.name}: {result.error.message}" if result.error else ""
        again = None if result.status == "unavailable" else await conversation.cell(result.id)
        if again is None or again.finished is None:
            raise Unavailable("proof_failed", f"The job could not run. {error}")
        if result.status == "denied":
            return Proof("denied", f"This profile's policy does not let it run. {error}")
        if result.status == "interrupted":
            return Proof("interrupted")
        if result.status != "ok":
            return Proof("different", f"It failed with {error}")
        return await asyncio.to_thread(self._compare, again.finished, conversation)

    def _cell(self, pieces: Sequence[Piece]) -> Cell:
        seeds = [cell.seed for cell in cells_of(self.selection.steps) if cell.seed is not None]
        calls = [call for piece in pieces for call in piece.cell.calls]
        original = Original(replace(self.selection.maker, calls=calls), self.locate)
        given = [p.cell.submitted.environment for p in pieces if p.cell.submitted.environment]
        return Cell(
            script(cells_of_job(pieces)),
            environment=passed_on(given[-1] if given else None, self.with_environment),
            # An approval was for a cell's exact code, so none carries over to a job.
            rerun=Rerun(seeds[-1] if seeds else None, original.reply),
        )

    def _compare(self, again: CellFinished, conversation: Conversation) -> Proof:
        recorded = self.selection.file
        made = next((file for file in again.files if file.name == recorded.name), None)
        if made is None:
            return Proof("different", "It did not write the file.")
        if made.sha256 == recorded.sha256:
            return Proof("same")
        old, new = self.locate(recorded.sha256), conversation.locate(made.sha256)
        if old and new and same_but_for_stamps(recorded.name, old, new):
            return Proof("equivalent")
        detail = f"Its file differs: {made.size:,} bytes, against {recorded.size:,} in the record."
        if old is None and recorded.name.lower().endswith(STAMPED_SUFFIXES):
            detail += " The recorded file is not at hand, so timestamps count too."
        return Proof("different", detail)
