"""The one path for a cell: check it, record it, run it, record its result, and only then reply."""

import logging
import time

from kernelgateway import metrics
from kernelgateway.conversation import messages, stops
from kernelgateway.conversation.cell import CellState, Phase
from kernelgateway.conversation.cells import approvals
from kernelgateway.conversation.cells.execution import Execution, Listener
from kernelgateway.conversation.cells.input_notices import InputChanges, large_table
from kernelgateway.conversation.cells.policy_check import check_against_policy
from kernelgateway.conversation.cells.preparation import Interrupted, Variables
from kernelgateway.conversation.variables.report import report
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import OutcomeUnknown, Refusal, TooMany, Unavailable
from kernelgateway.events import CellFinished, CellStarted
from kernelgateway.outputs.redaction import Redactor
from kernelgateway.outputs.result import add_text
from kernelgateway.outputs.secrets_in_code import secrets_in_code
from kernelgateway.pool.pool import Full

log = logging.getLogger(__name__)


class _NotAllowed(Exception):
    """The cell may not run, or not yet. `finished` is what its caller gets."""

    def __init__(self, finished: CellFinished) -> None:
        self.finished = finished


class Runner:
    """Runs a conversation's cells. Use it only within a turn, except for `describe`."""

    def __init__(self, workspace: Workspace, variables: Variables) -> None:
        self._workspace, self._variables = workspace, variables
        self._services, self._journal = workspace.services, workspace.journal
        self._profile, self._owner = workspace.profile, workspace.owner
        self._changes = InputChanges(workspace)
        self._packages: dict[str, str] = {}

    async def run(self, cell: CellState, listener: Listener | None = None) -> CellFinished:
        """Take a new or an approved cell as far as it can go: to its result, or to an approver."""
        begun, submitted = time.monotonic(), cell.submitted
        try:
            # 1. Check the quotas, and the code against the profile's policy.
            await self._check(cell)

            # 2. Make the sandbox match the record: a kernel, the inputs, the files, the variables.
            await self._changes.recall()
            seed = await self._variables.prepare_for(cell)

            # 3. Write the code to the record. If that fails, nothing runs.
            await self._journal.advance(cell, CellStarted(cell=cell.id, seed=seed))

            # 4. Resume the sandbox, send the cell, clean its output as it comes, and pause.
            execution = Execution(
                self._workspace,
                submitted,
                is_operation=submitted.operation is not None,
                listener=listener,
                rerun=cell.rerun,
            )
            await execution.send(cell.code_to_run, submitted.timeout, seed)

            # 5. Fetch the files that changed. If the cell was stopped, undo them.
            finished = await execution.collect()
            self._add_notices(cell, finished)
            finished.notices += await messages.typed_figures(self._workspace, submitted, finished)
        except _NotAllowed as refusal:
            finished = refusal.finished
        except Interrupted:
            finished = stops.stopped_cell(cell.id, "interrupt")
        except OutcomeUnknown:
            raise  # the gateway that takes the conversation gives the result
        except Exception as error:
            finished = self._failed(cell, error)
        if cell.phase is Phase.waiting:
            return self.describe(cell, finished)

        # 6. Write the result to the record, and only then reply.
        with self._workspace.files_claim:
            await self._variables.after(cell, finished)
            finished = await self._record_result(cell, finished)
        if cell.phase is Phase.finished:
            self._workspace.accept(finished)
            self._changes.mark_told(cell, finished)
            metrics.count_cell(self._workspace.profile_name, finished, time.monotonic() - begun)
            facts = {"conversation": self._owner.conversation, "cell": cell.id}
            log.info("Cell finished", extra=facts | {"status": finished.status})
        return finished

    def describe(self, cell: CellState, finished: CellFinished) -> CellFinished:
        """Add what became of the variables, and the text for a model."""
        workspace, started = self._workspace, cell.started is not None
        finished.variables, notices = report(
            self._journal.kernel_state,
            finished,
            started=started,
            has_kernel=workspace.has_used_kernel,
        )
        finished.notices = [*cell.notices, *notices, *finished.notices]
        add_text(finished, inputs=workspace.inputs, packages=self._packages, started=started)
        return finished

    async def _check(self, cell: CellState) -> None:
        # An approved cell is on the record, but others may have used the quota up while it waited.
        is_new = cell.phase is Phase.new
        await self._services.quotas.check_code(
            self._owner, len(cell.submitted.code) if is_new else 0
        )
        self._packages = (await self._services.pool.image(self._workspace.profile_name)).packages
        if is_new:
            await self._apply_policy(cell)
        if cell.interrupted:
            raise Interrupted

    async def _apply_policy(self, cell: CellState) -> None:
        submitted = cell.submitted
        redactor = Redactor(self._profile.redact, self._workspace.secrets)
        submitted.notices += await secrets_in_code(submitted.code, redactor)
        if submitted.operation:
            return
        verdict = await check_against_policy(self._workspace, submitted.code)
        if cell.rerun and verdict.action == "approve":
            verdict = approvals.in_a_rerun(verdict, cell.rerun.approved)
        cell.take_verdict(verdict)
        if verdict.action in ("deny", "syntax_error"):
            for rule in {found.rule for found in verdict.findings if found.action == "deny"}:
                metrics.DENIALS.labels(rule).inc()
            raise _NotAllowed(
                CellFinished(
                    cell=cell.id,
                    status="denied" if verdict.action == "deny" else "error",
                    error=verdict.error,
                    notices=submitted.notices,
                )
            )
        if verdict.action == "approve" and not cell.interrupted:
            most = self._services.settings.max_pending_approvals
            if await self._services.record.count_waiting(self._owner.conversation) >= most:
                raise TooMany("too_many_approvals", f"{most} cells already wait for an approver.")
            requested = approvals.request(cell, self._profile.policy.approval_seconds)
            await self._journal.advance(cell, requested)
            raise _NotAllowed(approvals.pending(cell))

    def _add_notices(self, cell: CellState, finished: CellFinished) -> None:
        finished.notices[:0] = [*self._changes.notices(cell, finished), *cell.submitted.notices]
        if not cell.submitted.operation:
            memory, inputs = self._profile.limits.memory_bytes, self._workspace.uploads.values()
            finished.notices += large_table(
                cell.code_to_run, finished, inputs, memory, self._packages
            )

    def _failed(self, cell: CellState, error: Exception) -> CellFinished:
        """The result after the gateway itself failed. Every recorded cell must get a result."""
        if cell.phase is Phase.new and (
            isinstance(error, Full) or not isinstance(error, Unavailable)
        ):
            raise error
        if cell.phase is not Phase.running and isinstance(error, Refusal):
            return stops.not_run(cell.id, error.message)
        facts = {"conversation": self._owner.conversation}
        log.error("A cell failed in the gateway", exc_info=error, extra=facts)
        return self._abandon(cell, "the gateway failed")

    async def _record_result(self, cell: CellState, finished: CellFinished) -> CellFinished:
        """Record the result and return it. If that fails, return an `unavailable` result."""
        try:
            await self._journal.advance(cell, self.describe(cell, finished))
        except Unavailable as error:
            if cell.phase is Phase.running:
                finished = self._abandon(cell, error.message)
            else:
                finished = stops.not_run(cell.id, error.message)
            self.describe(cell, finished)
            if cell.phase is not Phase.new:
                self._journal.defer(finished)
                cell.advance([finished])
        return finished

    def _abandon(self, cell: CellState, detail: str) -> CellFinished:
        """Remove the sandbox, because what the cell did there could not be recorded."""
        self._workspace.release("a cell's result could not be recorded")
        return stops.stopped_cell(cell.id, "unavailable", detail)
