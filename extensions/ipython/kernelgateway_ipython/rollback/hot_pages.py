"""Copies ahead of time the pages that every cell writes to.

After a fork, the first write to each page faults and copies it. A small cell touches hundreds of
pages, and those faults take longer than the cell. So they are taken just after the fork instead.
"""

import contextlib
import ctypes
import functools
import os
import re
import resource

_PAGE = resource.getpagesize()
# A request with more faults than this did work of its own, and says little about the next.
_SMALL_CELL_FAULTS = 1500
# The last byte of an entry in /proc/self/pagemap: present, and mapped by this process alone.
_OWN_PAGES = re.compile(b"\x81+")
_MADV_POPULATE_WRITE = 23  # it changes no content; before Linux 5.14 it fails, which is harmless
_madvise = ctypes.PyDLL(None).madvise
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


@functools.cache
def _preloaded_memory() -> list[tuple[int, int]]:
    """The start and end of each writable mapping from before the first cell.

    Only these are copied ahead. A cell's own mapping can go, and a file can take its place.
    """
    with open("/proc/self/maps") as maps:
        spans = re.findall(r"(?m)^(\w+)-(\w+) rw-p", maps.read())
    return [(int(start, 16), int(end, 16)) for start, end in spans]


class HotPages:
    def __init__(self) -> None:
        self._memory = _preloaded_memory()
        self._runs: list[tuple[int, int]] | None = None
        self._faults_at_fork: int | None = None

    def learn(self) -> None:
        """Call this after a request, while the copy lives. The first small cell sets the pages."""
        at_fork, self._faults_at_fork = self._faults_at_fork, None
        if self._runs is not None or at_fork is None or _faults() - at_fork > _SMALL_CELL_FAULTS:
            return
        runs = []
        with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", 0) as pagemap:
            for start, end in self._memory:
                entries = os.pread(pagemap.fileno(), (end - start) // _PAGE * 8, start // _PAGE * 8)
                for run in _OWN_PAGES.finditer(entries[7::8]):
                    runs.append((start + run.start() * _PAGE, len(run[0]) * _PAGE))
        # With more pages than this, the copy was gone, and every page looked like the kernel's own.
        if sum(size for _, size in runs) <= 2 * _SMALL_CELL_FAULTS * _PAGE:
            self._runs = runs

    def copy(self) -> None:
        """Call this in the kernel, just after the fork."""
        self._faults_at_fork = _faults()
        for address, size in self._runs or ():
            _madvise(address, size, _MADV_POPULATE_WRITE)


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
