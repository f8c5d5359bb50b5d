"""Routes that start, find and end conversations."""

import contextlib
from typing import Any

from pydantic_core import from_json

from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid
from kernelgateway.reply_models import ConversationInfo, ConversationState
from kernelgateway.rerun.fork import fork
from kernelgateway.server.models import (
    ConversationList,
    ConversationRequest,
    Fork,
    ForkRequest,
    ListQuery,
)
from kernelgateway.server.rest import Call


async def create_conversation(call: Call, asked: ConversationRequest) -> ConversationState:
    """Start a conversation in a sandbox of its own, or find the open one that has this key."""
    conversation, is_new = await call.find_or_create(**dict(asked))
    call.set_status(201 if is_new else 200)
    return await _state(call, conversation)


async def list_conversations(call: Call, asked: ListQuery) -> ConversationList:
    """The tenant's conversations, newest first. An agent sees those that it started."""
    filters = dict(asked)
    filters["metadata"] = _metadata_filter(asked.metadata)
    page = await call.gateway.conversations(call.caller, **filters)
    listed = [_with_state(call, info) for info in page.conversations]
    return ConversationList(conversations=listed, next=page.next)


async def get_conversation(call: Call) -> ConversationState:
    """A conversation and its state."""
    return await _state(call, call.conversation)


async def end_conversation(call: Call) -> None:
    """End a conversation and destroy its sandbox. The record stays."""
    await call.conversation.end(call.caller)


async def fork_conversation(call: Call, asked: ForkRequest) -> Fork:
    """Start a conversation with this one's inputs, and run its cells again there."""
    parent = call.conversation
    child, comparisons = await fork(
        call.gateway,
        call.caller,
        parent,
        asked.cell,
        asked.inputs_only,
        asked.keep_model,
        call.has_client_left,
    )
    return Fork(**dict(await _state(call, child)), comparisons=comparisons)


def _metadata_filter(text: str | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(fields := from_json("{}" if text is None else text), dict):
            return fields
    message = 'The metadata filter must be a JSON object, such as {"team": "sales"}.'
    raise Invalid("invalid_metadata", message)


async def _state(call: Call, conversation: Conversation) -> ConversationState:
    return _with_state(call, await conversation.info())


def _with_state(call: Call, info: ConversationInfo) -> ConversationState:
    busy = call.gateway.is_busy(info)
    return ConversationState(
        **dict(info), state="ended" if info.ended else "busy" if busy else "idle"
    )
