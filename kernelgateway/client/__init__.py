"""The Python SDK. All that is public is named here, and its modules are private."""

from kernelgateway.client.blocking import Client, Conversation, connect
from kernelgateway.client.conversation import AsyncConversation
from kernelgateway.client.errors import BadReply, Unreachable
from kernelgateway.client.formats import (
    anthropic_results,
    anthropic_tool,
    openai_chat_results,
    openai_chat_tool,
    openai_results,
    openai_tool,
)
from kernelgateway.client.gateway import AsyncClient, connect_async
from kernelgateway.client.replies import (
    Approval,
    Comparison,
    ConversationInfo,
    OperationResult,
    Output,
    ProfileInfo,
    Result,
)
from kernelgateway.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    TooLarge,
    TooMany,
    Unauthenticated,
    Unavailable,
)
from kernelgateway.results import Artifact, CheckedFigure, CheckedMessage, Input

__all__ = [
    "Approval",
    "Artifact",
    "AsyncClient",
    "AsyncConversation",
    "BadReply",
    "CheckedFigure",
    "CheckedMessage",
    "Client",
    "Comparison",
    "Conflict",
    "Conversation",
    "ConversationInfo",
    "Forbidden",
    "Input",
    "Invalid",
    "NotFound",
    "OperationResult",
    "Output",
    "ProfileInfo",
    "Refusal",
    "Result",
    "TooLarge",
    "TooMany",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "anthropic_results",
    "anthropic_tool",
    "connect",
    "connect_async",
    "openai_chat_results",
    "openai_chat_tool",
    "openai_results",
    "openai_tool",
]
