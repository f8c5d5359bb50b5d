"""Moves a saved state between a kernel and the file store. The gateway never looks inside it.

Saving and loading run user code. So each is on the record before it starts, is held to the
profile's limits, and has what it wrote to /outputs undone. The bytes travel on the link's channel
for calls, and no other call is answered meanwhile. A load reads a named pipe instead, if the
backend offers one.

The kernel cuts a state into parts, and names each by its hash before it sends it. A part that this
conversation's last state has is not sent or written again.
"""

import asyncio
import contextlib
import hashlib
import itertools
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from kernelgateway.conversation.kernel_state import Saving
from kernelgateway.conversation.workspace.workspace import Answered, Workspace
from kernelgateway.errors import Refusal, Unavailable
from kernelgateway.events import (
    LostSetting,
    RestoreFinished,
    RestoreStarted,
    SaveFinished,
    SaveStarted,
    StatePart,
)
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files.blobs import DAMAGE, Blobs, Writer, in_thread
from kernelgateway.pool.quotas import Claim, OverQuota
from kernelgateway.relay.kernel import Request

# Longer than a cell's grace: a save that is slow to stop should not cost the kernel.
_SAVE_GRACE_SECONDS = 5
_READ_BYTES = 2 << 20
_WHAT = "the saved state"
_MAX_MISSING = 1000
_MAX_SETTINGS = 50
_SETTINGS = TypeAdapter(list[LostSetting])
# The kernel's parts are larger than this on average, but for a few.
_LEAST_PART_BYTES, _SMALL_PARTS = 256 << 10, 16
_ENDED_AFTER_LOAD = (
    "The kernel ended after the load. That happens if loading keeps open a file that it has changed"
    " in /outputs."
)

Reply = tuple[dict[str, Any], bytes]
_NOT_A_STATE: Reply = (
    {"error": "denied", "message": "No call is answered while variables are saved or loaded."},
    b"",
)


class _NoRoom(NamedTuple):
    cause: str
    room: int  # the bytes that a state can have all the same


