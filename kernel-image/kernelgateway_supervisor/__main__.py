"""The entry point of a container.

With no arguments the link is stdin and stdout. So it is with `snapshot LIBRARY...`, where the
process preloads all stages, and waits to be saved and restored by gVisor. With `pod SECONDS TASKS`
the link comes from the sidecar.
"""

import contextlib
import os
import resource
import sys
import traceback

from kernelgateway_runtime.link import SNAPSHOT_SIGNAL
from kernelgateway_supervisor import sidecar
from kernelgateway_supervisor.meter import open_memory_events
from kernelgateway_supervisor.preload import preload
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


def _wait_for_restore(incoming: int, outgoing: int) -> None:
    """Every sandbox wakes in this `read`. Its kernel is forked later, and reseeds as forks do."""
    os.write(outgoing, SNAPSHOT_SIGNAL)
    if os.read(incoming, len(SNAPSHOT_SIGNAL)) != SNAPSHOT_SIGNAL:
        os._exit(0)  # the gateway has gone
    os.write(outgoing, SNAPSHOT_SIGNAL)


def main() -> None:
    arguments = sys.argv[1:]
    for_a_snapshot = arguments[:1] == ["snapshot"]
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
        preloaded = preload(arguments[1:] if for_a_snapshot else None)
    except Exception:
        fail(outgoing, traceback.format_exc(limit=-2))
    if for_a_snapshot:
        _wait_for_restore(incoming, outgoing)
    supervise(preloaded, incoming, outgoing, open_memory_events())


main()
