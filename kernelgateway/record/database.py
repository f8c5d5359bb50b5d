"""What the record's queries need of a database.

There is one set of queries. It is written for SQLite, in SQL that PostgreSQL understands too.
`shared/dialect.py` lists the few differences.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kernelgateway.errors import Unavailable

# Its columns can be read by number or by name.
Row = Any

# Begins a query whose rows must not all be in memory at once. It needs a snapshot.
MANY_ROWS = "/* many rows */"
IF_NEW = "ON CONFLICT DO NOTHING"


class CommitInDoubt(Unavailable):
    """The connection broke during a commit, so the change may or may not be stored."""


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Row]: ...

    def fetchone(self) -> Row: ...

    def fetchall(self) -> list[Row]: ...

    def close(self) -> None: ...


class Connection(Protocol):
    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Rows: ...


class Reading(Protocol):
    """Lends connections to any thread. A failure becomes a `Refusal`."""

    def connection(self) -> AbstractContextManager[Connection]:
        """Each statement sees all that was committed before it."""

    def snapshot(self) -> AbstractContextManager[Connection]:
        """All statements see one moment."""


def execute(database: Connection, statement: str, *values: object) -> None:
    database.execute(statement, values)


def column(database: Connection, query: str, *values: object) -> list[Any]:
    """The first column of each row."""
    return [row[0] for row in database.execute(query, values)]


def value(database: Connection, query: str, *values: object) -> Any | None:
    """The first column of the first row, or None if there is no row."""
    row = database.execute(query, values).fetchone()
    return row[0] if row else None


def insert(
    database: Connection, table: str, row: Mapping[str, object], on_conflict: str = IF_NEW
) -> bool:
    """Gives whether a row was added or changed."""
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({places(row)}) {on_conflict}"
    return database.execute(statement, [*row.values()]).rowcount > 0


def places(values: Sized) -> str:
    return ", ".join("?" * len(values))


def closed() -> Unavailable:
    return Unavailable("record_closed", "The record is closed: the gateway is stopping.")
