"""Starts a conversation that has run another's cells again."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.rerun.loop import Compared, read_recording
from kernelgateway.conversation.rerun.steps import RecordedCell, Step, inputs_of, parent_of
from kernelgateway.conversation.workspace.environment import passed_on
from kernelgateway.errors import Conflict, Forbidden, NotFound, Unavailable
from kernelgateway.events import CellCompared
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.replayer import Replayer, verdict_event


async def fork(
    gateway: Gateway,
    caller: Caller,
    parent: Conversation,
    cell: str | None,
    inputs_only: bool,
    keep_model: bool = True,
    has_caller_left: Callable[[], bool] = lambda: False,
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
    entries, recording = await read_recording(gateway.record, parent.id)
    steps = _up_to(recording.steps, cell)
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
    replayer = Replayer(
        gateway,
        caller,
        child,
        replace(recording, steps=steps),
        is_trusted=True,
        with_environment=is_starter,
    )
    child.users.add(user := object())
    try:
        image, verdicts = await gateway.image(opening.profile), []
        async for outcome in replayer.play():
            if has_caller_left():
                raise Unavailable("fork_abandoned", "The caller left before the fork was made.")
            if isinstance(outcome, Compared):
                verdicts.append(_as_told(outcome, caller, image.digest))
        await gateway.record.mark_fork_complete(child.id)
    except BaseException:
        # Nobody would learn its id, so it would hold a sandbox for nothing.
        with contextlib.suppress(Unavailable):
            await child.end(None)
        raise
    finally:
        child.users.remove(user)
    return child, verdicts


def _up_to(steps: Sequence[Step], cell: str | None) -> Sequence[Step]:
    if cell is None:
        return steps
    for length, step in enumerate(steps, 1):
        if isinstance(step, RecordedCell) and step.submitted.cell == cell:
            if step.finished is None:
                raise Conflict("cell_running", "The cell has not finished yet.")
            return steps[:length]
    raise NotFound("cell_not_found", "This conversation has no such cell.")


def _as_told(compared: Compared, caller: Caller, image: str) -> CellCompared:
    event, original = verdict_event(compared), compared.original
    if Role.reviewer not in caller.roles and original.submitted.caller != caller.name:
        # A cell's id is enough to fetch its result, so another caller's id is withheld.
        detail = "Another caller sent this cell."
        return CellCompared(cell=None, original="", verdict=event.verdict, detail=detail)
    if event.verdict == "different" and original.image not in (None, image):
        return event.model_copy(update={"detail": f"{event.detail} The image has changed since."})
    return event
