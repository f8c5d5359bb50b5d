"""Libraries that ask about the machine learn the sandbox's limits, and not the host's size."""

import os
import threading
from collections import namedtuple
from typing import Any

from kernelgateway_ipython.libraries.replacing import replaces
from kernelgateway_runtime import processes
from kernelgateway_runtime.limits import SandboxLimits

# The supervisor, the thread that is about to start, and room for a library's own.
_OTHER_TASKS = 4
_WARM_UP_SHOWN_BYTES = 16 << 10
# The worker that summarises an upload does not know the limits.
_FREE_BYTES_OUTSIDE_A_KERNEL = 256 << 20

# psutil's own classes have these fields, and move between its private modules.
_Memory = namedtuple(
    "_Memory", "total available percent used free active inactive buffers cached shared slab"
)
_Swap = namedtuple("_Swap", "total used free percent sin sout")

_limits: SandboxLimits | None = None
# What the hidden libraries hold. It is resident in every kernel, and no part of a cell's memory.
hidden_bytes = 0


class TaskLimitError(RuntimeError):
    """Raised in place of a thread that would get the whole cell stopped."""


def fork_by_default(multiprocessing: Any) -> None:
    """Since Python 3.14 a pool's workers start afresh, without the functions that cells defined.

    `set_start_method` would do, but a cell's own call of it would then fail.
    """
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


def set_limits(limits: SandboxLimits) -> None:
    global _limits
    _limits = limits


def memory_bytes() -> int:
    assert _limits
    return _limits.memory_bytes


def free_bytes() -> int:
    return memory_bytes() - _used_bytes() if _limits else _FREE_BYTES_OUTSIDE_A_KERNEL


def shown_bytes() -> int:
    """How much text a cell can print, or give as its value, without a cut."""
    return _limits.shown_bytes if _limits else _WARM_UP_SHOWN_BYTES


def limit_threads(_: Any) -> None:
    @replaces(threading.Thread, "start")
    def start_within_the_limit(thread: threading.Thread) -> None:
        if _limits and len(os.listdir("/proc/self/task")) + _OTHER_TASKS > _limits.tasks:
            raise TaskLimitError(
                f"can't start new thread: the task limit of {_limits.tasks} threads and processes "
                "is reached"
            )
        start_within_the_limit.__wrapped__(thread)


def _used_bytes() -> int:
    """As the supervisor counts it: the kernel's resident pages, and the files that it wrote."""
    with open("/proc/self/statm") as pages:
        used = int(pages.read().split()[1]) * processes.PAGE
    used = max(0, used - hidden_bytes - processes.mapped_by_gvisor())
    for space in map(os.statvfs, ("/outputs", "/tmp")):
        used += (space.f_blocks - space.f_bfree) * space.f_frsize
    return min(used, memory_bytes())


def limit_sysconf(_: Any) -> None:
    @replaces(os, "sysconf")
    def within_the_limit(name: str | int) -> Any:
        if _limits and name in ("SC_PHYS_PAGES", "SC_AVPHYS_PAGES"):
            size = free_bytes() if name == "SC_AVPHYS_PAGES" else memory_bytes()
            return size // processes.PAGE
        return within_the_limit.__wrapped__(name)


def limit_psutil(psutil: Any) -> None:
    @replaces(psutil, "virtual_memory")
    def virtual_memory() -> _Memory:
        total, used = memory_bytes(), _used_bytes()
        percent = round(100 * used / total, 1)
        return _Memory(total, total - used, percent, used, total - used, used, 0, 0, 0, 0, 0)

    replaces(psutil, "swap_memory")(lambda: _Swap(0, 0, 0, 0.0, 0, 0))
