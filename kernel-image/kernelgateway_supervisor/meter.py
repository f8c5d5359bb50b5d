"""Measures what a cell uses, and names the limit that it reaches."""

import contextlib
import os
import re
import resource
import time

from kernelgateway_supervisor import processes
from kernelgateway_supervisor.limits import SandboxLimits

_CGROUP_FILES = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def open_memory_events() -> int | None:
    """The file in which a container's own cgroup counts its memory kills."""
    for path in _CGROUP_FILES:
        with contextlib.suppress(OSError):
            return os.open(path, os.O_RDONLY)
    return None


class Meter:
    def __init__(self, limits: SandboxLimits, memory_events: int | None) -> None:
        self._limits = limits
        self._memory_events = memory_events
        self._shared = own.resident if (own := processes.read(1)) else 0
        self._total = self._at_start = 0.0
        self._kills = 0
        self.peak = 0
        # What a new kernel spends before its first pause is no cell's CPU time.
        self.starting = False

    @property
    def cpu_seconds(self) -> float:
        return self._total - self._at_start

    def begin(self) -> None:
        """Nothing has run since the last sample, so that one is the baseline."""
        self._at_start = self._total
        self.peak = 0

    def sample(self, kernel: int | None) -> str | None:
        """Measure now. Gives the name of a limit that is reached."""
        if self._limits.allow_processes or kernel is None:
            running = processes.others()
        else:
            running = [process] if (process := processes.read(kernel)) else []
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        total = reaped.ru_utime + reaped.ru_stime + sum(map(_seconds, running))
        self._total = max(self._total, total)

        outputs, temporary = os.statvfs("/outputs"), os.statvfs("/tmp")
        # Forks share the preloaded libraries, which count once.
        memory = sum(max(0, process.resident - self._shared) for process in running)
        memory += min(self._shared, max((process.resident for process in running), default=0))
        memory += sum((s.f_blocks - s.f_bfree) * s.f_frsize for s in (outputs, temporary))
        self.peak = max(self.peak, memory)

        watched = self._limits.watched_memory_bytes
        if self._new_memory_kill() or (watched is not None and memory > watched):
            return "memory_bytes"
        if 1 + sum(process.threads for process in running) >= self._limits.tasks:
            return "tasks"
        for name, space in (("outputs", outputs), ("tmp", temporary)):
            if space.f_blocks and not space.f_bavail:
                return f"{name}_bytes"
            most = self._limits.inodes
            if (space.f_files - space.f_ffree or _count(f"/{name}", most)) >= most:
                return "inodes"
        spent = self.cpu_seconds >= self._limits.cpu_seconds and not self.starting
        return "cpu_seconds" if spent else None

    def _new_memory_kill(self) -> bool:
        if self._memory_events is None:
            return False
        found = re.search(rb"oom_kill (\d+)", os.pread(self._memory_events, 512, 0))
        before, self._kills = self._kills, int(found[1]) if found else 0
        return self._kills > before


def _count(root: str, most: int) -> int:
    """The names in a tree, the root's included, where the file system (gVisor's) counts none."""
    count, pending = 1, [root]
    while pending and count < most:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                count += 1
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return count


def _seconds(process: processes.Process) -> float:
    try:
        # The process's CPU clock, which is finer than the ticks in /proc.
        own = time.clock_gettime(~process.pid << 3 | 2)
    except OSError:
        own = process.own_seconds
    return own + process.children_seconds
