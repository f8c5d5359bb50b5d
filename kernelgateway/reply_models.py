"""The replies that both the server and the SDK know. Fields are added, never changed."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from kernelgateway.events import Finding
from kernelgateway.results import Artifact, Input

Listed = TypeVar("Listed")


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


class ConversationState(ConversationInfo):
    state: Literal["idle", "busy", "ended"]


class ConversationPage(BaseModel, Generic[Listed]):
    conversations: list[Listed] = Field(description="Newest first.")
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
    model: str | None = Field(None, description="The cell's, or else its conversation's.")
    user: str | None = Field(None, description="Its conversation's.")
    user_verified: bool = False


class ApprovalOutcome(BaseModel):
    decision: str | None = Field(description="Approved, rejected or expired; else null.")
    message: str = Field(description="What became of the request, by whom, and why.")


class InputList(BaseModel):
    inputs: list[Input]


class ArtifactList(BaseModel):
    artifacts: list[Artifact]


class ProfileFacts(BaseModel):
    """What a model should be told about its sandbox."""

    name: str
    limits: dict[str, int | float]
    python: str
    packages: dict[str, str] = Field(description="Each installed package's version.")
    signatures: list[str] = Field(description="A line for each tool and URL that you may call.")
    operations_only: bool
    allow_processes: bool
    allow_shell: bool
    shared: list[str] = Field(default=[], description="The names of the files in /shared.")
    instructions: str = ""
    recover_variables: bool


class Activity(BaseModel):
    """What a live conversation is doing. All tenants' operators see it, so it has no content."""

    conversation: str
    tenant: str
    user: str | None
    caller: str = Field(description="The token that sent the running cell, or else the starter.")
    model: str | None = Field(description="The running cell's, or else the conversation's.")
    profile: str
    state: Literal["running", "busy", "idle"] = Field(
        description="`running` is a cell. `busy` is other work, such as a start or an upload."
    )
    cell: str | None = Field(description="The running cell's id.")
    seconds: float = Field(description="How long that work has taken, or it has been idle.")
    queued: int = Field(description="Requests that wait behind that work.")
    sandbox_seconds: float | None = Field(description="How long it has had its sandbox, if any.")
