"""What the SDK returns. A field or a value that only a newer gateway knows is kept, not refused.

So the models here take any text where the server's take one of a few words. They also read times.
"""
# mypy: disable-error-code="assignment"

import hashlib
import json
import re
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from kernelgateway import events
from kernelgateway.client.errors import BadReply
from kernelgateway.errors import Invalid
from kernelgateway.reply_models import ConversationState, PendingApproval, ProfileFacts
from kernelgateway.results import CellResult

Model = TypeVar("Model", bound=BaseModel)


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow")


class Result(Reply, CellResult):
    """How a cell ended. A cell that failed is a result too, not an exception."""

    status: str
    variables: str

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


class ConversationInfo(Reply, ConversationState):
    created: datetime
    updated: datetime
    ended: datetime | None
    state: str
    relation: str | None


class Comparison(Reply, events.CellCompared):
    """How a fork's `cell` compares with the `original` that it ran again."""

    verdict: str


class Finding(Reply, events.Finding):
    action: str


class Approval(Reply, PendingApproval):
    """A cell that waits for an approver."""

    findings: list[Finding]
    expires: datetime

    @property
    def lines(self) -> list[str]:
        """A lone carriage return ends a line for Python, and so a comment too."""
        return re.split(r"\r\n|\r|\n", self.code)

    @property
    def computed_sha256(self) -> str:
        """Of the code that the approver sees. The hash that the gateway sent is not trusted."""
        return hashlib.sha256(self.code.encode()).hexdigest()


class ProfileInfo(Reply, ProfileFacts):
    pass


class Fork(ConversationInfo):
    comparisons: list[Comparison]


class Activities(Reply):
    """`unanswered` are the other gateways whose conversations are missing."""

    conversations: list[dict[str, Any]]
    unanswered: list[str] = []


class Usage(Reply):
    usage: list[dict[str, Any]]


class Approvals(Reply):
    approvals: list[Approval]


def parse(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"]])
        message = f"The answer is not a gateway's ({problem}). Check the URL."
        raise BadReply("bad_reply", message) from None
