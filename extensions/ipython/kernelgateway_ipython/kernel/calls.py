"""The kernel's own line to the gateway, for broker calls and for receipts of displays."""

import itertools
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

from kernelgateway_runtime import link

# Hold this across messages that belong together, so that no other thread reads an answer.
exclusive = threading.RLock()
_numbers = itertools.count()
_line: "_Line | None" = None


class _Line:
    def __init__(self, descriptor: int, limit: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.limit = limit
        self.pid = os.getpid()
        self._reader = link.MessageReader()

    def wait(self, identifier: str) -> tuple[dict[str, Any], bytes]:
        """Answers that an interrupted wait left behind are passed over."""
        return next((h, body) for h, body in self._answers() if h["id"] == identifier)

    def fill(self, buffer: bytearray | memoryview) -> memoryview:
        left = whole = memoryview(buffer)
        while left:
            if not (size := self.socket.recv_into(left, 0, socket.MSG_WAITALL)):
                raise OSError("the gateway cannot be reached")
            left = left[size:]
        return whole

    def _answers(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        self.socket.settimeout(None)  # the cell's wall clock bounds this wait
        yield from self._reader.feed(b"")
        while data := self.socket.recv(1 << 16):
            yield from self._reader.feed(data)
        raise OSError("the gateway cannot be reached")


def connect(descriptor: int, limit: int) -> None:
    global _line
    _line = _Line(descriptor, limit)


def disconnect() -> None:
    assert _line
    _line.socket.close()


def call(request: dict[str, Any], body: bytes = b"") -> tuple[dict[str, Any], bytes]:
    """Ask the gateway's broker, and wait for its reply."""
    if _line is None or _line.pid != os.getpid():
        raise OSError("only the kernel's own process can ask the gateway")
    identifier = str(next(_numbers))
    data = link.message({"id": identifier, "request": request}, body)
    if len(data) > _line.limit:
        raise OSError(f"the request has {len(data)} bytes, over the limit of {_line.limit}")
    with exclusive:
        _line.socket.sendall(data)
        header, reply = _line.wait(identifier)
    return header["reply"], reply


def ask(request: dict[str, Any], failure: type[Exception]) -> tuple[dict[str, Any], bytes]:
    """Like `call`, but a broken line and a reply with an error both raise `failure`."""
    try:
        reply, body = call(request)
    except OSError as error:
        raise failure(f"The gateway could not be asked: {error}") from None
    if "error" in reply:
        raise failure(reply["message"])
    return reply, body


def call_into(request: dict[str, Any], buffer: memoryview) -> int:
    """Receives the reply's body without a copy, and gives its size. Only for a new kernel."""
    assert _line
    _line.socket.sendall(link.message({"id": str(next(_numbers)), "request": request}))
    sizes = _line.fill(bytearray(link.MESSAGE_SIZES.size))
    header_size, body_size = link.MESSAGE_SIZES.unpack(sizes)
    reply = link.json_object(bytes(_line.fill(bytearray(header_size))))["reply"]
    if "error" in reply:
        raise OSError(reply["message"])
    return len(_line.fill(buffer[:body_size]))


def await_receipt(message_id: str) -> None:
    assert _line
    _line.wait(message_id)
