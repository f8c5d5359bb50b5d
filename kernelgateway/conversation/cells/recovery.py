"""Brings variables back after a kill, by running the lost kernel's cells again.

They run in a new sandbox, each on the inputs and /outputs that it first met. Nothing that they show
or write is kept: the record already has the originals, and gets only the recovery's start and end.
"""

import time
from dataclasses import replace

from kernelgateway.conversation.cell import Rerun
from kernelgateway.conversation.cells.execution import Execution
from kernelgateway.conversation.cells.policy_check import check_against_policy
from kernelgateway.conversation.kernel_state import Phase
from kernelgateway.conversation.rerun.loop import Compared, Recording, read_recording, run_again
from kernelgateway.conversation.rerun.recovery_plan import Plan, plan
from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import TooMany, Unavailable
from kernelgateway.events import InputAdded, RecoveryFinished, RecoveryStarted, StoredFile
from kernelgateway.results import Notice
from kernelgateway.wording.markdown import count, some

_CANNOT_SET_ASIDE = (
    "Cells have made variables since, which cannot all be saved. A recovery that failed would lose"
    " them too."
)


class _Failed(Exception):
    """Says why, in a sentence."""


async def recover(workspace: Workspace, states: SavedStates) -> tuple[list[Notice], Notice | None]:
    """Gives the notices for the cell that asked, and the one on why nothing came back, if any."""
    await workspace.journal.write()
    _, recording = await read_recording(workspace.services.record, workspace.owner.conversation)
    planned = plan(recording.steps, has_kernel=workspace.has_used_kernel)
    refusal = planned.refusal
    if planned.cells and workspace.has_used_kernel and not await _set_aside(workspace, states):
        refusal = _CANNOT_SET_ASIDE
    if refusal:
        why_not = _not_recovered(refusal)
        return ([] if workspace.has_used_kernel else [why_not]), why_not
    if not planned.cells:
        return [], None
    outcome = await Recovery(workspace, recording, planned).run()
    if outcome.recovered:
        return _skipped(planned), None
    why_not = _not_recovered(outcome.detail)
    return [why_not], why_not


async def _set_aside(workspace: Workspace, states: SavedStates) -> bool:
    """Save the present variables. False if a recovery that fails would lose some."""
    state = workspace.journal.kernel_state
    if not workspace.has_background_work:  # which a save would run, and cannot keep
        await states.save(may_give_way=False)
    return state.phase is not Phase.known or not state.names or state.is_wholly_saved


class Recovery:
    def __init__(self, workspace: Workspace, recording: Recording, planned: Plan) -> None:
        self._workspace = workspace
        self._services, self._journal = workspace.services, workspace.journal
        self._profile = workspace.profile
        self._deadline = time.monotonic() + self._profile.limits.recovery_seconds
        self._recording, self._plan = recording, planned
        # As they were at the present step of the record.
        self._inputs: dict[str, str] = {}
        self._files: dict[str, StoredFile] = {}
        self._names: dict[str, int] = {}
        self._cpu_seconds = 0.0

    async def run(self) -> RecoveryFinished:
        """After a failure the workspace has no sandbox."""
        plan = self._plan
        ids = [cell.submitted.cell for cell in plan.cells]
        await self._journal.write(RecoveryStarted(cells=ids, across_loss=plan.across_loss))
        outcome = RecoveryFinished(recovered=False, detail="The gateway failed.")
        try:
            await self._run_cells()
            detail = f"{count(len(ids), 'cell')} ran again, with the recorded results."
            outcome = RecoveryFinished(recovered=True, detail=detail, variables=self._names)
        except (_Failed, TooMany, Unavailable) as failure:
            outcome.detail = str(failure)
        finally:
            outcome.cpu_seconds = round(self._cpu_seconds, 4)
            self._journal.defer(outcome)
            if not outcome.recovered:
                # Half of the variables would be worse than none, and /outputs may hold anything.
                self._workspace.release("its variables were not recovered")
        return outcome

    async def _run_cells(self) -> None:
        workspace, blobs = self._workspace, self._services.record.blobs
        wanted = {cell.number for cell in self._plan.cells}
        steps = run_again(self._recording, self._run, blobs.locate, lambda c: c.number in wanted)
        # The old sandbox may hold later inputs, and folders that a cell is about to make.
        workspace.release("a recovery needs a new one")
        with workspace.rewound():
            async for step in steps:
                if isinstance(step, Compared):
                    await self._journal.release_files()  # no event names those that it made
                    self._accept(step)
                    step = step.original
                if isinstance(step, InputAdded):
                    self._inputs[step.name] = step.sha256
                    if step.replaces:
                        del self._files[step.replaces]
                elif isinstance(step, RecordedCell) and step.finished:
                    for name in step.finished.deleted:
                        del self._files[name]
                    self._files.update((file.name, file) for file in step.finished.files)
        await self._prepare(with_variables=True)

    async def _prepare(self, *, with_variables: bool) -> None:
        await self._workspace.prepare()
        if with_variables and not self._workspace.has_used_kernel:
            raise _Failed("The new kernel was lost too.")

    async def _run(self, cell: RecordedCell, rerun: Rerun) -> RecordedCell:
        workspace, submitted = self._workspace, cell.submitted
        workspace.set_target_files(self._inputs, self._files)
        self._check_time()
        code = await self._allowed(cell)
        await self._prepare(with_variables=cell.number != self._plan.cells[0].number)
        await self._journal.write()  # no code runs in a sandbox that the record does not know
        seconds = min(submitted.timeout, self._profile.limits.wall_seconds, self._check_time())
        is_operation = cell.operation is not None
        execution = Execution(
            workspace, submitted, is_operation=is_operation, rerun=rerun, number=cell.number
        )
        await execution.send(code, seconds, rerun.seed)
        again = await execution.collect()
        workspace.accept(again)
        self._cpu_seconds += again.usage.cpu_seconds
        return replace(cell, finished=again)

    def _accept(self, compared: Compared) -> None:
        again, number = compared.again, compared.original.number
        if again and again.stopped:
            self._check_time()
        if again is None or not compared.comparison.matches:
            raise _Failed(f"Cell {number} did not do the same again. {compared.comparison.detail}")
        for name in again.undefined:
            self._names.pop(name, None)
        self._names |= dict.fromkeys(again.defined or (), number)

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


def _not_recovered(reason: str) -> Notice:
    message = f"Earlier variables were not recovered. {reason} Define them again."
    return Notice(code="not_recovered", message=message)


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
