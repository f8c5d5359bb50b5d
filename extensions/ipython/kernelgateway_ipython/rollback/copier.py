"""Forks the kernel between requests, when the supervisor asks. The fork is the paused copy.

The supervisor's request brings a new socket, the copy's line. On it the kernel says `FORKED`, and
the copy `READY`. If the copy is ever to take over, its new connections come on that line too.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import gc
import os
import signal
import socket
from pathlib import Path
from typing import Any

import zmq

from kernelgateway_ipython.kernel import calls
from kernelgateway_ipython.rollback.shared import NotExact, SharedState, open_descriptors
from kernelgateway_ipython.rollback.threads import Threads
from kernelgateway_runtime import linux
from kernelgateway_runtime.connections import FORKED, NOT_EXACT, READY, Connections

# Unlike `os.fork` it runs no Python hooks. Those are user code, and one of them reseeds `random`.
# The hooks of native libraries do run, which is how Arrow gets new thread pools.
_fork = ctypes.PyDLL(None).fork
_SIGNALS = {int(number) for number in signal.valid_signals()}
# If the cgroup fills up before the supervisor acts, this makes Linux kill the copy first. The unit
# is a thousandth of the limit: a kernel that is larger than the copy by more is killed instead.
_EXTRA_OOM_SCORE = 100


class Copier:
    """Serves one set of connections. It is made before ZeroMQ opens anything for them."""

    def __init__(self, connections: Connections, *, has_children: bool) -> None:
        """With `has_children`, cells may fork and call `os.wait`, which must not see the copy."""
        self._control = socket.socket(fileno=connections.control)
        self._has_children = has_children
        self._not_zeromq = open_descriptors() - {connections.shell, connections.iopub}
        self._zeromq: set[int] = set()
        self._threads: Threads | None = None
        self._child = 0

    def can_copy(self) -> bool:
        """Asked at the end of each request."""
        return self._threads is not None and self._threads.are_expendable()

    def wait_for_request(self, requests: "zmq.Socket[bytes]") -> Connections | None:
        """Returns None once a request is there. In a copy that takes over, returns connections."""
        collecting = gc.isenabled()
        gc.disable()  # finalizers are user code
        try:
            sources: Any = [(self._control.fileno(), zmq.POLLIN), (requests, zmq.POLLIN)]
            while zmq.zmq_poll(sources, -1)[0][0] is not requests:
                if connections := self._copy():
                    return connections
        finally:
            if collecting:
                gc.enable()
        if self._threads is None:  # ZeroMQ is fully connected, and no cell has run since
            self._threads, self._zeromq = Threads(), open_descriptors() - self._not_zeromq
        return None

    def _copy(self) -> Connections | None:
        _, (descriptor,), _, _ = socket.recv_fds(self._control, 1, 1)
        with socket.socket(fileno=descriptor) as line:
            line.settimeout(None)
            previous, self._child = self._child, _fork()
            if self._child == 0:
                return self._be_the_copy(line)
            if self._has_children:
                previous, self._child = self._child, 0
            with contextlib.suppress(OSError):
                if previous > 0:
                    os.waitpid(previous, 0)  # the supervisor has killed the last copy
            with contextlib.suppress(OSError):
                line.send(FORKED)
        return None

    def _be_the_copy(self, line: socket.socket) -> Connections:
        try:
            if self._has_children and _fork() != 0:
                os._exit(0)  # the copy becomes a child of pid 1
            # The `signal` module would make an enum of each number, which takes longer.
            mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
            self._control.close()
            calls.disconnect()
            for descriptor in self._zeromq:
                os.close(descriptor)
            connections = _pause(line)
            while signal.sigtimedwait(_SIGNALS, 0):
                pass  # the killed cell sent it
            _signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            line.send(READY)
            return connections
        except BaseException as error:
            with contextlib.suppress(OSError):
                if isinstance(error, NotExact):
                    line.send(NOT_EXACT)
            os._exit(1)


def _pause(line: socket.socket) -> Connections:
    """Returns only when the copy is to take over, with all as it was."""
    shared = SharedState(line.fileno())
    score_file = Path("/proc/self/oom_score_adj")
    score = int(score_file.read_bytes())
    score_file.write_bytes(b"%d" % min(1000, score + _EXTRA_OOM_SCORE))
    linux.set_dumpable(False)  # no cell can open its memory or its descriptors
    line.send(READY)

    _, descriptors, _, _ = socket.recv_fds(line, 1, len(Connections._fields))
    connections = Connections(*descriptors)
    linux.set_dumpable(True)
    score_file.write_bytes(b"%d" % score)
    os.setsid()
    shared.put_back()
    return connections
