"""The two kinds of process that the supervisor forks: the kernel, and a summary's worker."""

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

from kernelgateway_supervisor import linux, processes
from kernelgateway_supervisor.limits import SandboxLimits
from kernelgateway_supervisor.link import Channel
from kernelgateway_supervisor.observation import observe
from kernelgateway_supervisor.preload import Preloaded


@dataclass
class KernelProcess:
    pid: int
    sockets: dict[Channel, socket.socket]
    observed: dict[str, Any]


def fork_kernel(
    preloaded: Preloaded, limits: SandboxLimits, stdout: int, stderr: int
) -> KernelProcess:
    shell, shell_listener = _connected_listener()
    iopub, iopub_listener = _connected_listener()
    calls, calls_inside = socket.socketpair()
    report, report_inside = os.pipe()
    inside = (shell_listener.detach(), iopub_listener.detach(), calls_inside.detach())
    filters = preloaded.filters

    def run() -> None:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        rules = filters.kernel_with_processes if limits.allow_processes else filters.kernel
        _confine(rules, {*inside, report_inside}, oom_score=20)
        with open(report_inside, "w") as file:
            json.dump(observe(), file)
        preloaded.kernel.serve(*inside, limits)

    pid = _fork(run)
    for descriptor in (*inside, report_inside):
        os.close(descriptor)
    with open(report) as file:
        observed = json.load(file)
    sockets = {Channel.SHELL: shell, Channel.IOPUB: iopub, Channel.CALLS: calls}
    return KernelProcess(pid, sockets, observed)


def fork_summary(preloaded: Preloaded, path: str) -> tuple[int, int]:
    """Gives the worker's pid and a pipe with its JSON. No user code has touched its memory."""
    readable, writable = os.pipe()

    def run() -> None:
        # The scores are so far apart that the worker goes before a kernel of any size.
        _confine(preloaded.filters.kernel, {writable}, oom_score=1000)
        try:
            from kernelgateway_ipython.tables import summarize

            summary = summarize(path)
        except Exception as error:
            summary = {"error": str(error)[:1000] or type(error).__name__}
        with open(writable, "w") as file:
            json.dump(summary, file)

    pid = _fork(run)
    os.close(writable)
    return pid, readable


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


def _fork(run: Callable[[], None]) -> int:
    return os.fork() or _live_and_exit(run)


def _live_and_exit(run: Callable[[], None]) -> NoReturn:
    try:
        run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _confine(rules: bytes, kept: Collection[int], oom_score: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    processes.close_descriptors_but({0, 1, 2, *kept})
    os.setsid()
    linux.set_dumpable(True)  # pid 1 reads this process's memory map
    score = Path("/proc/self/oom_score_adj")
    score.write_text(str(max(oom_score, int(score.read_text()))))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptors = min(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    linux.load_filter(rules)
