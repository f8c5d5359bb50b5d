"""The sockets between the supervisor and a kernel, and the messages that both know."""

import os
import socket
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelgateway_runtime.link import Channel

# The contents of a good reply and of the status after it. The kernel sends these very bytes, and
# the supervisor pauses it once it has relayed both.
OK, IDLE = b'{"status":"ok"}', b'{"execution_state":"idle"}'

# The messages on the socket between the supervisor and a paused copy, which is called its line.
FORKED, READY, NOT_EXACT = b"forked", b"ready", b"not exact"

# Why there is no paused copy to go back to.
Obstacle = Literal[
    "threads", "processes", "memory", "shared", "tmp", "disturbed", "no_copy", "unsupported"
]


class Connections(NamedTuple):
    """The kernel's descriptors. The first two are listeners, for ZeroMQ to adopt."""

    shell: int
    iopub: int
    calls: int
    # On this one the supervisor asks for a paused copy.
    control: int

    def close(self) -> None:
        for descriptor in self:
            os.close(descriptor)


@dataclass
class SupervisorEnds:
    relayed: dict[Channel, socket.socket]
    control: socket.socket

    def close(self) -> None:
        for connection in (*self.relayed.values(), self.control):
            connection.close()


def connect() -> tuple[SupervisorEnds, Connections]:
    shell, shell_listener = _connected_listener()
    iopub, iopub_listener = _connected_listener()
    calls, calls_inside = socket.socketpair()
    control, control_inside = socket.socketpair()
    relayed = {Channel.SHELL: shell, Channel.IOPUB: iopub, Channel.CALLS: calls}
    for connection in (*relayed.values(), control):
        connection.setblocking(False)
    inside = shell_listener, iopub_listener, calls_inside, control_inside
    return SupervisorEnds(relayed, control), Connections(*(end.detach() for end in inside))


def _connected_listener() -> tuple[socket.socket, socket.socket]:
    """ZeroMQ adopts the listener with our connection already waiting, so nobody has to retry."""
    listener = socket.socket(socket.AF_UNIX)
    address = f"\0kernelgateway-{os.urandom(8).hex()}"
    listener.bind(address)
    listener.listen(1)
    listener.setblocking(False)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return connection, listener
