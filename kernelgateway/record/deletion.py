"""Purges and retention. Every method blocks, and none looks at more than it deletes.

A purge is one small transaction, which hides the conversation and lists what is left to delete.
`finish` works that list off. It also runs at each start and every second, so a purge that a crash
or a full disk cut short is completed.
"""

import logging
import threading
from functools import partial

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.record import changes, queries
from kernelgateway.record.database import Connection, column
from kernelgateway.record.notebook_files import without_a_copy
from kernelgateway.record.store import Store

log = logging.getLogger(__name__)

_TRIES_TO_EMPTY_THE_LOG = 100


class Deleter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._finishing = threading.Lock()
        # Files that could not be deleted. They stay on the list, and hold up nothing else.
        self._stuck: dict[str, OSError] = {}
        # A crash may have come between a purge's last deletion and the emptying of the log.
        self._log_holds_deleted_rows = True

    def purge(self, conversation: str) -> None:
        files = self._store.ask(queries.files_listed, conversation) | self._hide(conversation)
        self.finish(patiently=True)
        for sha256, error in self._stuck.items():
            if sha256 in files:
                raise Unavailable(
                    "storage_failed",
                    f"The record is purged, but its stored file {sha256} could not be deleted:"
                    f" {error.strerror}. The gateway keeps trying.",
                )

    def expire(self, before: str, idle_before: str | None = None) -> list[str]:
        """Purge what ended before `before`, or is as old and cannot end.

        A visitor can end nothing. It purges open conversations with no event since `idle_before`.
        """
        with self._store.readers.snapshot() as database:
            old = queries.ended_before(database, before)
            idle = queries.idle_before(database, idle_before or before)
            old += [each for each in idle if idle_before or not self.can_end(database, each)]
        expired = []
        for conversation in old:
            if self._store.stopping.is_set():
                break
            try:
                self._hide(conversation)
            except NotFound:
                continue
            except OSError as error:
                log.error("Cannot delete the notebook of %s: %s", conversation, error)
            else:
                expired.append(conversation)
        self.finish(patiently=True)
        self._store.write(changes.forget_reads, before)
        return expired

    def can_end(self, database: Connection, conversation: str) -> bool:
        """False if it has ended, or if none of our keys signed its head."""
        head = queries.head(database, conversation)
        return not head["ended"] and self._store.keys.made(changes.seal_of(head))

    def finish(self, *, patiently: bool = False) -> None:
        """Delete what is listed. With `patiently`, wait for readers so that the log can empty."""
        with self._finishing:
            try:
                self._delete_files()  # first, since on a full disk that makes room
            finally:
                self._delete_events()
            tries = _TRIES_TO_EMPTY_THE_LOG if patiently else 1
            while self._log_holds_deleted_rows and not self._store.empty_log():
                tries -= 1
                if not tries or self._store.stopping.wait(0.05):
                    return
            self._log_holds_deleted_rows = False

    def _hide(self, conversation: str) -> set[str]:
        """Gives the hashes of the files that it held."""
        # The notebook's file goes first, or a crash could leave it with nothing that names it.
        with without_a_copy(self._store, conversation):
            self._store.write(changes.delete, conversation)
        self._store.blobs.holds.end(conversation)
        return self._store.blobs.expire_holds(conversation)

    def _delete_files(self) -> None:
        with self._store.readers.connection() as database:
            listed = queries.files_to_delete(database)
            used = partial(queries.uses_file, database)
            held, failed = self._store.blobs.delete_unused(listed.values(), used)
        for sha256 in failed.keys() - self._stuck.keys():
            log.error("Cannot delete a stored file, and will try again: %s", failed[sha256])
        self._stuck = failed
        left = held | failed.keys()
        if done := [row for row, sha256 in listed.items() if sha256 not in left]:
            self._store.write(changes.files_deleted, done)

    def _delete_events(self) -> None:
        for conversation in self._store.ask(column, "SELECT id FROM being_purged"):
            self._log_holds_deleted_rows = True
            while self._store.write(changes.delete_some_events, conversation):
                pass
