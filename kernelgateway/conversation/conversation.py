"""One conversation, as the front ends see it. They check roles; this checks everything else.

    starting --> open --> ending --> ended
       |          ^---------'          ^      (back to open if the record fails)
       '-------------------------------'      (it got no sandbox)

With several gateways, any state but `ended` can become `moved`: this object is then out of date.

Only work that went through `_queue` can take a sandbox, and `_queue` runs none once the
conversation is ending. The turn that ends it releases the sandbox, so none outlives it.
"""

import asyncio
import contextlib
import enum
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from kernelgateway import events
from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.activity import Activity
from kernelgateway.conversation.cell import Cell, CellState, check_code, check_label
from kernelgateway.conversation.cells.requests import Cells
from kernelgateway.conversation.cells.runner import Runner
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.sleep import Sleep
from kernelgateway.conversation.stored import StoredConversation
from kernelgateway.conversation.turns import Turns
from kernelgateway.conversation.variables.variables import Interrupted
from kernelgateway.conversation.workspace.workspace import Listener
from kernelgateway.errors import Conflict, OutcomeUnknown, Refusal, Unavailable
from kernelgateway.evidence.chain import timestamp
from kernelgateway.files.blobs import Writer
from kernelgateway.files.room import Room
from kernelgateway.pool.quotas import Claim
from kernelgateway.record.record import History
from kernelgateway.results import CellResult, Input, Status
from kernelgateway.settings import Profile
from kernelgateway.wording.characters import spell_out_surrogates

log = logging.getLogger(__name__)
T = TypeVar("T")

_INSPECTION_SECONDS = 5


class State(enum.Enum):
    starting = enum.auto()  # not on the record yet
    open = enum.auto()
    ending = enum.auto()  # it takes no more work, and its end is not on the record yet
    ended = enum.auto()
    moved = enum.auto()  # this gateway has lost it, or is handing it over


