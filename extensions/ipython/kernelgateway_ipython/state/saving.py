"""Writes the variables that can be pickled, and says why the others cannot."""

import contextlib
import gc
import pickle
import resource
import signal
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from kernelgateway_ipython.libraries import machine
from kernelgateway_ipython.state import folders, library_objects, sets, settings, statements
from kernelgateway_ipython.state.loading import reason_for
from kernelgateway_ipython.state.native import AGAIN
from kernelgateway_ipython.state.pickler import Pickler

# The memory of the supervisor and the page tables, which this process's own figures leave out.
_UNSEEN_BYTES = 24 << 20
# Enough to write arrays of any size, since they are not copied.
_LEAST_ROOM_BYTES = 12 << 20
_LARGE_BYTES = 256 << 10
_FRAMES = 4000
# What a name takes in the header, besides its letters.
_NAME_BYTES = 16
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

    def end_part(self, least_bytes: int = 0) -> None:
        """What follows may stay the same while what came before changes, or the other way round."""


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
    library_objects.note_new_modules()
    files, unsaved = folders.listing(limit // 2)
    before = settings.before_variables()
    ordered = dict(sorted(variables.items(), key=lambda item: _turn(type(item[1]))))
    entries = {**before, **ordered, **settings.after_variables()}
    taken = len(pickle.dumps(files)) + folders.content_bytes(files)
    with _undisturbed():
        # Each value is pickled at least twice, and one that hangs must leave time for the others.
        ids: dict[int, Any] = {}
        sizes, failures = _rehearse(entries, limit, taken, seconds / 3, ids)
        # A pickle refers to earlier objects by their count. So the large variables go first, where
        # their bytes stay the same when a small one is added.
        large = [name for name in variables if sizes.get(name, 0) >= _LARGE_BYTES]
        names = [name for name in dict.fromkeys([*before, *large, *entries]) if name in sizes]
        # A variable's place among the globals. A setting has none.
        places = {name: place for place, name in enumerate(variables)}
        pickle.dump({"names": [(name, places.get(name)) for name in names], "files": files}, sink)
        folders.write(files, sink.write)
        if large:
            sink.end_part()
        pickler = Pickler(sink, ids)
        for name in names:
            pickler.dump_variable(entries[name])
            if name in large:
                sink.end_part(0 if name == large[-1] else 4 * _LARGE_BYTES)
    if unordered := [name for name in names if _is_reordered(entries[name])]:
        statements.note(
            f"These sets may list their items in another order: {', '.join(unordered[:20])}"
        )
    return failures | unsaved


def _is_reordered(value: Any) -> bool:
    return type(value) in (set, frozenset) and len(value) > 1 and not sets.Orders().filling(value)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """By the limit on recursion, a filter that turns warnings into errors, or the collector."""
    filters, frames, collects = warnings.filters, sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(max(frames, _FRAMES))
    warnings.filters = [("ignore", None, Warning, None, 0)]
    try:
        yield
    finally:
        warnings.filters = filters
        sys.setrecursionlimit(frames)
        if collects:
            gc.enable()


def _turn(kind: type) -> int:
    return next((n for n, kinds in enumerate(_FIRST) if issubclass(kind, kinds)), len(_FIRST))


def _rehearse(
    entries: Mapping[str, Any], limit: int, taken: int, seconds_each: float, ids: dict[int, Any]
) -> tuple[dict[str, int], dict[str, str]]:
    """Gives the size of each entry that can be saved, and the reason for each other one.

    A pickle that fails halfway spoils the stream, so failures are found without writing.
    """
    unsaved: dict[str, str] = {}
    while True:
        kept = {name: value for name, value in entries.items() if name not in unsaved}
        ids.clear()
        sizes, failures = _measure(kept, limit, seconds_each, ids)
        unsaved |= failures
        if sum(sizes.values()) <= max(limit - taken, 0) and not (failures and ids):
            return sizes, unsaved
        # A failure resets the pickler, so ids were missed and shared objects counted twice.
        if not failures:
            unsaved |= dict.fromkeys(_largest(sizes, limit - taken), _too_large(limit))


def _measure(
    entries: Mapping[str, Any], limit: int, seconds_each: float, ids: dict[int, Any]
) -> tuple[dict[str, int], dict[str, str]]:
    sizes, failures = {}, {}
    counter = _Counter(limit)
    pickler = Pickler(counter, ids)
    for name, value in entries.items():
        counter.size = 0
        try:
            with _within_time(seconds_each):
                pickler.dump_variable(value)
            sizes[name] = counter.size + len(name.encode(errors="replace")) + _NAME_BYTES
        except (Exception, SystemExit, _OverLimit) as error:
            del pickler  # its memo holds what was never written, and perhaps all spare memory
            failures[name] = str(error) if type(error) is _OverLimit else reason_for(error, "saved")
        if name in failures:
            pickler = Pickler(counter, ids)
    with contextlib.suppress(MemoryError):
        pickler.find_ids()
    return sizes, failures


@contextlib.contextmanager
def _within_time(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _OverLimit(f"it takes more than {seconds:.2g} s to save. {AGAIN}")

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
    return f"it does not fit in the {limit:,} bytes of a saved state. {AGAIN}"


@contextlib.contextmanager
def within_memory() -> Iterator[None]:
    """Turns what would get the kernel killed for its memory into a MemoryError."""
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    room = max(machine.free_bytes() - _UNSEEN_BYTES, _LEAST_ROOM_BYTES)
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY or mapped + room < soft:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + room, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
