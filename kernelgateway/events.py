"""All that can happen in a conversation, as it is stored.

This is a stored format. A later release may add event types and optional fields; it never
changes the meaning of one. Every value fits canonical JSON (RFC 8785): valid Unicode, finite
floats, and integers within 2**53.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from kernelgateway.results import (
    Artifact,
    CellError,
    CheckedFigure,
    Notice,
    QueryLayout,
    Status,
    Table,
    Usage,
    Variables,
)

# The application of the `token` setting, and of what was stored before there were applications.
DEFAULT_APPLICATION = "default"
Speaker = Literal["user", "assistant"]
Count = Annotated[int, Field(ge=0, le=1 << 50)]


class Parent(BaseModel):
    """The conversation that this one replays or forks, and the last event it knew of.

    `cells` counts the parent's cells that are to be compared, and `images` are those they ran on.
    """

    relation: Literal["replay", "fork"]
    conversation: str
    head: str
    cell: str | None = None
    cells: int = 0
    images: list[str] = Field(default_factory=list)


class Environment(BaseModel):
    """Environment variables. `encrypted` holds their values, if this record may have them."""

    names: list[str]
    encrypted: str | None


class ConversationStarted(BaseModel):
    """`key` is the application's id of the chat.

    `user` is only the caller's claim, unless `user_verified`: then an identity provider vouched.
    """

    type: Literal["conversation_started"] = "conversation_started"
    tenant: str
    caller: str
    model: str | None
    metadata: dict[str, Any]
    profile: str
    limits: dict[str, int | float]
    gateway_version: str
    parent: Parent | None = None
    environment: Environment | None = None
    key: str | None = None
    user: str | None = None
    application: str = DEFAULT_APPLICATION
    user_verified: bool = False


class Image(BaseModel):
    digest: str
    python: str
    packages: dict[str, str]
    programs: list[str] = Field(default_factory=list)


class Enforced(BaseModel):
    """What the backend says that it set up around a sandbox."""

    backend: str
    runtime: str
    image_reference: str
    limits_by: Literal["cgroup", "watchdog", "cgroup and watchdog"]
    memory_bytes: int
    tasks: int
    details: dict[str, str] = Field(default_factory=dict)
    # The SHA-256 of each file in /shared.
    shared: dict[str, str] = Field(default_factory=dict)


class Mount(BaseModel):
    path: str
    type: str
    read_only: bool
    size: int | None = None
    inodes: int | None = None


class Observed(BaseModel):
    """What a sandbox read about itself, under the kernel's filter, before any user code."""

    uid: int
    gid: int
    capabilities: int
    no_new_privileges: bool
    seccomp: bool
    sockets_denied: bool
    processes_denied: bool
    mounts: list[Mount]
    interfaces: list[str]
    routes: list[str]


class SandboxStarted(BaseModel):
    """Recorded when a conversation takes a sandbox. What follows happened in it."""

    type: Literal["sandbox_started"] = "sandbox_started"
    sandbox: str
    image: Image
    enforced: Enforced
    observed: Observed


class SandboxEnded(BaseModel):
    type: Literal["sandbox_ended"] = "sandbox_ended"
    sandbox: str
    reason: str


class Scan(BaseModel):
    verdict: Literal["clean", "infected", "failed", "not scanned"]
    detail: str = ""


class InputAdded(BaseModel):
    """`replaces` names an artifact that is removed, because the input is shown at its path.

    `previous_sha256` is the last other content that an input of this name had.
    """

    type: Literal["input_added"] = "input_added"
    caller: str
    name: str
    size: int
    sha256: str
    scan: Scan
    summary: dict[str, Any] | None
    replaces: str | None = None
    previous_sha256: str | None = None


class InputRefused(BaseModel):
    """The scanner found something, or was down. The bytes are not kept."""

    type: Literal["input_refused"] = "input_refused"
    caller: str
    name: str
    size: int
    sha256: str
    scan: Scan


