"""Cgroups of our own making, for the `local` and `gvisor` backends.

They lie within the gateway's own cgroup, or for a login within its slice, so the limits that were
set on the gateway cover its sandboxes too. No cgroup is changed that was not delegated to us.
"""

import contextlib
import errno
import logging
import os
import re
import secrets
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgateway.sandbox import systemd

log = logging.getLogger(__name__)

_PREFIX = "kernelgateway"
_CONTROLLERS = ("memory", "pids")
# Under version 2, a cgroup that limits its children holds no process. Ours move to this child.
_LEAF = "gateway"
_MOVE_SECONDS = 30


@dataclass(frozen=True)
class Parents:
    """Where sandboxes' cgroups are made. Under version 2 all are one folder.

    Without `cpu`, sandboxes cannot be given weights. Without `clock`, their processor time cannot
    be read.
    """

    version: int
    memory: Path
    pids: Path
    cpu: Path | None = None
    clock: Path | None = None

    @property
    def folders(self) -> set[Path]:
        return {self.memory, self.pids, self.cpu or self.pids, self.clock or self.pids}


def find_parents() -> Parents | None:
    """Our own cgroups, if we may make others in them. Under version 2 this makes ours ready."""
    own = _cgroups_of()
    if all(name in own and os.access(own[name], os.W_OK) for name in _CONTROLLERS):
        ours = {name: folder for name, folder in own.items() if os.access(folder, os.W_OK)}
        return Parents(1, own["memory"], own["pids"], ours.get("cpu"), ours.get("cpuacct"))
    if not _has_version_2(own):
        return None
    home = own[""].parent if own[""].name == _LEAF else own[""]
    if not systemd.is_running():
        return _make_ready(home, delegated=home)
    unit = systemd.unit_of(home)
    return _make_ready(home, delegated=unit) if unit and systemd.is_delegated(unit) else None


def own_memory_cgroup() -> Path | None:
    """Whether or not we may change it."""
    own = _cgroups_of()
    return own.get("memory") or own.get("")


def login_scope() -> Path | None:
    """The cgroup of the login or terminal that we run in, under systemd and version 2.

    None for a service, or a scope that has limits: sandboxes beside it would escape them.
    """
    own = _cgroups_of()
    unit = systemd.unit_of(own[""]) if _has_version_2(own) and systemd.is_running() else None
    if unit is None or unit.suffix != ".scope":
        return None
    limits = (unit / name for name in ("memory.max", "memory.high", "cpu.max"))
    limited = any(file.exists() and not file.read_text().startswith("max") for file in limits)
    return None if limited else unit


def parents_in_new_scope(pid: int) -> Parents | None:
    """A login's cgroup is never delegated, so this has systemd move a template to one that is.

    The gateway stays where it is: it may be embedded in somebody else's program.
    """
    name, login = f"{_PREFIX}-{secrets.token_hex(8)}.scope", login_scope()
    if login is None or not systemd.start_scope(name, pid, beside=login):
        return None
    deadline = time.monotonic() + _MOVE_SECONDS
    while time.monotonic() < deadline:
        if (scope := _cgroups_of(pid)[""]).name == name:
            return _make_ready(scope, delegated=scope)
        time.sleep(0.01)
    return None


def _has_version_2(own: dict[str, Path]) -> bool:
    """A host can mount both versions, with the controllers under version 1."""
    return "" in own and "memory" not in own


def _make_ready(home: Path, delegated: Path) -> Parents | None:
    """Turns the controllers on, from the cgroup that was delegated down to `home`."""
    try:
        available = (delegated / "cgroup.controllers").read_text().split()
        if not set(_CONTROLLERS) <= set(available):
            return None
        # With cpu, sandboxes share the processors evenly, however many threads each has.
        change = " ".join(f"+{name}" for name in (*_CONTROLLERS, "cpu") if name in available)
        # The root of all cgroups has no type, and alone may hold processes beside children.
        if (home / "cgroup.type").exists():
            _move_processes(home, home / _LEAF)
        for folder in (*reversed(home.parents), home):
            if folder.is_relative_to(delegated):
                (folder / "cgroup.subtree_control").write_text(change)
    except OSError as error:
        log.info("No cgroup can be made in %s: %s", home, error)
        return None
    return Parents(2, home, home, home if "cpu" in available else None, home)


def _move_processes(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for _ in range(100):  # one may fork while we move the others
        if not (pids := (source / "cgroup.procs").read_text().split()):
            return
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)
    raise OSError(errno.EBUSY, "its processes could not be moved")


