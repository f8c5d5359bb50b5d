"""The store of another gateway of the same data folder, which may be running or not.

A visitor reads, logs its reads and downloads, and purges. It takes the folder only to migrate it or
to clear up after a kill, and keeps nothing open between two steps. SQLite orders its writes with
those of the folder's own gateway, and file locks do so for stored files and notebooks.
"""

import shutil
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kernelgateway.errors import Conflict
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import data_folder
from kernelgateway.record import schema
from kernelgateway.record.database import Connection
from kernelgateway.record.folder import inventory, reserve, sqlite
from kernelgateway.record.folder.folder_blobs import FolderBlobs
from kernelgateway.record.folder.lock import locked
from kernelgateway.record.folder.readers import Readers
from kernelgateway.record.folder.writer import empty_log, explained

T = TypeVar("T")


class VisitedStore:
    """A `Store`, and its own `Writing`, in which even `submit` blocks."""

    def __init__(self, folder: Path, signing_key: Path) -> None:
        self.folder, self._signing_key = folder, signing_key
        self._path = folder / inventory.DATABASE
        self.readers, self.writer = Readers(self._path, keeps_connections=False), self
        self.blobs = FolderBlobs(folder)

    @cached_property
    def keys(self) -> Keys:
        return Keys(self.folder, self._signing_key)

    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        def commit(database: sqlite3.Connection) -> T:
            database.execute("BEGIN IMMEDIATE")
            result = change(database)
            database.execute("COMMIT")
            return result

        if vital:
            reserve.make_a_little_room(self.folder)
        return self._write(commit)

    def empty_log(self) -> Future[bool]:
        return self._write(empty_log)

    def _write(self, work: Callable[[sqlite3.Connection], T]) -> Future[T]:
        done: Future[T] = Future()
        try:
            with closing(sqlite.open_database(self._path, *schema.STEPS)) as database:
                done.set_result(work(database))
        except Exception as error:
            done.set_exception(explained(error))
        return done


def visit(folder: Path, signing_key: Path) -> VisitedStore | None:
    """None if the folder has no record yet. An earlier release's record is migrated. Blocks."""
    try:
        with inventory.reading(folder) as database:
            version = sqlite.version(database)
        if 0 < version < len(schema.STEPS):
            with locked(folder):
                inventory.refuse_after_a_loss(folder)
                sqlite.open_database(folder / inventory.DATABASE, *schema.STEPS).close()
        _remove_a_killed_gateways_inputs(folder)
        return VisitedStore(folder, signing_key) if version else None
    except (OSError, sqlite3.Error) as error:
        raise data_folder.unusable(folder, error) from error
    except Conflict as conflict:
        if conflict.code != "data_folder_in_use":
            raise
        raise data_folder.unusable(folder, "a gateway of an earlier release is using it") from None


def _remove_a_killed_gateways_inputs(folder: Path) -> None:
    """Its next start would, but that may never come, and a purge must leave no copy."""
    if any((folder / data_folder.SANDBOXES).glob("*")):
        with suppress(Conflict), locked(folder):
            shutil.rmtree(folder / data_folder.SANDBOXES, ignore_errors=True)
