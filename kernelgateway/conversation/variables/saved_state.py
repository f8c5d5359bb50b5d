"""Moves a saved state between a kernel and the file store. The gateway never looks inside it.

Saving and loading run user code. So each is on the record before it starts, is held to the
profile's limits, and has what it wrote to /outputs undone. The bytes travel on the link's channel
for calls, and no other call is answered meanwhile. A load reads a named pipe instead, if the
backend offers one.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Iterator
from typing import Any

from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.variables.history import VariableHistory
from kernelgateway.conversation.workspace.workspace import Answered, Workspace
from kernelgateway.errors import Refusal, Unavailable
from kernelgateway.events import RestoreFinished, RestoreStarted, SaveFinished, SaveStarted
from kernelgateway.files.blobs import DAMAGE, Blobs, Writer
from kernelgateway.pool.quotas import Claim, OverQuota
from kernelgateway.settings import Limits

# Longer than a cell's grace: a save that is slow to stop should not cost the kernel.
_SAVE_GRACE_SECONDS = 5
_BLOCKS_AT_ONCE = 8
_MAX_MISSING = 1000
_ENDED_AFTER_LOAD = (
    "The kernel ended after the load. That happens if loading keeps open a file that it has changed"
    " in /outputs."
)

Reply = tuple[dict[str, Any], bytes]
_NOT_A_STATE: Reply = (
    {"error": "denied", "message": "No call is answered while variables are saved or loaded."},
    b"",
)


class SavedStates:
    def __init__(self, workspace: Workspace, journal: Journal, blobs: Blobs, limits: Limits):
        self._workspace = workspace
        self._journal = journal
        self._blobs = blobs
        self._limits = limits

    async def save(self, names: dict[str, int], *, interruptible: bool) -> SaveFinished:
        """Save the kernel's variables. Raises `Unavailable` if the record fails."""
        limits, busy = self._limits, self._workspace.has_background_work
        await self._journal.write(SaveStarted())
        finished = SaveFinished(detail="The gateway failed.")
        claim = self._workspace.new_claim()
        try:
            async with self._blobs.writer() as writer:
                upload = _Upload(writer, limits.state_bytes, claim)
                content = limits.model_dump(include={"state_bytes", "memory_bytes", "save_seconds"})
                answered = await self._workspace.ask(
                    "save_request",
                    content,
                    limits.save_seconds,
                    upload.answer,
                    grace=_SAVE_GRACE_SECONDS,
                    interruptible=interruptible,
                )
                finished.cpu_seconds = answered.cpu_seconds
                if problem := upload.problem or _problem(answered):
                    finished.detail = problem
                    return finished
                missing = _missing(answered)
                if busy:
                    missing["running threads or processes"] = "they cannot be saved"
                await claim.grow_to(writer.size)
                sha256 = await writer.keep()
            finished = SaveFinished(
                sha256=sha256,
                size=writer.size,
                variables=names,
                missing=missing,
                cpu_seconds=answered.cpu_seconds,
            )
        except (OverQuota, Unavailable) as error:
            finished.detail = error.message
        finally:
            self._journal.defer(finished)
            with claim:
                await self._journal.write()
        return finished

    async def restore(self, history: VariableHistory) -> RestoreFinished:
        """Load the saved state into a new kernel. After a failure the workspace has no sandbox.

        A load that runs out of time, or whose kernel ends just afterwards, gets a second try,
        since the host may have been at fault.
        """
        finished, may_be_chance = await self._restore(history, is_last_try=False)
        if may_be_chance:
            await self._workspace.prepare()
            finished, _ = await self._restore(history, is_last_try=True)
        return finished

    async def _restore(
        self, history: VariableHistory, *, is_last_try: bool
    ) -> tuple[RestoreFinished, bool]:
        """Also gives whether a second try may do better."""
        assert history.saved and history.saved.sha256
        await self._journal.write(RestoreStarted(sha256=history.saved.sha256))
        finished = RestoreFinished(outcome="interrupted", detail="The gateway failed.")
        may_be_chance = False
        try:
            answered = await self._load(history.saved.sha256, sorted(history.changed))
            if isinstance(answered, Refusal):
                finished.detail = answered.message
                if answered.code in DAMAGE:
                    finished.outcome = "failed"
            elif problem := _problem(answered):
                finished.detail = problem
                may_be_chance = answered.status in ("timeout", "cpu_limit")
                may_pass = answered.status in ("interrupted", "unavailable")
                if not may_pass and (is_last_try or not may_be_chance):
                    finished.outcome = "failed"
            elif not self._workspace.has_used_kernel:
                finished.detail, may_be_chance = _ENDED_AFTER_LOAD, True
                if is_last_try:
                    finished.outcome = "failed"
            else:
                finished = RestoreFinished(
                    outcome="restored",
                    missing=history.missing(_missing(answered)),
                    later_cells=history.later_cells,
                )
            if isinstance(answered, Answered):
                finished.cpu_seconds = answered.cpu_seconds
        finally:
            self._journal.defer(finished)
            if finished.outcome != "restored":
                self._workspace.release("its variables were not restored")
        return finished, may_be_chance

    async def _load(self, sha256: str, without: list[str]) -> Answered | Refusal:
        """Gives the kernel's answer, or why the stored file cannot be used.

        The hash is checked while the kernel loads. Damaged bytes can harm only that sandbox.
        """
        try:
            path = await self._blobs.local_path(sha256, "the saved state")
        except Refusal as error:
            return error
        download, size = _Download(self._blobs, sha256), 0
        with contextlib.suppress(OSError):
            size = path.stat().st_size
        with self._workspace.offer(path) as pipe:
            loading = self._workspace.ask(
                "load_request",
                {"without": without, "size": size, "pipe": pipe},
                self._limits.save_seconds,
                download.answer,
                seed=secrets.randbits(32),
            )
            answered, damage = await asyncio.gather(loading, self._damage(sha256))
        download.close()
        return damage or answered

    async def _damage(self, sha256: str) -> Refusal | None:
        try:
            await self._blobs.checked_path(sha256, "the saved state")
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


