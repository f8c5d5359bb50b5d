"""The stored files that an event names. Whatever keeps, deletes or checks files asks here."""

from dataclasses import dataclass
from typing import Literal

from kernelgateway.events import (
    CallFinished,
    CellFinished,
    CellStarted,
    ConversationEnded,
    Event,
    InputAdded,
    KernelRestarted,
    QueryResult,
    RecoveryFinished,
    RestoreFinished,
    SaveFinished,
    StoredFile,
)

Kind = Literal["input", "artifact", "reply", "state"]
# A conversation keeps every version of these until it is purged, and its bundle holds them.
EXPORTED: tuple[Kind, ...] = ("input", "artifact", "reply")
_NAMELESS = {"reply": "a broker's reply", "state": "a saved state"}


@dataclass(frozen=True)
class RecordedFile:
    """Only inputs and artifacts have a `name` and `details`."""

    kind: Kind
    sha256: str
    size: int
    name: str = ""
    details: InputAdded | StoredFile | None = None

    @property
    def withheld(self) -> bool:
        return isinstance(self.details, StoredFile) and self.details.withheld is not None


def files_of(event: Event) -> list[RecordedFile]:
    match event:
        case InputAdded():
            return [RecordedFile("input", event.sha256, event.size, event.name, event)]
        case CellFinished():
            return [RecordedFile("artifact", f.sha256, f.size, f.name, f) for f in event.files]
        case CallFinished(result=QueryResult() as result):
            return [RecordedFile("reply", result.sha256, result.size)]
        case CallFinished(reply=None):
            return [RecordedFile("reply", event.reply_sha256, event.reply_bytes)]
        case SaveFinished(sha256=str(sha256)):
            parts = [RecordedFile("state", part.sha256, part.size) for part in event.parts]
            return parts or [RecordedFile("state", sha256, event.size)]
    return []


def deleted_by(event: Event) -> list[str]:
    """The names of the artifacts that the event removes, before it adds any."""
    if isinstance(event, InputAdded) and event.replaces:
        return [event.replaces]
    return event.deleted if isinstance(event, CellFinished) else []


def outdates_saved_state(event: Event) -> bool:
    """Whether the conversation's saved state will never be loaded again."""
    match event:
        case SaveFinished(sha256=str()) | RestoreFinished(outcome="failed"):
            return True
        case CellStarted(seed=int()) | RecoveryFinished(recovered=True):
            return True
    return isinstance(event, KernelRestarted | ConversationEnded)


def described(kind: str, name: str) -> str:
    """For messages, as in "the input 'a.csv'"."""
    return f"the {kind} {name!r}" if name else _NAMELESS.get(kind, "a file")
