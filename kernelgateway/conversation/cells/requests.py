"""A conversation's cells: retries, results, approvals and interrupts, all of which name a cell."""

import asyncio
import contextlib
import time

from kernelgateway.conversation import stops
from kernelgateway.conversation.cell import CellState, Phase
from kernelgateway.conversation.cells import approvals
from kernelgateway.conversation.cells.execution import Listener
from kernelgateway.conversation.cells.runner import Runner
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Conflict, NotFound, Refusal, Unavailable
from kernelgateway.events import ApprovalDecided, CellFinished, Event
from kernelgateway.outputs.result import result_of
from kernelgateway.reply_models import ApprovalOutcome
from kernelgateway.results import CellResult
from kernelgateway.wording.characters import spell_out_surrogates


class Cells:
    """Cells that are queued or running are kept here. All others are read from the record.

    A cell that waits for an approver is in the record alone, so it survives a restart.
    """

    def __init__(self, workspace: Workspace, runner: Runner) -> None:
        self._services, self._record = workspace.services, workspace.services.record
        self._conversation, self._tenant = workspace.owner.conversation, workspace.owner.tenant
        self._journal, self._turns = workspace.journal, workspace.turns
        self._runner = runner
        self._in_flight: dict[str, CellState] = {}
        self._by_key: dict[str, asyncio.Task[CellResult]] = {}
        self.running: CellState | None = None
        # Held while a cell stops waiting for an approver, so that only one thing happens to it.
        self._deciding = asyncio.Lock()
        self._changed = asyncio.Event()
        self._waits_are_over = False

    def in_flight(self, idempotency_key: str | None) -> asyncio.Task[CellResult] | None:
        return None if idempotency_key is None else self._by_key.get(idempotency_key)

    async def _cell_with(self, idempotency_key: str | None) -> str | None:
        if idempotency_key is None:
            return None
        key = spell_out_surrogates(idempotency_key)
        return await self._record.cell_for_key(self._conversation, key)

    async def first_result(self, idempotency_key: str | None) -> CellResult | None:
        """The result of the recorded cell that has this key, if there is one."""
        if (first := await self._cell_with(idempotency_key)) is None:
            return None
        if self._journal.has_unwritten:  # its result may be among those events
            await self._journal.write()
        return await self.result(first)

    def submit(self, cell: CellState, listener: Listener | None) -> asyncio.Task[CellResult]:
        key = cell.submitted.idempotency_key

        async def work() -> CellResult:
            return await self.first_result(key) or await self._run(cell, listener)

        task = self._turns.request(work)
        self._track(cell, task)
        if key is not None:
            self._by_key[key] = task
            task.add_done_callback(lambda _: self._by_key.pop(key))
        return task

    async def recorded(self, id: str) -> CellState:
        entries = await self._record.cell(self._conversation, spell_out_surrogates(id))
        if cell := CellState.from_record([entry.event for entry in entries]):
            return cell
        raise _no_such_cell()

    async def result(self, id: str, wait: float = 0) -> CellResult:
        deadline = time.monotonic() + wait
        while True:
            changed = self._changed
            cell = await self.recorded(id)
            if cell.finished:
                return result_of(cell.finished)
            if cell.seconds_to_decide <= 0:
                await self.expire(id)
                continue
            if (left := deadline - time.monotonic()) <= 0:
                break
            if self._services.stopping or self._waits_are_over:
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left, cell.seconds_to_decide)):
                    await changed.wait()
        if cell.requested is None:
            raise Conflict("cell_running", "The cell has not finished yet.")
        return result_of(self._runner.describe(cell, approvals.pending(cell)))

    def wake_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def end_waits(self) -> None:
        """No result that is still missing will come from this gateway."""
        self._waits_are_over = True
        self.wake_waiters()

    async def decide(self, decided: ApprovalDecided, code_sha256: str) -> None:
        assert decided.caller
        await self.expire(decided.cell)
        async with self._deciding:
            cell = await self.recorded(decided.cell)
            approvals.check_decision(cell, decided.caller, code_sha256)
            if decided.decision == "rejected":
                await self._finish(cell, approvals.refused(decided), decided)
            else:
                await self._journal.advance(cell, decided)
                self._run_approved(cell)

    async def outcome(self, id: str) -> ApprovalOutcome:
        await self.expire(id)
        return approvals.outcome(await self.recorded(id))

    async def expire(self, id: str) -> None:
        """Refuse the cell if its approver's time has run out."""
        async with self._deciding:
            if (cell := await self.recorded(id)).seconds_to_decide <= 0:
                await self._expire(cell)

    async def interrupt(self, id: str | None, idempotency_key: str | None) -> None:
        """Stop the cell with this id, or else this key. If it has not begun, it never will."""
        async with self._deciding:
            for cell in self._in_flight.values():
                key = cell.submitted.idempotency_key
                named = key == idempotency_key if id is None else cell.id == id
                if named and cell.phase is not Phase.waiting:
                    cell.interrupted = True
                    if cell is self.running:
                        self._turns.interrupt()
            id = await self._cell_with(idempotency_key) if id is None else id
            if id is None:
                if not self.in_flight(idempotency_key):
                    raise _no_such_cell()
            elif (cell := await self.recorded(id)).phase is Phase.waiting:
                await self._finish(cell, stops.stopped_cell(cell.id, "interrupt"))

    async def close(self) -> None:
        """Give a result to each cell that still waits. Called as the conversation ends."""
        async with self._deciding:
            for pending in await self._record.pending_approvals(self._tenant):
                if pending.conversation == self._conversation:
                    await self._expire(await self.recorded(pending.cell))

    async def _run(self, cell: CellState, listener: Listener | None) -> CellResult:
        self.running = cell
        try:
            return result_of(await self._runner.run(cell, listener))
        finally:
            self.running = None

    def _track(self, cell: CellState, task: asyncio.Task[CellResult]) -> None:
        def done(_: object) -> None:
            if self._in_flight.get(cell.id) is cell:
                del self._in_flight[cell.id]
            self.wake_waiters()

        self._in_flight[cell.id] = cell
        task.add_done_callback(done)

    def _run_approved(self, cell: CellState) -> None:
        """Queue the cell. It is in the record, so it gets a result even if it is refused."""

        def refused(refusal: Refusal) -> None:
            if isinstance(refusal, Unavailable):
                finished = stops.not_run(cell.id, refusal.message)
            else:
                finished = stops.stopped_cell(cell.id, "interrupt", refusal.message)
            # Ending or suspending the conversation comes later, and writes this event.
            self._journal.defer(self._runner.describe(cell, finished))

        try:
            self._track(cell, self._turns.request(lambda: self._run(cell, None), refused))
        except Refusal as refusal:
            refused(refusal)

    async def _expire(self, cell: CellState) -> None:
        decided = ApprovalDecided(cell=cell.id, decision="expired", caller=None)
        await self._finish(cell, approvals.refused(decided), decided)

    async def _finish(self, cell: CellState, finished: CellFinished, *before: Event) -> None:
        finished = self._runner.describe(cell, finished)
        await self._journal.advance(cell, *before, finished)
        self.wake_waiters()


def _no_such_cell() -> NotFound:
    return NotFound("cell_not_found", "This conversation has no such cell.")
