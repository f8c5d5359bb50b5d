"""The entry point of a container.

With no arguments the link is stdin and stdout. So it is with `snapshot LIBRARY...`, where the
first kernel loads the libraries, and both processes wait to be saved and restored by gVisor. With
`pod SECONDS TASKS` the link comes from the sidecar.
"""

import contextlib
import os
import resource
import sys
import traceback
from functools import partial

from kernelgateway_runtime.link import SNAPSHOT_SIGNAL
from kernelgateway_supervisor import sidecar
from kernelgateway_supervisor.children import WaitingKernel
from kernelgateway_supervisor.meter import open_memory_events
from kernelgateway_supervisor.preload import Preloaded, preload
from kernelgateway_supervisor.supervisor import fail, supervise


def _link_of_a_container() -> tuple[int, int]:
    incoming, outgoing = os.dup(0), os.dup(1)
    # Under gVisor, a process of the same user can open these through /proc/1/fd.
    for descriptor in (incoming, outgoing, 2):
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0)
    # The gateway blanks the variables that Podman would add.
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    return incoming, outgoing


def _link_of_a_pod(seconds: float, tasks: int) -> tuple[int, int]:
    # A pod has no task limit. This one counts a user's tasks, and each pod has a user of its own.
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))
    # The kubelet always adds the API server's address.
    for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
        del os.environ[name]
    link = sidecar.accept_one(sidecar.SUPERVISOR, seconds).detach()
    return link, link


def _wait_for_restore(
    preloaded: Preloaded, libraries: list[str], incoming: int, outgoing: int
) -> WaitingKernel:
    """This process goes without the libraries, or each sandbox would hold them twice."""
    preloaded.add([])  # what a summary needs
    kernel = WaitingKernel(preloaded, libraries)
    os.write(outgoing, SNAPSHOT_SIGNAL)
    # Every sandbox wakes in this `read`.
    if os.read(incoming, len(SNAPSHOT_SIGNAL)) != SNAPSHOT_SIGNAL:
        os._exit(0)  # the gateway has gone
    os.write(outgoing, SNAPSHOT_SIGNAL)
    return kernel


def main() -> None:
    arguments = sys.argv[1:]
    match arguments:
        case [] | ["snapshot", *_]:
            incoming, outgoing = _link_of_a_container()
        case ["pod", seconds, tasks]:
            incoming, outgoing = _link_of_a_pod(float(seconds), int(tasks))
        case _:
            sys.exit(__doc__)
    del sys.argv[1:]  # a cell's argparse would read them
    # From here on, nothing can write to a pod's log.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    try:
        preloaded = preload()
    except Exception:
        fail(outgoing, traceback.format_exc(limit=-2))
    if arguments[:1] == ["snapshot"]:
        first_kernel = partial(_wait_for_restore, preloaded, arguments[1:], incoming, outgoing)
        supervise(preloaded, incoming, outgoing, open_memory_events(), first_kernel)
    supervise(preloaded, incoming, outgoing, open_memory_events())


main()
