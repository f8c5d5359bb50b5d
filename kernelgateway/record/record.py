"""The one interface to the record: every conversation's events, files and notebook.

Nothing outside this package sees a table or a connection. Stored files are behind `Record.blobs`.
"""

import asyncio
import errno
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from kernelgateway.background import Chore
from kernelgateway.errors import NotFound, OutcomeUnknown, Unavailable
from kernelgateway.events import (
    ApprovalDecided,
    ArtifactDownloaded,
    CellFinished,
    ConversationEnded,
    Event,
    StoredFile,
)
from kernelgateway.evidence import bundle, chain
from kernelgateway.evidence.chain import Entry
from kernelgateway.files import data_folder
from kernelgateway.record import accounts, changes, listing, queries
from kernelgateway.record.database import CommitInDoubt, Connection, closed
from kernelgateway.record.deletion import Deleter
from kernelgateway.record.export import Exporter
from kernelgateway.record.folder import inventory, reserve
from kernelgateway.record.listing import ConversationInfo, ConversationPage
from kernelgateway.record.notebook_files import NotebookFiles
from kernelgateway.record.queries import (
    History,
    PendingApproval,
    Read,
)
from kernelgateway.record.shared.leases import Leases
from kernelgateway.record.store import FolderStore, Store, disk_full
from kernelgateway.settings.replicas import Replicas

__all__ = ["ConversationInfo", "ConversationPage", "History", "PendingApproval", "Read", "Record"]

T = TypeVar("T")
_UPKEEP_SECONDS = 1.0


