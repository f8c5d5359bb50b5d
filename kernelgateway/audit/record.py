"""A data folder: every conversation's events, files and notebook."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import filelock

from kernelgateway.audit import bundle, chain, changes, disk, queries, schema, writer
from kernelgateway.audit.chain import Entry
from kernelgateway.audit.export import Exporter
from kernelgateway.audit.holds import HeldBlobs
from kernelgateway.audit.keys import Keys
from kernelgateway.audit.notebook_files import NotebookFiles
from kernelgateway.audit.queries import (
    ConversationInfo,
    ConversationPage,
    History,
    PendingApproval,
    Read,
)
from kernelgateway.audit.readers import Readers
from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.events import ConversationEnded, Event, StoredFile

__all__ = ["ConversationInfo", "ConversationPage", "History", "PendingApproval", "Read", "Record"]

T = TypeVar("T")
_TRIES_TO_EMPTY_THE_LOG = 100


class Record:
    """One gateway at a time owns a folder. Making a Record blocks; no method of it does.

    What needs a conversation raises NotFound without it, unless it can answer None or nothing.
    """

    def __init__(self, data_dir: Path, signing_key: Path | None = None) -> None:
        self._path = data_dir / "record.db"
        self._bundles = data_dir / "bundles"
        self._closing: asyncio.Future[None] | None = None
        try:
            with ExitStack() as opened:
                self._open(data_dir, signing_key, opened)
                self._opened = opened.pop_all()
        except filelock.Timeout:
            message = f"Another gateway is using the data folder {data_dir}."
            raise Conflict("data_folder_in_use", message) from None
        except (OSError, sqlite3.Error) as error:
            message = f"Cannot open the data folder {data_dir}: {error}."
            raise Unavailable("data_folder_unusable", message) from error

    def _open(self, data_dir: Path, signing_key: Path | None, opened: ExitStack) -> None:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = data_dir / "gateway.lock"
        opened.enter_context(filelock.FileLock(lock, timeout=0, mode=0o600, thread_local=False))
        database = disk.open_database(self._path, *schema.STEPS)
        self.owner: str = database.execute("SELECT owner FROM folder").fetchone()[0]
        self._writer = writer.Writer(database)
        opened.callback(self._writer.close)
        self._readers = Readers(self._path)
        opened.callback(self._readers.close)

        keys = Keys(data_dir, signing_key)
        self.public_key_pem = keys.public_pem
        self._appender = changes.Appender(keys)
        self.blobs = HeldBlobs(data_dir / "files")
        self.blobs.sweep()
        self._bundles.mkdir(mode=0o700, exist_ok=True)
        for abandoned in self._bundles.iterdir():
            abandoned.unlink()
        self._exporter = Exporter(keys, self._readers)
        self._notebook_files = NotebookFiles(
            data_dir / "notebooks", keys, self._readers, self._writer, self._exporter
        )
        opened.callback(self._notebook_files.close)

        # Apart, so that exports never take the threads that a cell's look-ups need.
        self._short = opened.enter_context(ThreadPoolExecutor(4, "record-short"))
        self._long = opened.enter_context(ThreadPoolExecutor(3, "record-long"))

    async def close(self) -> None:
        """Finish what is queued, bring every notebook file up to date, and free the folder."""
        if self._closing is None:
            self._closing = asyncio.ensure_future(asyncio.to_thread(self._opened.close))
        await asyncio.shield(self._closing)

    async def append(self, conversation: str, *events: Event) -> None:
        """Store all of `events` or none, durably. Cancelling the caller does not stop it."""
        if self._closing:
            raise writer.closed()
        if not events:
            return

        def committed(appended: Future[int]) -> None:
            if appended.exception() is None:
                self.blobs.release(events)
                self._notebook_files.changed(conversation, appended.result())

        appended = self._writer.submit(
            lambda database: self._appender.append(database, conversation, events)
        )
        appended.add_done_callback(committed)
        await asyncio.wrap_future(appended)
        if not self._closing and any(isinstance(event, ConversationEnded) for event in events):
            await self._run(self._long, partial(self._notebook_files.save, conversation))

    async def entries(self, conversation: str, *types: Any) -> list[Entry]:
        """Those of the given event classes, or else all, checked against the signed head."""
        if types:
            names = [kind.model_fields["type"].default for kind in types]
            return await self._ask(queries.of_types, conversation, names)
        return await self._ask(self._exporter.entries, conversation, pool=self._long)

    async def cell(self, conversation: str, cell_id: str) -> list[Entry]:
        return await self._ask(queries.cell, conversation, cell_id)

    async def cell_for_key(self, conversation: str, idempotency_key: str) -> str | None:
        return await self._ask(queries.cell_for_key, conversation, idempotency_key)

    async def find_file(self, conversation: str, name: str, sha256: str) -> StoredFile | None:
        """Any recorded version of an artifact, also one that was replaced or deleted."""
        return await self._ask(queries.find_file, conversation, name, sha256)

    async def history(self, conversation: str) -> History:
        return await self._ask(queries.history, conversation)

    async def unfinished(self) -> list[tuple[str, str]]:
        """(conversation, cell) of cells that have no result and wait for no approval."""
        return await self._ask(queries.unfinished)

    async def pending_approvals(self, tenant: str | None) -> list[PendingApproval]:
        """Of one tenant, or of all."""
        return await self._ask(queries.pending_approvals, tenant)

    async def count_waiting(self, conversation: str) -> int:
        """The cells that wait for an approver, in the whole tenant of this conversation."""
        return await self._ask(queries.count_waiting, conversation)

    async def count_open(self, tenant: str) -> int:
        return await self._ask(queries.count_open, tenant)

    async def conversation(self, conversation: str) -> ConversationInfo | None:
        return await self._ask(queries.conversation, conversation)

    async def conversations(
        self,
        tenant: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        model: str | None = None,
        status: str | None = None,
        sha256: str | None = None,
        caller: str | None = None,
        user: str | None = None,
        key: str | None = None,
        metadata: dict[str, Any] | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> ConversationPage:
        """Those created from `since` and before `until`. `model` also matches a cell's model.

        Each field of `metadata` must equal the conversation's field of that name.
        """
        filters = queries.Filters(
            since, until, model, status, sha256, caller, user, key, metadata or {}
        )
        return await self._ask(queries.conversations, tenant, filters, limit, cursor)

    async def open_with_key(self, tenant: str, user: str | None, key: str) -> str | None:
        """The id of the open conversation that has all three. There is at most one."""
        return await self._ask(queries.open_with_key, tenant, user, key)

    async def notebook(self, conversation: str) -> bytes:
        return await self._ask(self._notebook, conversation, pool=self._long)

    def _notebook(self, database: sqlite3.Connection, conversation: str) -> bytes:
        chunks = self._exporter.export(database, conversation).chunks
        return b"".join(chunks)

    async def bundle(self, conversation: str) -> Path:
        """A temporary zip of the notebook and its files. The caller deletes it."""
        making = asyncio.ensure_future(self._run(self._long, partial(self._bundle, conversation)))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            making.add_done_callback(self._discard_bundle)
            raise

    def _bundle(self, conversation: str) -> Path:
        with self._readers.snapshot() as database:
            chunks = self._exporter.export(database, conversation).chunks
            hashes = queries.exportable_files(database, conversation)
        return bundle.write(self._bundles, chunks, map(self.blobs.path, hashes))

    def _discard_bundle(self, making: asyncio.Future[Path]) -> None:
        if not making.cancelled() and making.exception() is None:
            making.get_loop().run_in_executor(None, making.result().unlink, True)

    async def log_read(self, conversation: str, caller: str, what: str) -> None:
        change = partial(changes.log_read, conversation=conversation, caller=caller, what=what)
        await asyncio.wrap_future(self._writer.submit(change))

    async def reads(self, conversation: str) -> list[Read]:
        """The log of reads, oldest first. It outlives a purge."""
        return await self._ask(queries.reads, conversation)

    async def purge(self, conversation: str) -> None:
        """Delete an ended conversation, with the files that nothing else uses."""
        await self._run(self._long, partial(self._purge, conversation))

    def _purge(self, conversation: str) -> None:
        self._notebook_files.purge(conversation)
        self._erase()

    async def expire(self, days: float) -> list[str]:
        """Purge what ended more than `days` ago, or is as old and cannot end. Gives the ids."""
        return await self._run(self._long, partial(self._expire, _ago(days)))

    def _expire(self, before: str) -> list[str]:
        with self._readers.snapshot() as database:
            old = queries.ended_before(database, before)
            idle = queries.idle_before(database, before)
            old += [each for each in idle if not self._notebook_files.can_grow(database, each)]
        expired = []
        for conversation in old:
            if self._closing:
                break
            with suppress(NotFound):
                self._notebook_files.purge(conversation)
                expired.append(conversation)
        self._writer.submit(partial(changes.forget_reads, before=before)).result()
        self._erase()
        return expired

    def _erase(self) -> None:
        with self._readers.connection() as database:
            self.blobs.delete_unrecorded(partial(queries.uses_file, database))
            # Deleted rows linger in the write-ahead log. Emptying it stalls the writer while it
            # waits for readers, so each try gives way at once.
            database.execute("PRAGMA busy_timeout=0")
            try:
                for _ in range(_TRIES_TO_EMPTY_THE_LOG):
                    [(busy, _, _)] = database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    if not busy or self._closing:
                        break
                    time.sleep(0.05)
            finally:
                database.execute("PRAGMA busy_timeout=5000")

    async def idle_since(self, days: float) -> list[str]:
        """Open conversations that have had no event for `days`."""
        return await self._ask(queries.idle_before, _ago(days))

    async def _ask(
        self, question: Callable[..., T], *about: object, pool: ThreadPoolExecutor | None = None
    ) -> T:
        def answer() -> T:
            with self._readers.snapshot() as database:
                return question(database, *about)

        return await self._run(pool or self._short, answer)

    async def _run(self, pool: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        if self._closing:
            raise writer.closed()
        try:
            return await asyncio.wrap_future(pool.submit(work))
        except OSError as error:
            raise Unavailable("storage_failed", f"The data folder failed: {error}.") from error


def _ago(days: float) -> str:
    try:
        return chain.timestamp(datetime.now(UTC) - timedelta(days=days))
    except OverflowError:
        return chain.timestamp(datetime.min)
