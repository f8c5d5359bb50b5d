"""The one path for a cell: check it, record it, run it, record its result, and only then reply."""

import logging
import time

from kernelgateway import metrics
from kernelgateway.conversation import stops
from kernelgateway.conversation.cell import CellState, Phase
from kernelgateway.conversation.cells import approvals
from kernelgateway.conversation.cells.input_notices import InputChanges, large_table
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.variables.variables import Interrupted, Outcome, Variables
from kernelgateway.conversation.workspace.workspace import Listener, Workspace
from kernelgateway.errors import OutcomeUnknown, Refusal, TooMany, Unavailable
from kernelgateway.events import CellFinished, CellStarted, Finding
from kernelgateway.outputs.result import add_text
from kernelgateway.policy.cell import check_cell
from kernelgateway.policy.check import Verdict
from kernelgateway.pool.pool import Full
from kernelgateway.pool.quotas import Owner
from kernelgateway.record.record import History
from kernelgateway.results import CellError

log = logging.getLogger(__name__)

_OPERATIONS_ONLY = "This profile runs no code. Use describe, total, duplicates, filter or convert."


class Runner:
    """Runs a conversation's cells. Use it only within a turn, except for `fill_text`."""

    def __init__(
        self, services: Services, conversation: str, history: History, journal: Journal
    ) -> None:
        self._profile_name = history.started.profile
        self.profile = services.settings.profiles[self._profile_name]
        owner = Owner(conversation, history.started.tenant, history.started.user)
        self.workspace = Workspace(services, owner, history, journal)
        self.variables = Variables(
            services,
            conversation,
            self._profile_name,
            self.workspace,
            journal,
            has_cells=history.cells > 0,
        )
        self._inputs = history.inputs  # `Inputs` keeps it up to date
        self._changes = InputChanges(services.record, conversation, is_resumed=history.cells > 0)
        self._services = services
        self._conversation = conversation
        self._journal = journal
        self._packages: dict[str, str] = {}

    async def take(self, cell: CellState, listener: Listener | None = None) -> CellFinished:
        """Take a new or an approved cell as far as it can go: to its result, or to an approver."""
        begun = time.monotonic()
        try:
            finished = await self._check(cell) if cell.phase is Phase.new else None
            finished = finished or await self._run(cell, listener)
        except OutcomeUnknown:
            raise  # the gateway that takes the conversation gives the result
        except Exception as error:
            finished = self._failed(cell, error)
        try:
            await self.variables.after(cell, finished)
        except Exception:  # the cell must still get its result, and the next one tries again
            facts = {"conversation": self._conversation}
            log.exception("The variables could not be brought back", extra=facts)
        if cell.phase is Phase.waiting:
            return self.fill_text(cell, finished)
        try:
            finished = await self._record_result(cell, finished)
        finally:
            self.workspace.files_claim.release()
        if cell.phase is Phase.finished:
            self.workspace.accept(finished)
            self.variables.mark_told()
            self._changes.mark_told(cell, finished, self.workspace.inputs)
            metrics.count_cell(self._profile_name, finished, time.monotonic() - begun)
            facts = {"conversation": self._conversation, "cell": cell.id, "status": finished.status}
            log.info("Cell finished", extra=facts)
        return finished

    def fill_text(
        self, cell: CellState, finished: CellFinished, outcome: Outcome | None = None
    ) -> CellFinished:
        """Add what became of the variables, and the text for a model."""
        started = cell.started is not None
        finished.variables, notices = outcome or self.variables.outcome(cell_started=started)
        finished.notices = [*notices, *finished.notices]
        add_text(finished, inputs=self.workspace.inputs, packages=self._packages, started=started)
        return finished

    async def _check(self, cell: CellState) -> CellFinished | None:
        """Apply the quotas and the policy. None if the cell may run now."""
        await self._services.quotas.check_code(self.workspace.owner, len(cell.submitted.code))
        verdict = await self._verdict(cell)
        if cell.rerun and verdict.action == "approve":
            verdict = approvals.in_a_rerun(verdict, cell.rerun.approved)
        cell.take_verdict(verdict)
        if verdict.action in ("deny", "syntax_error"):
            for rule in {found.rule for found in verdict.findings if found.action == "deny"}:
                metrics.DENIALS.labels(rule).inc()
            return CellFinished(
                cell=cell.id,
                status="denied" if verdict.action == "deny" else "error",
                error=verdict.error,
                notices=cell.submitted.notices,
            )
        if verdict.action == "approve" and not cell.interrupted:
            most = self._services.settings.max_pending_approvals
            if await self._services.record.count_waiting(self._conversation) >= most:
                raise TooMany("too_many_approvals", f"{most} cells already wait for an approver.")
            requested = approvals.request(cell, self.profile.policy.approval_seconds)
            await self._journal.advance(cell, requested)
            return approvals.pending(cell)
        return None

    async def _verdict(self, cell: CellState) -> Verdict:
        code = cell.submitted.code
        image = await self._services.pool.image(self._profile_name)
        self._packages = image.packages
        if cell.submitted.operation:
            return Verdict("run", code)
        if self.profile.operations_only:
            found = Finding(
                rule="operations_only", action="deny", line=None, message=_OPERATIONS_ONLY
            )
            error = CellError(name="PolicyDenied", message=_OPERATIONS_ONLY)
            return Verdict("deny", code, [found], [], error)
        return await check_cell(
            code, self.profile, image, self._services.checks, self.workspace.owner.tenant
        )

    async def _run(self, cell: CellState, listener: Listener | None) -> CellFinished:
        if cell.interrupted:
            return stops.stopped_cell(cell.id, "interrupt")
        if cell.phase is Phase.decided:  # other cells may have used the quota up while it waited
            await self._services.quotas.check_code(self.workspace.owner, 0)
        await self._changes.recall()
        try:
            seed = await self.variables.prepare_for(cell)
        except Interrupted:
            return stops.stopped_cell(cell.id, "interrupt")
        self._packages = (await self._services.pool.image(self._profile_name)).packages
        await self._journal.advance(cell, CellStarted(cell=cell.id, seed=seed))
        finished = await self.workspace.execute(
            cell.id,
            cell.code_to_run,
            cell.submitted.timeout,
            seed,
            listener=listener,
            environment=cell.submitted.environment,
            may_call=cell.submitted.may_call,
            is_operation=cell.submitted.operation is not None,
            recorded=cell.rerun.replies if cell.rerun else None,
        )
        notices = self._changes.notices(cell, finished, self.workspace.inputs)
        finished.notices[:0] = [*notices, *cell.submitted.notices]
        if not cell.submitted.operation:
            memory, inputs = self.profile.limits.memory_bytes, self._inputs.values()
            finished.notices += large_table(
                cell.code_to_run, finished, inputs, memory, self._packages
            )
        return finished

    def _failed(self, cell: CellState, error: Exception) -> CellFinished:
        """The result after the gateway itself failed. Every recorded cell must get a result."""
        if cell.phase is Phase.new and (
            isinstance(error, Full) or not isinstance(error, Unavailable)
        ):
            raise error
        if cell.phase is not Phase.running and isinstance(error, Refusal):
            return stops.not_run(cell.id, error.message)
        facts = {"conversation": self._conversation}
        log.error("A cell failed in the gateway", exc_info=error, extra=facts)
        return self._abandon(cell, "the gateway failed")

    async def _record_result(self, cell: CellState, finished: CellFinished) -> CellFinished:
        """Record the result and return it. If that fails, return an `unavailable` result."""
        try:
            await self._journal.advance(cell, self.fill_text(cell, finished))
        except Unavailable as error:
            if cell.phase is Phase.running:
                finished = self._abandon(cell, error.message)
            else:
                finished = stops.not_run(cell.id, error.message)
            self.fill_text(cell, finished)
            if cell.phase is not Phase.new:
                self._journal.defer(finished)
                cell.advance([finished])
        return finished

    def _abandon(self, cell: CellState, detail: str) -> CellFinished:
        """Remove the sandbox, because what the cell did there could not be recorded."""
        self.workspace.release("a cell's result could not be recorded")
        return stops.stopped_cell(cell.id, "unavailable", detail)
