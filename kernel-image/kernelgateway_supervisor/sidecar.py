"""The second container of a pod. A pod's stdout goes to the node's logs, so the link comes here.

    wait    pid 1: keeps the container alive for as long as `join` runs
    join    run by the gateway: carries its stdin and stdout to the supervisor and back
    place   run by the gateway: writes one input or shared file, which it reads from stdin

The containers share abstract Unix sockets, and no processes. Each socket accepts one connection,
before any kernel exists. Only `wait` has a log, and it sees nothing of the user's.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

SUPERVISOR = "\0kernelgateway-supervisor"
_SIDECAR = "\0kernelgateway-sidecar"
_CONNECT_SECONDS = 30
_READ_BYTES = 1 << 16
# Unwritten pages count toward the sidecar's small memory limit.
_FLUSH_BYTES = 8 << 20


def accept_one(address: str, seconds: float) -> socket.socket:
    """Gives up in time, so that a pod ends even if its gateway died before it could join."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(0)
        listener.settimeout(seconds)
        try:
            return listener.accept()[0]
        except TimeoutError:
            sys.exit("No gateway joined this pod.")


def _connect(address: str) -> socket.socket:
    deadline = time.monotonic() + _CONNECT_SECONDS
    connection = socket.socket(socket.AF_UNIX)
    while connection.connect_ex(address):
        if time.monotonic() > deadline:
            sys.exit(f"nothing listens at {address[1:]}")
        time.sleep(0.01)
    return connection


def _wait(seconds: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    accept_one(_SIDECAR, float(seconds)).recv(1)


def _join() -> None:
    with _connect(_SIDECAR), _connect(SUPERVISOR) as supervisor:
        threading.Thread(target=_copy_and_exit, args=(0, supervisor.fileno())).start()
        _copy_and_exit(supervisor.fileno(), 1)


def _copy_and_exit(source: int, sink: int) -> None:
    with contextlib.suppress(OSError):
        while view := memoryview(os.read(source, _READ_BYTES)):
            while view:
                view = view[os.write(sink, view) :]
    os._exit(0)


def _place() -> None:
    """Reads a line `SIZE PATH` and the bytes. As an argument, the path would reach audit logs."""
    size, _, path = sys.stdin.buffer.readline()[:-1].decode().partition(" ")
    pieces = _pieces(int(size))
    try:
        _write(Path(path), pieces)
    except OSError as error:
        for _ in pieces:  # the runtime reports no exit while input is unread
            pass
        sys.exit(error.strerror)


def _pieces(left: int) -> Iterator[bytes]:
    while left:
        if not (piece := sys.stdin.buffer.read(min(left, _FLUSH_BYTES))):
            sys.exit("the file was cut short")
        left -= len(piece)
        yield piece


def _write(path: Path, pieces: Iterator[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A new file, because the kernel may have the old one mapped.
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        for piece in pieces:
            if file.write(piece) == _FLUSH_BYTES:
                os.fdatasync(file.fileno())
    path.chmod(0o644)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["wait", seconds]:
            _wait(seconds)
        case ["join"]:
            _join()
        case ["place"]:
            _place()
        case _:
            sys.exit(__doc__)
