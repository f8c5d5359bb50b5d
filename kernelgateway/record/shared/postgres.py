"""Connections to the PostgreSQL server that takes writes now, also across a failover.

No wait for the server is unbounded, and each failure becomes a `Refusal`. A pool serves one run of
one server. While there is no pool, every request is refused at once, so that none queues behind
timeouts. A thread then looks for the server. It also looks whenever an answer is slow, since after
a failover the old server may simply stay silent.
"""

import contextlib
import logging
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from kernelgateway.background import Chore
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.record.database import MANY_ROWS, CommitInDoubt, Connection, Row, Rows, closed
from kernelgateway.record.shared import dialect, shared_schema
from kernelgateway.record.store import T
from kernelgateway.settings.replicas import Replicas

log = logging.getLogger(__name__)
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # it would log each use of a connection

_DEFAULTS = {
    "connect_timeout": 3,
    "application_name": "kernelgateway",
    "target_session_attrs": "read-write",
}
_SLOW_SECONDS = 1
_ANSWER_SECONDS = 20
_WATCH_SECONDS = 0.25
# More than all of a gateway's threads can use at once. One that is not needed closes every 10 s.
_POOL: dict[str, Any] = {"min_size": 1, "max_size": 80, "max_idle": 10, "timeout": _ANSWER_SECONDS}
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


class Session:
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
    """Rows that the server keeps until they are fetched.

    It is named after its query, so that a search can open another while it reads this one.
    """

    rowcount = -1

    def __init__(self, session: Session, query: str, values: Sequence[Any]) -> None:
        self._session, self._name = session, f"many_{abs(hash(query))}"
        session.execute(f"DECLARE {self._name} NO SCROLL CURSOR FOR {query}", values)
        self._is_open = True
        self._rows = self._fetch()

    def _fetch(self) -> Iterator[Row]:
        while rows := self._session.execute(f"FETCH {_ROWS_AT_ONCE} FROM {self._name}").fetchall():
            yield from rows
        self.close()

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def fetchone(self) -> Row:
        return next(self._rows, None)

    def fetchall(self) -> list[Row]:
        return list(self._rows)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._session.execute(f"CLOSE {self._name}")


