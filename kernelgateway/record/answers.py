"""What `Record` answers with: plain values, which know no store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgateway.events import (
    ConversationStarted,
    Environment,
    Event,
    Finding,
    InputAdded,
    StoredFile,
)

LARGEST_PAGE = 1000
# Only a notebook's last chunk is shorter.
LEAST_CHUNK_BYTES = 1 << 20
# The code of the refusal to start a second open conversation with one key.
KEY_IN_USE = "key_in_use"
Grouping = Literal["tenant", "user", "model", "day"]
FIGURES = ("cells", "cpu_seconds", "stored_bytes")


class ConversationInfo(BaseModel):
    id: str
    tenant: str
    application: str = Field(description="That of the token which started it.")
    caller: str
    profile: str
    model: str | None
    metadata: dict[str, Any]
    created: str = Field(description="RFC 3339, in UTC.")
    ended: str | None = Field(description="RFC 3339, in UTC; null while it is open.")
    deadline: str | None = Field(description="When the gateway will end it, if E2B's SDK set that.")
    cells: int
    key: str | None = Field(description="The application's id of the chat.")
    user: str | None = Field(description="Whom the caller acts for.")
    user_verified: bool = Field(description="The user signed in. Else `user` is only a claim.")
    parent: str | None = Field(description="The conversation that it forks or replays.")
    relation: Literal["fork", "replay"] | None = Field(description="What it is to its `parent`.")
    events: int = Field(description="The length of its record, which grows with every change.")
    updated: str = Field(description="The time of its last event.")
    statuses: list[str] = Field(description="Each status that a cell of it has had.")
    running: int = Field(description="How many recorded cells are running or about to.")
    waiting: int = Field(description="How many cells wait for an approver.")
    altered: bool = Field(description="These fields and the record's first event disagree.")


class ConversationPage(BaseModel):
    conversations: list[ConversationInfo] = Field(description="Newest first.")
    next: str | None = Field(description="The cursor of the next page, if there is one.")


class PendingApproval(BaseModel):
    conversation: str
    profile: str
    cell: str
    code: str
    code_sha256: str
    caller: str
    findings: list[Finding]
    expires: str


class Read(BaseModel):
    """Someone looked at a conversation's record."""

    time: str
    caller: str
    what: str


@dataclass
class History:
    """All that resuming a conversation needs. `files` is what /outputs holds now."""

    started: ConversationStarted
    inputs: dict[str, InputAdded]
    files: dict[str, StoredFile]
    cells: int
    ended: bool
    deadline: str | None = None
    # Those of the latest cells that had their own, oldest first.
    environments: Sequence[Environment] = ()
    # Those that bear on variables, from the last saved state on. None if they cannot be read.
    kernel_events: Sequence[Event] | None = ()
    # Another gateway of this data folder has it. This one can only read and purge it.
    is_elsewhere: bool = False


class UsageRow(BaseModel):
    """The sums of one group. A field that the report is not grouped by is null."""

    tenant: str | None = None
    user: str | None = Field(None, description="Also null for conversations without a user.")
    model: str | None = Field(None, description="The cell's, or else the conversation's.")
    day: str | None = Field(None, description="In UTC.")
    cells: int
    cpu_seconds: float
    stored_bytes: int = Field(description="What was stored then, and still is.")


@dataclass(frozen=True)
class Spent:
    """What counts toward a quota. `cpu_seconds` are those of one day."""

    stored_bytes: int = 0
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Spending:
    conversation: Spent
    user: Spent
    tenant: Spent
