"""How a call ends."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Reply:
    """The sandbox gets `header` and `body`; the record gets `outcome` and `detail` too."""

    outcome: Literal["ok", "denied", "failed"]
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
