"""An event loop in a thread of its own, and the closing of what is still open at exit."""

import asyncio
import concurrent.futures.thread
import contextlib
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from kernelgateway.client.wire import closed

log = logging.getLogger(__name__)
T = TypeVar("T")

_at_exit: list[Callable[[], object]] = []


class Background:
    """Works whether or not the calling thread has a running loop, as a notebook's does."""

    def __init__(self, name: str) -> None:
        self._process = os.getpid()
        self._stopping = False
        self._lock = threading.Lock()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        """A forked child has a copy of this object, but not its thread."""
        return not self._stopping and self._process == os.getpid()

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        with self._lock:
            if not self.running:
                work.close()
                raise closed()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return outcome(self.submit(work))

    def stop(self) -> None:
        """Cancels all that runs, and blocks until it has ended."""
        with self._lock:
            if self.running:
                self._stopping = True
                self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self) -> None:
        with self._runner:
            self._runner.run(self._stop.wait())


def outcome(future: concurrent.futures.Future[T]) -> T:
    """Ctrl-C cancels the work."""
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise closed() from None
    finally:
        future.cancel()


def close_at_exit(close: Callable[[], object]) -> None:
    _at_exit.append(close)


def forget_at_exit(close: Callable[[], object]) -> None:
    with contextlib.suppress(ValueError):
        _at_exit.remove(close)


def _close_all() -> None:
    while _at_exit:
        try:
            _at_exit.pop()()
        except Exception as error:
            log.warning("Closing at exit failed: %s", error)


# `atexit` is too late: by then thread pools take no work, and the record is written through them.
# These hooks run last to first, so this one precedes that of concurrent.futures.thread.
with contextlib.suppress(RuntimeError):  # the interpreter is already exiting
    threading._register_atexit(_close_all)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_at_exit.clear)
