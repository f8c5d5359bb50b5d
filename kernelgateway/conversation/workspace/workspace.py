"""A conversation's sandbox, kept equal to its record.

`inputs` and `files` say what the record holds. `prepare` makes a sandbox match them, whether it
is new or has had a cell undone, so losing a sandbox loses variables and nothing else.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelgateway.conversation import stops
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.turns import Turns
from kernelgateway.conversation.workspace.environment import CellEnvironments
from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.events import CellFinished, SandboxEnded, StoredFile
from kernelgateway.files import summaries
from kernelgateway.outputs.collector import Collector
from kernelgateway.outputs.text import clean_json
from kernelgateway.pool import launch
from kernelgateway.pool.quotas import Claim, Owner
from kernelgateway.pool.shares import SandboxSlot
from kernelgateway.record.answers import History
from kernelgateway.relay.exchange import Ending, Exchange
from kernelgateway.relay.kernel import Request
from kernelgateway.relay.supervisor import SandboxLost, SupervisorClient
from kernelgateway.results import CellError, Status
from kernelgateway.wording import statuses


@dataclass
class Answered:
    """How a request other than a cell ended. The reply is cleaned, but may be untrue."""

    status: Status
    stopped: str | None
    error: CellError | None
    reply: dict[str, Any]
    cpu_seconds: float = 0.0


class Workspace:
    """Only the holder of the conversation's turn may use it."""

    def __init__(
        self, services: Services, id: str, history: History, journal: Journal, turns: Turns
    ) -> None:
        started, profiles = history.started, services.settings.profiles
        self.services, self.journal, self.turns = services, journal, turns
        # If its profile has left the settings, it runs nothing, but previews need a sandbox.
        self.profile_name = started.profile if started.profile in profiles else "default"
        self.profile = profiles[self.profile_name]
        self.broker = services.brokers[self.profile_name]
        self.owner = Owner(id, started.tenant, started.user)
        self.slot = SandboxSlot(started.tenant, started.user)
        # For a cell's files, until its result is recorded.
        self.files_claim = Claim(services.quotas, self.owner, on_disk=False)
        self.uploads = dict(history.inputs)
        self.inputs = self.uploaded_hashes()
        self.files = dict(history.files)
        self.environments = CellEnvironments(services.record, history)
        # Threads or processes of earlier cells live, and would run during any request.
        self.has_background_work = False
        self._blobs = services.record.blobs
        self._supervisor: SupervisorClient | None = None
        self._placed: dict[str, str] = {}
        self._missing: set[str] = set()
        self._files_before_rewind: dict[str, StoredFile] | None = None

    @property
    def supervisor(self) -> SupervisorClient:
        """After `prepare`."""
        assert self._supervisor
        return self._supervisor

    @property
    def secrets(self) -> list[str]:
        return [*self.broker.secrets, *self.environments.secrets]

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

    def uploaded_hashes(self) -> dict[str, str]:
        """What `inputs` is, except while an upload is on its way or a recovery runs."""
        return {name: added.sha256 for name, added in self.uploads.items()}

    def new_output(self) -> Collector:
        return Collector(self.profile, secrets=self.secrets)

    def new_claim(self) -> Claim:
        """For bytes that are being written to the gateway's disk."""
        return Claim(self.services.quotas, self.owner, on_disk=True)

    async def prepare(self, *, is_new: bool = False) -> None:
        """Raises `Unavailable` if no sandbox can be made ready. See also `Shares.take`."""
        for last_try in (False, True):
            try:
                return await self._prepare(is_new)
            except SandboxLost:
                detail = (await self.supervisor.loss()).detail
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
            self._supervisor = await self.services.take_sandbox(
                self.slot, self.profile_name, is_new
            )
            self._placed, self._missing = {}, set(self.files)
            self.journal.defer(self._supervisor.started)
        supervisor = self._supervisor
        if not supervisor.alive or self._placed.keys() - self.inputs.keys():
            supervisor.remove("it held an input that the record does not")
            raise SandboxLost
        if supervisor.kernel is None:
            self.has_background_work = False
            await launch.start_kernel(supervisor, self.profile)
        if self._placed != self.inputs:
            # In the order of their uploads, which their times and the folder's listing show.
            new = [each for each in self.inputs.items() if each not in self._placed.items()]
            for name, sha256 in new:
                with self._blobs.pinned(sha256):
                    source = await self._blobs.checked_path(sha256, f"the input {name!r}")
                    await supervisor.place_input(name, source)
                self._placed[name] = sha256
        while self._missing:
            if file := self.files.get(self._missing.pop()):
                data = self._blobs.chunks(file.sha256, f"the artifact {file.name!r}")
                await supervisor.restore(file.name, file.size, file.sha256, data)

    def release(self, reason: str) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            supervisor.remove()
            self.services.shares.release(self.slot)
            self.journal.defer(SandboxEnded(sandbox=supervisor.sandbox.id, reason=reason))

    async def restart(self) -> None:
        if self._supervisor and self.has_used_kernel:
            try:
                await self._supervisor.kill()
            except SandboxLost:
                self.release((await self._supervisor.loss()).detail)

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
        try:
            made = await self.supervisor.summarize(name, self.profile.limits.summary_seconds)
        except SandboxLost:
            return {"error": f"No summary: {(await self.supervisor.loss()).detail}."}
        raw = made.text.encode(errors="replace")
        found = summaries.unfinished(made.problem, raw) if made.problem else summaries.checked(raw)
        summary: dict[str, Any] | None = self.clean(found, summaries.MAX_BYTES)
        return summary

    async def ask(self, request: Request) -> Answered:
        """Send a request other than a cell, after `prepare`. Its output and files are dropped."""
        ending = await self.send(request)
        paused = ending.paused
        if not ending.stopped and paused and (paused.changed or paused.deleted):
            await self.undo(ending)
        await self.settle(ending, request.output)
        status, error = stops.outcome(ending, request, self.profile.limits)
        reply = self.clean(request.reply) if status == "ok" else {}
        reply = reply if isinstance(reply, dict) else {}
        return Answered(status, ending.stopped, error, reply, ending.cpu_seconds)

    async def send(self, request: Request) -> Ending:
        """Resume the sandbox for one request, and pause it again. Call `settle` afterwards."""
        if self.turns.interrupted and request.interruptible:
            return Ending("interrupt")
        exchange = Exchange(self.supervisor, request)
        with self.turns.interrupting(exchange.interrupt if request.interruptible else None):
            return await exchange.run()

    async def undo(self, ending: Ending) -> None:
        """Undo the last request's changes to files."""
        try:
            ending.missing = await self.supervisor.undo()
        except SandboxLost:
            ending.detail = ending.detail or (await self.supervisor.loss()).detail

    def has_lost_only_its_kernel(self, ending: Ending) -> bool:
        return bool(ending.stopped) and self.supervisor.alive and self.supervisor.kernel is None

    async def settle(self, ending: Ending, output: Collector) -> bool:
        """Roll back a request that killed its kernel, and keep a copy for the next one.

        Gives whether it was rolled back.
        """
        supervisor, rolled_back = self.supervisor, False
        if ending.missing:
            self._missing |= self.files.keys() & set(ending.missing)
        if ending.had_used_kernel and self.has_lost_only_its_kernel(ending):
            rolled_back = await self._roll_back(supervisor, output)
        if ending.stopped == "memory_bytes" and supervisor.kernel is None:
            # A backend never resets its record of a memory kill. In the same sandbox, a later crash
            # would be mistaken for another one.
            self.release("it ran out of memory")
        elif not supervisor.alive:
            self.release(supervisor.link.fault or ending.detail or "it was lost")
        supervisor.keep_copy()
        return rolled_back

    async def _roll_back(self, supervisor: SupervisorClient, output: Collector) -> bool:
        try:
            obstacle = await launch.roll_back(supervisor, self.profile)
        except SandboxLost:
            return False
        if obstacle:
            reason = statuses.ROLLBACK_OBSTACLES[obstacle]
            output.notice(
                "not_rolled_back", f"The cell could not be rolled back, because {reason}."
            )
        return obstacle is None

    def clean(self, value: object, string_bytes: int | None = None) -> Any:
        return clean_json(value, self.profile, self.secrets, string_bytes)
