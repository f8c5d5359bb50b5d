"""The two kinds of process that the supervisor forks: the kernel, and a summary's worker."""

import contextlib
import json
import os
import resource
import signal
import socket
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from kernelgateway_runtime import connections, linux, processes
from kernelgateway_runtime.connections import SupervisorEnds
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_supervisor.forks import ForkGate
from kernelgateway_supervisor.observation import observe
from kernelgateway_supervisor.preload import Preloaded
from kernelgateway_supervisor.syscalls import Filters


@dataclass
class KernelProcess:
    pid: int
    ends: SupervisorEnds
    # None where a kernel cannot have a paused copy.
    gate: ForkGate | None


def fork_kernel(
    preloaded: Preloaded, limits: SandboxLimits, stdout: int, stderr: int
) -> tuple[KernelProcess, dict[str, Any]]:
    """Also gives what the kernel observed of its isolation."""
    ends, inside = connections.connect()
    report, report_inside = socket.socketpair()
    reporting = report_inside.detach()

    def run() -> None:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        _confine({*inside, reporting}, oom_score=20)
        listeners = _load_kernel_filter(preloaded.filters, limits)
        with socket.socket(fileno=reporting) as to_supervisor:
            socket.send_fds(to_supervisor, [b"."], listeners)
            to_supervisor.sendall(json.dumps(observe()).encode())
        for listener in listeners:
            os.close(listener)  # with it, a cell could allow its own forks
        preloaded.kernel.serve(inside, limits)

    pid = _fork(run)
    inside.close()
    os.close(reporting)
    with report, report.makefile("rb") as file:
        _, listeners, _, _ = socket.recv_fds(report, 1, 1)
        observed = json.load(file)
    return KernelProcess(pid, ends, ForkGate(listeners[0]) if listeners else None), observed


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
    """Gives the worker's pid and a connection to it. `work` gets the other end."""
    ours, theirs = socket.socketpair()
    inside = theirs.detach()

    def run() -> None:
        # With this score, a memory kill takes the worker and not the kernel, whatever their sizes.
        _confine({inside}, oom_score=1000)
        linux.load_filter(preloaded.filters.kernel)
        work(inside)

    pid = _fork(run)
    os.close(inside)
    return pid, ours


def _fork(run: Callable[[], None]) -> int:
    return os.fork() or _run_and_exit(run)


def _run_and_exit(run: Callable[[], None]) -> NoReturn:
    try:
        run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _confine(kept: Collection[int], oom_score: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.close_descriptors_but({0, 1, 2, *kept})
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
