"""The notebook files in the data folder, and when they are written."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from kernelgateway.background import Chore
from kernelgateway.errors import NotFound, Refusal
from kernelgateway.files import disk
from kernelgateway.record import changes, queries
from kernelgateway.record.database import Connection
from kernelgateway.record.export import FOREGROUND_REST, Export, export
from kernelgateway.record.store import OwnStore, Store

log = logging.getLogger(__name__)

_NOTEBOOKS = "notebooks"
# A file is rewritten whole, so a longer notebook waits for a longer quiet spell. That keeps
# the share of time spent on any one conversation constant.
_QUIET_SECONDS = 2.0
_QUIET_SECONDS_PER_ENTRY = 0.05
_RETRY_SECONDS = 30.0
_POLL_SECONDS = 0.25
_BETWEEN_SAVES_SECONDS = 0.05
_BACKGROUND_REST = 0.003


class NotebookFiles:
    """The files are copies: the database is the record, and any of them can be made again.

    A store may keep no copies. Then `save` stores only the outline, once a conversation has ended.
    """

    def __init__(self, store: OwnStore) -> None:
        self._store, self._folder = store, store.folder and store.folder / _NOTEBOOKS
        self._due: dict[str, float] = {}
        if self._folder:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for abandoned in self._folder.glob(".draft-*"):
                abandoned.unlink()
            self._due = dict.fromkeys(store.ask(queries.stale_notebooks), 0.0)
        saving = Chore("save the notebooks")
        self._thread = saving.repeat_in_thread(self._save_due, _POLL_SECONDS, store.stopping)

    def changed(self, conversation: str, length: int) -> None:
        if self._folder:
            quiet = _QUIET_SECONDS + length * _QUIET_SECONDS_PER_ENTRY
            self._due[conversation] = time.monotonic() + quiet

    def save(self, conversation: str, rest: float = FOREGROUND_REST) -> None:
        """Blocks. A failure is logged, and the file is tried again later."""
        self._due.pop(conversation, None)
        try:
            made = export(self._store, conversation, rest)
            if self._folder and not self._write_copy(self._folder, conversation, made):
                return  # The newer event has set its own time for a save.
            saved = partial(changes.notebook_saved, seal=made.seal, outline=made.outline)
            self._store.submit(saved).result()
        except NotFound:
            return  # It was purged meanwhile.
        except Exception as error:
            expected = isinstance(error, OSError | Refusal)
            log.error(
                "Cannot save the notebook of %s: %s", conversation, error, exc_info=not expected
            )
            self._due.setdefault(conversation, time.monotonic() + _RETRY_SECONDS)

    def close(self) -> None:
        self._store.stopping.set()
        self._thread.join()
        if not self._folder:
            return
        # Through the writer, in order to come after every append that is still queued.
        try:
            stale = self._store.write(queries.stale_notebooks)
        except Refusal as refusal:
            log.error("Cannot save the last notebooks: %s", refusal)
        else:
            for conversation in stale:
                self.save(conversation)

    def _write_copy(self, folder: Path, conversation: str, made: Export) -> bool:
        """False if the chain has grown since the export."""
        with disk.draft(folder, made.chunks) as written, _placing(folder.parent):
            with self._store.readers.snapshot() as database:
                if queries.head(database, conversation)["length"] != made.seal.head.length:
                    return False
                target = notebook_path(database, folder.parent, conversation)
            target.parent.mkdir(mode=0o700, exist_ok=True)
            disk.rename(written, target)
        return True

    def _save_due(self) -> None:
        for conversation in list(self._due):
            if self._due.get(conversation, float("inf")) <= time.monotonic():
                self.save(conversation, _BACKGROUND_REST)
                if self._store.stopping.wait(_BETWEEN_SAVES_SECONDS):
                    return


@contextmanager
def without_a_copy(store: Store, conversation: str) -> Iterator[None]:
    """Remove the notebook's file. No gateway writes it again until the block ends. Blocks."""
    if store.folder is None:
        yield
        return
    with _placing(store.folder):
        disk.remove(store.ask(notebook_path, store.folder, conversation))
        yield


def notebook_path(database: Connection, data_dir: Path, conversation: str) -> Path:
    if (created := queries.created(database, conversation)) is None:
        raise changes.missing(conversation)
    return data_dir / _NOTEBOOKS / created[:10] / f"{conversation}.ipynb"


def _placing(data_dir: Path) -> AbstractContextManager[object]:
    """Held from a check in the database until the rename or removal that depends on it."""
    return disk.exclusive(data_dir / "notebooks.lock")
