"""Writes the variables that can be pickled, and says why the others cannot."""

import contextlib
import os
import resource
import signal
import types
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from kernelgateway_ipython.state import settings
from kernelgateway_ipython.state.loading import reason_for
from kernelgateway_ipython.state.reducers import Pickler

# The memory of the supervisor and the page tables, which this process's own figures leave out.
_UNSEEN_BYTES = 24 << 20
# Enough to write arrays of any size, since they are not copied.
_LEAST_ROOM_BYTES = 6 << 20
# A method that runs while an object loads sees only the variables before it. So those that it
# most likely needs, and that need least themselves, go first.
_FIRST: tuple[Any, ...] = (
    types.ModuleType,
    (str, bytes, int, float, types.NoneType),
    types.FunctionType,
    type,
)


class Sink(Protocol):
    def write(self, data: Any, /) -> object: ...


class _OverLimit(BaseException):
    """Passes through a library's `except Exception`."""


class _Counter:
    def __init__(self, limit: int) -> None:
        self.size, self._limit = 0, limit

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        if self.size > self._limit:
            raise _OverLimit(_too_large(self._limit))


def save(variables: Mapping[str, Any], sink: Sink, limit: int, seconds: float) -> dict[str, str]:
    """Writes at most `limit` bytes. Gives the names that were left out, each with its reason."""
    ordered = dict(sorted(variables.items(), key=lambda item: _turn(type(item[1]))))
    entries = {**settings.before_variables(), **ordered, **settings.after_variables()}
    # Each value is pickled at least twice, and one that hangs must leave time for the others.
    unsaved = _rehearse(entries, limit, seconds / 3)
    names = [name for name in entries if name not in unsaved]
    pickler = Pickler(sink)
    # A variable's place among the globals. A setting has none.
    places = {name: place for place, name in enumerate(variables)}
    pickler.dump([(name, places.get(name)) for name in names])
    for name in names:
        pickler.dump(entries[name])
    return unsaved


def _turn(kind: type) -> int:
    return next((n for n, kinds in enumerate(_FIRST) if issubclass(kind, kinds)), len(_FIRST))


def _rehearse(entries: Mapping[str, Any], limit: int, seconds_each: float) -> dict[str, str]:
    """A pickle that fails halfway spoils the stream, so failures are found without writing."""
    unsaved: dict[str, str] = {}
    while True:
        kept = {name: value for name, value in entries.items() if name not in unsaved}
        sizes, failures = _measure(kept, limit, seconds_each)
        unsaved |= failures
        if sum(sizes.values()) <= limit:
            return unsaved
        # A failure resets the pickler, so shared objects were counted twice. Measure again first.
        if not failures:
            unsaved |= dict.fromkeys(_largest(sizes, limit), _too_large(limit))


def _measure(
    entries: Mapping[str, Any], limit: int, seconds_each: float
) -> tuple[dict[str, int], dict[str, str]]:
    sizes, failures = {}, {}
    counter = _Counter(limit)
    pickler = Pickler(counter)
    for name, value in entries.items():
        counter.size = 0
        try:
            with _within_time(seconds_each):
                pickler.dump([(name, len(entries))])  # its place in the list of names
                pickler.dump(value)
            sizes[name] = counter.size
        except (Exception, SystemExit, _OverLimit) as error:
            del pickler  # its memo holds what was never written, and perhaps all spare memory
            failures[name] = reason_for(error)
        if name in failures:
            pickler = Pickler(counter)
    return sizes, failures


@contextlib.contextmanager
def _within_time(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _OverLimit(f"it takes more than {seconds:.2g} s to pickle")

    handler = signal.signal(signal.SIGALRM, give_up)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _largest(sizes: Mapping[str, int], limit: int) -> Iterator[str]:
    """The fewest names that must go for the rest to fit."""
    excess = sum(sizes.values()) - limit
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            return
        excess -= sizes[name]
        yield name


def _too_large(limit: int) -> str:
    return f"it does not fit in the {limit:,} bytes of a saved state"


@contextlib.contextmanager
def within_memory(limit: int) -> Iterator[None]:
    """Turns what would get the kernel killed for its memory into a MemoryError."""
    with open("/proc/self/statm") as file:
        mapped, resident = (int(n) * resource.getpagesize() for n in file.read().split()[:2])
    files = sum(
        (s.f_blocks - s.f_bfree) * s.f_frsize for s in map(os.statvfs, ("/outputs", "/tmp"))
    )
    room = max(limit - resident - files - _UNSEEN_BYTES, _LEAST_ROOM_BYTES)
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or mapped + room < soft:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + room, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
