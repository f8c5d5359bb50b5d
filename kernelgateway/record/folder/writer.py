"""The one thread that writes to record.db."""

import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelgateway.errors import Unavailable
from kernelgateway.record.folder.inventory import CommitCounter
from kernelgateway.record.folder.reserve import Reserve

_Change = Callable[[sqlite3.Connection], Any]
_MOST_IN_ONE_COMMIT = 64


@dataclass(frozen=True)
class _Job:
    change: _Change | None
    vital: bool
    future: Future[Any]


class Writer:
    """Runs changes in order. Those that wait together share one commit, and so one flush."""

    def __init__(
        self, database: sqlite3.Connection, counter: CommitCounter, reserve: Reserve
    ) -> None:
        self._database, self._counter, self._reserve = database, counter, reserve
        # Whether the disk refused the last commit.
        self.failing = False
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="record-writer", daemon=True)
        self._thread.start()

    def submit(self, change: _Change | None, vital: bool) -> Future[Any]:
        """Without a `change`, it empties the write-ahead log."""
        self._jobs.put(job := _Job(change, vital, Future()))
        return job.future

    def close(self) -> None:
        """Finishes the jobs that wait. None may be submitted afterwards."""
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while len(jobs) < _MOST_IN_ONE_COMMIT and not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._do([job for job in jobs if job and job.change])
            self._do([job for job in jobs if job and not job.change])
            if jobs[-1] is None:
                return
            jobs.clear()

    def _do(self, jobs: list[_Job]) -> None:
        if not jobs:
            return
        try:
            try:
                results = self._attempt(jobs)
            except sqlite3.Error as error:
                if len(jobs) > 1 or not jobs[0].vital or not _is_the_disks_fault(error):
                    raise
                with self._reserve.lent():
                    results = self._attempt(jobs)
                    with suppress(sqlite3.Error):
                        empty_log(self._database)  # which gives the room back
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].future.set_exception(explained(error))
            else:
                # One bad change must not fail its neighbours.
                for job in jobs:
                    self._do([job])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.future.set_result(result)

    def _attempt(self, jobs: list[_Job]) -> list[Any]:
        changes = [job.change for job in jobs if job.change]
        if not changes:
            return [empty_log(self._database)] * len(jobs)
        try:
            self._database.execute("BEGIN IMMEDIATE")
            results = [change(self._database) for change in changes]
            self._counter.before_commit(self._database)
            self._database.execute("COMMIT")
        except Exception as error:
            self.failing = self.failing or _is_the_disks_fault(error)
            with suppress(sqlite3.Error):
                self._database.rollback()
            raise
        self.failing = False
        self._counter.after_commit()
        return results


def empty_log(database: sqlite3.Connection) -> bool:
    # Waiting for readers would stall every append.
    database.execute("PRAGMA busy_timeout=0")
    try:
        [(busy, _, _)] = database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        database.execute("PRAGMA busy_timeout=5000")
    return not busy


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_the_disks_fault(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)


def explained(error: Exception) -> Exception:
    if not isinstance(error, sqlite3.Error | OSError):
        return error
    cause = str(error)
    code = _code(error)
    if code == sqlite3.SQLITE_FULL:
        cause = "the disk is full"
    elif code == sqlite3.SQLITE_IOERR:
        cause += " (the disk may be full, over a quota, or failing)"
    return Unavailable("record_unwritable", f"The record cannot be written: {cause}.")