def _is_for_a_state(request: Any) -> bool:
    return isinstance(request, dict) and request.get("kind") == "state"


def _failure(message: str) -> Reply:
    return {"error": "failed", "message": message}, b""


class _Upload:
    def __init__(self, writer: Writer, limit: int, claim: Claim) -> None:
        self._writer, self._limit, self._claim = writer, limit, claim
        self.problem: str | None = None

    async def answer(self, request: Any, body: bytes) -> Reply:
        if not _is_for_a_state(request):
            return _NOT_A_STATE
        if self._writer.size + len(body) > self._limit:
            self.problem = f"The state is larger than the limit of {self._limit:,} bytes."
        if not self.problem:
            try:
                await self._writer.write(body)
                await self._claim.follow(self._writer.size)
            except (OverQuota, Unavailable) as error:
                self.problem = error.message
        return _failure(self.problem) if self.problem else ({}, b"")


class _Download:
    """Reads ahead, so that the disk and the hash keep pace with the link."""

    def __init__(self, blobs: Blobs, sha256: str) -> None:
        self._blobs, self._sha256 = blobs, sha256
        self._buffer = memoryview(b"")
        self._ahead: asyncio.Future[bytes | str] | None = None

    async def answer(self, request: Any, _: bytes) -> Reply:
        if not _is_for_a_state(request) or not isinstance(size := request.get("size"), int):
            return _NOT_A_STATE
        # After a failure the kernel begins again, with one variable at a time.
        if request.get("offset") == 0 or self._ahead is None:
            self.close()
            self._blocks = self._blobs.blocks(self._sha256, "the saved state")
            self._buffer, self._ahead = memoryview(b""), self._read_ahead()
        if not self._buffer:
            batch = await self._ahead
            if isinstance(batch, str):
                return _failure(batch)
            self._buffer, self._ahead = memoryview(batch), self._read_ahead()
        piece, self._buffer = self._buffer[:size], self._buffer[size:]
        return {}, bytes(piece)

    def close(self) -> None:
        if self._ahead:
            self._ahead.cancel()

    def _read_ahead(self) -> asyncio.Future[bytes | str]:
        return asyncio.ensure_future(asyncio.to_thread(_next_batch, self._blocks))


def _next_batch(blocks: Iterator[bytes]) -> bytes | str:
    """The next bytes, or why they cannot be read."""
    try:
        return b"".join(itertools.islice(blocks, _BLOCKS_AT_ONCE))
    except Refusal as error:
        return error.message
    except OSError as error:
        return f"The saved state cannot be read: {error.strerror}."
