"""What the SDK returns. A field or a value that only a newer gateway knows is kept, not refused."""

import json
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from kernelgateway.client.errors import BadReply
from kernelgateway.errors import Invalid
from kernelgateway.results import Artifact, CellResult, Input

Model = TypeVar("Model", bound=BaseModel)


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow")


class Result(Reply, CellResult):
    """How a cell ended. A cell that failed is a result too, not an exception."""

    status: str  # type: ignore[assignment]
    variables: str  # type: ignore[assignment]

    @property
    def ok(self) -> bool:
        return self.status == "ok"


class OperationResult(Result):
    @property
    def answer(self) -> dict[str, Any]:
        """The operation's figures. Raises Invalid, with the reason, if it did not end well."""
        if not self.ok:
            raise Invalid("operation_failed", self.text)
        try:
            return dict(json.loads(self.stdout))
        except (ValueError, TypeError):
            message = f"The operation's output is not one JSON object:\n{self.text}"
            raise BadReply("bad_answer", message) from None


class Output(Reply):
    """A piece of a running cell's output, shaped as in the Jupyter protocol."""

    msg_type: str
    content: dict[str, Any]

    @property
    def text(self) -> str:
        """What a terminal would show."""
        if self.msg_type == "stream":
            return str(self.content["text"])
        shown = self.content.get("data", {}).get("text/plain")
        return f"{shown}\n" if shown else ""


class ConversationInfo(Reply):
    id: str
    application: str
    caller: str
    profile: str
    model: str | None
    metadata: dict[str, Any]
    created: datetime
    ended: datetime | None
    cells: int
    state: str
    key: str | None = None
    user: str | None = None
    user_verified: bool = False
    events: int = 0
    parent: str | None = None
    relation: str | None = None
    updated: datetime | None = None
    statuses: list[str] = []
    running: int = 0
    waiting: int = 0
    altered: bool = False


class Comparison(Reply):
    """How a fork's `cell` compares with the `original` that it ran again."""

    cell: str | None
    original: str
    verdict: str
    detail: str = ""


class Finding(Reply):
    rule: str
    action: str
    line: int | None
    message: str


class Approval(Reply):
    """A cell that waits for an approver."""

    conversation: str
    cell: str
    code: str
    code_sha256: str
    caller: str
    findings: list[Finding]
    expires: datetime


class ProfileInfo(Reply):
    name: str
    limits: dict[str, Any]
    python: str
    packages: dict[str, str]
    signatures: list[str]
    operations_only: bool
    allow_processes: bool
    allow_shell: bool


class Fork(ConversationInfo):
    comparisons: list[Comparison]


class ConversationPage(Reply):
    conversations: list[ConversationInfo]
    next: str | None


class Activities(Reply):
    """`unanswered` are the other gateways whose conversations are missing."""

    conversations: list[dict[str, Any]]
    unanswered: list[str] = []


class Usage(Reply):
    usage: list[dict[str, Any]]


class Approvals(Reply):
    approvals: list[Approval]


class Artifacts(Reply):
    artifacts: list[Artifact]


class Inputs(Reply):
    inputs: list[Input]


def parse(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"]])
        message = f"The answer is not a gateway's ({problem}). Check the URL."
        raise BadReply("bad_reply", message) from None
