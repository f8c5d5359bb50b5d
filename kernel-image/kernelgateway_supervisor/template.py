"""The `local` backend's template: it preloads once, then forks a sandbox for each request.

A request is one packet on stdin: JSON, with descriptors for the link, for the answer and, where
there is a cgroup, for its memory events and for joining it. The answer is a pidfd of the
sandbox's pid 1. The template never sees a token, a key or a cell.
"""

import json
import os
import signal
import socket
from typing import Any, NoReturn

from kernelgateway_supervisor import linux, namespaces, processes
from kernelgateway_supervisor.preload import Preloaded, preload
from kernelgateway_supervisor.supervisor import fail, supervise


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    preloaded = preload()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    linux.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b"ready")
    while True:
        packet, descriptors, _, _ = socket.recv_fds(requests, 4096, 8)
        if not packet:
            os._exit(0)
        if os.fork() == 0:
            _become_sandbox(preloaded, json.loads(packet), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _become_sandbox(
    preloaded: Preloaded, request: dict[str, Any], link: int, answer: int, *cgroup: int
) -> NoReturn:
    try:
        for members in cgroup[1:]:
            os.write(members, b"0")
        namespaces.leave_template()
        if pid := os.fork():
            socket.send_fds(socket.socket(fileno=answer), [b"."], [os.pidfd_open(pid)])
            os._exit(0)
        processes.close_descriptors_but({0, 1, 2, link, *cgroup[:1]})
        namespaces.build_sandbox(request)
    except BaseException as error:
        fail(link, str(error))
    supervise(preloaded, link, link, cgroup[0] if cgroup else None)


main()
