"""Cgroups of our own making, for the `local` backend. No other cgroup is ever changed."""

import contextlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "kernelgateway"
_CONTROLLERS = ("memory", "pids")


@dataclass(frozen=True)
class Parents:
    """Where sandboxes' cgroups are made. Under version 2 both are one folder."""

    version: int
    memory: Path
    pids: Path


def find_parents(proc: Path = Path("/proc/self")) -> Parents | None:
    """Our own cgroups under version 1; under version 2, the nearest that is delegated to us."""
    own = _own_cgroups(proc)
    if all(name in own and os.access(own[name][0], os.W_OK) for name in _CONTROLLERS):
        return Parents(1, own["memory"][0], own["pids"][0])
    if "" in own:
        folder, mount = own[""]
        for parent in (p for p in (folder, *folder.parents) if p.is_relative_to(mount)):
            with contextlib.suppress(OSError):
                enabled = (parent / "cgroup.subtree_control").read_text().split()
                if set(_CONTROLLERS) <= set(enabled) and os.access(
                    parent / "cgroup.procs", os.W_OK
                ):
                    return Parents(2, parent, parent)
    return None


def _own_cgroups(proc: Path) -> dict[str, tuple[Path, Path]]:
    """This process's cgroup folder and its mount point, by controller; "" is version 2."""
    paths = {}
    for line in (proc / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    own = {}
    for fields in map(str.split, (proc / "mountinfo").read_text().splitlines()):
        root, mount, kind = fields[3], Path(fields[4]), fields[fields.index("-") + 1]
        for name in {"cgroup": fields[-1].split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and paths[name].is_relative_to(root):
                own[name] = mount / paths[name].relative_to(root), mount
    return own


def sweep(parents: Parents) -> None:
    """Remove what killed gateways left. A cgroup's name tells which process made it."""
    for parent in {parents.memory, parents.pids}:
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


def _remove(folder: Path) -> None:
    """A cgroup stays busy for a moment after its last process has been killed."""
    for _ in range(500):
        with contextlib.suppress(OSError):
            folder.rmdir()
        if not folder.exists():
            return
        time.sleep(0.01)


class Cgroup:
    def __init__(self, parents: Parents, sandbox: str) -> None:
        name = f"{_PREFIX}-{_identity(os.getpid())}-{sandbox}"
        self._old = parents.version == 1
        self._memory, self._pids = parents.memory / name, parents.pids / name
        self._events = self._memory / ("memory.oom_control" if self._old else "memory.events")

    def create(self, memory_bytes: int, tasks: int) -> None:
        for folder in {self._memory, self._pids}:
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

    def open_files(self) -> list[int]:
        """The memory events, then the files through which a process joins."""
        # Moving one thread spares the system-wide lock that moving a process takes.
        members = "tasks" if self._old else "cgroup.procs"
        joins = [os.open(folder / members, os.O_WRONLY) for folder in {self._memory, self._pids}]
        return [os.open(self._events, os.O_RDONLY), *joins]

    def memory_kills(self) -> int:
        found = re.search(r"oom_kill (\d+)", self._events.read_text())
        return int(found[1]) if found else 0

    def remove(self) -> None:
        for folder in {self._memory, self._pids}:
            _remove(folder)
