"""The one path for a cell: check it, record it, run it, record its result, and only then reply."""

import logging
import secrets
import time
from collections.abc import Sequence

from kernelgateway import metrics
from kernelgateway.conversation import approvals, stops
from kernelgateway.conversation.cell import Cell, escaped
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace import Listener, Workspace
from kernelgateway.errors import TooMany, Unavailable
from kernelgateway.events import CellFinished, CellStarted, CellSubmitted, Event, Finding
from kernelgateway.outputs.result import describe
from kernelgateway.policy.cell import check_cell
from kernelgateway.policy.check import Verdict
from kernelgateway.pool.pool import Full
from kernelgateway.replay import recovery
from kernelgateway.results import CellError, Notice, Variables

log = logging.getLogger(__name__)

_OPERATIONS_ONLY = "This profile runs no code. Use describe, total, duplicates, filter or convert."
_ESCAPED = Notice(code="code_escaped", message="Lone surrogates in the code were made escapes.")


class Runner:
    """Its caller holds the conversation's turn."""

    def __init__(
        self, services: Services, conversation: str, profile: str, journal: Journal, ran: bool
    ) -> None:
        self.workspace = Workspace(services, profile, journal)
        self.profile = services.settings.profiles[profile]
        self._services = services
        self._conversation = conversation
        self._name = profile
        self._journal = journal
        self._packages: dict[str, str] = {}
        # Whether, going by the last result, the caller counts on variables being there.
        self._expected = ran

    async def submit(self, caller: str, cell: Cell, listener: Listener | None) -> CellFinished:
        begun = time.monotonic()
        limit = self.profile.limits.wall_seconds
        submitted = CellSubmitted(
            cell=secrets.token_hex(8),
            caller=caller,
            model=cell.model,
            code=escaped(cell.code),
            timeout=min(cell.timeout or limit, limit),
            idempotency_key=cell.idempotency_key,
            operation=cell.operation,
        )
        try:
            verdict = await self._check(submitted)
        except Full:
            raise
        except Unavailable as error:
            return await self.conclude(self._not_run(submitted.cell, error), begun, [submitted])
        if cell.rerun and verdict.action == "approve":
            verdict = approvals.in_a_rerun(verdict, cell.rerun.approved)
        submitted.findings = verdict.findings
        submitted.executed = verdict.code if verdict.code != submitted.code else None
        notices = [*verdict.notices, *[_ESCAPED] * (submitted.code != cell.code)]

        if verdict.action in ("deny", "syntax_error"):
            for rule in {found.rule for found in verdict.findings if found.action == "deny"}:
                metrics.DENIALS.labels(rule).inc()
            finished = CellFinished(
                cell=submitted.cell,
                status="denied" if verdict.action == "deny" else "error",
                variables="kept",
                error=verdict.error,
                notices=notices,
            )
            return await self.conclude(finished, begun, [submitted])
        if verdict.action == "approve":
            most = self._services.settings.max_pending_approvals
            if await self._services.record.count_waiting(self._conversation) >= most:
                raise TooMany("too_many_approvals", f"{most} cells already wait for an approver.")
            requested = approvals.request(submitted, self.profile.policy.approval_seconds)
            try:
                await self._journal.write(submitted, requested)
            except Unavailable as error:
                return self.fill_text(self._not_run(submitted.cell, error))
            return self.fill_text(approvals.pending(submitted, requested, approved=False))
        return await self.run(submitted, cell, listener, notices, [submitted], begun)

    async def run(
        self,
        submitted: CellSubmitted,
        cell: Cell,
        listener: Listener | None,
        notices: Sequence[Notice],
        unwritten: Sequence[Event],
        begun: float,
    ) -> CellFinished:
        """`unwritten` goes into the record with the cell's start, in one transaction."""
        id, rerun = submitted.cell, cell.rerun
        recover = self.profile.recover_variables if cell.recover is None else cell.recover
        variables: Variables = "kept"
        try:
            if rerun and rerun.seed is not None:
                await self.workspace.restart()
            elif recover and not self.workspace.has_variables:
                recovered, told = await recovery.recover(
                    self._services, self._conversation, self.workspace, self._journal
                )
                variables = "replayed" if recovered else "lost" if told else "kept"
                notices = [*told, *notices]
            await self.workspace.prepare()
            if (self._expected or variables == "replayed") and not self.workspace.has_variables:
                variables = "lost"
            seed = rerun.seed if rerun and rerun.seed is not None else self.workspace.new_seed()
            await self._journal.write(*unwritten, CellStarted(cell=id, seed=seed))
        except Unavailable as error:
            if isinstance(error, Full) and unwritten:
                raise
            return await self.conclude(self._not_run(id, error), begun, unwritten)

        code = submitted.code if submitted.executed is None else submitted.executed
        try:
            finished = await self.workspace.execute(
                id,
                code,
                submitted.timeout,
                seed,
                listener=listener,
                recorded=rerun.replies if rerun else None,
            )
        except Exception:
            log.exception(
                "A cell failed in the gateway", extra={"conversation": self._conversation}
            )
            return await self.conclude(self._abandoned(id, "the gateway failed"), begun)
        if finished.variables == "kept":
            finished.variables = variables
        finished.notices[:0] = notices
        return await self.conclude(finished, begun)

    async def conclude(
        self, finished: CellFinished, begun: float, unwritten: Sequence[Event] = ()
    ) -> CellFinished:
        try:
            await self._journal.write(*unwritten, self.fill_text(finished))
        except Unavailable as error:
            if unwritten:
                return self.fill_text(self._not_run(finished.cell, error))
            # What it did is not on the record, so none of that may stay.
            finished = self.fill_text(self._abandoned(finished.cell, error.message))
            self._journal.defer(finished)
        self.workspace.accept(finished)
        self._expected = self.workspace.has_variables
        metrics.count_cell(self._name, finished, time.monotonic() - begun)
        facts = {
            "conversation": self._conversation,
            "cell": finished.cell,
            "status": finished.status,
        }
        log.info("Cell finished", extra=facts)
        return finished

    def fill_text(self, finished: CellFinished) -> CellFinished:
        if self._expected and not self.workspace.has_variables:
            finished.variables = "lost"
        finished.text = describe(finished, inputs=self.workspace.inputs, packages=self._packages)
        return finished

    async def _check(self, submitted: CellSubmitted) -> Verdict:
        image = await self._services.pool.image(self._name)
        self._packages = image.packages
        if submitted.operation:
            return Verdict("run", submitted.code, [], [], None)
        if self.profile.operations_only:
            found = Finding(
                rule="operations_only", action="deny", line=None, message=_OPERATIONS_ONLY
            )
            error = CellError(name="PolicyDenied", message=_OPERATIONS_ONLY)
            return Verdict("deny", submitted.code, [found], [], error)
        return await check_cell(submitted.code, self.profile, image)

    def _not_run(self, cell: str, cause: Unavailable) -> CellFinished:
        error = CellError(name="Unavailable", message=f"The cell did not run. {cause.message}")
        return CellFinished(cell=cell, status="unavailable", variables="kept", error=error)

    def _abandoned(self, cell: str, detail: str) -> CellFinished:
        self.workspace.release("a cell's result could not be recorded")
        status, error = stops.explain("unavailable", self.profile.limits, detail)
        return CellFinished(
            cell=cell, status=status, variables="lost", stopped="unavailable", error=error
        )
