"""A gateway's own store, and the other stores of its data folder. Every method blocks.

Programs that use the SDK record in `embedded/N`, since only one gateway at a time can run on a
folder. To the operator and to reviewers, all of these and the folder itself are one record.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.events import Event
from kernelgateway.files import data_folder
from kernelgateway.record import changes, queries
from kernelgateway.record.deletion import Deleter
from kernelgateway.record.export import Exporter
from kernelgateway.record.folder.visited_store import visit
from kernelgateway.record.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")


class Part:
    """One store of a record."""

    def __init__(self, store: Store, closing: threading.Event) -> None:
        self.store, self._closing = store, closing
        self.deleter = Deleter(store, closing)

    @cached_property
    def exporter(self) -> Exporter:
        return Exporter(self.store.keys, self.store.readers, self._closing)

    def ask(self, question: Callable[..., T], *about: object) -> T:
        """`question` gets a snapshot of the database, and then `about`."""
        with self.store.readers.snapshot() as database:
            return question(database, *about)

    def append(self, conversation: str, events: Sequence[Event]) -> None:
        """For a visitor, which records only downloads."""
        appender = changes.Appender(self.store.keys)
        change = partial(appender.append, conversation=conversation, added=events)
        self.store.writer.submit(change, vital=True).result()

    def log_read(self, conversation: str, caller: str, what: str) -> None:
        change = partial(changes.log_read, conversation=conversation, caller=caller, what=what)
        self.store.writer.submit(change, vital=True).result()


class Parts:
    def __init__(self, store: Store, signing_key: Path, closing: threading.Event) -> None:
        self.own = Part(store, closing)
        self._signing_key, self._closing = signing_key, closing
        self._unreadable: set[Path] = set()

    def with_conversation(self, conversation: str) -> Part:
        """The own part if no other has it."""
        if (folders := self._other_folders()) and not self.own.ask(queries.exists, conversation):
            for part in self._readable(folders):
                if part.ask(queries.exists, conversation):
                    return part
        return self.own

    def listed(self) -> list[Part]:
        """An embedded gateway lists only its own conversations, since it serves one program."""
        is_embedded = self.own.store.folder and data_folder.is_embedded(self.own.store.folder)
        return [self.own, *([] if is_embedded else self.embedded())]

    def embedded(self) -> Iterator[Part]:
        """Of the others. A program's retention must not reach what `serve` has recorded."""
        return self._readable(list(filter(data_folder.is_embedded, self._other_folders())))

    def all(self) -> list[Part]:
        """For a purge, which must not pass over a part in silence."""
        stores = (visit(folder, self._signing_key) for folder in self._other_folders())
        return [self.own, *(Part(store, self._closing) for store in stores if store)]

    def _other_folders(self) -> list[Path]:
        return data_folder.others(self.own.store.folder) if self.own.store.folder else []

    def _readable(self, folders: list[Path]) -> Iterator[Part]:
        """One damaged folder must not take the others down with it."""
        for folder in folders:
            try:
                store = visit(folder, self._signing_key)
            except (Conflict, Unavailable) as refusal:
                if folder not in self._unreadable:
                    log.error("A part of the record is left out. %s", refusal.message)
                self._unreadable.add(folder)
            else:
                self._unreadable.discard(folder)
                if store:
                    yield Part(store, self._closing)