class Finding(BaseModel):
    """A policy rule that a cell's code matched."""

    rule: str
    action: Literal["flag", "approve", "deny"]
    line: int | None
    message: str


class CellSubmitted(BaseModel):
    """`code` is as it was sent; `executed` is set when what runs differs from it.

    For a fixed operation, `operation` is its name and `operation_json` the whole request.
    `notices` are those known before the cell runs. Its result repeats them.
    `may_call` says whether its caller may reach the profile's tools, sources and allowed URLs.
    `groups` are those of a caller who has signed in.
    """

    type: Literal["cell_submitted"] = "cell_submitted"
    cell: str
    caller: str
    model: str | None
    code: str
    executed: str | None = None
    timeout: float
    idempotency_key: str | None = None
    recover: bool | None = None
    operation: str | None = None
    operation_json: str | None = None
    environment: Environment | None = None
    findings: list[Finding] = Field(default_factory=list)
    notices: list[Notice] = Field(default_factory=list)
    may_call: bool = True
    groups: list[str] = Field(default_factory=list)


class ApprovalRequested(BaseModel):
    type: Literal["approval_requested"] = "approval_requested"
    cell: str
    code_sha256: str
    expires: str


class ApprovalDecided(BaseModel):
    type: Literal["approval_decided"] = "approval_decided"
    cell: str
    decision: Literal["approved", "rejected", "expired"]
    caller: str | None
    reason: str = ""


class CellStarted(BaseModel):
    """The cell goes to the kernel next. A seed marks the first cell of a new kernel."""

    type: Literal["cell_started"] = "cell_started"
    cell: str
    seed: int | None = None


class CallStarted(BaseModel):
    """A cell asked the broker for something. Stored before the gateway acts on it."""

    type: Literal["call_started"] = "call_started"
    cell: str
    kind: str
    target: str
    request_sha256: str
    request_bytes: int
    query: str | None = None


class QueryResult(BaseModel):
    """A stored Parquet file."""

    sha256: str
    size: int
    rows: int


class CallFinished(BaseModel):
    """The reply that the sandbox got: in `reply` when small, else a stored file."""

    type: Literal["call_finished"] = "call_finished"
    cell: str
    outcome: Literal["ok", "denied", "failed", "replayed"]
    detail: dict[str, Any]
    reply_sha256: str
    reply_bytes: int
    reply: str | None
    result: QueryResult | None = None


class StoredFile(Artifact):
    """An artifact as recorded. `withheld` says why it cannot be downloaded."""

    scan: Scan
    withheld: str | None = None


class Removed(BaseModel):
    """A part of an output that the output policy took out."""

    media_type: str
    size: int
    sha256: str


class Used(BaseModel):
    """The sandbox's report of what a cell used. Unless it is `complete`, there was more.

    `read` are variables from earlier cells. `changed` are those whose values the cell changed in
    place, or may have. The files are paths in /outputs and /tmp, and `files_written` leaves out
    the artifacts. `statements` counts the top-level statements that ran to their end.
    `only_code` are those of `read` that hold no data, such as a module or a plain function.
    """

    read: list[str] = Field(default_factory=list)
    only_code: list[str] = Field(default_factory=list)
    changed: list[str] = Field(default_factory=list)
    files_read: list[str] = Field(default_factory=list)
    files_written: list[str] = Field(default_factory=list)
    statements: int = 0
    complete: bool = True


class TableRows(BaseModel):
    """A DataFrame's rows before and after a cell. None where the variable held no DataFrame."""

    name: str
    before: Count | None
    after: Count | None


class RowFact(BaseModel):
    """One line of code read, lost, added or blanked `count`, where it had `rows`.

    `subject` is a file, a column or the keys. It `is_news` unless the code asked for it, or an
    earlier cell did the same.
    """

    kind: Literal[
        "read", "skipped", "unmatched_left", "unmatched_right", "ungrouped", "multiplied", "blanked"
    ]
    line: Count
    subject: str
    rows: Count
    count: Count
    examples: list[str]
    is_news: bool