class Conversation(StoredConversation):
    def __init__(
        self,
        services: Services,
        id: str,
        history: History,
        state: State = State.open,
        lease: str | None = None,
    ) -> None:
        super().__init__(services, id, history, Journal(services.record, id, lease, self.abandon))
        self.state = State.ended if history.ended else state
        self.deadline = datetime.fromisoformat(history.deadline) if history.deadline else None
        self._deadline_timer: asyncio.Task[None] | None = None
        self._setting_deadline = asyncio.Lock()
        # Requests that would fail if it moved now, and what to call once it has moved.
        self.users: set[object] = set()
        self.when_moved: list[Callable[[Conversation], object]] = []
        self._runner: Runner | None = None
        # An old record stays readable when its profile has left the settings.
        if self.profile_name in services.settings.profiles:
            self._runner = Runner(services, id, history, self.journal)
            self._runner.workspace.set_target_files(self._inputs.hashes(), history.files)
        self._turns = Turns(
            services.settings.max_queued_cells, self._on_empty_queue, self.interrupt
        )
        if self._runner:
            self._sleep = Sleep(services, self._runner, self._turns, self.journal)
        self._cells = Cells(services, id, self.journal, self._runner, self._queue)

    @property
    def ended(self) -> bool:
        """It takes no more work."""
        return self.state in (State.ending, State.ended)

    @property
    def profile(self) -> Profile:
        return self._check_open().profile

    @property
    def busy(self) -> bool:
        return self._turns.busy

    def activity(self) -> Activity | None:
        """None if it has neither a sandbox nor work."""
        since = self._runner.workspace.seat.since if self._runner else None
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

        async def work(runner: Runner) -> None:
            self.journal.defer(started)
            try:
                await self._services.quotas.check_room(runner.workspace.owner)
                await runner.workspace.prepare(is_new=True)
                await self.journal.write()
            except Exception:
                # Nobody has its id, so it must never reach the record.
                self.state = State.ended
                runner.workspace.release("it did not start")
                raise
            if self.state is State.starting:
                self.state = State.open

        await self._queue_and_wait(work)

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
        self._check_open()
        decided = events.ApprovalDecided(
            cell=spell_out_surrogates(cell),
            decision="approved" if approve else "rejected",
            caller=caller.name,
            reason=reason,
        )
        await asyncio.shield(self._cells.decide(decided, code_sha256))

    async def expire_approval(self, cell: str) -> None:
        await asyncio.shield(self._cells.expire(cell))

    def room_for_input(self, name: str) -> Room:
        """The most bytes that an upload under this name may have. Call it before reading any."""
        return self._inputs.room(name, self.profile.limits)

    def claim_for_upload(self) -> Claim:
        """Holds an upload to the quotas while it arrives. Release it, or pass it to `add_input`."""
        return self._check_open().workspace.new_claim()

    async def add_input(
        self, caller: Caller, name: str, upload: Writer, claim: Claim | None = None
    ) -> Input:
        """Takes over `upload`, which holds the whole file, and the `claim` for all its bytes."""

        def drop() -> asyncio.Future[None]:
            if claim:
                claim.release()
            return asyncio.ensure_future(upload.discard())

        async def work(runner: Runner) -> Input:
            async with upload:
                return await self._inputs.add(caller.name, name, upload, runner, claim)

        try:
            self._turns.check_room()
            task = self._queue(work)
        except Exception:
            await drop()
            raise
        task.add_done_callback(lambda _: drop())
        return await asyncio.shield(task)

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

        async def work(runner: Runner) -> tuple[Status, dict[str, Any]]:
            await self._services.quotas.check_code(runner.workspace.owner, len(code))
            try:
                await runner.variables.wake()
            except Interrupted:
                return "interrupted", {}
            await self.journal.write(
                events.InspectionStarted(caller=caller.name, kind=kind, code=code, cursor=cursor)
            )
            content = {"code": code, "cursor_pos": cursor, "detail_level": detail_level}
            seconds = min(_INSPECTION_SECONDS, runner.profile.limits.wall_seconds)
            answered = await runner.workspace.inspect(f"{kind}_request", content, seconds)
            status, reply, cpu = answered.status, answered.reply, answered.cpu_seconds
            runner.variables.after_inspection()
            self.journal.defer(
                events.InspectionFinished(status=status, reply=reply, cpu_seconds=cpu)
            )
            await self.journal.write()
            return status, reply

        return await self._queue_and_wait(work)

    def interrupt(self) -> None:
        """Stops the cell that runs now. Cells that are queued behind it still run."""
        if self._runner:
            self._runner.workspace.interrupt()

    async def interrupt_cell(
        self, cell: str | None = None, *, idempotency_key: str | None = None
    ) -> None:
        """Stops the cell with this id or key, and no other. If it has not begun, it never will."""
        await asyncio.shield(self._cells.interrupt(cell, idempotency_key))

    async def restart(self, caller: Caller) -> None:
        async def work(runner: Runner) -> None:
            await self.journal.write(events.KernelRestarted(caller=caller.name))
            await runner.workspace.restart()

        self._turns.check_room()
        self.interrupt()
        await self._queue_and_wait(work)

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

        self._check_open()
        await asyncio.shield(work())

    def watch_deadline(self) -> None:
        """The gateway's upkeep calls this too: after a restart, and after an end that failed."""

        async def end_at(deadline: datetime) -> None:
            await asyncio.sleep((deadline - datetime.now(UTC)).total_seconds())
            with contextlib.suppress(Refusal):
                await self.end(None)

        if self._deadline_timer:
            self._deadline_timer.cancel()
        is_over = self.state in (State.ended, State.moved) or self._services.stopping
        if self.deadline and not is_over:
            self._deadline_timer = asyncio.create_task(end_at(self.deadline))

    async def end(self, caller: Caller | None) -> None:
        """Ending twice is no error. The record stays."""

        async def work() -> None:
            if self.state is State.ended:
                return
            self._check_here()
            self.state = State.ending  # an earlier try may have failed since this one was asked for
            try:
                if self._runner:
                    self._runner.workspace.release("the conversation ended")
                await self._cells.close(self.tenant)
                name = caller.name if caller else None
                await self.journal.write(events.ConversationEnded(caller=name))
            except BaseException:
                if self.state is State.ending:
                    self.state = State.open
                raise
            finally:
                self._cells.wake_waiters()
            self.state = State.ended
            self.watch_deadline()  # cancels the timer, which kept this object in memory
            log.info("Conversation ended", extra={"conversation": self.id})

        self._check_here()
        if self.state is not State.ended:
            self.state = State.ending
            self.interrupt()
            await asyncio.shield(self._turns.start(work))

    async def stays_open(self) -> bool:
        """Waits for an end that is under way, which may yet fail."""
        while self.state is State.ending:
            await asyncio.shield(self._turns.start(lambda: asyncio.sleep(0)))
        return not self.ended

    async def suspend(self) -> None:
        """At shutdown: let the running cell finish, save the variables, and give up the sandbox."""
        self.watch_deadline()  # cancels the timer; the next gateway watches the deadline

        async def work() -> None:
            if self._runner and self.state is not State.ended:
                await self._sleep.at_a_stop()

        self._cells.wake_waiters()
        await asyncio.shield(self._turns.start(work))

    async def hand_over(self) -> None:
        """Take no more work, and suspend. Another gateway can then go on from the record."""
        if self.state in (State.open, State.starting):
            self.state = State.moved
        with contextlib.suppress(OutcomeUnknown):
            await self.suspend()
        self._tell_of_move()

    def abandon(self) -> None:
        """Another gateway may have it by now. Stop its cell, and remove its sandbox."""

        async def release() -> None:
            if self._runner:
                self._runner.workspace.release("the conversation moved")

        if self.state is not State.ended:
            self.state = State.moved
            self.watch_deadline()
            self.interrupt()
            self._turns.start(release)
            self._cells.end_waits()
            self._tell_of_move()

    def _tell_of_move(self) -> None:
        while self.when_moved:
            self.when_moved.pop()(self)

    async def save_for_replay(self) -> None:
        """Save the variables, at a point where the original saved a state and later loaded it."""
        await self._queue_and_wait(lambda runner: runner.variables.save_for_replay())

    async def lose_kernel_for_replay(self) -> None:
        await self._queue_and_wait(lambda runner: runner.variables.lose_kernel_for_replay())

    def _check_here(self) -> None:
        if self.state is State.moved:
            message = "This conversation has moved to another gateway. Send the request again."
            raise Unavailable("conversation_moved", message)

    def _check_open(self) -> Runner:
        self._check_here()
        if self.ended:
            raise Conflict("conversation_ended", "This conversation has ended.")
        if self._services.stopping:
            raise Unavailable("shutting_down", "The gateway is shutting down. Try again soon.")
        if self._runner is None:
            message = f"The profile {self.profile_name!r} is no longer in the gateway's settings."
            raise Conflict("profile_removed", message)
        return self._runner

    def _queue(
        self,
        work: Callable[[Runner], Awaitable[T]],
        on_refusal: Callable[[Refusal], None] | None = None,
    ) -> asyncio.Task[T]:
        """Queue `work`. The conversation must be open now, and again when its turn comes.

        Otherwise `on_refusal` is called with the reason, and this call or the task raises it.
        """

        def checked() -> Runner:
            try:
                return self._check_open()
            except Refusal as refusal:
                if on_refusal:
                    on_refusal(refusal)
                raise

        async def in_turn() -> T:
            runner = checked()
            runner.workspace.interrupted = False
            return await work(runner)

        checked()
        return self._turns.start(in_turn)

    async def _queue_and_wait(self, work: Callable[[Runner], Awaitable[T]]) -> T:
        self._turns.check_room()
        return await asyncio.shield(self._queue(work))

    def _on_empty_queue(self) -> None:
        """The timer also keeps this object in memory while it has a sandbox or deferred events."""
        if self._runner and self.state is State.open and not self._services.stopping:
            self._sleep.set_timer()

    def _current_files(self) -> dict[str, events.StoredFile]:
        return self._runner.workspace.current_files if self._runner else self._files
