"""Filters a ZeroMQ byte stream (ZMTP 3) before libzmq sees it. No I/O.

libzmq's own cap counts single frames and ends the connection. This one counts whole messages, and
drops one that is too large without ever holding it.

Invariants: only a greeting, one command and whole messages come out; the filter holds at most one
message's cap; and the result does not depend on how the stream was cut into pieces.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelgateway_runtime.link import ProtocolError

MAX_FRAMES = 32
_MAX_COMMAND_BYTES = 1024
_GREETING_BYTES = 64
# By position: the signature, major version 3 and the NULL mechanism. An older version would make
# libzmq read the frames that follow differently from us.
_GREETING = {0: 0xFF, 9: 0x7F, 10: 3, **dict(enumerate(b"NULL".ljust(20, b"\0"), 12))}
_MORE, _LONG, _COMMAND = 1, 2, 4


@dataclass(frozen=True)
class Dropped:
    size: int


class Filter:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._greeted = 0
        self._ready = False
        self._header = bytearray()
        self._left: int | None = None  # in the current frame's body
        self._more = False
        self._held = bytearray()
        self._size = 0
        self._frames = 0

    def feed(self, data: bytes) -> Iterator[bytes | Dropped]:
        position = 0
        if self._greeted < _GREETING_BYTES:
            # Each side waits for the start of the other's greeting, so it cannot be held back.
            position = min(len(data), _GREETING_BYTES - self._greeted)
            for index, byte in enumerate(data[:position], self._greeted):
                if _GREETING.get(index, byte) != byte:
                    raise ProtocolError("a greeting that is not ZMTP 3 with no security")
            self._greeted += position
            yield data[:position]
        while position < len(data):
            if self._left is None:
                position = self._read_header(data, position)
            if self._left is not None:
                body = data[position : position + self._left]
                position += len(body)
                self._left -= len(body)
                if self._fits:
                    self._held += body
                if not self._left:
                    self._left = None
                    if not self._more:
                        yield self._finish()

    @property
    def _fits(self) -> bool:
        return self._size <= self._max_bytes and self._frames <= MAX_FRAMES

    def _read_header(self, data: bytes, position: int) -> int:
        header = self._header
        flags = header[0] if header else data[position]
        length = 9 if flags & _LONG else 2
        piece = data[position : position + length - len(header)]
        header += piece
        if len(header) == length:
            self._left = int.from_bytes(header[1:])
            if self._ready and flags & ~(_MORE | _LONG):
                raise ProtocolError("a ZeroMQ command after the handshake")
            if not self._ready and (flags & ~_LONG != _COMMAND or self._left > _MAX_COMMAND_BYTES):
                raise ProtocolError("a malformed ZeroMQ handshake")
            self._ready = True
            self._more = bool(flags & _MORE)
            self._size += self._left
            self._frames += 1
            if self._fits:
                self._held += header
            else:
                self._held.clear()
            header.clear()
        return position + len(piece)

    def _finish(self) -> bytes | Dropped:
        outcome = bytes(self._held) if self._fits else Dropped(self._size)
        self._held.clear()
        self._size = self._frames = 0
        return outcome
