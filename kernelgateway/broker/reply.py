"""Who makes a call, and how it ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Asker:
    """`groups` are those of a person who has signed in."""

    conversation: str = ""
    user: str | None = None
    groups: Sequence[str] = ()


@dataclass(frozen=True)
class Reply:
    """The sandbox gets `header` and `body`; the record gets `outcome` and `detail` too."""

    outcome: Literal["ok", "denied", "failed", "replayed"]
    header: dict[str, Any]
    body: bytes = b""
    detail: dict[str, Any] = field(default_factory=dict)


class CallError(Exception):
    """The sandbox is told the message."""

    kind = "failed"


class Denied(CallError):
    kind = "denied"


class TimedOut(CallError):
    kind = "timeout"
