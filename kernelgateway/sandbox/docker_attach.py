"""Attaches to a container's stdio, and gives a plain socket whatever the engine's transport is."""

import contextlib
import socket
import threading
from typing import Any

from kernelgateway.sandbox.backend import READ_BYTES


def attach(api: Any, container: str) -> socket.socket:
    """Blocks."""
    attached = api.attach_socket(container, params={"stdin": 1, "stdout": 1, "stream": 1})
    # docker-py hangs the response on the socket, since collecting one closes the other.
    response = attached._response
    connection = getattr(attached, "_sock", attached)
    if type(connection) is socket.socket or isinstance(attached, socket.SocketIO):
        with contextlib.closing(response):
            return socket.socket(fileno=socket.dup(connection.fileno()))

    # TLS, SSH and named pipes have no descriptor that carries the plain bytes.
    ours, theirs = socket.socketpair()
    connection.settimeout(None)

    def copy(source: Any, sink: Any) -> None:
        with contextlib.suppress(OSError, ValueError):
            while data := source.recv(READ_BYTES):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        if source is connection:
            response.close()
            theirs.close()

    for ends in ((connection, theirs), (theirs, connection)):
        threading.Thread(target=copy, args=ends, name="docker-attach", daemon=True).start()
    return ours
