"""What `Record` answers with: plain values, which know no store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from kernelgateway.events import ConversationStarted, Environment, Event, InputAdded, StoredFile

LARGEST_PAGE = 1000
# Only a notebook's last chunk is shorter.
LEAST_CHUNK_BYTES = 1 << 20
# The code of the refusal to start a second open conversation with one key.
KEY_IN_USE = "key_in_use"
Grouping = Literal["tenant", "user", "model", "day"]
FIGURES = ("cells", "cpu_seconds", "stored_bytes")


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
