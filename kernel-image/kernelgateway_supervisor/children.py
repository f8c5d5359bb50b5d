"""The two kinds of process that the supervisor forks: the kernel, and a summary's worker."""

import contextlib
import json
import os
import random
import resource
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kernelgateway_runtime import connections, linux, processes
from kernelgateway_runtime.connections import Connections, SupervisorEnds
from kernelgateway_runtime.limits import PLOTTING, SandboxLimits
from kernelgateway_supervisor.forks import ForkGate
from kernelgateway_supervisor.observation import observe
from kernelgateway_supervisor.preload import Preloaded
from kernelgateway_supervisor.syscalls import Filters

_DONE = b"."
_MESSAGE_BYTES = 4096


@dataclass
class KernelProcess:
    pid: int
    ends: SupervisorEnds
    # None where a kernel cannot have a paused copy.
    gate: ForkGate | None


class WaitingKernel:
    """A fork that becomes a kernel once it is given its limits and connections.

    gVisor's snapshot holds one, which has loaded `libraries`. A fork after the restore would cost
    more than the restore, and double the memory, since gVisor copies 2 MiB at each first write.
    """

    def __init__(self, preloaded: Preloaded, libraries: Sequence[str] | None = None) -> None:
        self._pid, self._line = _fork(partial(_become_kernel, preloaded, libraries), oom_score=20)
        if libraries is not None and (said := self._line.recv(_MESSAGE_BYTES)) != _DONE:
            raise RuntimeError(said.decode(errors="replace") or "a preloaded library crashed")

    def start(
        self, limits: SandboxLimits, stdout: int, stderr: int
    ) -> tuple[KernelProcess, dict[str, Any]]:
        """Also gives what the kernel observed of its isolation."""
        ends, inside = connections.connect()
        with self._line as line, line.makefile("rb") as file:
            socket.send_fds(line, [json.dumps(vars(limits)).encode()], [stdout, stderr, *inside])
            inside.close()
            _, listeners, _, _ = socket.recv_fds(line, 1, 1)
            observed = json.load(file)
        gate = ForkGate(listeners[0]) if listeners else None
        return KernelProcess(self._pid, ends, gate), observed


def _become_kernel(preloaded: Preloaded, libraries: Sequence[str] | None, line: int) -> None:
    with socket.socket(fileno=line) as supervisor:
        if libraries is not None:
            try:
                preloaded.add([PLOTTING, *libraries])
            except RuntimeError as error:
                supervisor.sendall(str(error).encode(errors="replace"))
                return
            supervisor.sendall(_DONE)
        message, (stdout, stderr, *inside), _, _ = socket.recv_fds(supervisor, _MESSAGE_BYTES, 6)
        if libraries is not None:
            _reseed()
        limits = SandboxLimits(**json.loads(message))
        for received, standard in ((stdout, 1), (stderr, 2)):
            os.dup2(received, standard)
            os.close(received)
        for descriptor in inside:
            os.set_inheritable(descriptor, False)
        listeners = _load_kernel_filter(preloaded.filters, limits)
        socket.send_fds(supervisor, [_DONE], listeners)
        supervisor.sendall(json.dumps(observe()).encode())
    for listener in listeners:
        os.close(listener)  # with it, a cell could allow its own forks
    preloaded.kernel.serve(Connections(*inside), limits)


def _reseed() -> None:
    """These generators notice a fork, but not a restore. NumPy's is seeded with the first cell."""
    random.seed()
    tempfile._name_sequence = None  # type: ignore[attr-defined]
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def _load_kernel_filter(filters: Filters, limits: SandboxLimits) -> list[int]:
    """Gives the filter's listener, if there is to be a paused copy."""
    with_processes = filters.kernel_with_processes if limits.allow_processes else None
    if limits.rollback_bytes:
        # gVisor has no listeners, and Linux allows none under an outer filter that has one.
        with contextlib.suppress(OSError):
            return [linux.load_filter_with_listener(with_processes or filters.kernel_with_copy)]
    linux.load_filter(with_processes or filters.kernel)
    return []


def fork_worker(preloaded: Preloaded, work: Callable[[int], None]) -> tuple[int, socket.socket]:

    def run(line: int) -> None:
        linux.load_filter(preloaded.filters.kernel)
        work(line)

    # With this score, a memory kill takes the worker and not the kernel, whatever their sizes.
    return _fork(run, oom_score=1000)


def _fork(run: Callable[[int], None], oom_score: int) -> tuple[int, socket.socket]:
    """Gives the child's pid and a connection to it. `run` gets the other end."""
    ours, theirs = socket.socketpair()
    inside = theirs.detach()
    if pid := os.fork():
        os.close(inside)
        return pid, ours
    try:
        _confine(inside, oom_score)
        run(inside)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _confine(kept: int, oom_score: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.close_descriptors_but({0, 1, 2, kept})
    os.setsid()
    # gVisor sends SIGHUP to a stopped kernel when one of its commands is killed. With a handler,
    # unlike with SIG_IGN, the programs that a cell starts keep the default.
    signal.signal(signal.SIGHUP, lambda *_: None)
    linux.set_dumpable(True)  # pid 1 reads this process's memory map
    score = Path("/proc/self/oom_score_adj")
    score.write_text(str(max(oom_score, int(score.read_text()))))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptors = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
