"""The paused copy: a fork of the kernel from before a request, which takes over if the kernel dies.

Invariants: there is at most one copy. It is good for the one request that follows its making. It
is stopped from then until it is killed, or until it takes over from a kernel that is dead.
"""

import contextlib
import os
import select
import signal
import socket
import time

from kernelgateway_runtime import connections, processes
from kernelgateway_runtime.connections import FORKED, NOT_EXACT, READY, Obstacle
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_supervisor.children import KernelProcess
from kernelgateway_supervisor.forks import ForkGate
from kernelgateway_supervisor.temporary import TemporaryFiles

# A fork takes milliseconds, but a cell may have replaced the code that makes it.
_FORK_SECONDS = 1.0
_FORK_CPU_SECONDS = 0.25
_TAKE_OVER_SECONDS = 3.0
_LOOK_SECONDS = 0.01


class PausedCopy:
    def __init__(self, limits: SandboxLimits) -> None:
        self._limits = limits
        self._temporary = TemporaryFiles("/tmp")
        self._line: socket.socket | None = None
        self._gate: ForkGate | None = None
        self._used = False
        # Also set for a dead copy, which is a task until its parent has waited for it.
        self.pid: int | None = None
        self.obstacle: Obstacle = "no_copy"
        # The kernel was the copy until a moment ago, so what is known of its memory still holds.
        self.took_over = False
        # An upper bound on the bytes that only the copy holds, and the kernel's figures at the time
        # of that estimate.
        self._held = 0
        self._kernel_then: processes.Process | None = None

    @property
    def alive(self) -> bool:
        return self._line is not None

    def drop(self, obstacle: Obstacle) -> None:
        if self._line:
            self._line.close()
            if self.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
        self._line, self._gate, self.obstacle = None, None, obstacle

    def reaped(self) -> None:
        if self.alive:
            return  # the meter has yet to see whether the cgroup killed it
        self.pid = None

    def begin_request(self) -> None:
        if self._used:
            self.drop("no_copy")
        self._used = True

    def make(self, kernel: KernelProcess) -> None:
        """Called with every process stopped, and leaves them so."""
        self.drop("no_copy")
        self._used = self.took_over = False
        if kernel.gate is None:
            self.obstacle = "unsupported"
            return
        known = {kernel.pid, self.pid}
        # `stop_all` also waits for the last copy to die, which the next cell would otherwise see.
        if self._limits.allow_processes and any(p.pid not in known for p in processes.stop_all()):
            self.obstacle = "processes"
            return

        line, inside = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with inside, contextlib.suppress(OSError):
            socket.send_fds(kernel.ends.control, [b"."], [inside.fileno()])
        heard = _let_fork(kernel, line)
        new = [process for process in _stop(kernel.pid) if process.pid not in known]
        self.pid = new[0].pid if new else None
        if heard == {FORKED, READY} and [(p.stopped, p.threads) for p in new] == [(True, 1)]:
            self._line, self._gate = line, kernel.gate
            grown = processes.anonymous(new[0].pid) - processes.anonymous(kernel.pid)
            self._held = new[0].faults * processes.PAGE + max(0, grown)
            self._kernel_then = processes.read(kernel.pid)
            if not self._temporary.note():
                self.drop("tmp")
        else:
            line.close()
            processes.kill_all_but(kernel.pid)
            self.obstacle = "shared" if NOT_EXACT in heard else "no_copy"

    def is_disturbed(self) -> bool:
        """Something has killed it or woken it."""
        if not (self._line and self.pid):
            return False
        process = processes.read(self.pid)
        return not (process and process.stopped)

    def make_room(self, kernel: processes.Process, used: int) -> None:
        """Drops the copy if it is in the way of a cell that has `used` bytes of its limit.

        The copy alone holds each page that the kernel has since changed or freed. Counting those
        takes milliseconds. So it is done only once the kernel's page faults and frees add up to
        more than the copy's room.
        """
        if not (self._line and self.pid and (then := self._kernel_then)):
            return
        self._kernel_then = kernel
        self._held += (kernel.faults - then.faults) * processes.PAGE
        self._held += max(0, then.resident - kernel.resident)
        room = max(self._limits.rollback_bytes, self._limits.memory_bytes - used)
        if self._held > room:
            whole = processes.anonymous(self.pid)
            self._held = whole if whole <= room else whole - processes.dirty(kernel.pid, "Shared")
            # A dying kernel shares nothing any more.
            if self._held > room and processes.anonymous(kernel.pid):
                self.drop("memory")

    def take_over(self) -> KernelProcess | None:
        """Gives the new kernel, which is running. Otherwise `obstacle` says why there is none."""
        if self.is_disturbed():
            self.drop("disturbed")
        if self.alive and not self._temporary.put_back():
            self.drop("tmp")
        if not (self._line and self.pid):
            return None
        ends, inside = connections.connect()
        answer = b""
        with contextlib.suppress(OSError):
            self._line.settimeout(_TAKE_OVER_SECONDS)
            socket.send_fds(self._line, [b"."], inside)
            os.kill(self.pid, signal.SIGCONT)
            answer = self._line.recv(16)
        inside.close()
        if answer != READY:
            ends.close()
            self.drop("shared" if answer == NOT_EXACT else "disturbed")
            return None
        kernel, self.pid = KernelProcess(self.pid, ends, self._gate), None
        self.drop("no_copy")
        self.took_over = True
        return kernel


def _let_fork(kernel: KernelProcess, line: socket.socket) -> set[bytes]:
    """Lets the kernel run until it has forked once. Gives what it and its copy said."""
    assert kernel.gate
    heard: set[bytes] = set()
    allowed = False
    deadline = time.monotonic() + _FORK_SECONDS
    cpu_deadline = processes.cpu_seconds(kernel.pid) + _FORK_CPU_SECONDS
    os.kill(kernel.pid, signal.SIGCONT)
    while len(heard) < 2 and time.monotonic() < deadline:
        ready = select.select([line.fileno(), kernel.gate.fileno()], [], [], _LOOK_SECONDS)[0]
        if kernel.gate.fileno() in ready:
            allowed |= kernel.gate.answer(allow=not allowed)
        if line.fileno() in ready:
            if not (word := line.recv(16)):
                break
            heard.add(word)
        if processes.cpu_seconds(kernel.pid) > cpu_deadline:
            break
    return heard


def _stop(kernel: int) -> list[processes.Process]:
    # The kernel first: once it has stopped, it is no longer in the middle of a fork.
    os.kill(kernel, signal.SIGSTOP)
    os.waitid(os.P_PID, kernel, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    return processes.stop_all()
