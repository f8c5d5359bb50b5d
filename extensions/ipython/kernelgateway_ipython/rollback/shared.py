"""What a fork does not copy, and a later cell can therefore change under the paused copy.

The copy notes all of it before it is paused. When it takes over, it puts back what it can, and
refuses if anything else differs. Files that have a name are the supervisor's job. If it cannot put
one back in place, it removes it. Here that shows as an open or mapped file without a name.
"""

import contextlib
import ctypes
import fcntl
import os
import resource
import select
import stat
from dataclasses import dataclass

from kernelgateway_runtime.files import checksum

_LIMITS = range(16)
_NAMELESS = b" (deleted)"
# Enough for locks and counters, such as those of multiprocessing, which tqdm uses.
_SHARED_MEMORY_BYTES = 1 << 20
_NAMELESS_FILE_BYTES = 256 << 20


class NotExact(Exception):
    """Something that the copy shares has changed, or could change unnoticed."""


@dataclass
class _Descriptor:
    number: int
    flags: int
    offset: int | None
    identity: object


class SharedState:
    def __init__(self, skipped: int) -> None:
        """`skipped` is the copy's own line to the supervisor."""
        self._descriptors = [_note(number) for number in open_descriptors() - {skipped}]
        self._mappings = _nameless_mappings()
        self._memory = _shared_memory(self._mappings)
        self._settings = _settings()
        self._folder = None
        with contextlib.suppress(OSError):
            self._folder = os.getcwd()

    def put_back(self) -> None:
        if _settings() != self._settings or _nameless_mappings() != self._mappings:
            raise NotExact
        for address, content in self._memory.items():
            ctypes.memmove(address, content, len(content))
        for noted in self._descriptors:
            if _note(noted.number).identity != noted.identity:
                raise NotExact
            if fcntl.fcntl(noted.number, fcntl.F_GETFL) != noted.flags:
                fcntl.fcntl(noted.number, fcntl.F_SETFL, noted.flags)
            if noted.offset is not None:
                os.lseek(noted.number, noted.offset, os.SEEK_SET)
        if self._folder:
            os.chdir(self._folder)  # it may have been removed and made again


def open_descriptors() -> set[int]:
    names = os.listdir("/proc/self/fd")
    # The listing's own descriptor is closed by now.
    return {int(name) for name in names if os.path.lexists(f"/proc/self/fd/{name}")}


def _note(number: int) -> _Descriptor:
    status, flags = os.fstat(number), fcntl.fcntl(number, fcntl.F_GETFL)
    path = os.readlink(f"/proc/self/fd/{number}")
    if path.startswith("/proc/"):
        raise NotExact  # it describes the kernel's process, not this one
    if flags & os.O_PATH or stat.S_ISCHR(status.st_mode):
        return _Descriptor(number, flags, None, path)
    if not path.startswith("/") or stat.S_ISFIFO(status.st_mode):
        return _Descriptor(number, flags, None, _channel_state(number, path))
    identity: object = path
    if path.startswith("/inputs/"):
        identity = None  # an upload can take its name, but nothing can change it
    elif stat.S_ISREG(status.st_mode) and not status.st_nlink:
        if status.st_size > _NAMELESS_FILE_BYTES:
            raise NotExact
        identity = status.st_size, checksum(f"/proc/self/fd/{number}")
    return _Descriptor(number, flags, os.lseek(number, 0, os.SEEK_CUR), identity)


def _channel_state(number: int, path: str) -> object:
    """A pipe, a socket or an epoll set. It must be empty, since a cell could read its data."""
    poll = select.poll()
    poll.register(number, select.POLLIN | select.POLLRDHUP)
    events = sum(event for _, event in poll.poll(0))
    if events & select.POLLIN:
        raise NotExact
    if not path.startswith("anon_inode:"):
        return events
    with open(f"/proc/self/fdinfo/{number}", "rb", 0) as details:
        return details.read()


def _nameless_mappings() -> list[bytes]:
    """Lines of /proc/self/maps. Anonymous shared memory shows there as a deleted file."""
    with open("/proc/self/maps", "rb", 0) as file:
        maps = file.read()
    lines = maps.splitlines() if _NAMELESS in maps else []
    return [line for line in lines if line.endswith(_NAMELESS) and b" /inputs/" not in line]


def _shared_memory(mappings: list[bytes]) -> dict[int, bytes]:
    """The content of each mapping, by its address."""
    spans = []
    for line in mappings:
        addresses, access = line.split()[:2]
        if access != b"rw-s":
            raise NotExact
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        spans.append((start, end - start))
    if sum(size for _, size in spans) > _SHARED_MEMORY_BYTES:
        raise NotExact
    return {start: ctypes.string_at(start, size) for start, size in spans}


def _settings() -> object:
    """What one process may change in another of the same user."""
    limits = [resource.getrlimit(limit) for limit in _LIMITS]
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return limits, priority, os.sched_getscheduler(0), os.sched_getaffinity(0)
