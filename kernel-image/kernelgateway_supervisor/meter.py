"""Measures what a cell uses, and names the limit that it reaches."""

import contextlib
import os
import re
import resource
import time

from kernelgateway_runtime import processes
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_supervisor.rollback import PausedCopy

_CGROUP_FILES = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_KILLS = re.compile(rb"oom_kill (\d+)")
# Linux counts a memory kill just before it sends the signal.
_KILL_SECONDS = 0.005
# Walking the pages of processes may take this share of the time.
_PAGE_WALK_SHARE = 0.1
WATCH_SECONDS = 0.01
# Under gVisor a sample takes 2 ms, so samples are this far apart while nothing grows.
_STEADY_WATCH_SECONDS = 0.05
# More than a cell can fill in that time.
_NEAR_BYTES = 100 << 20


def open_memory_events() -> int | None:
    """The file in which a container's own cgroup counts its memory kills."""
    for path in _CGROUP_FILES:
        with contextlib.suppress(OSError):
            return os.open(path, os.O_RDONLY)
    return None


class Meter:
    def __init__(self, limits: SandboxLimits, memory_events: int | None, copy: PausedCopy) -> None:
        self._limits = limits
        self._copy = copy
        self._memory_events = memory_events
        self._shared = self._hidden = self._of_template = 0
        self._total = self._at_start = self._next_page_walk = 0.0
        self._kills = 0
        self.peak: int | None = None
        self._threads = 0
        # How long the next sample may wait.
        self.interval = WATCH_SECONDS
        # What a new kernel spends before its first pause is no cell's CPU time.
        self.starting = False

    @property
    def cpu_seconds(self) -> float:
        return self._total - self._at_start

    def begin(self) -> None:
        """Nothing has run since the last sample, so that one is the baseline."""
        self._at_start = self._total
        self.peak = None
        self.interval = WATCH_SECONDS

    def lower_cpu(self, seconds: float) -> None:
        self._at_start = self._total - seconds

    def note_new_kernel(self, kernel: int, hidden_bytes: int) -> None:
        """`hidden_bytes` is what the later stages of preloading took, which no cell pays for."""
        # The kernel of a snapshot has libraries that pid 1 lacks, and its forks share those too.
        self._shared = max(found.resident for found in map(processes.read, (1, kernel)) if found)
        self._hidden = hidden_bytes
        self._of_template = processes.anonymous(1) if self._limits.from_template else hidden_bytes

    def note_template_pages(self, kernel: int) -> None:
        """Call it while there is no copy: all that the kernel shares is then the template's."""
        if self._limits.from_template:
            self._of_template = processes.dirty(kernel, "Shared") or self._of_template

    def sample(self, kernel: int | None) -> str | None:
        """Measure now. Gives the name of a limit that is reached.

        The paused copy is one of the tasks. Its memory is not the cell's.
        """
        if self._limits.allow_processes or kernel is None:
            running = [process for process in processes.others() if process.pid != self._copy.pid]
        else:
            running = [process] if (process := processes.read(kernel)) else []
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        total = reaped.ru_utime + reaped.ru_stime + sum(map(_seconds, running))
        self._total = max(self._total, total)

        outputs, temporary = os.statvfs("/outputs"), os.statvfs("/tmp")
        files = sum((s.f_blocks - s.f_bfree) * s.f_frsize for s in (outputs, temporary))
        if self._limits.watchdog_only:
            memory = files + self._resident(running)
        else:
            memory = files + self._charged(running, self._limits.memory_bytes - files)
        threads = sum(process.threads for process in running)
        self._pace(memory, threads)
        if running:
            self.peak = max(self.peak or 0, memory)  # the same figure that is held to the limit
        if self._cell_was_killed() or memory > self._limits.memory_bytes:
            return "memory_bytes"
        for process in running:
            if process.pid == kernel:
                self._copy.make_room(process, memory)
        not_the_cells = 1 if self._copy.pid is None else 2
        if not_the_cells + threads >= self._limits.tasks:
            return "tasks"
        for name, space in (("outputs", outputs), ("tmp", temporary)):
            if space.f_blocks and not space.f_bavail:
                return f"{name}_bytes"
            most = self._limits.inodes
            if (space.f_files - space.f_ffree or _count(f"/{name}", most)) >= most:
                return "inodes"
        spent = self.cpu_seconds >= self._limits.cpu_seconds and not self.starting
        return "cpu_seconds" if spent else None

    def _pace(self, memory: int, threads: int) -> None:
        """Near the memory limit there is no slowing down, or the cgroup might kill first."""
        grew = memory > (self.peak or 0) or threads > self._threads
        is_near = memory > self._limits.memory_bytes - _NEAR_BYTES
        self._threads = threads
        if processes.under_gvisor() and (self.starting or not (grew or is_near)):
            self.interval = min(2 * self.interval, _STEADY_WATCH_SECONDS)
        else:
            self.interval = WATCH_SECONDS

    def _resident(self, running: list[processes.Process]) -> int:
        # Forks share the preloaded libraries, which count once.
        memory = sum(max(0, process.resident - self._shared) for process in running)
        memory += min(self._shared, max((process.resident for process in running), default=0))
        memory -= processes.mapped_by_gvisor()
        if self.starting and self._limits.from_template and processes.under_gvisor():
            self._hidden = memory  # no cell has run, so all of it is the snapshot's
        return max(0, memory - self._hidden)

    def _charged(self, running: list[processes.Process], room: int) -> int:
        """A lower bound on what the cgroup would charge these processes without a paused copy.

        The cgroup's limit includes room for the copy, so this figure is what limits a cell.
        """
        if not running:
            return 0
        *others, (size, _) = sorted((processes.anonymous(p.pid), p.pid) for p in running)
        largest = max(0, size - self._of_template)
        could_be_over = largest <= room < largest + sum(size for size, _ in others)
        if not could_be_over or (begun := time.monotonic()) < self._next_page_walk:
            return largest
        own = sum(min(size, processes.dirty(pid, "Private")) for size, pid in others)
        self._next_page_walk = begun + (time.monotonic() - begun) / _PAGE_WALK_SHARE
        return largest + own

    def _cell_was_killed(self) -> bool:
        """Whether the cgroup has killed anything but the paused copy since the last look."""
        kills = self._new_memory_kills()
        if kills and self._copy.alive:
            time.sleep(_KILL_SECONDS)
        if self._copy.is_disturbed():
            kills += self._new_memory_kills()
            self._copy.drop("memory" if kills else "disturbed")
            kills -= 1
        return kills > 0

    def _new_memory_kills(self) -> int:
        if self._memory_events is None:
            return 0
        found = _KILLS.search(os.pread(self._memory_events, 512, 0))
        before, self._kills = self._kills, int(found[1]) if found else 0
        return self._kills - before


def _count(root: str, most: int) -> int:
    """Count a tree's names, its root included. gVisor's file system does not count inodes."""
    count, pending = 1, [root]
    while pending and count < most:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                count += 1
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return count


def _seconds(process: processes.Process) -> float:
    return (processes.cpu_seconds(process.pid) or process.own_seconds) + process.children_seconds
