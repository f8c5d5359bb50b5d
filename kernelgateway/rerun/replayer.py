"""Plays a record's steps into a new conversation. Each cell is checked and recorded as usual."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.cell import Cell, Rerun
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.workspace.environment import passed_on
from kernelgateway.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unavailable
from kernelgateway.events import (
    CellCompared,
    CellFinished,
    InputAdded,
    InputCompared,
    KernelRestarted,
)
from kernelgateway.evidence.wording.rows import has_other_sheets
from kernelgateway.files import summaries
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.comparison import Comparison
from kernelgateway.rerun.originals import Locate, Original
from kernelgateway.rerun.steps import (
    KernelLost,
    RecordedCell,
    Recovery,
    SavePoint,
    Step,
    inputs_of,
    parent_of,
    steps_of,
)
from kernelgateway.results import Input


@dataclass(frozen=True)
class Replaced:
    """A new file took a recorded input's place. `changes` are in the new record too."""

    recorded: InputAdded
    input: Input
    changes: list[str]


@dataclass(frozen=True)
class Judged:
    """`event` is what the new conversation's record says of it. `made` names its files."""

    original: RecordedCell
    comparison: Comparison
    event: CellCompared
    made: list[str]


class Player:
    def __init__(
        self,
        gateway: Gateway,
        caller: Caller,
        conversation: Conversation,
        locate: Locate,
        *,
        trusted: bool,
        with_environment: bool = False,
    ) -> None:
        """`trusted` says that the steps come from a gateway whose approvals count here.

        `with_environment` says that the caller may learn the values of environment variables.
        """
        self._with_environment = with_environment
        self._gateway = gateway
        self._caller = caller
        self._conversation = conversation
        self._locate = locate
        self._trusted = trusted
        # The seed waits for a cell that runs, since today's policy may deny its own cell.
        self._seed: int | None = None
        self._recover = False

    async def play(
        self, steps: Sequence[Step], replacements: Mapping[str, str] | None = None
    ) -> AsyncIterator[Replaced | Judged]:
        """`replacements` gives, by an input's name, the hash of a file to take its place."""
        for step in steps:
            if isinstance(step, InputAdded):
                sha256 = (replacements or {}).get(step.name, step.sha256)
                placed = await upload_recorded(
                    self._gateway, self._caller, self._conversation, self._locate, step.name, sha256
                )
                if sha256 != step.sha256:
                    yield await self._compare_input(step, placed)
            elif isinstance(step, KernelRestarted):
                await self._conversation.restart(self._caller)
            elif isinstance(step, SavePoint):
                await self._conversation.save_for_replay()
            elif isinstance(step, KernelLost):
                await self._conversation.lose_kernel_for_replay()
            elif isinstance(step, Recovery):
                self._recover |= step.across_loss and step.failure is None
            else:
                again, found = await self._run(step) if step.repeatable else (None, _skipped(step))
                event = CellCompared(
                    cell=again.cell if again else None,
                    original=step.submitted.cell,
                    verdict=found.verdict,
                    detail=found.detail,
                    new_failure=found.new_failure,
                )
                await self._conversation.journal.write(event)
                yield Judged(step, found, event, [f.name for f in again.files] if again else [])

    async def _compare_input(self, old: InputAdded, new: Input) -> Replaced:
        changes = summaries.changes(old.summary, new.summary)
        if has_other_sheets(old.summary) or has_other_sheets(new.summary):
            changes.append("Only one sheet of the workbook was compared.")
        event = InputCompared(name=old.name, original=old.sha256, changes=changes)
        await self._conversation.journal.write(event)
        return Replaced(old, new, changes)

    async def _run(self, step: RecordedCell) -> tuple[CellFinished | None, Comparison]:
        conversation, record = self._conversation, self._gateway.record
        self._seed = self._seed if step.seed is None else step.seed
        original = Original(step, self._locate)
        cell = Cell(
            step.submitted.code,
            timeout=step.submitted.timeout,
            model=step.model,
            recover=self._recover,
            operation=step.operation,
            environment=passed_on(step.submitted.environment, self._with_environment),
            rerun=Rerun(self._seed, original.reply, approved=self._trusted and step.approved),
        )
        try:
            result = await conversation.execute(self._caller, cell)
        except (Invalid, TooLarge) as refusal:
            return None, Comparison(
                "different", f"It did not run. {refusal.message}", new_failure=True
            )
        again = None if result.status == "unavailable" else await conversation.cell(result.id)
        if again is None or again.finished is None:
            reason = result.error.message if result.error else "It has no result."
            raise Unavailable("replay_failed", f"Cell {step.number} could not run again. {reason}")
        if again.started:
            self._seed, self._recover = None, False

        found = await original.compare(again.finished, record.blobs)
        if result.status == "denied":
            found = replace(found, detail="This profile's policy denied it, so it did not run.")
        return again.finished, found


