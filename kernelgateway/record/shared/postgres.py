"""Transactions on PostgreSQL, in the terms of `database.py`."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import psycopg

from kernelgateway.record.database import CommitInDoubt, Connection, closed
from kernelgateway.record.shared.connections import Connections, unavailable
from kernelgateway.settings.replicas import Replicas

T = TypeVar("T")

_WRITING_THREADS = 4
_TRIES_AFTER_A_DEADLOCK = 3


class Postgres(Connections):
    """Is both `Reading` and `Writing`. Every method but `submit` blocks."""

    def __init__(self, settings: Replicas) -> None:
        super().__init__(settings.database.get_secret_value())
        # A gateway that is paused in a transaction must not keep its locks beyond its lease.
        self._begin = (
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout"
            f" = {round(settings.lease_seconds * 500)}"
        )
        self._writers = [ThreadPoolExecutor(1, "record-writer") for _ in range(_WRITING_THREADS)]

    def close(self) -> None:
        for writer in self._writers:
            writer.shutdown()
        super().close()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.connection() as session:
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield session
            session.execute("COMMIT")  # at a ROLLBACK, psycopg forgets its prepared statements

    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result = self.write(change)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(result)

        try:
            self._writers[hash(about) % _WRITING_THREADS].submit(work)
        except RuntimeError:
            raise closed() from None
        return done

    def empty_log(self) -> Future[bool]:
        """PostgreSQL's log and dead rows are the server's to remove."""
        done: Future[bool] = Future()
        done.set_result(True)
        return done

    def write(self, change: Callable[[Connection], T]) -> T:
        """Run `change` in a transaction, in this thread."""
        with self.connection() as session:
            for _ in range(_TRIES_AFTER_A_DEADLOCK):
                try:
                    return self._commit(session, change)
                except psycopg.errors.DeadlockDetected:
                    session.execute("ROLLBACK")
            return self._commit(session, change)

    def _commit(self, session: Connection, change: Callable[[Connection], T]) -> T:
        session.execute(self._begin)
        result = change(session)
        try:
            session.execute("COMMIT")
        except psycopg.Error as error:
            raise CommitInDoubt("database_unavailable", unavailable().message) from error
        return result