class SavedStates:
    def __init__(self, workspace: Workspace) -> None:
        # Set in a replay that will load the saved state later, so a quiet save must wait.
        self.is_pinned = False
        self._workspace, self._journal = workspace, workspace.journal
        self._state = workspace.journal.kernel_state
        self._blobs = workspace.services.record.blobs
        self._limits = workspace.profile.limits

    @property
    def has_unsaved_work(self) -> bool:
        can_save = self._workspace.profile.save_variables and self._workspace.has_used_kernel
        return can_save and self._state.needs_saving

    @property
    def waits_for_a_store(self) -> bool:
        """A shared store is down. That passes, so unsaved work is worth keeping the sandbox for."""
        services = self._workspace.services
        is_down = services.settings.replicas and services.record.problem
        return bool(is_down) and self.has_unsaved_work

    @property
    def wants_quiet_save(self) -> bool:
        """Not while threads or processes live: a save would run them, then undo their files."""
        if self.is_pinned or self._workspace.has_background_work:
            return False
        return self.has_unsaved_work and self._state.saving is Saving.due

    async def save(self, *, may_give_way: bool) -> None:
        """With `may_give_way`, an interrupt ends the save, unless threads or processes live."""
        interruptible = may_give_way and not self._workspace.has_background_work
        with contextlib.suppress(Unavailable):  # then it is still due
            no_room = await self._save(None, interruptible)
            if no_room and no_room.room:
                await self._save(no_room, interruptible)

    async def _save(self, no_room: _NoRoom | None, interruptible: bool) -> _NoRoom | None:
        """Gives what stopped it, if a smaller state may fit. `no_room` is that of the last try."""
        workspace = self._workspace
        if self.has_unsaved_work:
            await workspace.prepare()  # puts back the files that a stopped cell changed
        if not self.has_unsaved_work:
            return None
        await self._journal.write(SaveStarted())
        finished, upload = SaveFinished(detail="The gateway failed."), None
        claim = workspace.new_claim()
        try:
            limit = no_room.room if no_room else self._limits.state_bytes
            upload = _Upload(self._blobs, limit, claim, self._state.saved)
            async with contextlib.aclosing(upload):
                await self._fill(finished, upload, interruptible)
            if finished.sha256 and no_room:
                finished.detail = f"The largest variables were not saved. {no_room.cause}"
        except Unavailable as error:
            finished.detail = error.message
        finally:
            gave_way = interruptible and workspace.turns.interrupted
            finished.postponed = not finished.sha256 and (gave_way or self.waits_for_a_store)
            self._journal.defer(finished)
            with claim:
                await self._journal.write()
        return upload.no_room if upload else None

    async def _fill(self, finished: SaveFinished, upload: "_Upload", interruptible: bool) -> None:
        """Have the kernel write its variables, and note in `finished` how that went."""
        limits, was_busy = self._limits, self._workspace.has_background_work
        request = Request(
            "save_request",
            {"state_bytes": upload.limit, "save_seconds": limits.save_seconds},
            limits.save_seconds,
            self._workspace.new_output(),
            upload.answer,
            grace_seconds=_SAVE_GRACE_SECONDS,
            interruptible=interruptible,
        )
        answered = await self._workspace.ask(request)
        finished.cpu_seconds = answered.cpu_seconds
        if not (upload.problem or answered.error):
            finished.sha256 = await upload.keep(self._journal.conversation)
        finished.detail = upload.problem or _problem(answered) or ""
        if finished.sha256:
            finished.size, finished.variables = upload.size, dict(self._state.names)
            finished.parts = upload.parts if len(upload.parts) > 1 else []
            finished.missing, finished.settings_lost = _missing(answered), _settings(answered)
            if was_busy:
                finished.missing["running threads or processes"] = (
                    "they cannot be saved. Start them again"
                )

    async def restore(self) -> RestoreFinished:
        """Load the saved state into a new kernel. After a failure the workspace has no sandbox.

        A load that is killed or runs out of time gets a second try: the host may be at fault.
        """
        assert self._state.saved
        with self._blobs.pinned(*(file.sha256 for file in files_of(self._state.saved))):
            finished, worth_retrying = await self._restore(is_last_try=False)
            if worth_retrying:
                await self._workspace.prepare()
                finished, _ = await self._restore(is_last_try=True)
        return finished

    async def _restore(self, *, is_last_try: bool) -> tuple[RestoreFinished, bool]:
        """Also gives whether a second try may do better."""
        state = self._state
        assert state.saved and state.saved.sha256
        await self._journal.write(RestoreStarted(sha256=state.saved.sha256))
        finished = RestoreFinished(outcome="interrupted", detail="The gateway failed.")
        worth_retrying = False
        try:
            answered = await self._load(state.saved, sorted(state.changed))
            if isinstance(answered, Refusal):
                finished.detail = answered.message
                if answered.code in DAMAGE:
                    finished.outcome = "failed"
                return finished, False
            finished.cpu_seconds = answered.cpu_seconds
            if answered.error is None and self._workspace.has_used_kernel:
                finished.outcome, finished.detail = "restored", ""
                finished.missing = state.missing_after_load(_missing(answered))
                finished.later_cells = list(state.later_cells)
                finished.settings_lost = state.saved.settings_lost + _settings(answered)
            else:
                finished.detail = _problem(answered) or _ENDED_AFTER_LOAD
                # An interrupt or a fault of the gateway says nothing about the state.
                worth_retrying = answered.status not in ("interrupted", "unavailable")
                if worth_retrying and is_last_try:
                    finished.outcome = "failed"
        finally:
            self._journal.defer(finished)
            if finished.outcome != "restored":
                self._workspace.release("its variables were not restored")
        return finished, worth_retrying

    async def _load(self, saved: SaveFinished, without: list[str]) -> Answered | Refusal:
        """Gives the kernel's answer, or why the stored file cannot be used.

        The hash is checked while the kernel loads. Damaged bytes can harm only that sandbox.
        """
        hashes = [file.sha256 for file in files_of(saved)]
        try:
            paths = await asyncio.gather(*(self._blobs.local_path(each, _WHAT) for each in hashes))
        except Refusal as error:
            return error
        download = _Download(paths)
        with self._workspace.supervisor.sandbox.offer(paths) as pipe:
            request = Request(
                "load_request",
                {"without": without, "size": download.size, "pipe": pipe},
                self._limits.save_seconds,
                self._workspace.new_output(),
                download.answer,
                seed=secrets.randbits(32),
            )
            loading = self._workspace.ask(request)
            answered, damage = await asyncio.gather(loading, self._damage(hashes))
        return damage or answered

    async def _damage(self, hashes: list[str]) -> Refusal | None:
        try:
            for sha256 in hashes:
                await self._blobs.checked_path(sha256, _WHAT)
        except Refusal as error:
            return error
        return None


def _problem(answered: Answered) -> str | None:
    if answered.error is None:
        return None
    if answered.stopped:
        return answered.error.message
    return f"{answered.error.name}: {answered.error.message[:300].rstrip('.')}."


def _missing(answered: Answered) -> dict[str, str]:
    claimed = answered.reply.get("missing")
    pairs = itertools.islice(claimed.items(), _MAX_MISSING) if isinstance(claimed, dict) else ()
    return {name[:200]: str(reason)[:200] for name, reason in pairs}


