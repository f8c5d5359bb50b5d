"""Brings variables back after a kill, by running the lost kernel's cells again.

They run in a new sandbox, each on the inputs and /outputs that it first met. Nothing that they show
or write is kept: the record already has the originals, and gets only the recovery's start and end.
"""

import asyncio
import time
from collections.abc import Sequence

from kernelgateway.conversation.cells.execution import Execution
from kernelgateway.conversation.cells.runner import check_against_policy
from kernelgateway.conversation.variables.report import not_recovered
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import TooMany, Unavailable
from kernelgateway.events import InputAdded, RecoveryFinished, RecoveryStarted, StoredFile
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.clock import Clock
from kernelgateway.rerun.originals import Original
from kernelgateway.rerun.recovery_plan import Plan, plan
from kernelgateway.rerun.steps import RecordedCell, Step, steps_of
from kernelgateway.results import Notice
from kernelgateway.wording.markdown import count, some


class _Failed(Exception):
    """Says why, in a sentence."""


def enable_recovery(gateway: Gateway) -> None:
    """Call it before any cell of the gateway can ask for a recovery."""
    gateway.services.plan_recovery = _plan_recovery


async def _plan_recovery(workspace: Workspace) -> "Recovery":
    await workspace.journal.write()
    entries = await workspace.services.record.entries(workspace.owner.conversation)
    return Recovery(workspace, await asyncio.to_thread(steps_of, entries))


class Recovery:
    def __init__(self, workspace: Workspace, steps: list[Step]) -> None:
        self._workspace = workspace
        self._services, self._journal = workspace.services, workspace.journal
        self._profile = workspace.profile
        self._deadline = time.monotonic() + self._profile.limits.recovery_seconds
        self._steps = steps
        self._plan = plan(steps, has_kernel=workspace.has_used_kernel)
        self.has_cells, self.refusal = bool(self._plan.cells), self._plan.refusal
        self._clock = Clock()
        self._names: dict[str, int] = {}
        self._at_another_time: list[str] = []
        self._cpu_seconds = 0.0

    async def run(self) -> tuple[RecoveryFinished, list[Notice]]:
        """After a failure the workspace has no sandbox."""
        plan = self._plan
        ids = [cell.submitted.cell for cell in plan.cells]
        await self._journal.write(RecoveryStarted(cells=ids, across_loss=plan.across_loss))
        outcome = RecoveryFinished(recovered=False, detail="The gateway failed.")
        try:
            await self._run(plan.cells)
            detail = f"{count(len(ids), 'cell')} ran again, with the recorded results."
            if self._at_another_time:
                detail = f"{count(len(ids), 'cell')} ran again. {self._times().message}"
            outcome = RecoveryFinished(recovered=True, detail=detail, variables=self._names)
        except (_Failed, TooMany, Unavailable) as failure:
            outcome.detail = str(failure)
        finally:
            outcome.cpu_seconds = round(self._cpu_seconds, 4)
            self._journal.defer(outcome)
            if not outcome.recovered:
                # Half of the variables would be worse than none, and /outputs may hold anything.
                self._workspace.release("its variables were not recovered")
        if not outcome.recovered:
            return outcome, [not_recovered(outcome.detail)]
        return outcome, _skipped(plan) + ([self._times()] if self._at_another_time else [])

    async def _run(self, cells: Sequence[RecordedCell]) -> None:
        workspace, wanted = self._workspace, {cell.number for cell in cells}
        inputs: dict[str, str] = {}
        files: dict[str, StoredFile] = {}
        seed = None
        # The old sandbox may hold later inputs, and folders that a cell is about to make.
        workspace.release("a recovery needs a new one")
        with workspace.rewound():
            for step in self._steps:
                if isinstance(step, InputAdded):
                    inputs[step.name] = step.sha256
                    if step.replaces:
                        del files[step.replaces]
                elif isinstance(step, RecordedCell) and step.finished:
                    seed = seed if step.seed is None else step.seed
                    if step.number in wanted:
                        workspace.set_target_files(inputs, files)
                        await self._repeat(step, seed, first=step is cells[0])
                        seed = None
                    for name in step.finished.deleted:
                        del files[name]
                    files.update((file.name, file) for file in step.finished.files)
        await self._prepare(with_variables=True)

    async def _prepare(self, *, with_variables: bool) -> None:
        await self._workspace.prepare()
        if with_variables and not self._workspace.has_used_kernel:
            raise _Failed("The new kernel was lost too.")

    async def _repeat(self, cell: RecordedCell, seed: int | None, *, first: bool) -> None:
        submitted, blobs = cell.submitted, self._services.record.blobs
        self._check_time()
        code = await self._allowed(cell)
        await self._prepare(with_variables=not first)
        await self._journal.write()  # no code runs in a sandbox that the record does not know
        left = self._check_time()
        seconds = min(submitted.timeout, self._profile.limits.wall_seconds, left)
        original = Original(cell, blobs.locate)
        execution = Execution(
            self._workspace,
            submitted,
            is_operation=cell.operation is not None,
            replies=original.reply,
            is_recorded=False,
        )
        await execution.send(code, seconds, seed)
        again = await execution.collect()
        self._workspace.accept(again)
        self._cpu_seconds += again.usage.cpu_seconds
        try:
            found = await original.compare(again, blobs)
        finally:
            await self._journal.release_files()  # no event names those that it made
        if again.stopped:
            self._check_time()
        self._clock.follow(code, again)
        if not found.matches:
            assert cell.finished
            if not (original.made_the_same_calls and self._clock.explains(cell.finished, again)):
                raise _Failed(f"Cell {cell.number} did not do the same again. {found.detail}")
            self._at_another_time.append(str(cell.number))
        for name in again.undefined:
            self._names.pop(name, None)
        self._names |= dict.fromkeys(again.defined or (), cell.number)

    def _times(self) -> Notice:
        cells = some(self._at_another_time, 20)
        message = (
            f"Times, progress bars or the stamps in files came out differently, in cell {cells}."
            " A variable that holds a time has a new one. The files are the recorded ones."
        )
        return Notice(code="recovered_at_another_time", message=message)

    def _check_time(self) -> float:
        if self._workspace.turns.interrupted:
            raise _Failed("The recovery was interrupted.")
        if (left := self._deadline - time.monotonic()) <= 0:
            limit = self._profile.limits.recovery_seconds
            raise _Failed(f"Running the cells again takes more than the limit of {limit:g} s.")
        return left

    async def _allowed(self, cell: RecordedCell) -> str:
        """The code to run. The settings may have changed since it first ran."""
        code = cell.submitted.code
        if cell.operation:
            return code
        verdict = await check_against_policy(self._workspace, code)
        if verdict.action == "run" or (verdict.action == "approve" and cell.approved):
            return verdict.code
        raise _Failed(f"The profile's policy no longer allows cell {cell.number}.")


def _skipped(plan: Plan) -> list[Notice]:
    notices = []
    if stopped := sum(cell.left_traces for cell in plan.skipped):
        message = (
            f"{count(stopped, 'stopped cell')} did not run again. Any change made to variables "
            "before such a stop is not back."
        )
        notices.append(Notice(code="stopped_cells_skipped", message=message))
    if failed := [str(cell.number) for cell in plan.skipped if cell.repeatable]:
        message = (
            f"What failed while variables were missing did not run again: cell {some(failed, 20)}."
        )
        notices.append(Notice(code="failed_cells_skipped", message=message))
    return notices
