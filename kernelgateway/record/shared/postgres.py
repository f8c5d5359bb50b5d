"""Transactions on PostgreSQL, in the terms of `database.py`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import psycopg

from kernelgateway.errors import Unavailable
from kernelgateway.record.database import CommitInDoubt, Connection, Row
from kernelgateway.record.shared import shared_schema
from kernelgateway.record.shared.connections import Connections, unavailable
from kernelgateway.settings.replicas import Replicas

T = TypeVar("T")

_TRIES_AFTER_A_DEADLOCK = 3


class Postgres(Connections):
    """Every method blocks."""

    def __init__(self, settings: Replicas) -> None:
        super().__init__(settings.database.get_secret_value())
        # A gateway that is paused in a transaction must not keep its locks beyond its lease.
        self._begin = (
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout"
            f" = {round(settings.lease_seconds * 500)}"
        )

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