class RowChange(BaseModel):
    cell: Count
    before: Count
    after: Count


class RowTrail(BaseModel):
    """How many rows of the file `source` went into the file `target`. None if not countable."""

    source: str
    target: str
    sheet: str
    read: Count
    reached: Count | None
    changes: list[RowChange]


class Rows(BaseModel):
    """The sandbox's ledger of a cell's rows. Unless it is `complete`, there was more."""

    tables: list[TableRows] = Field(default_factory=list)
    facts: list[RowFact] = Field(default_factory=list)
    trails: list[RowTrail] = Field(default_factory=list)
    complete: bool = True


class CellFinished(BaseModel):
    """How a cell ended. One that never ran has no `cell_started` before this.

    `outputs` are nbformat 4 outputs as a notebook shows them; `cleared` are those that the cell
    itself erased or replaced. `stopped` names what cut the cell short (a limit, an interrupt or
    a crash); its files were then undone. With `saw_all_opens`, `opened` has the inputs that the
    supervisor saw the cell open. Without it, the list is the sandbox's report and may lack some.
    `used`, `defined` and `undefined` are always its own report. The last two are the names that the
    cell bound and deleted, and `defined` is None unless the cell's changes to variables stayed.
    `clock` is its report of the first times that it read, in microseconds since 1970.
    """

    type: Literal["cell_finished"] = "cell_finished"
    cell: str
    status: Status
    variables: Variables = "kept"
    # Absent from older records, where a restore left /tmp empty and the notebook says so.
    tmp_is_saved: bool = True
    stopped: str | None = None
    error: CellError | None = None
    outputs: list[dict[str, Any]] = Field(default_factory=list)
    cleared: list[dict[str, Any]] = Field(default_factory=list)
    removed: list[Removed] = Field(default_factory=list)
    files: list[StoredFile] = Field(default_factory=list)
    deleted: list[str] = Field(default_factory=list)
    opened: list[str] = Field(default_factory=list)
    saw_all_opens: bool = False
    used: Used | None = None
    rows: Rows | None = None
    queries: list[QueryLayout] = Field(default_factory=list)
    defined: list[str] | None = None
    undefined: list[str] = Field(default_factory=list)
    clock: list[int] = Field(default_factory=list)
    notices: list[Notice] = Field(default_factory=list)
    usage: Usage = Usage()
    table: Table | None = None
    hint: str | None = None
    text: str = ""


class MessageAdded(BaseModel):
    """What the user or the model said in the chat, as the caller reports it."""

    type: Literal["message_added"] = "message_added"
    caller: str
    role: Speaker
    text: str
    figures: list[CheckedFigure]


class InspectionStarted(BaseModel):
    """Completion or help. It can run user code, so it is stored first, like a cell."""

    type: Literal["inspection_started"] = "inspection_started"
    caller: str
    kind: Literal["complete", "inspect"]
    code: str
    cursor: int


class InspectionFinished(BaseModel):
    type: Literal["inspection_finished"] = "inspection_finished"
    status: Status
    reply: dict[str, Any]
    cpu_seconds: float = 0.0


class KernelRestarted(BaseModel):
    type: Literal["kernel_restarted"] = "kernel_restarted"
    caller: str


class RecoveryStarted(BaseModel):
    """These recorded cells are to run again, in a new kernel. A failure stops them early."""

    type: Literal["recovery_started"] = "recovery_started"
    cells: list[str]
    # Variables were lost among or after these cells, and the conversation went on without them.
    across_loss: bool = False


class RecoveryFinished(BaseModel):
    type: Literal["recovery_finished"] = "recovery_finished"
    recovered: bool
    detail: str
    # Each name that came back, with the number of the cell that bound it.
    variables: dict[str, int] = Field(default_factory=dict)
    cpu_seconds: float = 0.0


class SaveStarted(BaseModel):
    """The kernel is to write its variables. That can run user code, so it is stored first."""

    type: Literal["save_started"] = "save_started"


