"""Fills the gaps that preloading leaves in Python's and libc's heaps.

Both allocators hand out their gaps first, and those lie all over the preloaded memory. A fork that
makes a thousand small objects would copy hundreds of pages, where a few new ones would do. The
gaps are resident already, so filling them takes no memory.

In paired runs on `local`, an idle conversation took 13% more memory without this.
"""

import ctypes

_POOL_BYTES = 16 << 10
_POOL_HEADER_BYTES = 48
_TAKEN_BY_THIS_LOOP = 8
_OBJECT_SIZES = range(16, 513, 16)
# Largest first, so that few blocks are needed. The small ones each have a list of their own.
_BLOCK_SIZES = (64 << 10, 16 << 10, 4096, 2048, *range(1032, 23, -16))
# Ends the search under an allocator that works in another way.
_MOST_OF_ONE_SIZE = 2 << 20


class _HeapFigures(ctypes.Structure):
    _fields_ = (("others", ctypes.c_size_t * 9), ("free_at_the_top", ctypes.c_size_t))


def fill_holes() -> None:
    process = ctypes.PyDLL(None)
    for function in (process.PyObject_Malloc, process.malloc, process.sbrk):
        function.restype, function.argtypes = ctypes.c_size_t, (ctypes.c_size_t,)
    if hasattr(process, "mallinfo2"):  # glibc, from 2.33 on
        _fill_libc(process)
    _fill_python(process)


def _fill_libc(process: ctypes.PyDLL) -> None:
    process.mallinfo2.restype = _HeapFigures
    top = process.sbrk(0) - process.mallinfo2().free_at_the_top
    for size in _BLOCK_SIZES:
        for _ in range(_MOST_OF_ONE_SIZE // size):
            if not 0 < process.malloc(size) < top:
                break


def _fill_python(process: ctypes.PyDLL) -> None:
    """A pool holds objects of one size. An empty one is begun only when the others are full."""
    for size in _OBJECT_SIZES:
        whole_pool = (_POOL_BYTES - _POOL_HEADER_BYTES) // size
        last, in_a_row = 0, 0
        for _ in range(_MOST_OF_ONE_SIZE // size):
            pool = process.PyObject_Malloc(size) // _POOL_BYTES
            last, in_a_row = pool, in_a_row + 1 if pool == last else 1
            if in_a_row > whole_pool - _TAKEN_BY_THIS_LOOP:
                break
