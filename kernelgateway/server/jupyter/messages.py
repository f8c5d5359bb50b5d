"""Messages of the Jupyter kernel protocol, to and from WebSocket frames. No I/O."""

import itertools
import json
import struct
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kernelgateway.errors import Invalid
from kernelgateway.evidence.chain import timestamp

Json = dict[str, Any]
Content = TypeVar("Content", bound=BaseModel)

PROTOCOL = "5.3"
_HEADER_BYTES = 4096
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_numbers = itertools.count()


@dataclass(frozen=True)
class Request:
    """`parent` is its header, encoded once for all the messages that answer it."""

    kind: str
    channel: str
    parent: str
    content: object
    size: int

    def read(self, model: type[Content]) -> Content:
        try:
            return model.model_validate(self.content)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(["content", *map(str, first["loc"][:1])])
            raise Invalid("invalid_request", f"{place}: {first['msg']}.") from None


# The parent of a message that answers no request.
UNASKED = Request("", "shell", "{}", {}, 0)


class _Content(BaseModel):
    model_config = ConfigDict(strict=True)


class Execute(_Content):
    code: str
    silent: bool | None = False
    stop_on_error: bool | None = True
    user_expressions: dict[str, Any] | None = Field(None, max_length=100)
    # Not in Jupyter's protocol. An agent must be told at once, but a person can wait.
    wait_for_approval: bool = False


class Inspect(_Content):
    code: str
    cursor_pos: int | None = None
    detail_level: int = Field(0, ge=0, le=1)


class Shutdown(_Content):
    restart: bool = False


class Comm(_Content):
    comm_id: str = Field(max_length=256)


class Debug(_Content):
    seq: int = Field(0, ge=0, lt=2**53)
    command: str = Field("", max_length=256)


def parse(frame: str | bytes) -> Request:
    """Clients leave out or misspell most fields, so only a type and an id are required."""
    try:
        message = json.loads(frame if isinstance(frame, str) else _without_buffers(frame))
        header = message["header"]
        kind, id, parent = header["msg_type"], header["msg_id"], _encode(header)
    except (ValueError, LookupError, TypeError, RecursionError, struct.error):
        kind = id = None
        parent = ""
    if not (isinstance(kind, str) and isinstance(id, str)) or len(parent) > _HEADER_BYTES:
        raise Invalid(
            "invalid_message",
            f"A message is a JSON object whose header has a msg_type and a msg_id, and at most "
            f"{_HEADER_BYTES} bytes.",
        )
    channel = "control" if message.get("channel") == "control" else "shell"
    return Request(kind, channel, parent, message.get("content", {}), len(frame))


def _without_buffers(frame: bytes) -> bytes:
    """A binary frame is JSON, or a table of offsets whose first part is the JSON."""
    if frame.startswith(b"{"):
        return frame
    parts, start, end = struct.unpack_from("!III", frame)
    return frame[start : end if parts > 1 else None]


def encode(
    session: str, request: Request, channel: str, kind: str, content: Json, metadata: Json | None
) -> str:
    """The frame is ASCII, so its length is its size."""
    names = f'"msg_id":"{session}_{next(_numbers)}","msg_type":{_encode(kind)}'
    return (
        f'{{"header":{{{names},"username":"kernelgateway","session":"{session}",'
        f'"date":"{timestamp()}","version":"{PROTOCOL}"}},{names},"channel":"{channel}",'
        f'"metadata":{_encode(metadata) if metadata else "{}"},"content":{_encode(content)},'
        f'"buffers":[],"parent_header":{request.parent}}}'
    )
