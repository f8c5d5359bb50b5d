"""Routes that start, find and end conversations."""

import contextlib
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

from kernelgateway.errors import Invalid
from kernelgateway.events import CellCompared
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.reply_models import ConversationInfo, ConversationPage, ConversationState
from kernelgateway.rerun.fork import fork
from kernelgateway.results import Status
from kernelgateway.server.call import Call
from kernelgateway.server.parsing import Body, Label, Moment, Query, Sha256

Claim = Annotated[Label, Field(min_length=1)]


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


class ConversationList(ConversationPage[ConversationState]):
    pass


class Fork(ConversationState):
    comparisons: list[CellCompared] = Field(description="How each cell compares with the parent's.")


async def create_conversation(call: Call, asked: ConversationRequest) -> ConversationState:
    """Start a conversation in a sandbox of its own, or find the open one that has this key."""
    is_new = await call.find_or_create(**dict(asked))
    call.set_status(201 if is_new else 200)
    return await get_conversation(call)


async def list_conversations(call: Call, asked: ListQuery) -> ConversationList:
    """The tenant's conversations, newest first. An agent sees those that it started."""
    filters = dict(asked)
    filters["metadata"] = _metadata_filter(asked.metadata)
    page = await call.gateway.conversations(call.caller, **filters)
    listed = [_with_state(call, info) for info in page.conversations]
    return ConversationList(conversations=listed, next=page.next)


async def get_conversation(call: Call) -> ConversationState:
    """A conversation and its state."""
    return _with_state(call, await call.conversation.info())


async def end_conversation(call: Call) -> None:
    """End a conversation and destroy its sandbox. The record stays."""
    await call.conversation.end(call.caller)


async def fork_conversation(call: Call, asked: ForkRequest) -> Fork:
    """Start a conversation with this one's inputs, and run its cells again there."""
    child, comparisons = await fork(
        call.gateway,
        call.caller,
        call.conversation,
        has_caller_left=call.has_client_left,
        **dict(asked),
    )
    return Fork(**dict(_with_state(call, await child.info())), comparisons=comparisons)


def _metadata_filter(text: str | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(fields := from_json("{}" if text is None else text), dict):
            return fields
    message = 'The metadata filter must be a JSON object, such as {"team": "sales"}.'
    raise Invalid("invalid_metadata", message)


def _with_state(call: Call, info: ConversationInfo) -> ConversationState:
    busy = call.gateway.is_busy(info)
    return ConversationState(
        **dict(info), state="ended" if info.ended else "busy" if busy else "idle"
    )
