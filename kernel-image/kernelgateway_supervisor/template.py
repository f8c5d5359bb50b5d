"""The `local` backend's template: it preloads once, then forks a sandbox for each request.

A request is one packet on stdin: JSON, with descriptors for the link, for the answer and, where
there is a cgroup, for its memory events and for joining it. The answer is a pidfd of the
sandbox's pid 1. The template never sees a token, a key or a cell.
"""

import contextlib
import json
import os
import signal
import socket
from typing import Any, NoReturn

from kernelgateway_supervisor import namespaces, processes
from kernelgateway_supervisor.preload import Preloaded, preload
from kernelgateway_supervisor.supervisor import fail, report_failure, supervise


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    preloaded, uid = preload(), os.geteuid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b"ready")
    while True:
        packet, descriptors, _, _ = socket.recv_fds(requests, 4096, 8)
        if not packet:
            os._exit(0)
        link, answer, *cgroup = descriptors
        with socket.socket(fileno=answer) as answering:
            try:
                if (pid := namespaces.fork_pid_1()) == 0:
                    _become_sandbox(preloaded, json.loads(packet), uid, link, cgroup)
            except OSError as error:
                report_failure(link, str(error))
            else:
                with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb", 0) as pidfd:
                    socket.send_fds(answering, [b"."], [pidfd.fileno()])
        for descriptor in (link, *cgroup):
            os.close(descriptor)


def _become_sandbox(
    preloaded: Preloaded, request: dict[str, Any], uid: int, link: int, cgroup: list[int]
) -> NoReturn:
    try:
        for members in cgroup[1:]:
            os.write(members, b"0")
        processes.close_descriptors_but({0, 1, 2, link, *cgroup[:1]})
        namespaces.build_sandbox(request, uid)
    except BaseException as error:
        fail(link, str(error))
    supervise(preloaded, link, link, cgroup[0] if cgroup else None)


main()
