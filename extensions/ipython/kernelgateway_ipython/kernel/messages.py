"""Jupyter messages as ZeroMQ frames, unsigned like the gateway's.

jupyter_client's `Session` parses and writes the dates of every header, which takes longer than
running a small cell. Here a parent's header stays the bytes that it came as.
"""

import base64
import contextlib
import itertools
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import zmq

from kernelgateway_runtime.connections import OK

_DELIMITER = b"<IDS|MSG>"
_MORE = int(zmq.SNDMORE)
_HEADER = (
    '{"msg_id":"%s","msg_type":"%s","username":"kernel","session":"%d","date":"%s","version":"5.3"}'
)
_numbers = itertools.count()


class _Thread(threading.local):
    sending = interrupted = False


_thread = _Thread()


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else repr(value)


_encode = json.JSONEncoder(default=_plain, skipkeys=True, separators=(",", ":")).encode


def pack(value: Any) -> bytes:
    """ASCII JSON, so that a lone surrogate arrives and the gateway can show it."""
    return _encode(value).encode()


def fitting(items: list[Any], most_bytes: int) -> list[Any]:
    """The first items, so that they take at most `most_bytes` in a message."""
    while items and len(pack(items)) > most_bytes:
        items = items[: len(items) * 3 // 4]
    return items


@dataclass
class Request:
    identity: bytes
    header: bytes
    kind: str
    metadata: dict[str, Any]
    content: dict[str, Any]


def receive(socket: "zmq.Socket[bytes]") -> Request:
    identity, _, _, header, _, metadata, content = socket.recv_multipart()
    parts = json.loads(b"[%b,%b,%b]" % (header, metadata, content))
    return Request(identity, header, parts[0]["msg_type"], parts[1], parts[2])


def send(
    socket: "zmq.Socket[bytes]", kind: str, parent: bytes, content: bytes, metadata: bytes = b"{}"
) -> str:
    """Gives the message's id."""
    id = f"{os.getpid()}_{next(_numbers)}"
    header = _HEADER % (id, kind, os.getpid(), datetime.now(UTC).isoformat())
    with uninterrupted():
        for frame in (_DELIMITER, b"", header.encode(), parent, metadata):
            socket.send(frame, _MORE)
        socket.send(content)
    return id


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt that arrives in the block is raised at its end."""
    try:
        _thread.sending = True
        yield
    finally:
        _thread.sending = False
        if _thread.interrupted:
            interrupt()


def interrupt() -> None:
    """Raises now, or once the message is whole: half of one would be joined to the next."""
    _thread.interrupted = _thread.sending
    if not _thread.sending:
        raise KeyboardInterrupt


def reply(socket: "zmq.Socket[bytes]", request: Request, content: Any, metadata: Any) -> None:
    packed = OK if content == {"status": "ok"} else pack(content), pack(metadata)
    socket.send(request.identity, _MORE)
    send(socket, request.kind.replace("_request", "_reply"), request.header, *packed)
