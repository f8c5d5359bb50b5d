"""The one thread that writes to the record's database."""

import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from kernelgateway.errors import Unavailable

T = TypeVar("T")
_Job = tuple[Callable[[sqlite3.Connection], Any], Future[Any]]
_MOST_IN_ONE_COMMIT = 64


class Writer:
    """Runs changes in order. Those that wait together share one commit, and so one flush."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._accepting = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="record-writer", daemon=True)
        self._thread.start()

    def submit(self, change: Callable[[sqlite3.Connection], T]) -> Future[T]:
        """`change` may be rolled back and run again. The future cannot be cancelled."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._accepting:
            if self._closed:
                raise closed()
            self._jobs.put((change, future))
        return future

    def close(self) -> None:
        with self._accepting:
            self._closed = True
            self._jobs.put(None)
        self._thread.join()
        self._database.close()

    def _run(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while len(jobs) < _MOST_IN_ONE_COMMIT and not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._commit([job for job in jobs if job])
            if jobs[-1] is None:
                return
            jobs.clear()

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            self._database.execute("BEGIN IMMEDIATE")
            results = [change(self._database) for change, _ in jobs]
            self._database.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                self._database.rollback()
            if len(jobs) == 1:
                jobs[0][1].set_exception(_explained(error))
            else:
                # One bad change must not fail its neighbours.
                for job in jobs:
                    self._commit([job])
        else:
            for (_, future), result in zip(jobs, results, strict=True):
                future.set_result(result)


def closed() -> Unavailable:
    return Unavailable("record_closed", "The record is closed: the gateway is stopping.")


def _explained(error: Exception) -> Exception:
    if not isinstance(error, sqlite3.Error | OSError):
        return error
    cause = str(error)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        cause = "the disk is full"
    elif code == sqlite3.SQLITE_IOERR:
        cause += " (the disk may be full, over a quota, or failing)"
    return Unavailable("record_unwritable", f"The record cannot be written: {cause}.")