class Record:
    """One gateway at a time owns a folder. Making a Record blocks; no method of it does.

    For an unknown conversation, a method gives None or an empty list if it can, and otherwise
    raises NotFound.
    """

    def __init__(
        self, data_dir: Path, signing_key: Path | None = None, replicas: Replicas | None = None
    ) -> None:
        self._bundles = data_dir / "bundles"
        self._closing: asyncio.Future[None] | None = None
        # Set if several gateways share the record.
        self.leases: Leases | None = None
        try:
            with ExitStack() as opened:
                data_folder.take(data_dir)
                opened.enter_context(inventory.locked(data_dir))
                self._open(self._open_store(data_dir, signing_key, replicas, opened), opened)
                self._opened = opened.pop_all()
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full" if reserve.is_full(data_dir) else error
            raise data_folder.unusable(data_dir, cause) from error

    def _open_store(
        self, data_dir: Path, signing_key: Path | None, replicas: Replicas | None, opened: ExitStack
    ) -> Store:
        if replicas is None:
            return FolderStore(data_dir, signing_key, opened)
        from kernelgateway.record.shared.store import SharedStore

        assert signing_key
        store = SharedStore(data_dir, signing_key, replicas, opened)
        self.leases = store.leases
        return store

    def _open(self, store: Store, opened: ExitStack) -> None:
        self._bundles.mkdir(mode=0o700, exist_ok=True)
        for abandoned in self._bundles.iterdir():
            abandoned.unlink()
        self._store, self._readers, self._writer = store, store.readers, store.writer
        self.owner, self.blobs, keys = store.owner, store.blobs, store.keys
        self.public_key_pem = keys.public_pem
        self.encrypt, self.decrypt = keys.encrypt, keys.decrypt
        self._appender = changes.Appender(keys, store.owner if self.leases else "")
        self._stopping = threading.Event()
        self._exporter = Exporter(keys, self._readers, self._stopping)
        self._notebook_files = opened.enter_context(closing(NotebookFiles(store, self._exporter)))
        self._deleter = Deleter(store, self._notebook_files, self._stopping)
        upkeep = Chore("look after the record's store")
        with upkeep.attempt():
            self._upkeep()

        # Separate pools, so that a cell's look-ups, an ending and a purge never wait behind
        # exports.
        self._short = opened.enter_context(ThreadPoolExecutor(4, "record-short"))
        self._long = opened.enter_context(ThreadPoolExecutor(2, "record-long"))
        # One thread, since each would keep memory for several copies of the largest event.
        self._exports = opened.enter_context(ThreadPoolExecutor(1, "record-export"))
        self._bundling = opened.enter_context(ThreadPoolExecutor(2, "record-bundle"))
        self._endings = opened.enter_context(ThreadPoolExecutor(8, "record-ending"))
        self._deletions = opened.enter_context(ThreadPoolExecutor(2, "record-deletion"))
        opened.callback(upkeep.repeat_in_thread(self._upkeep, _UPKEEP_SECONDS, self._stopping).join)
        opened.callback(self._stopping.set)

    def _upkeep(self) -> None:
        try:
            self._deleter.finish()
        finally:
            self._store.upkeep()

    @property
    def problem(self) -> Unavailable | None:
        """Why events cannot be stored now, if they cannot. It names no path."""
        return self._store.problem

    async def close(self) -> None:
        """Finish what is queued, bring every notebook file up to date, and free the folder."""
        if self._closing is None:
            self._closing = asyncio.ensure_future(asyncio.to_thread(self._opened.close))
        await asyncio.shield(self._closing)

    async def append(self, conversation: str, *events: Event, lease: str | None = None) -> None:
        """Store all of `events` or none, durably. Cancelling the caller does not stop it.

        With several gateways, `lease` is the token of the conversation's lease. After
        `OutcomeUnknown` the caller no longer knows what the record holds, and must not go on.
        """
        if self._closing:
            raise closed()
        if not events:
            return

        def change(database: Connection) -> int:
            self._store.before_append(database, conversation, events, lease)
            return self._appender.append(database, conversation, events)

        def committed(appended: Future[int]) -> None:
            if appended.exception() is None:
                self.blobs.release(events, recorded=True)
                self._notebook_files.changed(conversation, appended.result())

        vital = any(map(_is_vital, events))
        appended = self._writer.submit(change, vital=vital, about=conversation)
        appended.add_done_callback(committed)
        try:
            await asyncio.wrap_future(appended)
        except CommitInDoubt as error:
            raise OutcomeUnknown("The database fell silent during a commit.") from error
        if not self._closing and any(isinstance(event, ConversationEnded) for event in events):
            await self._run(self._endings, partial(self._notebook_files.save, conversation))

    async def entries(self, conversation: str, *types: Any) -> list[Entry]:
        """The entries of these event classes. With no class: all, checked against the head."""
        if types:
            names = [kind.model_fields["type"].default for kind in types]
            return await self._ask(queries.of_types, conversation, names)
        return await self._ask(self._exporter.entries, conversation, True, pool=self._long)

    async def entries_without_bulk(self, conversation: str) -> list[Entry]:
        """All entries, checked against the head, with their code, outputs and replies emptied."""
        return await self._ask(self._exporter.entries, conversation, False, pool=self._long)

    async def cell(self, conversation: str, cell_id: str) -> list[Entry]:
        return await self._ask(queries.cell, conversation, cell_id)

    async def cell_for_key(self, conversation: str, idempotency_key: str) -> str | None:
        return await self._ask(queries.cell_for_key, conversation, idempotency_key)

    async def find_file(self, conversation: str, name: str, sha256: str) -> StoredFile | None:
        """Any recorded version of an artifact, also one that was replaced or deleted."""
        return await self._ask(queries.find_file, conversation, name, sha256)

    async def history(self, conversation: str) -> History:
        return await self._ask(queries.history, conversation)

    async def unfinished(self, conversation: str | None = None) -> list[tuple[str, str]]:
        """(conversation, cell) of cells that have no result and wait for no approval."""
        return await self._ask(queries.unfinished, conversation)

    async def half_made(self) -> list[str]:
        """Open forks and replays for which `made_whole` has not been called."""
        return await self._ask(queries.half_made)

    async def made_whole(self, conversation: str) -> None:
        change = partial(changes.made_whole, conversation=conversation)
        await asyncio.wrap_future(self._writer.submit(change))

    async def pending_approvals(self, tenant: str | None) -> list[PendingApproval]:
        """Of one tenant, or of all."""
        return await self._ask(queries.pending_approvals, tenant)

    async def count_waiting(self, conversation: str) -> int:
        """The cells that wait for an approver, in the whole tenant of this conversation."""
        return await self._ask(queries.count_waiting, conversation)

    async def spending(self, conversation: str, tenant: str, user: str | None) -> accounts.Spending:
        """What counts toward the quotas now."""
        today = chain.timestamp()[:10]
        return await self._ask(accounts.spending, conversation, tenant, user, today)

    async def usage(
        self,
        by: Sequence[accounts.Grouping],
        *,
        tenant: str | None = None,
        user: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> list[accounts.UsageRow]:
        asked = (by, tenant, user, since, until)
        return await self._ask(accounts.report, *asked, pool=self._long)

    async def conversation(self, conversation: str) -> ConversationInfo | None:
        return await self._ask(listing.conversation, conversation)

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
        search: str | None = None,
        application: str | None = None,
        profiles: Sequence[str] | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> ConversationPage:
        """Those created from `since` and before `until`. `model` also matches a cell's model.

        Each field of `metadata` must equal the conversation's field of that name. Each word of
        `search` must occur in its id, caller, model, user, key, metadata or a file's name.
        """
        filters = listing.Filters(
            since,
            until,
            model,
            status,
            sha256,
            caller,
            user,
            key,
            metadata or {},
            search or "",
            application,
            profiles,
        )
        return await self._ask(listing.conversations, tenant, filters, limit, cursor)

    async def open_with_key(
        self, tenant: str, application: str, user: str | None, key: str
    ) -> str | None:
        """The id of the open conversation that has all four. There is at most one."""
        return await self._ask(queries.open_with_key, tenant, application, user, key)

    async def notebook(self, conversation: str) -> bytes:
        return b"".join([chunk async for chunk in self.notebook_chunks(conversation)])

    async def notebook_chunks(self, conversation: str) -> AsyncIterator[bytes]:
        """The chain is checked before the first chunk. No thread waits for a slow reader."""
        export = await self._ask(self._exporter.export, conversation, pool=self._exports)
        while chunk := await self._run(self._exports, partial(_next_chunk, export.chunks)):
            yield chunk

    async def bundle(self, conversation: str) -> Path:
        """A temporary zip of the notebook and its files. The caller deletes it."""
        making = asyncio.ensure_future(
            self._run(self._bundling, partial(self._bundle, conversation))
        )
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            making.add_done_callback(self._discard_bundle)
            raise

    def _bundle(self, conversation: str) -> Path:
        with self._readers.snapshot() as database:
            chunks = self._exporter.export(database, conversation).chunks
            named = queries.exportable_files(database, conversation)
        files = {sha256: self.blobs.blocks(sha256, what) for sha256, what in named.items()}
        try:
            return bundle.write(self._bundles, chunks, files)
        except NotFound as missing:
            if missing.code != "file_not_found":
                raise
            raise Unavailable("storage_failed", missing.message) from None

    def _discard_bundle(self, making: asyncio.Future[Path]) -> None:
        if not making.cancelled() and making.exception() is None:
            making.get_loop().run_in_executor(None, making.result().unlink, True)

    async def log_read(self, conversation: str, caller: str, what: str) -> None:
        change = partial(changes.log_read, conversation=conversation, caller=caller, what=what)
        await asyncio.wrap_future(self._writer.submit(change, vital=True))

    async def reads(self, conversation: str) -> list[Read]:
        """The log of reads, oldest first. It outlives a purge."""
        return await self._ask(queries.reads, conversation)

    async def purge(self, conversation: str) -> None:
        """Delete an ended conversation, with the files that nothing else uses."""
        await self._run(self._deletions, partial(self._deleter.purge, conversation))

    async def expire(self, days: float) -> list[str]:
        """Purge what ended more than `days` ago, or is as old and cannot end. Gives the ids."""
        return await self._run(self._deletions, partial(self._deleter.expire, _ago(days)))

    async def due_before(self, moment: datetime) -> list[str]:
        """Open conversations whose deadline is before `moment`."""
        return await self._ask(queries.due_before, chain.timestamp(moment))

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
            raise closed()
        try:
            return await asyncio.wrap_future(pool.submit(work))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full() from error
            raise Unavailable("storage_failed", f"The data folder failed: {error}.") from error


def _next_chunk(chunks: Iterator[bytes]) -> bytes:
    return next(chunks, b"")


def _is_vital(event: Event) -> bool:
    """Whether the event may use the reserve: it is needed to export and purge on a full disk."""
    if isinstance(event, CellFinished):
        return event.stopped == "gateway"  # only a start gives this result, and it tries once
    expired = isinstance(event, ApprovalDecided) and event.decision == "expired"
    return expired or isinstance(event, ConversationEnded | ArtifactDownloaded)


def _ago(days: float) -> str:
    try:
        return chain.timestamp(datetime.now(UTC) - timedelta(days=days))
    except OverflowError:
        return chain.timestamp(datetime.min)
