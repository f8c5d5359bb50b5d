"""The link's framing, shared by both ends. No I/O.

The link is one byte stream. A frame is a channel byte, a 32-bit length and at most `MAX_PAYLOAD`
bytes. Each channel is itself a byte stream. `CONTROL` and `CALLS` carry messages: two 32-bit
lengths, a JSON object, and a body of raw bytes.

Invariants: a reader refuses a length before it buffers the bytes, and what it yields does not
depend on how the stream was cut into pieces.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

MAX_PAYLOAD = 1 << 18
# Parsing takes about 100 bytes of memory for each value, however short its text.
MAX_JSON_VALUES = 100_000
# Before any frame, under the `gvisor` backend. The supervisor sends it when its snapshot can be
# taken. After a restore the gateway sends it, and the supervisor answers with it.
SNAPSHOT_SIGNAL = b"."

_SCAN_BYTES = 1 << 18
_FRAME = struct.Struct("!BI")
MESSAGE_SIZES = struct.Struct("!II")


class Channel(IntEnum):
    CONTROL = 1
    SHELL = 2
    IOPUB = 3
    STDOUT = 4
    STDERR = 5
    CALLS = 6
    FILE = 7


class ProtocolError(Exception):
    """The other end sent something that the protocol does not allow."""


def frames(channel: Channel, data: bytes) -> bytes:
    pieces = (data[start : start + MAX_PAYLOAD] for start in range(0, len(data), MAX_PAYLOAD))
    return b"".join(_FRAME.pack(channel, len(piece)) + piece for piece in pieces)


def message(header: Mapping[str, Any], body: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return MESSAGE_SIZES.pack(len(text), len(body)) + text + body


def has_too_many_values(text: bytes, most: int = MAX_JSON_VALUES) -> bool:
    """Without parsing it: counts the commas and opening brackets that are outside strings."""
    if len(text) <= most or sum(map(text.count, b",[{")) <= most:
        return False
    values, quotes, carried = 0, 0, b""
    for start in range(0, len(text), _SCAN_BYTES):
        piece = (carried + text[start : start + _SCAN_BYTES]).replace(b"\\\\", b"")
        carried = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").split(b'"')
        outside = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        values += sum(map(outside.count, b",[{"))
        if values > most or quotes > 4 * most:  # a value and its key have four at most
            return True
    return False


def json_object(text: bytes) -> dict[str, Any]:
    if has_too_many_values(text):
        raise ProtocolError("JSON with too many values")
    try:
        value = json.loads(text.decode())
    except (ValueError, RecursionError):
        raise ProtocolError("malformed JSON") from None
    if not isinstance(value, dict):
        raise ProtocolError("JSON that is not an object")
    return value


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Channel, bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _FRAME.size:
            number, size = _FRAME.unpack_from(buffer)
            if not Channel.CONTROL <= number <= Channel.FILE:
                raise ProtocolError(f"a frame for unknown channel {number}")
            if not 0 < size <= MAX_PAYLOAD:
                raise ProtocolError(f"a frame of {size} bytes")
            end = _FRAME.size + size
            if len(buffer) < end:
                return
            payload = bytes(buffer[_FRAME.size : end])
            del buffer[:end]
            yield Channel(number), payload


class MessageReader:
    def __init__(self, limit: int = 1 << 33) -> None:
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[dict[str, Any], bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= MESSAGE_SIZES.size:
            header_size, body_size = MESSAGE_SIZES.unpack_from(buffer)
            if header_size + body_size > self._limit:
                raise ProtocolError(f"a message of {header_size + body_size} bytes")
            middle = MESSAGE_SIZES.size + header_size
            end = middle + body_size
            if len(buffer) < end:
                return
            header, body = bytes(buffer[MESSAGE_SIZES.size : middle]), bytes(buffer[middle:end])
            del buffer[:end]
            yield json_object(header), body
