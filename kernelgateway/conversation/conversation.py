"""One conversation, as the front ends see it. They check roles; this checks everything else.

Its states are in `turns.py`, and the path of a cell is in `cells/runner.py`.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from kernelgateway import events
from kernelgateway.access.tokens import Caller
from kernelgateway.conversation import messages
from kernelgateway.conversation.cell import Cell, CellState, check_code, check_label
from kernelgateway.conversation.cells.execution import Listener
from kernelgateway.conversation.cells.preparation import Interrupted, Variables
from kernelgateway.conversation.cells.requests import Cells
from kernelgateway.conversation.cells.runner import Runner
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.stored import StoredConversation
from kernelgateway.conversation.turns import State, Turns
from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.conversation.variables.sleep import Sleep
from kernelgateway.conversation.workspace import inputs
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import OutcomeUnknown, Refusal
from kernelgateway.evidence.chain import timestamp
from kernelgateway.files.blobs import Writer
from kernelgateway.files.room import Room
from kernelgateway.pool.quotas import Claim
from kernelgateway.record.answers import History
from kernelgateway.relay.kernel import Request
from kernelgateway.reply_models import Activity, ApprovalOutcome
from kernelgateway.results import CellResult, CheckedFigure, Input, Status
from kernelgateway.settings import Profile
from kernelgateway.wording.characters import spell_out_surrogates

log = logging.getLogger(__name__)

_INSPECTION_SECONDS = 5


class Conversation(StoredConversation):
    def __init__(
        self,
        services: Services,
        id: str,
        history: History,
        state: State = State.open,
        lease: str | None = None,
    ) -> None:
        profile = services.settings.profiles.get(history.started.profile)
        kernel_state = KernelState.of(
            history.kernel_events,
            history.cells,
            loads_saves=bool(profile and profile.save_variables),
        )
        journal = Journal(services.record, id, kernel_state, lease, self.release)
        state = State.ended if history.ended else State.elsewhere if history.is_elsewhere else state
        self._turns = Turns(services, history.started.profile, state, journal.release_files)
        workspace = Workspace(services, id, history, journal, self._turns)
        super().__init__(workspace, history)
        self._saved_states = SavedStates(workspace)
        self._variables = Variables(workspace, self._saved_states)
        self._sleep = Sleep(workspace, self._saved_states)
        self._cells = Cells(workspace, Runner(workspace, self._variables))
        self.deadline = datetime.fromisoformat(history.deadline) if history.deadline else None
        self._deadline_timer: asyncio.Task[None] | None = None
        self._setting_deadline = asyncio.Lock()
        # Requests that would fail if it were released now.
        self.users: set[object] = set()
        # Open sockets. They keep it in memory, but it may move to another gateway under them.
        self.connections: set[object] = set()
        self.when_released: list[Callable[[Conversation], object]] = []
        # By the monotonic clock: when an application last found it by its key.
        self.reopened_at = -math.inf

    @property
    def state(self) -> State:
        return self._turns.state

    @property
    def ended(self) -> bool:
        """It takes no more work."""
        return self.state in (State.ending, State.ended)

    @property
    def profile(self) -> Profile:
        self._turns.check_open()
        return self._workspace.profile

    @property
    def busy(self) -> bool:
        return self._turns.busy

    @property
    def is_in_use(self) -> bool:
        """Whether it must stay in memory, because the record alone could not replace it."""
        has_deadline = self._deadline_timer is not None and not self._deadline_timer.done()
        has_callers = bool(self.users or self.connections or self.busy)
        has_more = self._workspace.has_sandbox or self.journal.has_unwritten
        return has_callers or (not self.is_over and (has_more or has_deadline))

    @property
    def is_over(self) -> bool:
        """This object will never take work again."""
        return self.state in (State.ended, State.released, State.elsewhere)

    def activity(self) -> Activity | None:
        """None if it has neither a sandbox nor work."""
        since = self._workspace.slot.since
        if since is None and not self.busy:
            return None
        cell = self._cells.running.submitted if self._cells.running else None
        return Activity(
            conversation=self.id,
            tenant=self.tenant,
            user=self.user,
            caller=cell.caller if cell else self.starter,
            model=(cell and cell.model) or self.model,
            profile=self.profile_name,
            state="running" if cell else "busy" if self.busy else "idle",
            cell=cell.cell if cell else None,
            seconds=round(self._turns.turn_seconds if self.busy else self._turns.idle_seconds, 3),
            queued=max(0, self._turns.requests - 1),
            sandbox_seconds=None if since is None else round(time.monotonic() - since, 3),
        )

    async def begin(self, started: events.ConversationStarted) -> None:
        """Take a sandbox. The conversation is recorded only once it has one."""

        async def work() -> None:
            self.journal.defer(started)
            try:
                await self._services.quotas.check_room(self._workspace.owner)
                await self._workspace.prepare(is_new=True)
                await self.journal.write()
            except Exception:
                # Nobody has its id, so it must never reach the record.
                self._turns.state = State.ended
                self._workspace.release("it did not start")
                raise
            if self.state is State.starting:
                self._turns.state = State.open

        await self._turns.run(work)

    async def execute(
        self, caller: Caller, cell: Cell, listener: Listener | None = None
    ) -> CellResult:
        """`listener` gets cleaned output as it comes. It must not block or raise."""
        if task := self._cells.in_flight(cell.idempotency_key):
            return await asyncio.shield(task)
        try:
            limits = self.profile.limits
        except Refusal:
            # Nothing new may run, but a retry still learns how its cell ended.
            if result := await self._cells.first_result(cell.idempotency_key):
                return result
            raise
        cell.check(limits)
        self._turns.check_room()
        task = self._cells.submit(CellState.new(caller, cell, limits), listener)
        return await asyncio.shield(task)

    async def cell(self, id: str) -> CellState:
        """A cell as the record has it now."""
        return await self._cells.recorded(id)

    async def result(self, cell: str, wait: float = 0) -> CellResult:
        """A cell's result, waiting up to `wait` seconds for one that is pending or running."""
        return await self._cells.result(cell, wait)

    async def decide(
        self, caller: Caller, cell: str, approve: bool, code_sha256: str, reason: str = ""
    ) -> None:
        """Returns once the decision is recorded. An approved cell then takes its turn."""
        check_label("reason", reason)
        self._turns.check_open()
        decided = events.ApprovalDecided(
            cell=spell_out_surrogates(cell),
            decision="approved" if approve else "rejected",
            caller=caller.name,
            reason=reason,
        )
        await asyncio.shield(self._cells.decide(decided, code_sha256))

    async def approval_outcome(self, cell: str) -> ApprovalOutcome:
        return await asyncio.shield(self._cells.outcome(cell))

    async def expire_approval(self, cell: str) -> None:
        await asyncio.shield(self._cells.expire(cell))

    def room_for_input(self, name: str) -> Room:
        """The most bytes that an upload under this name may have. Call it before reading any."""
        self._turns.check_open()
        return inputs.room(self._workspace, name)

    def claim_for_upload(self) -> Claim:
        """Holds an upload to the quotas while it arrives. Release it, or pass it to `add_input`."""
        self._turns.check_open()
        return self._workspace.new_claim()

    async def add_input(
        self,
        caller: Caller,
        name: str,
        upload: Writer,
        claim: Claim | None = None,
        *,
        known: events.InputAdded | None = None,
    ) -> Input:
        """Takes over `upload`, which holds the whole file, and the `claim` for all its bytes.

        `known` is an earlier upload of the same bytes and name, whose summary is used again.
        """

        def drop() -> asyncio.Future[None]:
            if claim:
                claim.release()
            return asyncio.ensure_future(upload.discard())

        async def work() -> Input:
            async with upload:
                with claim or self._workspace.new_claim() as held:
                    inputs.room(self._workspace, name).check(upload.size)
                    if not claim:
                        await held.grow_to(upload.size)
                    return await inputs.add(self._workspace, caller.name, name, upload, known)

        try:
            self._turns.check_room()
            task = self._turns.request(work)
        except Exception:
            await drop()
            raise
        task.add_done_callback(lambda _: drop())
        return await asyncio.shield(task)

    async def add_message(
        self, caller: Caller, role: events.Speaker, text: str
    ) -> list[CheckedFigure]:
        """Record what was said in the chat. Gives the verdicts on an answer's figures."""
        return await self._turns.run(lambda: messages.add(self._workspace, caller.name, role, text))

    async def inspect(
        self,
        caller: Caller,
        kind: Literal["complete", "inspect"],
        code: str,
        cursor: int,
        detail_level: int = 0,
    ) -> tuple[Status, dict[str, Any]]:
        """Completion or help. The reply is cleaned, but its shape is the kernel's claim."""
        check_code(code, self.profile.limits)
        if self.profile.operations_only:
            return "denied", {}
        code, cursor = spell_out_surrogates(code), min(max(cursor, 0), len(code))

        async def work() -> tuple[Status, dict[str, Any]]:
            workspace = self._workspace
            await self._services.quotas.check_code(workspace.owner, len(code))
            try:
                await self._variables.wake()
            except Interrupted:
                return "interrupted", {}
            await self.journal.write(
                events.InspectionStarted(caller=caller.name, kind=kind, code=code, cursor=cursor)
            )
            # A cell's threads and processes would run too, and undoing their files would kill them.
            finished = events.InspectionFinished(status="denied", reply={})
            if not workspace.has_background_work:
                content = {"code": code, "cursor_pos": cursor, "detail_level": detail_level}
                seconds = min(_INSPECTION_SECONDS, workspace.profile.limits.wall_seconds)
                request = Request(f"{kind}_request", content, seconds, workspace.new_output())
                answered = await workspace.ask(request)
                finished = events.InspectionFinished(
                    status=answered.status, reply=answered.reply, cpu_seconds=answered.cpu_seconds
                )
            self.journal.defer(finished)
            await self.journal.write()
            return finished.status, finished.reply

        return await self._turns.run(work)

    def interrupt(self) -> None:
        """Stops the cell that runs now. Cells that are queued behind it still run."""
        self._turns.interrupt()

    async def interrupt_cell(
        self, cell: str | None = None, *, idempotency_key: str | None = None
    ) -> None:
        """Stops the cell with this id or key, and no other. If it has not begun, it never will."""
        await asyncio.shield(self._cells.interrupt(cell, idempotency_key))

    async def restart(self, caller: Caller) -> None:
        async def work() -> None:
            await self.journal.write(events.KernelRestarted(caller=caller.name))
            await self._workspace.restart()

        self._turns.check_room()
        self.interrupt()
        await self._turns.run(work, needs_memory=False)

    async def set_deadline(
        self, caller: Caller, deadline: datetime, *, only_later: bool = False
    ) -> None:
        """End the conversation at that time, and not at one that was set before."""

        async def work() -> None:
            async with self._setting_deadline:
                if only_later and not (self.deadline and self.deadline < deadline):
                    return
                await self.journal.write(
                    events.DeadlineSet(caller=caller.name, deadline=timestamp(deadline))
                )
                self.deadline = deadline
                self.watch_deadline()

        self._turns.check_open()
        await asyncio.shield(work())

    def watch_deadline(self) -> None:
        """The gateway's upkeep calls this too: after a restart, and after an end that failed."""

        async def end_at(deadline: datetime) -> None:
            await asyncio.sleep((deadline - datetime.now(UTC)).total_seconds())
            async with self._setting_deadline:  # one that is being set cancels this timer
                with contextlib.suppress(Refusal):
                    await self.end(None)

        if self._deadline_timer:
            self._deadline_timer.cancel()
        if self.deadline and not (self.is_over or self._services.stopping):
            self._deadline_timer = asyncio.create_task(end_at(self.deadline))

    async def end(self, caller: Caller | None) -> None:
        """Ending twice is no error. The record stays."""

        async def work() -> None:
            if self.state is State.ended:
                return
            self._turns.check_is_here()
            # An earlier try may have failed since this one was asked for.
            self._turns.state = State.ending
            try:
                self._workspace.release("the conversation ended")
                await self._cells.close()
                name = caller.name if caller else None
                await self.journal.write(events.ConversationEnded(caller=name))
            except BaseException:
                if self.state is State.ending:
                    self._turns.state = State.open
                raise
            finally:
                self._cells.wake_waiters()
            self._turns.state = State.ended
            self.watch_deadline()  # cancels the timer
            log.info("Conversation ended", extra={"conversation": self.id})

        self._turns.check_is_here()
        if self.state is not State.ended:
            self._turns.state = State.ending
            self.interrupt()
            await asyncio.shield(self._turns.start(work))

    async def end_if_idle(self, seconds: float) -> None:
        """End it if it has had no event for that long, and its user is not just coming back."""
        if self.busy:
            return
        asked = time.monotonic()
        last_event = datetime.fromisoformat((await self.info()).updated)
        # Nothing is awaited from here until it is ending, so no request can come in between.
        now = time.monotonic()
        has_worked_since = self.busy or self._turns.idle_seconds < now - asked
        is_back = has_worked_since or self.users or now - self.reopened_at < seconds
        if not is_back and (datetime.now(UTC) - last_event).total_seconds() >= seconds:
            await self.end(None)

    async def stays_open(self) -> bool:
        """Waits for an end that is under way, which may yet fail."""
        while self.state is State.ending:
            await asyncio.shield(self._turns.start(lambda: asyncio.sleep(0)))
        return not self.ended

    async def suspend(self) -> None:
        """At shutdown: let the running cell finish, save the variables, and give up the sandbox."""
        self.watch_deadline()  # cancels the timer; the next gateway watches the deadline

        async def work() -> None:
            if self.state is not State.ended:
                await self._sleep.at_a_stop()

        self._cells.wake_waiters()
        await asyncio.shield(self._turns.start(work))

    async def hand_over(self) -> None:
        """Take no more work, and suspend. Another gateway can then go on from the record."""
        if self.state in (State.open, State.starting):
            self._turns.state = State.released
        with contextlib.suppress(OutcomeUnknown):
            await self.suspend()

    def release(self) -> None:
        """This object is out of date from now on. Stop its cell, and remove its sandbox."""

        async def remove_sandbox() -> None:
            self._workspace.release("the conversation moved")

        if self.state is not State.ended:
            self._turns.state = State.released
            self.watch_deadline()  # cancels the timer
            self.interrupt()
            self._turns.start(remove_sandbox)
            self._cells.end_waits()
        while self.when_released:
            self.when_released.pop()(self)

    async def save_for_replay(self) -> None:
        """Save the variables, at a point where the original saved a state and later loaded it."""

        async def work() -> None:
            await self._saved_states.save(may_give_way=False)
            self._saved_states.is_pinned = True

        await self._turns.run(work)

    async def lose_kernel_for_replay(self) -> None:
        await self._turns.run(self._workspace.restart)
        self._saved_states.is_pinned = False
