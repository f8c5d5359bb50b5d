"""What the REST routes take and give. Their JSON is public: fields are added, never changed."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from kernelgateway.events import CellCompared
from kernelgateway.record.answers import LARGEST_PAGE, Read
from kernelgateway.reply_models import (
    ConversationPage,
    ConversationState,
    PendingApproval,
    ProfileFacts,
)
from kernelgateway.results import Status
from kernelgateway.settings.broker import Argument


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError("write a time as 2026-01-31T09:30:00Z, with a + as %2B") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# The conversation enforces this, and refuses what else cannot be printed.
NO_CONTROLS = r"^[^\x00-\x1f\x7f-\xa0]*$"
Label = Annotated[str, Field(max_length=256, json_schema_extra={"pattern": NO_CONTROLS})]
Claim = Annotated[Label, Field(min_length=1)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]
Moment = Annotated[datetime, BeforeValidator(_moment)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ConversationRequest(Body):
    model: Label | None = Field(None, description="The model that writes the cells.")
    profile: str | None = Field(None, description="By default, `default`.", examples=["default"])
    metadata: dict[str, Any] | None = Field(
        None, description="Goes into the record. At most 16 KiB and 16 levels."
    )
    key: Claim | None = Field(
        None,
        description="Your id of the chat. It finds the open conversation of this user and key.",
    )
    user: Claim | None = Field(
        None, description="Whom you act for. Recorded as your claim, unless you signed in."
    )


class CellRequest(Body):
    code: str
    timeout: float | None = Field(
        None, gt=0, description="In seconds. It can only lower the profile's limit."
    )
    model: Label | None = Field(None, description="The model that wrote this cell.")
    recover: bool | None = Field(
        None, description="Bring lost variables back first. By default, as the profile says."
    )


class MessageRequest(Body):
    role: Literal["user", "assistant"]
    text: str = Field(description="Secrets are masked, as in a cell's output.")


class ApprovalRequest(Body):
    approve: bool
    code_sha256: Sha256 = Field(description="The hash of the code that the approver has read.")
    reason: Label = ""


class ForkRequest(Body):
    cell: str | None = Field(None, description="The last cell to run again. By default, all.")
    inputs_only: bool = Field(False, description="Take the inputs, and run no cell.")
    keep_model: bool = Field(True, description="False if a person will write the new cells.")


class ListQuery(Query):
    since: Moment | None = Field(None, description="Created at or after this time.")
    until: Moment | None = Field(None, description="Created before this time.")
    active_since: Moment | None = Field(None, description="With an event at or after this time.")
    model: str | None = Field(None, description="The conversation's model, or a cell's.")
    status: Literal["open", "ended", "running", "waiting", Status] | None = Field(
        None,
        description="Open, ended, running a cell, waiting for an approver, or holding a cell that "
        "ended so.",
    )
    sha256: Sha256 | None = Field(None, description="Holding an input or artifact with this hash.")
    user: str | None = Field(None, description="Started for this user.")
    with_forks: bool = Field(
        False, description="With `user`: also every fork and replay that descends from those."
    )
    key: str | None = Field(None, description="Started with this key.")
    caller: str | None = Field(None, description="Started by the token of this name.")
    own_application: bool = Field(False, description="Only those of this token's application.")
    metadata: str | None = Field(
        None,
        description="A JSON object. Each field must equal the metadata's field of that name.",
        examples=['{"team": "sales"}'],
    )
    search: str | None = Field(
        None,
        description="Words. Each must occur in the id, caller, model, user, key or metadata, or in "
        "a file's name. A figure, such as 180,667.75, may also stand in a cell's output or a "
        "message, and eight or more hex digits in a file's SHA-256.",
    )
    limit: int = Field(100, ge=1, le=LARGEST_PAGE)
    cursor: str | None = Field(None, min_length=1, description="The `next` of the page before.")


class ResultQuery(Query):
    wait: float = Field(
        0, ge=0, le=3600, description="Seconds to wait for a cell that is pending or running."
    )


class InterruptQuery(Query):
    cell: str | None = Field(None, description="Stop only the cell with this id.")
    idempotency_key: str | None = Field(None, description="Or only the cell sent with this key.")


class DownloadQuery(Query):
    sha256: Sha256 | None = Field(None, description="This version. By default, the newest.")


class PreviewQuery(DownloadQuery):
    sheet: str | None = Field(
        None, max_length=255, description="Or a page's number. By default, the first with a table."
    )


class ConversationList(ConversationPage[ConversationState]):
    pass


class Fork(ConversationState):
    comparisons: list[CellCompared] = Field(description="How each cell compares with the parent's.")


class ApprovalList(BaseModel):
    approvals: list[PendingApproval]


class ReadList(BaseModel):
    reads: list[Read]


class DamageList(BaseModel):
    damaged: list[str] = Field(description="A message for each file. Empty when all are whole.")


class ToolInfo(BaseModel):
    name: str
    description: str
    arguments: dict[str, Argument]


class EgressInfo(BaseModel):
    url: str = Field(description="A prefix.")
    methods: list[str]


class ProfileInfo(ProfileFacts):
    tools: list[ToolInfo]
    egress: list[EgressInfo]
    tool: "ToolDescription | None" = Field(
        None, description="Without any inputs. Null if the profile runs only fixed operations."
    )


class ToolDescription(BaseModel):
    """A tool to give to a model. Its arguments are the body of a request that runs a cell."""

    name: str
    description: str = Field(description="The real packages, limits, paths, tools and inputs.")
    parameters: dict[str, Any] = Field(description="A JSON Schema.")


class Done(BaseModel):
    status: Literal["ok"] = "ok"


class Problem(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="Names the cause, for people.")


class ErrorReply(BaseModel):
    error: Problem
