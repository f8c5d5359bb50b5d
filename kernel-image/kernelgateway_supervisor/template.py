"""The `local` backend's template: it preloads once, then forks a sandbox for each request.

A request is one packet on stdin: JSON, with descriptors for the link, for the answer and, where
there is a cgroup, for its memory events and for joining it. On the answer, a packet with a
descriptor gives the pidfd of the sandbox's pid 1, and a packet without one is the text of an error.
The answer closes when the sandbox is built. The template never sees a token, a key or a cell.

With libraries as its arguments, it loads every stage before it is ready. With none it is ready
after the first stage, and loads matplotlib once somebody has a sandbox to work in.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from kernelgateway_runtime import processes
from kernelgateway_runtime.limits import PLOTTING
from kernelgateway_supervisor import namespaces
from kernelgateway_supervisor.preload import Preloaded, preload
from kernelgateway_supervisor.supervisor import supervise


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    libraries, sys.argv[1:] = sys.argv[1:], []  # a cell's argparse would read them
    try:
        preloaded, uid = preload(), os.geteuid()
        if libraries:
            preloaded.add([PLOTTING, *libraries])
    except RuntimeError as error:
        sys.exit(str(error))
    has_plotting = bool(libraries)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b"ready")
    while True:
        packet, descriptors, _, _ = socket.recv_fds(requests, 4096, 8)
        if not packet:
            os._exit(0)
        link, answering, *cgroup = descriptors
        with socket.socket(fileno=answering) as answer:
            try:
                pid, pidfd = namespaces.fork_pid_1()
                if pid == 0:
                    _become_sandbox(preloaded, json.loads(packet), uid, answer, link, cgroup)
                try:
                    socket.send_fds(answer, [b"."], [pidfd])
                finally:
                    os.close(pidfd)
            except OSError as error:
                _report(answer, error)
        for descriptor in (link, *cgroup):
            os.close(descriptor)
        if not has_plotting:
            preloaded.add([PLOTTING])
            has_plotting = True


def _become_sandbox(
    preloaded: Preloaded,
    request: dict[str, Any],
    uid: int,
    answer: socket.socket,
    link: int,
    cgroup: list[int],
) -> NoReturn:
    try:
        for members in cgroup[1:]:
            os.write(members, b"0")
        # The template's stdin carries requests, and its output goes to a file of the gateway's.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)
        processes.close_descriptors_but({0, 1, 2, answer.fileno(), link, *cgroup[:1]})
        namespaces.build_sandbox(request, uid)
        answer.close()
    except BaseException as error:
        _report(answer, error)
        os._exit(1)
    supervise(preloaded, link, link, cgroup[0] if cgroup else None)


def _report(answer: socket.socket, error: BaseException) -> None:
    with contextlib.suppress(OSError):  # the gateway no longer waits
        answer.send(f"{type(error).__name__}: {error}".encode(errors="replace"))


main()