def _cgroups_of(pid: int | str = "self") -> dict[str, Path]:
    """A process's cgroup folders as we see them, by controller; "" is version 2."""
    paths = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    own = {}
    for fields in map(str.split, Path("/proc/self/mountinfo").read_text().splitlines()):
        root, mount, kind = fields[3], Path(fields[4]), fields[fields.index("-") + 1]
        for name in {"cgroup": fields[-1].split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and paths[name].is_relative_to(root):
                own[name] = mount / paths[name].relative_to(root)
    return own


def sweep(parents: Parents) -> None:
    """Remove what killed gateways left. A cgroup's name tells which process made it."""
    for parent in parents.folders:
        for folder in parent.glob(f"{_PREFIX}-*"):
            maker = re.fullmatch(rf"{_PREFIX}-((\d+)-\d+)-\w+", folder.name)
            if maker and _identity(int(maker[2])) != maker[1]:
                _remove(folder)


def _identity(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else f"{pid}-{fields[19]}"


def _processes(folder: Path) -> list[int]:
    """Version 2 lists a process of another pid namespace as 0."""
    return [pid for pid in map(int, (folder / "cgroup.procs").read_text().split()) if pid]


def _kill(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for pid in _processes(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _remove(folder: Path) -> None:
    """A cgroup stays busy for a moment after its last process has been killed."""
    for _ in range(500):
        _kill(folder)
        with contextlib.suppress(OSError):
            folder.rmdir()
        if not folder.exists():
            return
        time.sleep(0.01)


class Cgroup:
    def __init__(self, parents: Parents, sandbox: str, *, timed: bool = False) -> None:
        """Only a `timed` one knows its processor time, which can take one more cgroup."""
        parents = parents if timed else replace(parents, clock=None)
        name = f"{_PREFIX}-{_identity(os.getpid())}-{sandbox}"
        self._old = parents.version == 1
        self._memory, self._pids = parents.memory / name, parents.pids / name
        self._cpu = parents.cpu / name if parents.cpu else None
        self._clock = parents.clock / name if parents.clock else None
        self._folders = {parent / name for parent in parents.folders}
        self._events = self._memory / ("memory.oom_control" if self._old else "memory.events")

    def create(self, memory_bytes: int, tasks: int) -> None:
        for folder in self._folders:
            folder.mkdir()
        (self._pids / "pids.max").write_text(str(tasks))
        if self._old:
            limits = {"limit_in_bytes": memory_bytes, "memsw.limit_in_bytes": memory_bytes}
            limits["swappiness"] = 0
        else:
            limits = {"max": memory_bytes, "swap.max": 0}
        for name, value in limits.items():
            file = self._memory / f"memory.{name}"
            if "sw" not in name or file.exists():  # a host without swap may lack these
                file.write_text(str(value))

    def member_files(self) -> list[Path]:
        """A process with one thread joins by writing 0 to each."""
        # Moving one thread spares the system-wide lock that moving a process takes.
        members = "tasks" if self._old else "cgroup.procs"
        return [folder / members for folder in self._folders]

    def open_files(self) -> list[int]:
        """The memory events, then the member files."""
        joins = [os.open(file, os.O_WRONLY) for file in self.member_files()]
        return [os.open(self._events, os.O_RDONLY), *joins]

    def set_cpu_weight(self, weight: float) -> None:
        """As a part of a new cgroup's weight."""
        name, whole, least = ("shares", 1024, 2) if self._old else ("weight", 100, 1)
        if self._cpu:
            (self._cpu / f"cpu.{name}").write_text(str(max(least, round(weight * whole))))

    def cpu_seconds(self) -> float | None:
        with contextlib.suppress(OSError):  # it has been removed
            if self._clock and self._old:
                return int((self._clock / "cpuacct.usage").read_text()) / 1e9
            if self._clock:  # its first line is usage_usec
                return int((self._clock / "cpu.stat").read_text().split()[1]) / 1e6
        return None

    def memory_kills(self) -> int:
        found = re.search(r"oom_kill (\d+)", self._events.read_text())
        return int(found[1]) if found else 0

    def processes(self) -> list[int]:
        return _processes(self._pids)

    def kill(self) -> None:
        _kill(self._pids)

    def remove(self) -> None:
        """Kills whatever still runs in it."""
        for folder in self._folders:
            _remove(folder)
