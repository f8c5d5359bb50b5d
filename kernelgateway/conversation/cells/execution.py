"""One run of a cell's code in a prepared workspace, and the result that is made of it."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from kernelgateway.conversation import stops
from kernelgateway.conversation.cell import Rerun
from kernelgateway.conversation.cells import artifacts, usage
from kernelgateway.conversation.cells.calls import Calls
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellFinished, CellSubmitted, StoredFile
from kernelgateway.outputs.collector import Collector
from kernelgateway.pool.quotas import OverQuota
from kernelgateway.relay.exchange import Ending, explain_loss
from kernelgateway.relay.kernel import Request, claimed_count
from kernelgateway.relay.supervisor import SandboxLost
from kernelgateway.results import Usage
from kernelgateway.wording.rows import notices as row_notices

Listener = Callable[[dict[str, Any]], None]

_NAME_BYTES = 200


class Execution:
    """Call `send`, and then `collect`. The cell must be on the record already."""

    _request: Request
    _ending: Ending

    def __init__(
        self,
        workspace: Workspace,
        submitted: CellSubmitted,
        *,
        is_operation: bool,
        listener: Listener | None = None,
        rerun: Rerun | None = None,
        number: int | None = None,
    ) -> None:
        """`number` is the cell's place in the notebook.

        Only a recovery gives it, and then the calls and the files of this run are not recorded.
        """
        self._workspace, self._cell = workspace, submitted.cell
        self._supervisor = workspace.supervisor
        self._is_recorded = number is None
        # An operation is exempt from the policy, so a caller must not influence its imports.
        variables, missing = (
            ({}, []) if is_operation else workspace.environments.for_cell(submitted.environment)
        )
        self._options = {
            "environment": variables,
            "links": not is_operation,
            "number": number or workspace.journal.kernel_state.number_of(submitted.cell),
            "clock": rerun.clock[: usage.CLOCK_READINGS] if rerun else (),
        }
        self._output = Collector(workspace.profile, secrets=workspace.secrets, listener=listener)
        if missing:
            self._output.notice(
                "environment_missing",
                f"These environment variables are not set: {', '.join(missing)}. Their values were "
                "given by another caller, or under another signing key.",
            )
        replies = rerun.replies if rerun else None
        self._calls = Calls(workspace, submitted, self._output, replies, self._is_recorded)

    async def send(self, code: str, seconds: float, seed: int | None) -> None:
        """Returns when the code has ended or was stopped, and the sandbox is paused."""
        content = {"code": code, "silent": False, "stop_on_error": False, "allow_stdin": False}
        content |= self._options
        self._request = Request(
            "execute_request", content, seconds, self._output, self._calls.answer, seed
        )
        with closing(self._calls):
            self._ending = await self._workspace.send(self._request)

    async def collect(self) -> CellFinished:
        """Store the files that changed, or undo what a stopped cell did."""
        workspace, supervisor, ending = self._workspace, self._supervisor, self._ending
        report, paused = self._request.report, ending.paused
        seen = supervisor.opened(paused) if paused else set()
        saw_all_opens = bool(paused and paused.saw_all_opens)
        files, deleted = await self._store_files()
        # Before a kernel's first cell there is no copy to go back to, and a new kernel is as good.
        is_undone = self._request.seed is not None and workspace.has_lost_only_its_kernel(ending)
        rolled_back = await workspace.settle(ending, self._output) or is_undone

        # A cell that ran to its end counts, also if its kernel has died since.
        stayed = not ending.stopped or (workspace.has_used_kernel and not rolled_back)
        self._count_background_work(stayed)
        rows = usage.rows(report.get("rows"), workspace.clean)
        for notice in row_notices(rows):
            self._output.notice(notice.code, notice.message)
        collected = self._output.finish()
        status, error = stops.outcome(ending, self._request, workspace.profile.limits)
        return CellFinished(
            cell=self._cell,
            status=status,
            variables="rolled_back" if rolled_back else "kept",
            stopped=ending.stopped,
            error=error,
            outputs=collected.outputs,
            cleared=collected.cleared,
            removed=collected.removed,
            table=collected.table,
            files=files,
            deleted=deleted,
            opened=usage.opened(workspace.inputs, seen, report, saw_all_opens),
            saw_all_opens=saw_all_opens,
            used=usage.used(report.get("used"), self._names),
            rows=rows,
            queries=self._calls.queries,
            clock=usage.clock(report.get("clock")),
            defined=self._names(report.get("defined")) if stayed else None,
            undefined=self._names(report.get("removed")) if stayed else [],
            notices=collected.notices,
            usage=Usage(
                wall_seconds=round(ending.wall_seconds, 4),
                cpu_seconds=ending.cpu_seconds,
                peak_memory_bytes=paused.peak_memory_bytes if paused else None,
            ),
        )

    async def _store_files(self) -> tuple[list[StoredFile], list[str]]:
        """Gives the changed and the deleted files. A limit or a failure here stops the cell."""
        workspace, supervisor, ending = self._workspace, self._supervisor, self._ending
        paused, output = ending.paused, self._output
        if ending.stopped or not paused:
            return [], []
        if not (paused.changed or paused.deleted or paused.discarded):
            return [], []
        artifacts.discard_unfit(supervisor, paused, output)
        if over := artifacts.exceeded(paused, workspace.files, workspace.profile.limits):
            ending.stopped, ending.detail = over
            await workspace.undo(ending)
            return [], []
        artifacts.note_open(paused, output)
        try:
            if self._is_recorded and paused.changed:
                await workspace.files_claim.grow_to(sum(paused.changed.values()))
            files = await artifacts.collect(workspace, paused.changed, output)
        except SandboxLost:
            lost = await explain_loss(supervisor, ending.wall_seconds)
            ending.stopped, ending.detail = lost.stopped, lost.detail
        except (OverQuota, Unavailable) as error:
            ending.stopped = "stored_bytes" if isinstance(error, OverQuota) else "unavailable"
            ending.detail = error.message
            await workspace.undo(ending)
        else:
            deleted = workspace.files.keys() & set(paused.deleted) - paused.changed.keys()
            return files, sorted(deleted)
        return [], []

    def _count_background_work(self, stayed: bool) -> None:
        workspace, request = self._workspace, self._request
        if not stayed:
            workspace.has_background_work = False
        elif request.reply is not None:  # a cell can be interrupted before it is sent
            threads = claimed_count(request.report.get("threads"))
            processes = claimed_count(request.report.get("processes"))
            workspace.has_background_work = bool(threads or processes)
            if threads and not self._ending.stopped:
                message = (
                    f"{threads} thread(s) have not ended. They run only while a cell runs, and"
                    " their output and files belong to that cell."
                )
                self._output.notice("threads_paused", message)

    def _names(self, claimed: object) -> list[str]:
        names = self._workspace.clean(claimed, _NAME_BYTES) if claimed else []
        return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
