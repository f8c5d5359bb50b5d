"""What the record's queries need of a database.

There is one set of queries. It is written for SQLite, in SQL that PostgreSQL understands too.
`shared/dialect.py` lists the few differences.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from kernelgateway.errors import Unavailable

T = TypeVar("T")
# Its columns can be read by number or by name.
Row = Any

# Begins a query whose rows must not all be in memory at once. It needs a snapshot.
MANY_ROWS = "/* many rows */"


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


class Writing(Protocol):
    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        """Run `change` in a transaction. It may be rolled back and run again.

        Changes that are `about` one conversation run in the order given. On a full disk, a `vital`
        change gets the room that the reserve keeps. The future cannot be cancelled.
        """

    def empty_log(self) -> Future[bool]:
        """Deleted rows linger in the write-ahead log. Gives False if a reader was in the way."""


def closed() -> Unavailable:
    return Unavailable("record_closed", "The record is closed: the gateway is stopping.")
