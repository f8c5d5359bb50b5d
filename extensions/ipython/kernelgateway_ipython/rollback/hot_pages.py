"""Copies ahead of time the pages that every cell writes to.

After a fork, the first write to each page faults and copies it. A small cell touches hundreds of
pages, and those faults take longer than the cell. So they are taken just after the fork instead.
"""

import contextlib
import ctypes
import os
import re
import resource
from array import array

_PAGE = resource.getpagesize()
# A request with more faults than this did work of its own, and says little about the next.
_SMALL_CELL_FAULTS = range(1500)
_FAULTS_WORTH_ADDING = range(12, 400)
# Each look at the pages delays a reply by some milliseconds.
_LOOKS = 4
# The last byte of an entry in /proc/self/pagemap: present, and mapped by this process alone.
_OWN_PAGES = re.compile(b"\x81+")
_WRITABLE = re.compile(rb"(\w+)-(\w+) rw-p")
_MADV_POPULATE_WRITE = 23  # it changes no content; before Linux 5.14 it fails, which is harmless
_madvise = ctypes.PyDLL(None).madvise
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


def _preloaded_memory() -> list[tuple[int, int]]:
    """The start and end of each writable mapping from before the first cell.

    Only these are copied ahead. A cell's own mapping can go, and a file can take its place.
    """
    spans: list[tuple[int, int]] = []
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:  # all at once, they would take pages that the kernel then keeps
            if found := _WRITABLE.match(line):
                spans.append((int(found[1], 16), int(found[2], 16)))
    return spans


class HotPages:
    """One for a kernel and the copies that take over from it, which write to the same pages."""

    def __init__(self) -> None:
        self._memory: list[tuple[int, int]] = []
        # Not lists of numbers, whose reference counts would be more pages to copy.
        self._starts, self._sizes = array("Q"), array("Q")
        self._faults_after_copy: int | None = None
        self._looks_left = _LOOKS

    def note_memory(self) -> None:
        """Call this before a request, once ZeroMQ's threads run. Only the first call counts."""
        self._memory = self._memory or _preloaded_memory()

    def learn(self) -> None:
        """Call this after a request, while the copy lives.

        The first small cell sets the pages, and the next few add those that it did not show.
        """
        before, self._faults_after_copy = self._faults_after_copy, None
        telling = _FAULTS_WORTH_ADDING if self._starts else _SMALL_CELL_FAULTS
        if before is None or not self._looks_left or _faults() - before not in telling:
            return
        self._looks_left -= 1
        starts, sizes = array("Q"), array("Q")
        with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", 0) as pagemap:
            for start, end in self._memory:
                entries = os.pread(pagemap.fileno(), (end - start) // _PAGE * 8, start // _PAGE * 8)
                for run in _OWN_PAGES.finditer(entries[7::8]):
                    starts.append(start + run.start() * _PAGE)
                    sizes.append(len(run[0]) * _PAGE)
        # With more pages than this, the copy was gone, and every page looked like the kernel's own.
        if sum(sizes) <= 2 * _SMALL_CELL_FAULTS.stop * _PAGE:
            self._starts, self._sizes = starts, sizes

    def copy(self) -> None:
        """Call this in the kernel, just after the fork."""
        for address, size in zip(self._starts, self._sizes, strict=True):
            _madvise(address, size, _MADV_POPULATE_WRITE)
        self._faults_after_copy = _faults()


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
