"""The other processes of the sandbox, as pid 1 sees them: finding, stopping and ending them."""

import contextlib
import functools
import os
import re
import signal
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
# Python acts on SIGINT between two steps, or when it ends a system call. One that comes just before
# a long call would wait for that call, so this signal follows it. Its handler does nothing.
WAKE_UP = signal.SIGURG
# Compiled before any fork, since compiling writes to a megabyte of shared pages.
_DIRTY = {kind: re.compile(rb"%b_Dirty: +(\d+)" % kind.encode()) for kind in ("Shared", "Private")}


class Process(NamedTuple):
    pid: int
    parent: int
    stopped: bool
    # In a wait that no signal ends but SIGKILL.
    blocked: bool
    dead: bool
    own_seconds: float
    children_seconds: float
    threads: int
    resident: int
    faults: int


def read(pid: int) -> Process | None:
    try:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    except OSError:
        return None
    return Process(
        pid,
        parent=int(fields[1]),
        stopped=fields[0] == b"T",
        blocked=fields[0] == b"D",
        dead=fields[0] in b"ZX",
        own_seconds=(int(fields[11]) + int(fields[12])) / _TICKS,
        children_seconds=(int(fields[13]) + int(fields[14])) / _TICKS,
        threads=int(fields[17]),
        resident=int(fields[21]) * PAGE,
        faults=int(fields[7]),
    )


def others() -> list[Process]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    return [process for pid in pids if (process := read(pid))]


def cpu_seconds(pid: int) -> float:
    """By the process's CPU clock, which is finer than the ticks in /proc. 0 if it has none."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return 0.0


def anonymous(pid: int) -> int:
    """The resident bytes that belong to no file, whether or not a fork shares them."""
    try:
        _, resident, of_files, *_ = _read(f"/proc/{pid}/statm").split()
    except OSError:
        return 0
    return max(0, (int(resident) - int(of_files)) * PAGE - mapped_by_gvisor())


@functools.cache
def under_gvisor() -> bool:
    """gVisor does not say which of a process's pages are a file's. On Linux some always are."""
    return _read("/proc/self/statm").split()[2] == b"0"


def mapped_by_gvisor() -> int:
    """The bytes of libraries and inputs that the sandbox's processes have mapped. 0 on Linux.

    gVisor counts a whole mapping as resident once a page of it is read, which comes to hundreds of
    MiB. These pages are the host's cache, and are no more a cell's memory here than on Linux.
    """
    found = under_gvisor() and re.search(rb"Mapped: +(\d+)", _read("/proc/meminfo"))
    return int(found[1]) << 10 if found else 0


def _read(path: str) -> bytes:
    """With the fewest system calls, since gVisor makes each one costly."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 2048)
    finally:
        os.close(descriptor)


def dirty(pid: int, sharing: Literal["Shared", "Private"]) -> int:
    """The written bytes that a process shares, or has alone. Linux walks its pages to tell."""
    try:
        found = _DIRTY[sharing].search(Path(f"/proc/{pid}/smaps_rollup").read_bytes())
    except OSError:
        return 0
    return int(found[1]) << 10 if found else 0


def writing(pid: int, folder: str) -> set[str]:
    """The files under `folder` that a stopped process has open for writing."""
    names = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
            if path.startswith(f"{folder}/"):
                flags = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text().split("flags:")[1]
                if int(flags.split()[0], 8) & os.O_ACCMODE:
                    names.add(path.removeprefix(f"{folder}/"))
    return names


def signal_all_but(number: int, *spared: int | None) -> None:
    for process in others():
        if process.pid not in spared:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)


def stop_all() -> list[Process]:
    """Repeat until all stand still, because one process can wake another."""
    while True:
        found = others()
        moving = [process for process in found if not (process.stopped or process.dead)]
        if moving:
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1, signal.SIGSTOP)
        if all(_waits_in_vfork(process, found) for process in moving):
            return found
        time.sleep(0.0003)


def _waits_in_vfork(process: Process, found: list[Process]) -> bool:
    """For a stopped child, which shares its memory. It takes SIGSTOP only once that wait ends."""
    return process.blocked and any(
        child.stopped and (child.parent, child.resident) == (process.pid, process.resident)
        for child in found
    )


def kill_all_but(*spared: int | None) -> None:
    """If there is anything to kill, this leaves the spared ones stopped."""
    if all(process.pid in spared for process in others()):
        return
    stop_all()  # or a fork bomb outruns the loop
    signal_all_but(signal.SIGKILL, *spared)
    while any(process.pid not in spared and not process.dead for process in others()):
        time.sleep(0.001)


def close_descriptors_but(kept: Collection[int]) -> None:
    """Without an exec, close-on-exec does nothing."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in kept:
            with contextlib.suppress(OSError):  # the listing's own is closed already
                os.close(descriptor)