def _settings(answered: Answered) -> list[LostSetting]:
    try:
        claimed = _SETTINGS.validate_python(answered.reply.get("settings_lost"))[:_MAX_SETTINGS]
    except ValueError:
        return []
    return [each for each in claimed if len(each.text) < 1000 and 0 <= each.cell | each.line < 1e9]


def _is_for_a_state(request: Any) -> bool:
    return isinstance(request, dict) and request.get("kind") == "state"


def _failure(message: str) -> Reply:
    return {"error": "failed", "message": message}, b""


class _Upload:
    def __init__(self, blobs: Blobs, limit: int, claim: Claim, last: SaveFinished | None) -> None:
        self._blobs, self._claim = blobs, claim
        # This state takes over the last one's part of the quota.
        self._replaced = last.size if last else 0
        self._known = {file.sha256: file.size for file in files_of(last)} if last else {}
        self._writers: list[Writer] = []
        self._open: Writer | None = None
        self.limit, self.size = limit, 0
        self._most_parts = limit // _LEAST_PART_BYTES + _SMALL_PARTS
        self.parts: list[StatePart] = []
        self.problem: str | None = None
        self.no_room: _NoRoom | None = None

    async def aclose(self) -> None:
        """Discard the parts that were not kept."""
        await asyncio.gather(*(writer.discard() for writer in self._writers))

    async def answer(self, request: Any, body: bytes) -> Reply:
        """A request with a hash begins a part. Unless that is known, its bytes follow."""
        if not _is_for_a_state(request):
            return _NOT_A_STATE
        is_known = False
        with self._noting_failure():
            if "sha256" in request and not self.problem:
                is_known = await self._begin_part(str(request["sha256"]))
            self.size += len(body)
            if self.size > self.limit or len(self.parts) > self._most_parts:
                self.problem = f"The state is larger than the limit of {self.limit:,} bytes."
            if body and not self.problem:
                if self._open is None:
                    self._writers.append(self._blobs.writer())
                    self._open = self._writers[-1]
                await self._open.write(body)
                await self._claim.follow(self.size - self._replaced)
        return _failure(self.problem) if self.problem else ({"is_known": is_known}, b"")

    async def keep(self, conversation: str) -> str | None:
        with self._noting_failure():
            await self._end_part()
            if self.size > self._replaced:
                await self._claim.grow_to(self.size - self._replaced)
            for writer in self._writers:
                await writer.keep(conversation)
            hashes = "".join(part.sha256 for part in self.parts)
            return hashlib.sha256(hashes.encode()).hexdigest() if self.parts[1:] else hashes or None
        return None

    async def _begin_part(self, sha256: str) -> bool:
        """The hash is only a claim, so it finds no file but a part of this conversation's."""
        await self._end_part()
        if sha256 not in self._known or not await self._blobs.has(sha256):
            return False
        self.parts.append(StatePart(sha256=sha256, size=self._known[sha256]))
        self.size += self._known[sha256]
        return True

    async def _end_part(self) -> None:
        if writer := self._open:
            self._open = None
            self.parts.append(StatePart(sha256=await writer.finish(), size=writer.size))

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A smaller state gets half of what is free, so that the conversation can go on."""
        try:
            yield
        except OverQuota as error:
            self.problem = error.message
            self.no_room = _NoRoom(error.message, self._replaced + error.room // 2)
        except Unavailable as error:
            self.problem = error.message
            if error.code == "disk_full":
                self.no_room = _NoRoom(error.message, self.size // 2)


class _Download:
    """Gives a kernel the state piece by piece. The caller checks the files' hashes meanwhile."""

    def __init__(self, paths: list[Path]) -> None:
        self._sizes: list[tuple[Path, int]] = []
        with contextlib.suppress(OSError):  # the check of the hashes will say what is wrong
            self._sizes = [(path, path.stat().st_size) for path in paths]
        self.size = sum(size for _, size in self._sizes)
        self._unread, self._buffer = self._blocks(), memoryview(b"")

    async def answer(self, request: Any, _: bytes) -> Reply:
        if not _is_for_a_state(request) or not isinstance(size := request.get("size"), int):
            return _NOT_A_STATE
        # After a failure the kernel begins again, with one variable at a time.
        if request.get("offset") == 0:
            self._unread, self._buffer = self._blocks(), memoryview(b"")
        if not self._buffer and (block := next(self._unread, None)):
            try:
                self._buffer = memoryview(await in_thread(None, _read, *block))
            except Unavailable as error:
                return _failure(error.message)
        piece, self._buffer = self._buffer[:size], self._buffer[size:]
        return {}, bytes(piece)

    def _blocks(self) -> Iterator[tuple[Path, int]]:
        return ((path, at) for path, size in self._sizes for at in range(0, size, _READ_BYTES))


def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_READ_BYTES)