async def upload_recorded(
    gateway: Gateway,
    caller: Caller,
    conversation: Conversation,
    locate: Locate,
    name: str,
    sha256: str,
) -> Input:
    changed = f"The file for the input {name!r} no longer has the hash {sha256}."
    if (path := await asyncio.to_thread(locate, sha256)) is None:
        if await gateway.record.blobs.has(sha256):
            raise Conflict("input_changed", changed)
        raise NotFound("input_missing", f"The stored file of the input {name!r} is gone.")
    conversation.room_for_input(name)
    async with gateway.record.blobs.writer() as upload:
        try:
            with await asyncio.to_thread(path.open, "rb") as file:
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    await upload.write(chunk)
        except OSError as error:
            message = f"Cannot read the input {name!r}: {error.strerror}."
            raise Unavailable("storage_failed", message) from error
        if await upload.finish() != sha256:
            raise Conflict("input_changed", changed)
        return await conversation.add_input(caller, name, upload)


def _skipped(cell: RecordedCell) -> Comparison:
    if cell.finished is None:
        return Comparison("skipped", "The record holds no result for it.")
    if not cell.started:
        reason = "was denied" if cell.finished.status == "denied" else "never reached the kernel"
        return Comparison("skipped", f"It {reason}.")
    detail = f"It was stopped ({cell.finished.status})."
    if cell.rolled_back:
        detail += " It was rolled back, so it left nothing for later cells."
    elif cell.left_traces:
        detail += " Its kernel lived on, so it may have changed variables that later cells use."
    return Comparison("skipped", detail)


async def fork(
    gateway: Gateway,
    caller: Caller,
    parent: Conversation,
    cell: str | None,
    inputs_only: bool,
    keep_model: bool = True,
) -> tuple[Conversation, list[CellCompared]]:
    """A new conversation as `parent` was just after `cell`, or as it is now."""
    # A fork holds the parent's inputs and code, which are part of the record.
    is_starter = caller.name == parent.starter
    if Role.reviewer not in caller.roles and not is_starter:
        message = "Only a reviewer, or the token that started a conversation, may fork it."
        raise Forbidden("not_the_starter", message)
    if parent.profile_name not in gateway.settings.profiles:
        message = f"The profile {parent.profile_name!r} is no longer in the gateway's settings."
        raise Conflict("profile_removed", message)
    read = gateway.record.entries_without_bulk if inputs_only else gateway.record.entries
    entries = await read(parent.id)
    steps = _up_to(await asyncio.to_thread(steps_of, entries), cell)
    if inputs_only:
        steps = list({added.name: added for added in inputs_of(steps)}.values())
    await gateway.record.log_read(parent.id, caller.name, "fork")

    opening = entries[0].event
    assert opening.type == "conversation_started"
    child = await gateway.create(
        caller,
        profile=opening.profile,
        # Another caller's new cells are not written by the parent's model.
        model=opening.model if keep_model and is_starter else None,
        metadata=opening.metadata,
        environment=passed_on(opening.environment, is_starter),
        # `user` is the first caller's claim, so it is not repeated in another caller's name.
        user=opening.user if caller.name == opening.caller else None,
        parent=parent_of(entries, steps, parent.id, "fork", cell),
    )
    player = Player(
        gateway,
        caller,
        child,
        gateway.record.blobs.locate,
        trusted=True,
        with_environment=is_starter,
    )
    child.users.add(player)
    try:
        image = await gateway.services.pool.image(opening.profile)
        judged = [each async for each in player.play(steps) if isinstance(each, Judged)]
        await gateway.record.mark_fork_complete(child.id)
    except BaseException:
        # Nobody would learn its id, so it would hold a sandbox for nothing.
        with contextlib.suppress(Unavailable):
            await child.end(None)
        raise
    finally:
        child.users.remove(player)
    return child, [_as_told(each, caller, image.digest) for each in judged]


def _up_to(steps: list[Step], cell: str | None) -> list[Step]:
    if cell is None:
        return steps
    for length, step in enumerate(steps, 1):
        if isinstance(step, RecordedCell) and step.submitted.cell == cell:
            if step.finished is None:
                raise Conflict("cell_running", "The cell has not finished yet.")
            return steps[:length]
    raise NotFound("cell_not_found", "This conversation has no such cell.")


def _as_told(judged: Judged, caller: Caller, image: str) -> CellCompared:
    event, original = judged.event, judged.original
    if Role.reviewer not in caller.roles and original.submitted.caller != caller.name:
        # A cell's id is enough to fetch its result, so another caller's id is withheld.
        detail = "Another caller sent this cell."
        return CellCompared(cell=None, original="", verdict=event.verdict, detail=detail)
    if event.verdict == "different" and original.image not in (None, image):
        return event.model_copy(update={"detail": f"{event.detail} The image has changed since."})
    return event
