"""Connections that read record.db."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.record.folder.sqlite import connect, snapshot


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
