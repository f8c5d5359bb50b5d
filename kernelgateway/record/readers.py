"""Snapshots of the record, and the pace at which long reads go through them."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.files.disk import connect, snapshot

T = TypeVar("T")
_SLICE_SECONDS = 0.0003


class Readers:
    """`Reading` for record.db. In WAL mode a reader never holds up the writer."""

    def __init__(self, path: Path) -> None:
        self._path = path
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
                self._idle.append(database)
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


def paced(items: Iterable[T], rest: float, hurry: threading.Event) -> Iterator[T]:
    """Sleep for `rest` seconds after each short slice of work on `items`, until `hurry` is set.

    A busy thread keeps the GIL for 5 ms at a time, and a cell needs the GIL dozens of times.
    """
    until = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > until and not hurry.is_set():
            time.sleep(rest)
            until = time.perf_counter() + _SLICE_SECONDS
