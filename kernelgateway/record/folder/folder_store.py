"""Opens a data folder as the store of the gateway that runs on it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.evidence.keys import Keys
from kernelgateway.files.blobs import disk_full
from kernelgateway.record import schema
from kernelgateway.record.database import Connection
from kernelgateway.record.folder import inventory, sqlite
from kernelgateway.record.folder.folder_blobs import FolderBlobs
from kernelgateway.record.folder.reserve import Reserve
from kernelgateway.record.folder.writer import Writer
from kernelgateway.record.store import OwnStore, T


class FolderStore(OwnStore):
    """SQLite and a folder of files. The caller has locked the folder."""

    def __init__(self, data_dir: Path, signing_key: Path | None, opened: ExitStack) -> None:
        path = data_dir / inventory.DATABASE
        self.reserve = opened.enter_context(closing(Reserve(data_dir)))
        with self.reserve.lent(to_start=True):
            inventory.refuse_after_a_loss(data_dir)
            database = opened.enter_context(closing(sqlite.open_database(path, *schema.STEPS)))
            counter = opened.enter_context(closing(inventory.CommitCounter(data_dir, database)))
            self.keys = Keys(data_dir, signing_key)
            self.blobs = FolderBlobs(data_dir)
            self.blobs.sweep()
        self.owner = database.execute("SELECT owner FROM folder").fetchone()[0]
        self.writer = opened.enter_context(closing(Writer(database, counter, self.reserve)))
        self.readers = opened.enter_context(closing(sqlite.Readers(path)))
        self.folder, self.stopping = data_dir, threading.Event()

    @property
    def problem(self) -> Unavailable | None:
        if self.reserve.disk_is_full:
            return disk_full()
        if self.writer.failing:
            return Unavailable("record_unwritable", "The record cannot be written.")
        return None

    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        return self.writer.submit(change, vital)

    def empty_log(self) -> bool:
        return bool(self.writer.submit(None, vital=True).result())

    def upkeep(self) -> None:
        self.reserve.refill()
        if self.writer.failing:
            self.submit(lambda _: None).result()  # to learn that the disk works again
