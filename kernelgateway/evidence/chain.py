"""The hash chain over a conversation's events, and the signed statement about its head.

Hashes cover events as they were stored, in plain JSON. An event's class may gain fields in a later
release, so nothing is ever hashed or rendered from a parsed event.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import TypeAdapter

from kernelgateway.events import Event
from kernelgateway.evidence import canonical

FORMAT = 2
NO_HASH = "0" * 64
parse_event: Callable[[object], Event] = TypeAdapter(Event).validate_python


class Link(TypedDict):
    """An entry in plain JSON, as a notebook holds it."""

    seq: int
    time: str
    hash: str
    event: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Entry:
    """An event with its place in the chain. `seq` starts at 1."""

    seq: int
    time: str
    hash: str
    event: Event

    @classmethod
    def of(cls, link: Link) -> "Entry":
        return cls(link["seq"], link["time"], link["hash"], parse_event(link["event"]))


@dataclass(frozen=True, slots=True)
class Head:
    """What is signed: how long a chain is, its last hash, and whether it is over.

    From format 2 on, a notebook's head also has `outline`, the hash that covers its sheet and
    notes. The head in the database has none, so its signature is valid in no notebook.
    """

    conversation: str
    length: int
    hash: str
    ended: bool
    format: int = FORMAT
    outline: str | None = None

    def statement(self) -> bytes:
        statement = {
            "conversation": self.conversation,
            "ended": self.ended,
            "format": self.format,
            "head": self.hash,
            "length": self.length,
            "purpose": "kernelgateway record",
        }
        if self.outline is not None:
            statement["outline"] = self.outline
        return canonical.dumps(statement)


@dataclass(frozen=True, slots=True)
class Seal:
    """A head, a raw Ed25519 public key, and that key's signature of the head."""

    head: Head
    key: bytes
    signature: bytes

    def holds(self) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.key).verify(
                self.signature, self.head.statement()
            )
        except (InvalidSignature, ValueError, TypeError):
            return False
        return True


def body(conversation: str, seq: int, time: str, previous: str, event: dict[str, Any]) -> bytes:
    """The bytes whose SHA-256 is an entry's hash."""
    return canonical.dumps(
        {
            "conversation": conversation,
            "event": event,
            "previous": previous,
            "seq": seq,
            "time": time,
        }
    )


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def timestamp(moment: datetime | None = None) -> str:
    """UTC at a fixed width, so that text order is time order. A naive time is taken as UTC."""
    moment = moment or datetime.now(UTC)
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="microseconds") + "Z"
