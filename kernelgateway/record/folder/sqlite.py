"""Opens, reads and migrates the SQLite databases of a data folder."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgateway.errors import Conflict, Invalid, Unavailable


def connect(path: Path) -> sqlite3.Connection:
    """Transactions are explicit. One thread at a time may use the connection."""
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    return database


def connect_to_read(path: Path) -> sqlite3.Connection:
    """For a database that a gateway may be using. Its folder is left as it was found."""
    if path.with_name(f"{path.name}-wal").exists():
        how = "mode=ro"  # closing a writable connection would merge the log into the database
    elif os.access(path.parent, os.W_OK):
        how = "mode=rw"  # a read-only connection could not remove the empty log that it makes
    else:
        how = "immutable=1"
    database = sqlite3.connect(f"{path.absolute().as_uri()}?{how}", isolation_level=None, uri=True)
    database.row_factory = sqlite3.Row
    return database


@contextmanager
def snapshot(database: sqlite3.Connection) -> Iterator[None]:
    """In this block, every statement sees the database as the first one saw it."""
    database.execute("BEGIN")
    try:
        yield
    finally:
        database.rollback()


class Readers:
    """`Reading` for record.db. In WAL mode a reader never holds up the writer."""

    def __init__(self, path: Path, *, keeps_connections: bool = True) -> None:
        self._path, self._keeps_connections = path, keeps_connections
        self._idle: list[sqlite3.Connection] = []

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        try:
            try:
                database = self._idle.pop()
            except IndexError:
                database = connect(self._path)
            try:
                yield database
            finally:
                database.rollback()
                if self._keeps_connections:
                    self._idle.append(database)
                else:
                    database.close()
        except sqlite3.Error as error:
            message = f"The record cannot be read: {error}."
            raise Unavailable("record_unreadable", message) from error
        except UnicodeEncodeError:
            raise Invalid("bad_text", "A name or filter is not valid Unicode.") from None

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        with self.connection() as database, snapshot(database):
            yield database

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def version(database: sqlite3.Connection) -> int:
    """The schema's version. It is 0 in an empty database."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def known_version(database: sqlite3.Connection, path: Path, newest: int) -> int:
    if (found := version(database)) > newest:
        raise Conflict(
            "newer_data_folder",
            f"{path} has schema version {found}, and this release knows versions up to "
            f"{newest}. Use a newer kernelgateway.",
        )
    return found


def open_database(path: Path, *steps: str) -> sqlite3.Connection:
    """A connection for durable writes, to a database that is made if it is missing.

    `steps[0]` is the SQL that makes version 1, `steps[1]` takes that to version 2, and so on. The
    steps that the database lacks run in one transaction, so a crash leaves it as it was.
    """
    newest = len(steps)
    if not path.exists():
        # Only a new file is touched: closing any descriptor of a file drops this process's locks on
        # it.
        path.touch(mode=0o600)
    database = connect(path)
    try:
        found = known_version(database, path, newest)
        for setting in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON"):
            database.execute(f"PRAGMA {setting}")
        if found < newest:
            script = ";\n".join(["BEGIN IMMEDIATE", *steps[found:]])
            try:
                database.executescript(f"{script};\nPRAGMA user_version={newest}; COMMIT")
            except sqlite3.OperationalError:
                database.rollback()
                if version(database) != newest:  # otherwise another process was quicker
                    raise
    except BaseException:
        database.close()
        raise
    return database