class Postgres:
    """Lends connections to any thread, and runs transactions. Every method blocks."""

    def __init__(self, settings: Replicas) -> None:
        # A gateway that is paused in a transaction must not keep its locks beyond its lease.
        self._begin = (
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout"
            f" = {round(settings.lease_seconds * 500)}"
        )
        try:
            given = conninfo_to_dict(settings.database.get_secret_value())
        except psycopg.Error:
            # Its message would quote the URL, which may hold a password.
            message = "Wrong settings. replicas.database is not a URL that PostgreSQL can read."
            raise Invalid("bad_settings", message) from None
        self._parameters: dict[str, Any] = _DEFAULTS | given
        self._parameters |= {"client_encoding": "UTF8", "autocommit": True}
        # Why there is no pool, until there is one again. It may name a host or a user.
        self.failure: str | None = None
        self._pool: ConnectionPool[Any] | None = None
        self._pool_cannot_connect = False
        # Tells one server from another.
        self._server_started: datetime | None = None
        self._in_use: set[Session] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._find_server()
        Chore("find PostgreSQL").repeat_in_thread(self._watch, _WATCH_SECONDS, self._closed)
        Chore("time PostgreSQL's answers").repeat_in_thread(self._give_up_waiting, 1, self._closed)

    def close(self) -> None:
        self._closed.set()
        self._replace_pool(None)

    def own_address(self) -> str:
        """The address from which this machine reaches the server."""
        with self.connection() as session, session.socket() as twin:
            name = twin.getsockname()
        return name[0] if isinstance(name, tuple) else "127.0.0.1"

    @contextlib.contextmanager
    def connection(self) -> Iterator[Session]:
        if (pool := self._pool) is None:
            raise closed() if self._closed.is_set() else unavailable()
        raw = None
        try:
            raw = _live_connection(pool)
            with self._timed(raw) as session:
                yield session
        except UnicodeEncodeError:
            raise Invalid("bad_text", "A name or filter is not valid Unicode.") from None
        except psycopg.errors.ReadOnlySqlTransaction as error:
            self._fail("the server has become read-only")
            raise unavailable() from error
        except psycopg.Error as error:
            if raw is None or raw.closed:
                raise unavailable() from error
            log.error("PostgreSQL refused a statement: %s", error.diag.message_primary)
            cause = error.diag.message_primary or type(error).__name__
            raise Unavailable("database_failed", f"The database refused: {cause}.") from error
        finally:
            if raw:
                pool.putconn(raw)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.connection() as session:
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield session
            session.execute("COMMIT")  # at a ROLLBACK, psycopg forgets its prepared statements

    def rows(self, query: str, *values: object) -> list[Row]:
        with self.connection() as session:
            return session.execute(query, values).fetchall()

    def write(self, change: Callable[..., T], *about: object) -> T:
        """`change` gets a transaction, and then `about`."""
        with self.connection() as session:
            for _ in range(_TRIES_AFTER_A_DEADLOCK):
                try:
                    return self._commit(session, change, about)
                except psycopg.errors.DeadlockDetected:
                    session.execute("ROLLBACK")
            return self._commit(session, change, about)

    def _commit(self, session: Connection, change: Callable[..., T], about: Sequence[object]) -> T:
        session.execute(self._begin)
        result = change(session, *about)
        try:
            session.execute("COMMIT")
        except psycopg.Error as error:
            raise CommitInDoubt("database_unavailable", unavailable().message) from error
        return result

    @contextlib.contextmanager
    def _timed(self, raw: psycopg.Connection[Any]) -> Iterator[Session]:
        """In the block, a wait for the server can be cut. No transaction outlasts the block."""
        with self._lock:
            self._in_use.add(session := Session(raw))
        try:
            yield session
        finally:
            if raw.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                with contextlib.suppress(psycopg.Error):
                    session.execute("ROLLBACK")
            with self._lock:
                self._in_use.remove(session)

    def _watch(self) -> None:
        if self._pool is None or self._pool_cannot_connect:
            self._find_server()
        elif self._waiting_longer_than(_SLOW_SECONDS):
            self._find_server()
            self._closed.wait(_SLOW_SECONDS)

    def _find_server(self) -> None:
        try:
            with psycopg.connect(**self._parameters) as raw, self._timed(raw) as session:
                (started,) = session.execute("SELECT pg_postmaster_start_time()").fetchone()
                self._parameters |= _host_first(self._parameters, raw.info)
        except psycopg.Error as error:
            # A server that is only slow, or has no connection to spare, keeps its pool.
            if self._pool is None or self._pool_cannot_connect:
                self._fail(str(error))
            return
        is_another, self._server_started = started != self._server_started, started
        if is_another or self._pool is None or self._pool_cannot_connect:
            on_the_old_server = self._waiting_longer_than(0) if is_another else []
            self._replace_pool(self._new_pool())
            self._cut(on_the_old_server)
            if self.failure:
                log.info("PostgreSQL answers again")
            self.failure = None

    def _new_pool(self) -> ConnectionPool[Any]:
        def configure(raw: psycopg.Connection[Any]) -> None:
            with self._timed(raw) as session:
                session.execute(_SESSION)

        def note_failure(pool: ConnectionPool[Any]) -> None:
            if pool is self._pool:
                self._pool_cannot_connect = True

        return ConnectionPool(
            kwargs=dict(self._parameters),
            configure=configure,
            reconnect_timeout=0,
            reconnect_failed=note_failure,
            name="record-pool",
            open=True,
            **_POOL,
        )

    def _replace_pool(self, new: ConnectionPool[Any] | None) -> None:
        with self._lock:
            old, self._pool, self._pool_cannot_connect = self._pool, new, False
        for unwanted in filter(None, (old, new if self._closed.is_set() else None)):
            unwanted.close(timeout=0)

    def _fail(self, cause: str) -> None:
        if not self.failure:
            log.error("PostgreSQL does not answer: %s", cause)
        self.failure = " ".join(cause.split())
        self._replace_pool(None)

    def _give_up_waiting(self) -> None:
        """A frozen server still acknowledges packets, so no timeout of TCP would end the wait."""
        if silent := self._waiting_longer_than(_ANSWER_SECONDS):
            self._fail(f"it was silent for {_ANSWER_SECONDS} s")
            self._cut(silent)

    def _waiting_longer_than(self, seconds: float) -> list[Session]:
        before = time.monotonic() - seconds
        with self._lock:
            return [each for each in self._in_use if (each.waiting_since or before) < before]

    def _cut(self, sessions: list[Session]) -> None:
        with self._lock:
            for session in self._in_use.intersection(sessions):
                with contextlib.suppress(OSError, psycopg.Error), session.socket() as twin:
                    twin.shutdown(socket.SHUT_RDWR)


def open_postgres(
    settings: Replicas, prepare: Callable[[Connection], None] = shared_schema.migrate
) -> Postgres:
    """By default it makes the tables. Blocks. A refusal may name a host or a user."""
    postgres = Postgres(settings)
    try:
        postgres.write(prepare)
    except BaseException:
        postgres.close()
        if postgres.failure:
            message = f"Cannot connect to PostgreSQL: {postgres.failure}"
            raise Unavailable("database_unavailable", message) from None
        raise
    return postgres


def _live_connection(pool: ConnectionPool[Any]) -> Any:
    """The pool's own check would cost a round trip each time, and a pause after each failure."""
    while Session(raw := pool.getconn()).was_hung_up_on():
        raw.close()
        pool.putconn(raw)
    return raw


def _host_first(parameters: dict[str, Any], found: psycopg.ConnectionInfo) -> dict[str, str]:
    """Of several hosts, put the one that answered first. A silent one costs a timeout each time."""
    lists = {key: str(parameters.get(key, "")).split(",") for key in ("host", "hostaddr", "port")}
    lists = {key: values for key, values in lists.items() if len(values) > 1}
    for at, values in enumerate(zip(*lists.values(), strict=True)):
        if all(v in ("", str(getattr(found, key))) for key, v in zip(lists, values, strict=True)):
            return {key: ",".join(each[at:] + each[:at]) for key, each in lists.items()}
    return {}


def unavailable() -> Unavailable:
    message = "The database does not answer, so nothing can be recorded. Try again soon."
    return Unavailable("database_unavailable", message)
