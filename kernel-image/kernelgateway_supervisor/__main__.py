"""The entry point of a container: the link is stdin and stdout."""

import contextlib
import os
import traceback

from kernelgateway_supervisor.meter import open_memory_events
from kernelgateway_supervisor.preload import preload
from kernelgateway_supervisor.supervisor import fail, supervise


def main() -> None:
    incoming, outgoing = os.dup(0), os.dup(1)
    # Under gVisor, a process of the same user can open these through /proc/1/fd.
    for descriptor in (incoming, outgoing, 2):
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, 0)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    try:
        preloaded = preload()
    except Exception:
        fail(outgoing, traceback.format_exc(limit=-2))
    supervise(preloaded, incoming, outgoing, open_memory_events())


main()
