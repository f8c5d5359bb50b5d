"""How much more memory sandboxes can take before Linux kills a process to get some back."""

import re
from collections.abc import Sequence
from pathlib import Path

# Left alone, for the gateway's own growth, for a save, and for the libraries' mapped pages.
_MARGIN_BYTES = 128 << 20
_MARGIN_PART = 0.05
# A cgroup's files for a limit and for its usage, under version 2 and under version 1.
_LIMIT_FILES = {
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
}


class HostMemory:
    def __init__(self, cgroup: Path | None = None) -> None:
        """`cgroup` is the one that sandboxes are made in. Its parents' limits count too."""
        folders: Sequence[Path] = (cgroup, *cgroup.parents) if cgroup else ()
        self._files = [
            (folder / limit, folder / usage)
            for folder in folders
            for limit, usage in _LIMIT_FILES.items()
            if (folder / limit).exists()
        ]

    @property
    def total_bytes(self) -> int:
        return _host()[0]

    def spare_bytes(self) -> int:
        """Below zero once the margin is being used. Swap does not count: sandboxes get none."""
        host = _host()
        figures = [host]
        for limit_file, usage_file in self._files:
            text = limit_file.read_text().strip()
            if text != "max" and (limit := int(text)) < host[0]:
                used = int(usage_file.read_text()) - _cached(limit_file.parent)
                figures.append((limit, limit - used))
        return min(free - _MARGIN_BYTES - int(_MARGIN_PART * total) for total, free in figures)


def _host() -> tuple[int, int]:
    text = Path("/proc/meminfo").read_text()
    total, available = re.findall(r"(?m)^Mem(?:Total|Available):\s+(\d+)", text)
    return int(total) << 10, int(available) << 10


def _cached(cgroup: Path) -> int:
    """Pages of files on disk, which Linux gives back. Version 1 sums its children as `total_`."""
    figures = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
    names = ("active_file", "inactive_file")
    return sum(int(figures.get(f"total_{name}") or figures[name]) for name in names)
