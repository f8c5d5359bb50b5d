"""One conversation, as the front ends see it. They check roles; this checks everything else."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from kernelgateway import events
from kernelgateway.access.tokens import Caller
from kernelgateway.audit.record import History
from kernelgateway.conversation import approvals
from kernelgateway.conversation.approvals import CellHistory
from kernelgateway.conversation.cell import Cell, check_code, check_label, escaped
from kernelgateway.conversation.inputs import Inputs
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.runner import Runner
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.turns import Turns
from kernelgateway.conversation.workspace import Listener
from kernelgateway.errors import Conflict, Forbidden, NotFound, Unavailable
from kernelgateway.files.blobs import Writer
from kernelgateway.outputs.result import result_of
from kernelgateway.results import Artifact, CellResult, Input, Status
from kernelgateway.settings import Profile

log = logging.getLogger(__name__)
T = TypeVar("T")

_INSPECTION_SECONDS = 5


class Conversation:
    def __init__(self, services: Services, id: str, history: History) -> None:
        self.id = id
        self.tenant = history.started.tenant
        self.starter = history.started.caller
        self.profile_name = history.started.profile
        self.model = history.started.model
        self.ended = history.ended
        self.journal = Journal(services.record, id)
        self._services = services
        self._record = services.record
        self._files = history.files
        self._inputs = Inputs(history.inputs, self.journal, services.settings.scanner)
        self._runner: Runner | None = None
        # An old record stays readable when its profile has left the settings.
        if self.profile_name in services.settings.profiles:
            self._runner = Runner(
                services, id, self.profile_name, self.journal, history.had_variables
            )
            self._runner.workspace.set_target_files(self._inputs.hashes(), history.files)
        idle = self._runner.profile.limits.idle_seconds if self._runner else 0
        self._turns = Turns(services.settings.max_queued_cells, idle, lambda: self._release("idle"))
        self._by_key: dict[str, asyncio.Task[CellResult]] = {}
        self._deciding = asyncio.Lock()
        self._cell_ended = asyncio.Event()

    @property
    def profile(self) -> Profile:
        return self._open().profile

    @property
    def busy(self) -> bool:
        return self._turns.busy

    async def begin(self, started: events.ConversationStarted) -> None:
        """Take a sandbox, and only then enter the record."""

        async def work(runner: Runner) -> None:
            self.journal.defer(started)
            try:
                await runner.workspace.prepare()
                await self.journal.write()
            except Exception:
                # Nobody has its id, so it must never reach the record.
                self.ended = True
                self._turns.never_idle()
                runner.workspace.release("it did not start")
                raise

        await self._take(work)

    async def execute(
        self, caller: Caller, cell: Cell, listener: Listener | None = None
    ) -> CellResult:
        """`listener` gets cleaned output as it comes. It must not block or raise."""
        key = cell.idempotency_key
        if key is not None and (self.ended or self._services.stopping):
            # Nothing new may run, but a retry still learns how its cell ended.
            if running := self._by_key.get(key):
                return await asyncio.shield(running)
            if first := await self._record.cell_for_key(self.id, escaped(key)):
                return await self.result(first)
        cell.check(self.profile.limits)

        async def work(runner: Runner) -> CellResult:
            if key is not None and (first := await self._record.cell_for_key(self.id, key)):
                await self.journal.write()
                return await self.result(first)
            return result_of(await runner.submit(caller.name, cell, listener))

        if key is None:
            return await self._take(work)
        if (task := self._by_key.get(key)) is None:
            self._turns.check_room()
            task = self._by_key[key] = self._start(work)
            task.add_done_callback(lambda _: self._by_key.pop(key))
        return await asyncio.shield(task)

    async def result(self, cell: str, wait: float = 0) -> CellResult:
        """A cell's result, waiting up to `wait` seconds for one that is pending or running."""
        deadline = time.monotonic() + wait
        while True:
            ended = self._cell_ended
            progress = await self._progress(cell)
            if progress.finished:
                return result_of(progress.finished)
            left = deadline - time.monotonic()
            if progress.waiting and progress.seconds_left <= 0:
                await self.expire_approval(cell)
                continue
            if left <= 0 or self._services.stopping:
                break
            with contextlib.suppress(TimeoutError):
                soon = min(left, progress.seconds_left) if progress.waiting else left
                await asyncio.wait_for(ended.wait(), soon)
        if progress.requested is None or self._runner is None:
            raise Conflict("cell_running", "The cell has not finished yet.")
        pending = approvals.pending(progress.submitted, progress.requested, not progress.waiting)
        return result_of(self._runner.fill_text(pending))

    async def decide(
        self, caller: Caller, cell: str, approve: bool, code_sha256: str, reason: str = ""
    ) -> None:
        """Returns once the decision is recorded. An approved cell then takes its turn."""
        check_label("reason", reason)
        self._open()
        await self.expire_approval(cell)

        async def work() -> None:
            async with self._deciding:
                progress = await self._progress(cell)
                if not (progress.requested and progress.waiting):
                    raise Conflict("not_pending", "This cell does not wait for an approval.")
                if progress.submitted.caller == caller.name:
                    raise Forbidden("own_request", "Nobody can decide on their own cell.")
                if progress.requested.code_sha256 != code_sha256:
                    raise Conflict("other_code", "code_sha256 is not the hash of this cell's code.")
                if not approve:
                    await self._refuse(cell, "rejected", caller.name, reason)
                    return
                await self.journal.write(
                    events.ApprovalDecided(
                        cell=cell, decision="approved", caller=caller.name, reason=reason
                    )
                )
                self._run_approved(progress.submitted)

        await asyncio.shield(work())

    async def expire_approval(self, cell: str, *, now: bool = False) -> None:
        async with self._deciding:
            progress = await self._progress(cell)
            if progress.waiting and (now or progress.seconds_left <= 0):
                await self._refuse(cell, "expired", None, "")

    def room_for_input(self, name: str) -> int:
        """The most bytes that an upload under this name may have. Call it before reading any."""
        return self._inputs.room(name, self.profile.limits)

    async def add_input(self, caller: Caller, name: str, upload: Writer) -> Input:
        """Takes over `upload`, which holds the whole file."""

        async def work(runner: Runner) -> Input:
            async with upload:
                return await self._inputs.add(caller.name, name, upload, runner)

        try:
            self._turns.check_room()
            task = self._start(work)
        except Exception:
            await upload.discard()
            raise
        task.add_done_callback(lambda _: asyncio.ensure_future(upload.discard()))
        return await asyncio.shield(task)

    def inputs(self) -> list[Input]:
        return self._inputs.listed()

    def artifacts(self) -> list[Artifact]:
        files = sorted(self._current_files().values(), key=lambda file: file.name)
        return [Artifact(**file.model_dump()) for file in files if not file.withheld]

    async def download(self, caller: Caller, name: str, sha256: str | None = None) -> Artifact:
        """Records the download. The bytes are in the record's files, under the hash."""
        if sha256 is None:
            file = self._current_files().get(name)
        else:
            file = await self._record.find_file(self.id, escaped(name), sha256)
        if file is None:
            raise NotFound("artifact_not_found", "This conversation has no such artifact.")
        if file.withheld:
            raise Forbidden("artifact_withheld", file.withheld)
        downloaded = events.ArtifactDownloaded(caller=caller.name, name=name, sha256=file.sha256)
        await self.journal.write(downloaded)
        return Artifact(**file.model_dump())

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
        code, cursor = escaped(code), min(max(cursor, 0), len(code))

        async def work(runner: Runner) -> tuple[Status, dict[str, Any]]:
            await runner.workspace.prepare()
            await self.journal.write(
                events.InspectionStarted(caller=caller.name, kind=kind, code=code, cursor=cursor)
            )
            content = {"code": code, "cursor_pos": cursor, "detail_level": detail_level}
            seconds = min(_INSPECTION_SECONDS, runner.profile.limits.wall_seconds)
            status, reply = await runner.workspace.inspect(f"{kind}_request", content, seconds)
            self.journal.defer(events.InspectionFinished(status=status, reply=reply))
            await self.journal.write()
            return status, reply

        return await self._take(work)

    def interrupt(self) -> None:
        """Stops the cell that runs now. Cells behind it run on their own merits."""
        if self._runner:
            self._runner.workspace.interrupt()

    async def restart(self, caller: Caller) -> None:
        async def work(runner: Runner) -> None:
            await self.journal.write(events.KernelRestarted(caller=caller.name))
            await runner.workspace.restart()

        self._turns.check_room()
        self.interrupt()
        await self._take(work)

    async def end(self, caller: Caller | None) -> None:
        """Ending twice is no error. The record stays."""

        async def work() -> None:
            try:
                for pending in await self._record.pending_approvals(self.tenant):
                    if pending.conversation == self.id:
                        await self.expire_approval(pending.cell, now=True)
                if self._runner:
                    self._runner.workspace.release("the conversation ended")
                name = caller.name if caller else None
                await self.journal.write(events.ConversationEnded(caller=name))
            except Unavailable:
                self.ended = False
                raise
            log.info("Conversation ended", extra={"conversation": self.id})

        if self.ended:
            await self._turns.take(lambda: asyncio.sleep(0), then_idle=False)
            return
        self.ended = True
        self.interrupt()
        await self._turns.take(work, then_idle=False)

    async def suspend(self) -> None:
        """At shutdown: let the running cell finish, then give up the sandbox."""
        self._cell_ended.set()
        await self._turns.take(lambda: self._release("the gateway stopped"), then_idle=False)

    def _open(self) -> Runner:
        if self.ended:
            raise Conflict("conversation_ended", "This conversation has ended.")
        if self._services.stopping:
            raise Unavailable("shutting_down", "The gateway is shutting down. Try again soon.")
        if self._runner is None:
            message = f"The profile {self.profile_name!r} is no longer in the gateway's settings."
            raise Conflict("profile_removed", message)
        return self._runner

    def _start(self, work: Callable[[Runner], Awaitable[T]]) -> asyncio.Task[T]:
        async def if_still_open() -> T:
            runner = self._open()
            runner.workspace.interrupted = False
            try:
                return await work(runner)
            finally:
                self._wake_waiters()

        self._open()
        return self._turns.start(if_still_open)

    async def _take(self, work: Callable[[Runner], Awaitable[T]]) -> T:
        self._turns.check_room()
        return await asyncio.shield(self._start(work))

    def _run_approved(self, submitted: events.CellSubmitted) -> None:
        async def work() -> None:
            assert self._runner
            # If the conversation is ending, the cell is recorded as interrupted without running.
            self._runner.workspace.interrupted = self.ended
            await self._runner.run(submitted, Cell(submitted.code), None, [], [], time.monotonic())
            self._wake_waiters()

        self._turns.start(work)

    async def _refuse(
        self, cell: str, decision: Literal["rejected", "expired"], caller: str | None, reason: str
    ) -> None:
        decided = events.ApprovalDecided(cell=cell, decision=decision, caller=caller, reason=reason)
        finished = approvals.refused(decided)
        await self.journal.write(
            decided, self._runner.fill_text(finished) if self._runner else finished
        )
        self._wake_waiters()

    async def _progress(self, cell: str) -> CellHistory:
        if progress := CellHistory.of(await self._record.cell(self.id, escaped(cell))):
            return progress
        raise NotFound("cell_not_found", "This conversation has no such cell.")

    async def _release(self, reason: str) -> None:
        if self._runner and not self.ended:
            self._runner.workspace.release(reason)
            with contextlib.suppress(Unavailable):
                await self.journal.write()

    def _current_files(self) -> dict[str, events.StoredFile]:
        return self._runner.workspace.current_files if self._runner else self._files

    def _wake_waiters(self) -> None:
        self._cell_ended.set()
        self._cell_ended = asyncio.Event()
