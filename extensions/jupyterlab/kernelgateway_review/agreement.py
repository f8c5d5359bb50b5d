"""Whether the gateway's list, which nobody signs, says what a verified record says. No I/O."""

from datetime import datetime

from kernelgateway.client.replies import ConversationInfo
from kernelgateway.events import ApprovalRequested, CellFinished, CellSubmitted
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.wording.characters import excerpt


def check_listing(info: ConversationInfo, verified: Verified) -> None:
    """`info` was fetched first, so the record may be longer than it says, but never shorter."""
    if verified.conversation != info.id:
        raise VerificationError("It is the notebook of another conversation.")
    if len(verified.entries) < info.events:
        raise VerificationError("The notebook has fewer events than the gateway lists.")
    first = verified.entries[0]
    events = [entry.event for entry in verified.entries[: info.events]]
    statuses = {event.status for event in events if isinstance(event, CellFinished)}
    if any(isinstance(event, ApprovalRequested) for event in events):
        statuses.add("pending_approval")
    compared: dict[str, tuple[object, object]] = {
        name: (getattr(info, name), getattr(first.event, name))
        for name in ("model", "caller", "user", "user_verified", "key", "profile", "metadata")
    }
    compared |= {
        "start": (info.created, datetime.fromisoformat(first.time)),
        "number of cells": (info.cells, sum(isinstance(e, CellSubmitted) for e in events)),
        "statuses": (sorted(info.statuses), sorted(statuses)),
        "state": (
            _state(bool(info.ended)),
            _state("conversation_ended" in (e.type for e in events)),
        ),
    }
    for name, (listed, signed) in compared.items():
        if listed != signed:
            raise VerificationError(
                f"The gateway's list was altered: it gives the {name} as {_quoted(listed)}, but "
                f"the signed record has {_quoted(signed)}."
            )


def _state(ended: bool) -> str:
    return "ended" if ended else "open"


def _quoted(value: object) -> str:
    return f"'{excerpt(str(value), 100)}'"