class StatePart(BaseModel):
    sha256: str
    size: int


class LostSetting(BaseModel):
    """A statement that may have set something inside a library. Without `line`, a sentence."""

    text: str
    cell: int = 0
    line: int = 0


class SaveFinished(BaseModel):
    """`sha256` names the saved state, which replaces any earlier one. Without it, see `detail`.

    `variables` gives each name in the kernel the number of the cell that bound it. `missing` is
    what could not be saved, each with its reason. A large state is stored as `parts`, which the
    next one may share. Its `sha256` is then that of the parts' hashes, joined as text. A `detail`
    beside a hash says why the state was cut down. A save that gave way to a request, or met an
    outage, is `postponed`.
    """

    type: Literal["save_finished"] = "save_finished"
    sha256: str | None = None
    size: int = 0
    parts: list[StatePart] = Field(default_factory=list)
    variables: dict[str, int] = Field(default_factory=dict)
    missing: dict[str, str] = Field(default_factory=dict)
    settings_lost: list[LostSetting] = Field(default_factory=list)
    detail: str = ""
    postponed: bool = False
    cpu_seconds: float = 0.0


class RestoreStarted(BaseModel):
    """A new kernel is to load this saved state."""

    type: Literal["restore_started"] = "restore_started"
    sha256: str


class RestoreFinished(BaseModel):
    """A state that `failed` is given up, and one that was `interrupted` is tried again.

    `missing` is what did not come back, each with its reason. `later_cells` are the numbers of the
    cells that ran after the save, and whose changes are therefore gone.
    """

    type: Literal["restore_finished"] = "restore_finished"
    outcome: Literal["restored", "failed", "interrupted"]
    missing: dict[str, str] = Field(default_factory=dict)
    later_cells: list[int] = Field(default_factory=list)
    settings_lost: list[LostSetting] = Field(default_factory=list)
    detail: str = ""
    cpu_seconds: float = 0.0


class InputCompared(BaseModel):
    """In a replay: the input just added takes the place of the parent's, whose hash is `original`.

    `changes` are the warnings that their summaries give.
    """

    type: Literal["input_compared"] = "input_compared"
    name: str
    original: str
    changes: list[str]


class CellCompared(BaseModel):
    """In a replay or fork: how `cell` compares with the parent's `original`.

    `new_failure` says that it failed where the original had not, or earlier, or in another way.
    """

    type: Literal["cell_compared"] = "cell_compared"
    cell: str | None
    original: str
    verdict: Literal["same", "equivalent", "different", "skipped"]
    detail: str = ""
    new_failure: bool = False


class ArtifactDownloaded(BaseModel):
    """The one event that may follow `conversation_ended`.

    `for_review` marks a reviewer's copy from someone else's conversation, which is no delivery.
    """

    type: Literal["artifact_downloaded"] = "artifact_downloaded"
    caller: str
    name: str
    sha256: str
    for_review: bool = False


class DeadlineSet(BaseModel):
    """The gateway ends the conversation at this time, unless a later event sets another."""

    type: Literal["deadline_set"] = "deadline_set"
    caller: str
    deadline: str


class ConversationEnded(BaseModel):
    type: Literal["conversation_ended"] = "conversation_ended"
    caller: str | None


Event = Annotated[
    ConversationStarted
    | SandboxStarted
    | SandboxEnded
    | InputAdded
    | InputRefused
    | CellSubmitted
    | ApprovalRequested
    | ApprovalDecided
    | CellStarted
    | CallStarted
    | CallFinished
    | CellFinished
    | MessageAdded
    | InspectionStarted
    | InspectionFinished
    | KernelRestarted
    | RecoveryStarted
    | RecoveryFinished
    | SaveStarted
    | SaveFinished
    | RestoreStarted
    | RestoreFinished
    | InputCompared
    | CellCompared
    | ArtifactDownloaded
    | DeadlineSet
    | ConversationEnded,
    Field(discriminator="type"),
]
