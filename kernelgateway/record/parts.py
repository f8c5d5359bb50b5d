"""A gateway's own store, and the other stores of its data folder. Every method blocks.

Programs that use the SDK record in `embedded/N`, since only one gateway at a time can run on a
folder. To the operator and to reviewers, all of these and the folder itself are one record.
"""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.files import data_folder
from kernelgateway.record import queries
from kernelgateway.record.folder.visited_store import visit
from kernelgateway.record.store import Store

log = logging.getLogger(__name__)


class Parts:
    def __init__(self, own: Store, signing_key: Path) -> None:
        self._own = own
        self._visit = partial(visit, signing_key=signing_key, stopping=own.stopping)
        self._unreadable: set[Path] = set()

    def with_conversation(self, conversation: str) -> Store:
        """The own store if no other has it."""
        if (folders := self._other_folders()) and not self._own.ask(queries.exists, conversation):
            for store in self._readable(folders):
                if store.ask(queries.exists, conversation):
                    return store
        return self._own

    def listed(self) -> list[Store]:
        """An embedded gateway lists only its own conversations, since it serves one program."""
        is_embedded = self._own.folder and data_folder.is_embedded(self._own.folder)
        return [self._own, *([] if is_embedded else self.embedded())]

    def embedded(self) -> Iterator[Store]:
        """Of the others. A program's retention must not reach what `serve` has recorded."""
        return self._readable(list(filter(data_folder.is_embedded, self._other_folders())))

    def all(self) -> list[Store]:
        """For a purge, which must not pass over a part in silence."""
        return [self._own, *filter(None, map(self._visit, self._other_folders()))]

    def _other_folders(self) -> list[Path]:
        return data_folder.others(self._own.folder) if self._own.folder else []

    def _readable(self, folders: list[Path]) -> Iterator[Store]:
        """One damaged folder must not take the others down with it."""
        for folder in folders:
            try:
                store = self._visit(folder)
            except (Conflict, Unavailable) as refusal:
                if folder not in self._unreadable:
                    log.error("A part of the record is left out. %s", refusal.message)
                self._unreadable.add(folder)
            else:
                self._unreadable.discard(folder)
                if store:
                    yield store
