"""The store of another gateway of the same data folder, which may be running or not.

A visitor reads, logs its reads and downloads, and purges. It takes the folder only to migrate it or
to clear up after a kill, and keeps nothing open between two steps. SQLite orders its writes with
those of the folder's own gateway, and file locks do so for stored files and notebooks.
"""

import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from kernelgateway.errors import Conflict
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import data_folder
from kernelgateway.record import schema
from kernelgateway.record.folder import inventory, reserve, sqlite
from kernelgateway.record.folder.folder_blobs import FolderBlobs
from kernelgateway.record.folder.lock import locked
from kernelgateway.record.folder.writer import empty_log, explained
from kernelgateway.record.store import Store, T


class VisitedStore(Store):
    folder: Path

    def __init__(self, folder: Path, signing_key: Path, stopping: threading.Event) -> None:
        self.folder, self._signing_key, self.stopping = folder, signing_key, stopping
        self._path = folder / inventory.DATABASE
        self.readers = sqlite.Readers(self._path, keeps_connections=False)
        self.blobs = FolderBlobs(folder)

    @cached_property
    def keys(self) -> Keys:  # type: ignore[override]
        return Keys(self.folder, self._signing_key)

    def write(self, change: Callable[..., T], *about: object) -> T:
        reserve.make_a_little_room(self.folder)
        with self._writable() as database:
            database.execute("BEGIN IMMEDIATE")
            result = change(database, *about)
            database.execute("COMMIT")
            return result

    def empty_log(self) -> bool:
        with self._writable() as database:
            return empty_log(database)

    @contextmanager
    def _writable(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite.open_database(self._path, *schema.STEPS)) as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise explained(error) from error


def visit(folder: Path, signing_key: Path, stopping: threading.Event) -> VisitedStore | None:
    """None if the folder has no record yet. An earlier release's record is migrated. Blocks."""
    try:
        with inventory.reading(folder) as database:
            version = sqlite.version(database)
        if 0 < version < len(schema.STEPS):
            with locked(folder):
                inventory.refuse_after_a_loss(folder)
                sqlite.open_database(folder / inventory.DATABASE, *schema.STEPS).close()
        _remove_a_killed_gateways_inputs(folder)
        return VisitedStore(folder, signing_key, stopping) if version else None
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
