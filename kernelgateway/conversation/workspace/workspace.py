"""A conversation's sandbox, kept equal to its record.

`inputs` and `files` say what the record holds. `prepare` makes a sandbox match them, whether it
is new or has had a cell undone, so losing a sandbox loses variables and nothing else.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgateway.conversation import stops
from kernelgateway.conversation.cell import RecordedReplies
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace import artifacts, usage
from kernelgateway.conversation.workspace.calls import Calls
from kernelgateway.conversation.workspace.environment import CellEnvironments, note_missing
from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.events import (
    CellFinished,
    Environment,
    SandboxEnded,
    StoredFile,
)
from kernelgateway.files import summaries
from kernelgateway.outputs.collector import Collector
from kernelgateway.outputs.text import clean_json
from kernelgateway.pool import launch
from kernelgateway.pool.quotas import Claim, OverQuota, Owner
from kernelgateway.pool.shares import Seat
from kernelgateway.record.record import History
from kernelgateway.relay.exchange import GRACE_SECONDS, Ending, Exchange, explain_loss
from kernelgateway.relay.kernel import Answer, Request, claimed_count
from kernelgateway.relay.supervisor import SandboxLost, SupervisorClient
from kernelgateway.results import CellError, Status, Usage
from kernelgateway.wording import statuses

Listener = Callable[[dict[str, Any]], None]

_NAME_BYTES = 200


@dataclass
class Answered:
    """How a request other than a cell ended. The reply is cleaned, but may be untrue."""

    status: Status
    stopped: str | None
    error: CellError | None
    reply: dict[str, Any]
    cpu_seconds: float = 0.0


class Workspace:
    """Only the holder of the conversation's turn may use it. Anyone may call `interrupt`."""

    def __init__(
        self, services: Services, owner: Owner, history: History, journal: Journal
    ) -> None:
        profile = history.started.profile
        self.owner = owner
        self.seat = Seat(owner.tenant, owner.user)
        # For a cell's files, until its result is recorded.
        self.files_claim = services.quotas.claim(owner, on_disk=False)
        self.inputs: dict[str, str] = {}  # each name's SHA-256
        self.files: dict[str, StoredFile] = {}
        self.interrupted = False
        # The last request killed its kernel, and yet all is as it was before that request.
        self.rolled_back = False
        self._services = services
        self._name = profile
        self._profile = services.settings.profiles[profile]
        self._broker = services.brokers[profile]
        self._blobs = services.record.blobs
        self._journal = journal
        self._environments = CellEnvironments(services.record, history)
        self._supervisor: SupervisorClient | None = None
        self._placed: dict[str, str] = {}
        self._missing: set[str] = set()
        self._exchange: Exchange | None = None
        self.threads = self._processes = 0
        self._had_used_kernel = False
        self._files_before_rewind: dict[str, StoredFile] | None = None

    @property
    def current_files(self) -> dict[str, StoredFile]:
        """The files as recorded, even while a recovery has set `files` to an earlier state."""
        return self.files if self._files_before_rewind is None else self._files_before_rewind

    @property
    def has_sandbox(self) -> bool:
        return self._supervisor is not None

    @property
    def has_used_kernel(self) -> bool:
        """Whether there is a live kernel that has run a cell."""
        supervisor = self._supervisor
        return bool(
            supervisor and supervisor.alive and supervisor.kernel and supervisor.kernel.seeded
        )

    @property
    def has_background_work(self) -> bool:
        """Threads or processes of earlier cells would run during any request."""
        return bool(self.threads or self._processes)

    def new_claim(self) -> Claim:
        """For bytes that are being written to the gateway's disk."""
        return self._services.quotas.claim(self.owner, on_disk=True)

    async def prepare(self, *, is_new: bool = False) -> None:
        """Raises `Unavailable` if no sandbox can be made ready. See also `Shares.take`."""
        for last_try in (False, True):
            try:
                return await self._prepare(is_new)
            except SandboxLost:
                assert self._supervisor
                detail = (await self._supervisor.loss()).detail
                self.release(detail)
                if last_try:
                    raise Unavailable("sandbox_failed", f"The sandbox failed: {detail}.") from None
            except (Unavailable, NotFound) as error:
                if self._supervisor:
                    self.release("it could not be given its files")
                    raise Unavailable(error.code, error.message) from error
                raise
        return None

    async def _prepare(self, is_new: bool) -> None:
        if self._supervisor is None:
            self._supervisor = await self._services.take_sandbox(self.seat, self._name, is_new)
            self._placed, self._missing = {}, set(self.files)
            self._journal.defer(self._supervisor.started)
        supervisor = self._supervisor
        if not supervisor.alive or self._placed.keys() - self.inputs.keys():
            supervisor.remove("it held an input that the record does not")
            raise SandboxLost
        if supervisor.kernel is None:
            await launch.start_kernel(supervisor, self._profile)
        if self._placed != self.inputs:
            for name, sha256 in self.inputs.items() - self._placed.items():
                source = await self._blobs.checked_path(sha256, f"the input {name!r}")
                await supervisor.place_input(name, source)
                self._placed[name] = sha256
        while self._missing:
            if file := self.files.get(self._missing.pop()):
                data = self._blobs.chunks(file.sha256, f"the artifact {file.name!r}")
                await supervisor.restore(file.name, file.size, file.sha256, data)

    def release(self, reason: str) -> None:
        self.rolled_back, self.threads, self._processes = False, 0, 0
        if supervisor := self._supervisor:
            self._supervisor = None
            supervisor.remove()
            self._services.shares.release(self.seat)
            self._journal.defer(SandboxEnded(sandbox=supervisor.sandbox.id, reason=reason))

    async def restart(self) -> None:
        if self._supervisor and self.has_used_kernel:
            try:
                await self._supervisor.kill()
            except SandboxLost:
                self.release((await self._supervisor.loss()).detail)

    def interrupt(self) -> None:
        """Stops what runs now, or what is about to, until the caller clears `interrupted`."""
        self.interrupted = True
        if self._exchange:
            self._exchange.interrupt()

    def accept(self, finished: CellFinished) -> None:
        """Take a cell's files as the recorded state."""
        for name in finished.deleted:
            del self.files[name]
        self.files.update((file.name, file) for file in finished.files)

    def set_target_files(self, inputs: Mapping[str, str], files: Mapping[str, StoredFile]) -> None:
        """The next `prepare` makes the sandbox hold exactly these inputs and files."""
        for name, file in self.files.items():
            if name not in files and self._supervisor:
                self._supervisor.discard(name)
            elif name in files and files[name].sha256 != file.sha256:
                self._missing.add(name)
        self._missing |= files.keys() - self.files.keys()
        self.inputs, self.files = dict(inputs), dict(files)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """The block may set earlier files as the target. Afterwards the present ones are back."""
        inputs, files = dict(self.inputs), dict(self.files)
        self._files_before_rewind = files
        try:
            yield
        finally:
            self._files_before_rewind = None
            self.set_target_files(inputs, files)

    async def summarize(self, name: str) -> dict[str, Any] | None:
        assert self._supervisor
        try:
            made = await self._supervisor.summarize(name, self._profile.limits.summary_seconds)
        except SandboxLost:
            return {"error": f"No summary: {(await self._supervisor.loss()).detail}."}
        if made.problem or not made.text:
            return {"error": self._clean(f"No summary: {made.problem or 'its worker crashed'}.")}
        summary: dict[str, Any] | None = self._clean(
            summaries.checked(made.text.encode(errors="replace")), summaries.MAX_BYTES
        )
        return summary

    async def execute(
        self,
        cell: str,
        code: str,
        seconds: float,
        seed: int | None,
        *,
        listener: Listener | None = None,
        recorded: RecordedReplies | None = None,
        record_calls: bool = True,
        may_call: bool = False,
        environment: Environment | None = None,
        is_operation: bool = False,
    ) -> CellFinished:
        """Run a cell that is already on the record, after `prepare`."""
        # An operation is exempt from the policy, so a caller must not influence its imports.
        variables, missing = ({}, []) if is_operation else self._environments.for_cell(environment)
        output = Collector(self._profile, secrets=self._secrets, listener=listener)
        note_missing(missing, output)
        journal = self._journal if record_calls else None
        calls = Calls(cell, self._broker, journal, self._blobs, output, recorded, may_call)
        request = Request(output, calls.answer)
        content = {"code": code, "silent": False, "stop_on_error": False, "allow_stdin": False}
        content |= {"environment": variables, "links": not is_operation}
        ending = await self._run(request, "execute_request", content, seconds, seed)
        assert self._supervisor
        paused = ending.paused
        seen = self._supervisor.opened(paused) if paused else set()
        saw_all_opens = bool(paused and paused.saw_all_opens)
        files, deleted = await self._take_files(ending, output, are_kept=record_calls)
        await self._roll_back_or_keep_copy(ending, output)

        # A cell that ran to its end counts, also if its kernel has died since.
        stayed = not ending.stopped or (self.has_used_kernel and not self.rolled_back)
        if not stayed:
            self.threads = self._processes = 0
        elif request.reply is not None:  # a cell can be interrupted before it is sent
            self.threads = claimed_count(request.report.get("threads"))
            self._processes = claimed_count(request.report.get("processes"))
        if self.threads and not ending.stopped:
            message = (
                f"{self.threads} thread(s) have not ended. They run only while a cell runs, and"
                " their output and files belong to that cell."
            )
            output.notice("threads_paused", message)
        collected = output.finish()
        status, error = self._status(ending, request, seconds, collected.error)
        return CellFinished(
            cell=cell,
            status=status,
            stopped=ending.stopped,
            error=error,
            outputs=collected.outputs,
            cleared=collected.cleared,
            removed=collected.removed,
            table=collected.table,
            files=files,
            deleted=deleted,
            opened=usage.opened(self.inputs, seen, request.report, saw_all_opens),
            saw_all_opens=saw_all_opens,
            used=usage.used(request.report.get("used"), self._names),
            defined=self._names(request.report.get("defined")) if stayed else None,
            undefined=self._names(request.report.get("removed")) if stayed else [],
            notices=collected.notices,
            usage=Usage(
                wall_seconds=round(ending.wall_seconds, 4),
                cpu_seconds=_cpu_seconds(ending),
                peak_memory_bytes=paused.peak_memory_bytes if paused else None,
            ),
        )

    async def inspect(self, msg_type: str, content: dict[str, Any], seconds: float) -> Answered:
        """Completion or help, after `prepare`."""
        if self.threads and self.has_used_kernel:
            # The threads would run too, and their files be undone.
            return Answered("denied", None, None, {})
        return await self.ask(msg_type, content, seconds)

    def offer(self, source: Path) -> contextlib.AbstractContextManager[str | None]:
        """See `Sandbox.offer`. After `prepare`."""
        assert self._supervisor
        return self._supervisor.sandbox.offer(source)

    async def ask(
        self,
        msg_type: str,
        content: dict[str, Any],
        seconds: float,
        answer: Answer | None = None,
        *,
        seed: int | None = None,
        grace: float = GRACE_SECONDS,
        interruptible: bool = True,
    ) -> Answered:
        """Send a request other than a cell, after `prepare`. Its output and files are dropped."""
        request = Request(Collector(self._profile, secrets=self._secrets), answer)
        ending = await self._run(request, msg_type, content, seconds, seed, grace, interruptible)
        if (
            not ending.stopped
            and ending.paused
            and (ending.paused.changed or ending.paused.deleted)
        ):
            await self._undo(ending)
        await self._roll_back_or_keep_copy(ending, request.output)
        status, error = self._status(ending, request, seconds, request.output.finish().error)
        reply = self._clean(request.reply) if status == "ok" else {}
        reply = reply if isinstance(reply, dict) else {}
        return Answered(status, ending.stopped, error, reply, _cpu_seconds(ending))

    async def _run(
        self,
        request: Request,
        msg_type: str,
        content: dict[str, Any],
        seconds: float,
        seed: int | None,
        grace: float = GRACE_SECONDS,
        interruptible: bool = True,
    ) -> Ending:
        assert self._supervisor
        self.rolled_back, self._had_used_kernel = False, self.has_used_kernel
        if self.interrupted and interruptible:
            return Ending("interrupt")
        exchange = Exchange(self._supervisor, request, grace)
        self._exchange = exchange if interruptible else None
        try:
            return await exchange.run(msg_type, content, seconds, seed)
        finally:
            self._exchange = None

    def _names(self, claimed: object) -> list[str]:
        names = self._clean(claimed, _NAME_BYTES) if claimed else []
        return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []

    async def _take_files(
        self, ending: Ending, output: Collector, *, are_kept: bool
    ) -> tuple[list[StoredFile], list[str]]:
        """Store the changed files. A limit or a failure here marks `ending` as stopped."""
        supervisor, paused = self._supervisor, ending.paused
        if ending.stopped or not (
            paused and (paused.changed or paused.deleted or paused.discarded)
        ):
            return [], []
        assert supervisor
        artifacts.discard_unfit(supervisor, paused, output)
        if over := artifacts.exceeded(paused, self.files, self._profile.limits):
            ending.stopped, ending.detail = over
            await self._undo(ending)
            return [], []
        artifacts.note_open(paused, output)
        scanner = self._services.settings.scanner
        try:
            if are_kept and paused.changed:
                await self.files_claim.grow_to(sum(paused.changed.values()))
            files = await artifacts.collect(
                supervisor, paused.changed, self._blobs, self._profile, scanner, output
            )
        except SandboxLost:
            lost = await explain_loss(supervisor, ending.wall_seconds)
            ending.stopped, ending.detail = lost.stopped, lost.detail
        except (OverQuota, Unavailable) as error:
            ending.stopped = "stored_bytes" if isinstance(error, OverQuota) else "unavailable"
            ending.detail = error.message
            await self._undo(ending)
        else:
            return files, sorted(self.files.keys() & set(paused.deleted) - paused.changed.keys())
        return [], []

    async def _undo(self, ending: Ending) -> None:
        assert self._supervisor
        try:
            ending.missing = await self._supervisor.undo()
        except SandboxLost:
            ending.detail = ending.detail or (await self._supervisor.loss()).detail

    async def _roll_back_or_keep_copy(self, ending: Ending, output: Collector) -> None:
        supervisor = self._supervisor
        assert supervisor
        if ending.missing:
            self._missing |= self.files.keys() & set(ending.missing)
        rolled_back = False
        if ending.stopped and supervisor.alive and supervisor.kernel is None:
            # Before a kernel's first cell there is no copy, since a new kernel is as good.
            rolled_back = not self._had_used_kernel or await self._roll_back(supervisor, output)
        if ending.stopped == "memory_bytes" and supervisor.kernel is None:
            # A backend never resets its record of a memory kill. In the same sandbox, a later crash
            # would be mistaken for another one.
            self.release("it ran out of memory")
        elif not supervisor.alive:
            self.release(supervisor.link.fault or ending.detail or "it was lost")
        self.rolled_back = rolled_back
        supervisor.keep_copy()

    async def _roll_back(self, supervisor: SupervisorClient, output: Collector) -> bool:
        try:
            obstacle = await launch.roll_back(supervisor, self._profile)
        except SandboxLost:
            return False
        if obstacle:
            reason = statuses.ROLLBACK_OBSTACLES[obstacle]
            output.notice(
                "not_rolled_back", f"The cell could not be rolled back, because {reason}."
            )
        return obstacle is None

    def _status(
        self, ending: Ending, request: Request, seconds: float, error: CellError | None
    ) -> tuple[Status, CellError | None]:
        if ending.stopped:
            limits = self._profile.limits.model_copy(update={"wall_seconds": seconds})
            status, stop = stops.explain(ending.stopped, limits, ending.detail)
            # Where the cell was when it was stopped.
            return status, stop.model_copy(update={"traceback": error.traceback if error else ""})
        if error is None and request.reply and request.reply.get("status") == "ok":
            return "ok", None
        return "error", error or CellError(name="Error", message="The kernel gave no reason.")

    @property
    def _secrets(self) -> list[str]:
        return [*self._broker.secrets, *self._environments.secrets]

    def _clean(self, value: object, string_bytes: int | None = None) -> Any:
        return clean_json(value, self._profile, self._secrets, string_bytes)


def _cpu_seconds(ending: Ending) -> float:
    """0 if the sandbox was lost before it could tell."""
    return round(ending.paused.cpu_seconds, 4) if ending.paused else 0
