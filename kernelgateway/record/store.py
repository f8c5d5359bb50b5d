"""Where a record is kept: in one gateway's data folder, or in stores that several share."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kernelgateway.errors import Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import disk
from kernelgateway.record import schema
from kernelgateway.record.database import Connection, Reading, Writing
from kernelgateway.record.folder import inventory
from kernelgateway.record.folder.reserve import Reserve
from kernelgateway.record.folder.writer import Writer
from kernelgateway.record.holds import HeldBlobs
from kernelgateway.record.readers import Readers

if TYPE_CHECKING:
    from kernelgateway.record.shared.objects import SharedBlobs


class Store(Protocol):
    """Every method blocks."""

    # Marks this data folder's sandboxes.
    owner: str
    keys: Keys

    @property
    def blobs(self) -> "HeldBlobs | SharedBlobs": ...

    @property
    def readers(self) -> Reading: ...

    @property
    def writer(self) -> Writing: ...

    @property
    def notebooks(self) -> Path | None:
        """The folder for copies of the notebooks, if any are kept."""

    @property
    def problem(self) -> Unavailable | None:
        """Why events cannot be stored now, if they cannot. It names no path and no host."""

    def before_append(
        self, database: Connection, conversation: str, events: Sequence[Event], lease: str | None
    ) -> None:
        """Runs in the transaction of each append, and may refuse it."""

    def upkeep(self) -> None:
        """Called every second."""


class FolderStore:
    """SQLite and a folder of files. The caller has locked the folder."""

    def __init__(self, data_dir: Path, signing_key: Path | None, opened: ExitStack) -> None:
        path = data_dir / inventory.DATABASE
        self.reserve = opened.enter_context(closing(Reserve(data_dir)))
        with self.reserve.lent(to_start=True):
            inventory.refuse_after_a_loss(data_dir)
            database = opened.enter_context(closing(disk.open_database(path, *schema.STEPS)))
            counter = opened.enter_context(closing(inventory.CommitCounter(data_dir, database)))
            self.keys = Keys(data_dir, signing_key)
            self.blobs = HeldBlobs(data_dir)
            self.blobs.sweep()
        self.owner: str = database.execute("SELECT owner FROM folder").fetchone()[0]
        self.writer = opened.enter_context(closing(Writer(database, counter, self.reserve)))
        self.readers = opened.enter_context(closing(Readers(path)))
        self.notebooks = data_dir / "notebooks"

    @property
    def problem(self) -> Unavailable | None:
        if self.reserve.disk_is_full:
            return disk_full()
        if self.writer.failing:
            return Unavailable("record_unwritable", "The record cannot be written.")
        return None

    def before_append(
        self, database: Connection, conversation: str, events: Sequence[Event], lease: str | None
    ) -> None:
        """No other gateway can write here, so there is no lease to check."""

    def upkeep(self) -> None:
        self.reserve.refill()
        if self.writer.failing:
            self.writer.submit(lambda _: None).result()  # to learn that the disk works again


def disk_full() -> Unavailable:
    return Unavailable("disk_full", "The gateway's disk is full.")
