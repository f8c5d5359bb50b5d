"""Where a record is kept: in a data folder, or in stores that several gateways share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from kernelgateway.errors import Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.keys import Keys
from kernelgateway.record.database import Connection, Reading, Writing
from kernelgateway.record.holds import HeldBlobs


class Store(Protocol):
    """Enough to read and to purge. Every method blocks."""

    @property
    def folder(self) -> Path | None:
        """The data folder that it is in, which also has copies of the notebooks."""

    @property
    def keys(self) -> Keys: ...

    @property
    def blobs(self) -> HeldBlobs: ...

    @property
    def readers(self) -> Reading: ...

    @property
    def writer(self) -> Writing: ...


class OwnStore(Store, Protocol):
    """The one in which a gateway records its conversations."""

    # Marks this data folder's sandboxes.
    owner: str

    @property
    def problem(self) -> Unavailable | None:
        """Why events cannot be stored now, if they cannot. It names no path and no host."""

    def before_append(
        self, database: Connection, conversation: str, events: Sequence[Event], lease: str | None
    ) -> None:
        """Runs in the transaction of each append, and may refuse it."""

    def upkeep(self) -> None:
        """Called every second."""
