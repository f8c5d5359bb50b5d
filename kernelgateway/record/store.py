"""Where a record is kept: in a data folder, or in stores that several gateways share."""

import abc
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from kernelgateway.errors import Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.keys import Keys
from kernelgateway.record.database import Connection, Reading
from kernelgateway.record.holds import HeldBlobs

T = TypeVar("T")


class Store(abc.ABC):
    """Enough to read and to purge. Every method blocks."""

    # The data folder that it is in, which also has copies of the notebooks.
    folder: Path | None = None
    keys: Keys
    blobs: HeldBlobs
    readers: Reading
    # Set when the gateway stops. Long work then hurries, or ends early.
    stopping: threading.Event

    def ask(self, question: Callable[..., T], *about: object) -> T:
        """`question` gets a snapshot of the database, and then `about`."""
        with self.readers.snapshot() as database:
            return question(database, *about)

    @abc.abstractmethod
    def write(self, change: Callable[..., T], *about: object) -> T:
        """`change` gets a transaction, and then `about`. It may be rolled back and run again.

        On a full disk, it gets the room that the reserve keeps.
        """

    def empty_log(self) -> bool:
        """Deleted rows linger in SQLite's write-ahead log. False if a reader was in the way."""
        return True


class OwnStore(Store):
    """The one in which a gateway records its conversations."""

    # Marks this data folder's sandboxes.
    owner: str

    @property
    @abc.abstractmethod
    def problem(self) -> Unavailable | None:
        """Why events cannot be stored now, if they cannot. It names no path and no host."""

    @abc.abstractmethod
    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        """As `write`, but it does not block, and only a `vital` change may use the reserve.

        Changes that are `about` one conversation run in the order given. Never cancel the future.
        """

    def write(self, change: Callable[..., T], *about: object) -> T:
        return self.submit(lambda database: change(database, *about), vital=True).result()

    def before_append(
        self, database: Connection, conversation: str, events: Sequence[Event], lease: str | None
    ) -> None:
        """Runs in the transaction of each append, and may refuse it."""

    @abc.abstractmethod
    def upkeep(self) -> None:
        """Called every second."""
