"""Makes a preloaded process cheap to fork.

A fork copies each mapping, and a table entry for each written page. Preloading triples both, and a
kernel forks after every cell. No step here changes a byte, and any that Linux refuses is left out.

In paired runs on `local`, a burst of new conversations took 10% more CPU time without this.
"""

import contextlib
import itertools
import mmap
from pathlib import Path
from typing import NamedTuple

from kernelgateway_runtime import linux

_HUGE_PAGE = 2 << 20
_SMALL_BYTES = 256 << 10


class _Mapping(NamedTuple):
    start: int
    size: int
    rights: str
    offset: int
    path: str


def compact() -> None:
    use_huge_pages()
    # Not the interpreter's own libraries or the system's, which pid 1 runs.
    of_wheels = (mapping for mapping in _mappings() if "/site-packages/" in mapping.path)
    for first, second in itertools.pairwise(of_wheels):
        adjoin = (first.start + first.size, first.offset + first.size, first.path)
        if adjoin == (second.start, second.offset, second.path):
            with contextlib.suppress(OSError):
                _join(first, second)


def use_huge_pages() -> None:
    """For what this process has allocated so far."""
    for mapping in _mappings():
        if mapping.path in ("", "[heap]") and mapping.rights == "rw-p":
            _collapse(mapping)


def _mappings() -> list[_Mapping]:
    return list(map(_parse, Path("/proc/self/maps").read_text(errors="replace").splitlines()))


def _parse(line: str) -> _Mapping:
    addresses, rights, offset, _, _, *path = line.split(maxsplit=5)
    start, end = (int(address, 16) for address in addresses.split("-"))
    return _Mapping(start, end - start, rights, int(offset, 16), "".join(path))


def _collapse(mapping: _Mapping) -> None:
    """One table entry then stands for 512 pages. A fork's write still copies only one of them."""
    first = -(-mapping.start // _HUGE_PAGE) * _HUGE_PAGE
    for start in range(first, mapping.start + mapping.size - _HUGE_PAGE + 1, _HUGE_PAGE):
        with contextlib.suppress(OSError):
            # It would fill the gaps of a buffer that is mostly unused.
            if linux.resident_pages(start, _HUGE_PAGE) * mmap.PAGESIZE > _HUGE_PAGE // 2:
                linux.collapse_into_huge_pages(start, _HUGE_PAGE)


def _join(first: _Mapping, second: _Mapping) -> None:
    """A library has five mappings, and Linux joins neighbours that have the same rights.

    This leaves two: code with its constants, and data with its small table of addresses. Their
    finer rights guard against running foreign code, which a cell may do anyway.
    """
    if {first.rights, second.rights} == {"r--p", "r-xp"}:
        linux.protect(first.start, first.size + second.size, mmap.PROT_READ | mmap.PROT_EXEC)
    elif (first.rights, second.rights) == ("r--p", "rw-p") and first.size <= _SMALL_BYTES:
        linux.protect(first.start, first.size, mmap.PROT_READ | mmap.PROT_WRITE)
