"""Brings variables back after a kill, by running the lost kernel's cells again.

They run in a new sandbox, each on the inputs and /outputs that it first met. Nothing that they
show or write is kept: the record holds that already, and gets only the recovery's start and end.
"""

import asyncio
import time
from collections.abc import Sequence

from kernelgateway.audit.markdown import count
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace import Workspace
from kernelgateway.errors import Unavailable
from kernelgateway.events import (
    ConversationStarted,
    InputAdded,
    KernelRestarted,
    RecoveryFinished,
    RecoveryStarted,
    StoredFile,
)
from kernelgateway.policy.cell import check_cell
from kernelgateway.replay.originals import Original, stored_in
from kernelgateway.replay.steps import RecordedCell, Step, cells_of, steps_of
from kernelgateway.results import Notice


class _Failed(Exception):
    """Says why, in a sentence."""


async def recover(
    services: Services, conversation: str, workspace: Workspace, journal: Journal
) -> tuple[bool, list[Notice]]:
    """Says whether the variables are back. Without a notice either, there were none to bring."""
    began = time.monotonic()
    await journal.write()
    entries = await services.record.entries(conversation)
    steps = await asyncio.to_thread(steps_of, entries)
    first = max((n for n, step in enumerate(steps) if _begins_a_kernel(step)), default=None)
    if first is None:
        return False, []
    if any(isinstance(step, KernelRestarted) for step in steps[first:]):
        return False, [_not_recovered("The kernel was restarted on request.")]

    opening = entries[0].event
    assert isinstance(opening, ConversationStarted)
    recovery = _Recovery(services, opening.profile, workspace, journal, began)
    cells = [cell for cell in cells_of(steps[first:]) if cell.started and cell.repeatable]
    await journal.write(RecoveryStarted(cells=[cell.submitted.cell for cell in cells]))
    outcome = RecoveryFinished(recovered=False, detail="The gateway failed.")
    try:
        await recovery.run(steps, cells)
        detail = f"{count(len(cells), 'cell')} ran again, with the recorded results."
        outcome = RecoveryFinished(recovered=True, detail=detail)
    except (_Failed, Unavailable) as failure:
        outcome.detail = str(failure)
    finally:
        journal.defer(outcome)
        if not outcome.recovered:
            # Half of the variables would be worse than none, and /outputs may hold anything.
            workspace.release("its variables were not recovered")
    if not outcome.recovered:
        return False, [_not_recovered(outcome.detail)]
    return True, _incomplete(steps, cells[0].kernel)


class _Recovery:
    def __init__(
        self, services: Services, name: str, workspace: Workspace, journal: Journal, began: float
    ) -> None:
        self._services = services
        self._name = name
        self._profile = services.settings.profiles[name]
        self._workspace = workspace
        self._journal = journal
        self._deadline = began + self._profile.limits.recovery_seconds

    async def run(self, steps: Sequence[Step], cells: Sequence[RecordedCell]) -> None:
        workspace, wanted = self._workspace, {cell.number for cell in cells}
        inputs: dict[str, str] = {}
        files: dict[str, StoredFile] = {}
        # The old sandbox may hold later inputs, and folders that a cell is about to make.
        workspace.release("a recovery needs a new one")
        with workspace.rewound():
            for step in steps:
                if isinstance(step, InputAdded):
                    inputs[step.name] = step.sha256
                    if step.replaces:
                        del files[step.replaces]
                elif isinstance(step, RecordedCell) and step.finished:
                    if step.number in wanted:
                        workspace.set_target_files(inputs, files)
                        await self._repeat(step)
                    for name in step.finished.deleted:
                        del files[name]
                    files.update((file.name, file) for file in step.finished.files)
        await self._prepare(with_variables=True)

    async def _prepare(self, *, with_variables: bool) -> None:
        await self._workspace.prepare()
        if with_variables and not self._workspace.has_used_kernel:
            raise _Failed("The new kernel was lost too.")

    async def _repeat(self, cell: RecordedCell) -> None:
        submitted, blobs = cell.submitted, self._services.record.blobs
        self._check_time()
        code = await self._allowed(cell)
        await self._prepare(with_variables=cell.seed is None)
        await self._journal.write()  # no code runs in a sandbox that the record does not know
        left = self._check_time()
        seconds = min(submitted.timeout, self._profile.limits.wall_seconds, left)
        original = Original(cell, stored_in(blobs))
        again = await self._workspace.execute(
            submitted.cell,
            code,
            seconds,
            cell.seed,
            recorded=original.reply,
            record_calls=False,
            environment=submitted.environment,
        )
        self._workspace.accept(again)
        try:
            found = await original.compare(again, blobs)
        finally:
            blobs.release([again])  # no event will name them, and a purge must not spare them
        if again.stopped:
            self._check_time()
        if not found.matches:
            raise _Failed(f"Cell {cell.number} did not do the same again. {found.detail}")

    def _check_time(self) -> float:
        if self._workspace.interrupted:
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
        if not self._profile.operations_only:
            image = await self._services.pool.image(self._name)
            verdict = await check_cell(code, self._profile, image)
            if verdict.action == "run" or (verdict.action == "approve" and cell.approved):
                return verdict.code
        raise _Failed(f"The profile's policy no longer allows cell {cell.number}.")


def _begins_a_kernel(step: Step) -> bool:
    return isinstance(step, RecordedCell) and step.seed is not None


def _not_recovered(reason: str) -> Notice:
    message = f"Earlier variables were not recovered. {reason} Define them again."
    return Notice(code="not_recovered", message=message)


def _incomplete(steps: Sequence[Step], kernel: int | None) -> list[Notice]:
    if not (stopped := sum(cell.left_traces and cell.kernel == kernel for cell in cells_of(steps))):
        return []
    message = (
        f"{count(stopped, 'stopped cell')} did not run again. Any change made to variables before "
        "such a stop is not back."
    )
    return [Notice(code="stopped_cells_skipped", message=message)]
