"""The other processes of the sandbox, as pid 1 sees them: finding, stopping and ending them."""

import contextlib
import os
import signal
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    still: bool
    dead: bool
    own_seconds: float
    children_seconds: float
    threads: int
    resident: int


def read(pid: int) -> Process | None:
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(descriptor, 2048).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return Process(
        pid,
        still=fields[0] in b"TZX",
        dead=fields[0] in b"ZX",
        own_seconds=(int(fields[11]) + int(fields[12])) / _TICKS,
        children_seconds=(int(fields[13]) + int(fields[14])) / _TICKS,
        threads=int(fields[17]),
        resident=int(fields[21]) * _PAGE,
    )


def others() -> list[Process]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    return [process for pid in pids if (process := read(pid))]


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


def signal_all(number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def stop_all() -> None:
    """Repeat until all stand still, because one process can wake another."""
    while not all(process.still for process in others()):
        signal_all(signal.SIGSTOP)
        time.sleep(0.001)


def kill_all_but(spared: int) -> None:
    """If there is anything to kill, this leaves `spared` stopped."""
    if all(process.pid == spared for process in others()):
        return
    stop_all()  # or a fork bomb outruns the loop
    for process in others():
        if process.pid != spared:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
    while any(process.pid != spared and not process.dead for process in others()):
        time.sleep(0.001)


def close_descriptors_but(kept: Collection[int]) -> None:
    """Without an exec, close-on-exec does nothing."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in kept:
            with contextlib.suppress(OSError):  # the listing's own is closed already
                os.close(descriptor)
