"""Connections to PostgreSQL. No wait for it is unbounded, and each failure becomes a `Refusal`.

Once the server has failed to answer, every request is refused at once, so that none queues behind
timeouts. A thread keeps trying whether it is back.
"""

import contextlib
import logging
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.record.database import MANY_ROWS, CommitInDoubt, Connection, Row, Rows, closed
from kernelgateway.record.shared import dialect
from kernelgateway.settings.replicas import Replicas

log = logging.getLogger(__name__)
T = TypeVar("T")

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 20
_PROBE_SECONDS = 0.25
_IDLE_CONNECTIONS = 8
_WRITING_THREADS = 4
_ROWS_AT_ONCE = 16
_TRIES_AFTER_A_DEADLOCK = 3
# The server gives up before we do, so that a slow query is not taken for a dead server.
_SESSION = f"""
SET statement_timeout = '{_ANSWER_SECONDS - 5}s';
SET idle_in_transaction_session_timeout = '10min';
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""


class _Session:
    """One connection. `waiting_since` is set while it waits for the server."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.raw = connection
        self.waiting_since: float | None = None

    def execute(self, query: str, values: Sequence[Any] = (), /) -> Rows:
        if query.startswith(MANY_ROWS):
            return _Cursor(self, query, values)
        cursor = psycopg.RawCursor(self.raw, row_factory=dialect.rows_for)
        self.waiting_since = time.monotonic()
        try:
            # Without values, a query may have several statements, which rules out binary rows.
            given = dialect.adapt(values) or None
            return cursor.execute(dialect.translate(query).encode(), given, binary=bool(given))
        finally:
            self.waiting_since = None

    @contextlib.contextmanager
    def socket(self) -> Iterator[socket.socket]:
        with socket.socket(fileno=os.dup(self.raw.fileno())) as twin:
            yield twin

    def was_hung_up_on(self) -> bool:
        """The server says nothing to an idle connection but farewell."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.raw.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))


class _Cursor:
    """Rows that the server keeps until they are fetched. A connection has one such at a time."""

    rowcount = -1

    def __init__(self, session: _Session, query: str, values: Sequence[Any]) -> None:
        session.execute(f"DECLARE many NO SCROLL CURSOR FOR {query}", values)
        self._session = session
        self._rows = self._fetch()

    def _fetch(self) -> Iterator[Row]:
        while rows := self._session.execute(f"FETCH {_ROWS_AT_ONCE} FROM many").fetchall():
            yield from rows
        self.close()

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def fetchone(self) -> Row:
        return next(self._rows, None)

    def fetchall(self) -> list[Row]:
        return list(self._rows)

    def close(self) -> None:
        self._session.execute("CLOSE ALL")


class Postgres:
    """Is both `Reading` and `Writing`. Every method but `submit` blocks."""

    def __init__(self, settings: Replicas) -> None:
        try:
            given = conninfo_to_dict(settings.database.get_secret_value())
        except psycopg.Error:
            # Its message would quote the URL, which may hold a password.
            message = "Wrong settings. replicas.database is not a URL that PostgreSQL can read."
            raise Invalid("bad_settings", message) from None
        defaults = {"connect_timeout": _CONNECT_SECONDS, "application_name": "kernelgateway"}
        self._parameters: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}
        # A gateway that is paused in a transaction must not keep its locks beyond its lease.
        self._begin = (
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout"
            f" = {round(settings.lease_seconds * 500)}"
        )
        # Why the server did not answer, until it does again. It may name a host or a user.
        self.failure: str | None = None
        self._idle: list[_Session] = []
        self._lent: set[_Session] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._writers = [ThreadPoolExecutor(1, "record-writer") for _ in range(_WRITING_THREADS)]
        for watch in (self._cut_silent_ones, self._probe):
            threading.Thread(target=watch, name="record-watch", daemon=True).start()

    def close(self) -> None:
        for writer in self._writers:
            writer.shutdown()
        self._closed.set()
        while self._idle:
            self._idle.pop().raw.close()

    def own_address(self) -> str:
        """The address from which this machine reaches the server."""
        with self._borrowed() as session, session.socket() as twin:
            name = twin.getsockname()
        return name[0] if isinstance(name, tuple) else "127.0.0.1"

    def connection(self) -> contextlib.AbstractContextManager[Connection]:
        return self._borrowed()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self._borrowed() as session:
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
        with self._borrowed() as session:
            for _ in range(_TRIES_AFTER_A_DEADLOCK):
                try:
                    return self._commit(session, change)
                except psycopg.errors.DeadlockDetected:
                    session.execute("ROLLBACK")
            return self._commit(session, change)

    def _commit(self, session: _Session, change: Callable[[Connection], T]) -> T:
        session.execute(self._begin)
        result = change(session)
        try:
            session.execute("COMMIT")
        except psycopg.Error as error:
            raise CommitInDoubt("database_unavailable", unavailable().message) from error
        return result

    @contextlib.contextmanager
    def _borrowed(self, *, probing: bool = False) -> Iterator[_Session]:
        if self._closed.is_set():
            raise closed()
        if self.failure and not probing:
            raise unavailable()
        session = None
        try:
            session = self._take()
            yield session
        except UnicodeEncodeError:
            raise Invalid("bad_text", "A name or filter is not valid Unicode.") from None
        except psycopg.Error as error:
            if session is None:
                self._note_failure(str(error))
            if session is None or session.raw.closed:
                raise unavailable() from error
            log.error("PostgreSQL refused a statement: %s", error.diag.message_primary)
            cause = error.diag.message_primary or type(error).__name__
            raise Unavailable("database_failed", f"The database refused: {cause}.") from error
        finally:
            if session:
                self._give_back(session)

    def _take(self) -> _Session:
        with self._lock:
            while self._idle:
                if not (session := self._idle.pop()).was_hung_up_on():
                    self._lent.add(session)
                    return session
                session.raw.close()
        session = _Session(psycopg.connect(autocommit=True, **self._parameters))
        with self._lock:
            self._lent.add(session)
        try:
            session.execute(_SESSION)
        except psycopg.Error:
            self._give_back(session)
            raise
        return session

    def _give_back(self, session: _Session) -> None:
        idle = psycopg.pq.TransactionStatus.IDLE
        if session.raw.info.transaction_status != idle:
            with contextlib.suppress(psycopg.Error):
                session.execute("ROLLBACK")
        with self._lock:
            self._lent.remove(session)
            is_wanted = len(self._idle) < _IDLE_CONNECTIONS and not self._closed.is_set()
            if is_wanted and session.raw.info.transaction_status == idle:
                self._idle.append(session)
            else:
                session.raw.close()

    def _probe(self) -> None:
        while not self._closed.wait(_PROBE_SECONDS):
            if self.failure:
                with contextlib.suppress(Unavailable), self._borrowed(probing=True) as session:
                    session.execute("SELECT 1")
                    self.failure = None
                    log.info("PostgreSQL answers again")

    def _cut_silent_ones(self) -> None:
        """A frozen server still acknowledges packets, so no timeout of TCP would end the wait."""
        while not self._closed.wait(1):
            with self._lock:
                for session in self._lent:
                    since = session.waiting_since
                    if since and time.monotonic() - since > _ANSWER_SECONDS:
                        self._note_failure(f"it was silent for {_ANSWER_SECONDS} s")
                        with contextlib.suppress(OSError, psycopg.Error), session.socket() as twin:
                            twin.shutdown(socket.SHUT_RDWR)

    def _note_failure(self, cause: str) -> None:
        if not self.failure:
            log.error("PostgreSQL does not answer: %s", cause)
        self.failure = " ".join(cause.split())


def unavailable() -> Unavailable:
    message = "The database does not answer, so nothing can be recorded. Try again soon."
    return Unavailable("database_unavailable", message)
