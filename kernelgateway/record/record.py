"""A gateway's one way to the record: every conversation's events, files and notebook.

Nothing outside this package sees a table or a connection. Stored files are behind `Record.blobs`.
"""

import asyncio
import errno
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from kernelgateway.background import Chore
from kernelgateway.errors import Conflict, Invalid, NotFound, OutcomeUnknown, Unavailable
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
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files import data_folder
from kernelgateway.files.blobs import Blobs, disk_full
from kernelgateway.record import accounts, answers, changes, listing, queries
from kernelgateway.record.database import CommitInDoubt, Connection, closed
from kernelgateway.record.folder import reserve
from kernelgateway.record.folder.folder_store import FolderStore
from kernelgateway.record.folder.lock import locked
from kernelgateway.record.notebook_files import NotebookFiles
from kernelgateway.record.parts import Part, Parts
from kernelgateway.record.shared.leases import Leases
from kernelgateway.record.store import OwnStore
from kernelgateway.reply_models import ConversationInfo, ConversationPage, PendingApproval
from kernelgateway.settings.replicas import Replicas

T = TypeVar("T")
_UPKEEP_SECONDS = 1.0


class Record:
    """One gateway at a time owns a folder. Making a Record blocks; no method of it does.

    For an unknown conversation, a method gives None or an empty list if it can, and otherwise
    raises NotFound. What reads or purges a conversation also finds it in the data folder's other
    stores: see `parts.py`.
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
                opened.enter_context(locked(data_dir))
                store = self._open_store(data_dir, signing_key, replicas, opened)
                self._open(store, signing_key or data_dir / "signing-key.pem", opened)
                self._opened = opened.pop_all()
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full" if reserve.is_full(data_dir) else error
            raise data_folder.unusable(data_dir, cause) from error

    def _open_store(
        self, data_dir: Path, signing_key: Path | None, replicas: Replicas | None, opened: ExitStack
    ) -> OwnStore:
        if replicas is None:
            return FolderStore(data_dir, signing_key, opened)
        from kernelgateway.record.shared.shared_store import SharedStore

        assert signing_key
        store = SharedStore(data_dir, signing_key, replicas, opened)
        self.leases = store.leases
        return store

    def _open(self, store: OwnStore, signing_key: Path, opened: ExitStack) -> None:
        self._bundles.mkdir(mode=0o700, exist_ok=True)
        for abandoned in self._bundles.iterdir():
            abandoned.unlink()
        self._store, self._writer, keys = store, store.writer, store.keys
        self.owner, self.public_key_pem = store.owner, keys.public_pem
        self.blobs: Blobs = store.blobs
        self.encrypt, self.decrypt = keys.encrypt, keys.decrypt
        self._appender = changes.Appender(keys, store.owner if self.leases else "")
        self._stopping = threading.Event()
        self._parts = Parts(store, signing_key, self._stopping)
        self._own = self._parts.own
        self._notebook_files = NotebookFiles(store, self._own.exporter)
        opened.callback(self._notebook_files.close)
        upkeep = Chore("look after the record's store")
        with upkeep.attempt():
            self._upkeep()

        # Separate pools, so that a cell's look-ups, an ending and a purge never wait behind
        # exports.
        self._short = opened.enter_context(ThreadPoolExecutor(4, "record-short"))
        self._short_writes = opened.enter_context(ThreadPoolExecutor(4, "record-short-write"))
        self._long = opened.enter_context(ThreadPoolExecutor(2, "record-long"))
        # One thread, since each would keep memory for several copies of the largest event.
        self._exports = opened.enter_context(ThreadPoolExecutor(1, "record-export"))
        self._bundling = opened.enter_context(ThreadPoolExecutor(2, "record-bundle"))
        self._endings = opened.enter_context(ThreadPoolExecutor(8, "record-ending"))
        self._deletions = opened.enter_context(ThreadPoolExecutor(2, "record-deletion"))
        # For the holds that end in the last second.
        opened.callback(upkeep.attempt()(self._own.deleter.finish))
        opened.callback(upkeep.repeat_in_thread(self._upkeep, _UPKEEP_SECONDS, self._stopping).join)
        opened.callback(self._stopping.set)

    def _upkeep(self) -> None:
        try:
            self._own.deleter.finish()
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
        if self._store.folder and all(isinstance(event, ArtifactDownloaded) for event in events):
            part = await self._run(
                self._short, partial(self._parts.with_conversation, conversation)
            )
            if part is not self._own:
                await self._run(self._short_writes, partial(part.append, conversation, events))
                return

        def change(database: Connection) -> int:
            self._store.before_append(database, conversation, events, lease)
            return self._appender.append(database, conversation, events)

        def committed(appended: Future[int]) -> None:
            if appended.exception() is None:
                self._store.blobs.note_recorded(conversation, _hashes_in(events))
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

    def release_files(self, conversation: str, unwritten: Sequence[Event] = ()) -> None:
        """End the conversation's holds, except on files that these events name. See `holds.py`."""
        self._store.blobs.holds.end(conversation, _hashes_in(unwritten))

    async def entries(self, conversation: str, *types: Any) -> list[Entry]:
        """The entries of these event classes. With no class: all, checked against the head."""
        if types:
            names = [kind.model_fields["type"].default for kind in types]
            return await self._ask_about(conversation, queries.of_types, names)
        return await self._in_part(conversation, partial(_entries, bulk=True), self._long)

    async def entries_without_bulk(self, conversation: str) -> list[Entry]:
        """All entries, checked against the head, with their code, outputs and replies emptied."""
        return await self._in_part(conversation, partial(_entries, bulk=False), self._long)

    async def visit_events(
        self, conversation: str, visit: Callable[[dict[str, Any]], None]
    ) -> None:
        """Calls `visit` in a thread with each event as JSON, and checks them against the head."""
        await self._in_part(conversation, partial(_visit, visit=visit), self._long)

    async def cell(self, conversation: str, cell_id: str) -> list[Entry]:
        return await self._ask_about(conversation, queries.cell, cell_id)

    async def cell_for_key(self, conversation: str, idempotency_key: str) -> str | None:
        return await self._ask(queries.cell_for_key, conversation, idempotency_key)

    async def find_file(self, conversation: str, name: str, sha256: str) -> StoredFile | None:
        """Any recorded version of an artifact, also one that was replaced or deleted."""
        return await self._ask_about(conversation, queries.find_file, name, sha256)

    async def history(self, conversation: str) -> answers.History:
        def read(part: Part, conversation: str) -> answers.History:
            history = part.ask(queries.history, conversation)
            return replace(history, is_elsewhere=part is not self._own)

        return await self._in_part(conversation, read, self._short)

    async def unfinished(self, conversation: str | None = None) -> list[tuple[str, str]]:
        """(conversation, cell) of cells that have no result and wait for no approval."""
        return await self._ask(queries.unfinished, conversation)

    async def incomplete_forks(self) -> list[str]:
        """Open forks and replays for which `mark_fork_complete` has not been called."""
        return await self._ask(queries.incomplete_forks)

    async def mark_fork_complete(self, conversation: str) -> None:
        change = partial(changes.mark_fork_complete, conversation=conversation)
        await asyncio.wrap_future(self._writer.submit(change))

    async def pending_approvals(self, tenant: str | None) -> list[PendingApproval]:
        """Of one tenant, or of all."""
        return await self._ask(queries.pending_approvals, tenant)

    async def count_waiting(self, conversation: str) -> int:
        """The cells that wait for an approver, in the whole tenant of this conversation."""
        return await self._ask(queries.count_waiting, conversation)

    async def spending(self, conversation: str, tenant: str, user: str | None) -> answers.Spending:
        """What counts toward the quotas now."""
        today = chain.timestamp()[:10]
        return await self._ask(accounts.spending, conversation, tenant, user, today)

    async def usage(
        self,
        by: Sequence[answers.Grouping],
        *,
        tenant: str | None = None,
        user: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> list[answers.UsageRow]:
        def report() -> list[answers.UsageRow]:
            asked = (accounts.report, by, tenant, user, since, until)
            return accounts.summed((row for p in self._parts.listed() for row in p.ask(*asked)), by)

        return await self._run(self._long, report)

    async def conversation(self, conversation: str) -> ConversationInfo | None:
        return await self._ask_about(conversation, listing.conversation)

    async def conversations(
        self,
        tenant: str,
        *,
        limit: int = 100,
        cursor: str | None = None,
        with_forks: bool = False,
        **filters: Any,
    ) -> ConversationPage[ConversationInfo]:
        """Takes the fields of `listing.Filters`. `with_forks` adds the forks of a user's."""

        def find() -> ConversationPage[ConversationInfo]:
            wanted = listing.Filters(**filters)
            if with_forks:
                if wanted.user is None:
                    raise Invalid("invalid_request", "`with_forks` needs a `user`.")
                parts = self._parts.all()
                descent = listing.Descent(tenant, wanted.user, wanted.application)
                for part in parts:
                    part.ask(descent.read)
                wanted = replace(wanted, forks=descent.forks())
            else:
                # An application's own list is of those that it can work in.
                parts = [self._own] if wanted.application else self._parts.listed()
            asked = (listing.conversations, tenant, wanted, limit, cursor)
            return listing.page((info for part in parts for info in part.ask(*asked)), limit)

        return await self._run(self._long if with_forks else self._short, find)

    async def open_with_key(
        self, tenant: str, application: str, user: str | None, key: str
    ) -> str | None:
        """The id of the open conversation that has all four. There is at most one."""
        return await self._ask(queries.open_with_key, tenant, application, user, key)

    async def notebook(self, conversation: str) -> bytes:
        return b"".join([chunk async for chunk in self.notebook_chunks(conversation)])

    async def notebook_chunks(self, conversation: str) -> AsyncIterator[bytes]:
        """The chain is checked before the first chunk. No thread waits for a slow reader."""
        export = await self._in_part(
            conversation, lambda part, id: part.ask(part.exporter.export, id), self._exports
        )
        while chunk := await self._run(self._exports, partial(_next_chunk, export.chunks)):
            yield chunk

    async def bundle(self, conversation: str) -> Path:
        """A temporary zip of the notebook and its files. The caller deletes it."""
        making = asyncio.ensure_future(self._in_part(conversation, self._bundle, self._bundling))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            making.add_done_callback(self._discard_bundle)
            raise

    def _bundle(self, part: Part, conversation: str) -> Path:
        with part.store.readers.snapshot() as database:
            chunks = part.exporter.export(database, conversation).chunks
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
        log_read = partial(Part.log_read, caller=caller, what=what)
        await self._in_part(conversation, log_read, self._short_writes)

    async def reads(self, conversation: str) -> list[answers.Read]:
        """The log of reads, oldest first. It outlives a purge."""
        return await self._ask_about(conversation, queries.reads)

    async def purge(self, conversation: str) -> None:
        """Delete a conversation, with the files that nothing else uses. End an own one first."""

        def purge(part: Part, conversation: str) -> None:
            if part is self._own and part.ask(part.deleter.can_end, conversation):
                message = f"End the conversation {conversation} before you purge it."
                raise Conflict("conversation_open", message)
            part.deleter.purge(conversation)

        await self._in_part(conversation, purge, self._deletions)

    async def purged_among(self, conversations: Sequence[str]) -> list[str]:
        """Of this gateway's conversations, those that a command or another gateway has purged."""
        return await self._ask(queries.missing_among, conversations) if self._store.folder else []

    async def expire(self, days: float) -> list[str]:
        """Purge what ended more than `days` ago, or is as old and cannot end. Gives the ids.

        An embedded gateway's open conversation goes when it would have, had it been ended here
        after `days` without an event.
        """

        def expire() -> list[str]:
            expired = self._own.deleter.expire(_ago(days))
            for part in self._parts.embedded():
                with Chore(f"apply retention to {part.store.folder}").attempt():
                    expired += part.deleter.expire(_ago(days), idle_before=_ago(2 * days))
            return expired

        return await self._run(self._deletions, expire)

    async def due_before(self, moment: datetime) -> list[str]:
        """Open conversations whose deadline is before `moment`."""
        return await self._ask(queries.due_before, chain.timestamp(moment))

    async def idle_since(self, days: float) -> list[str]:
        """Open conversations that have had no event for `days`."""
        return await self._ask(queries.idle_before, _ago(days))

    async def _ask(self, question: Callable[..., T], *about: object) -> T:
        """Asks the gateway's own store."""
        return await self._run(self._short, partial(self._own.ask, question, *about))

    async def _ask_about(self, conversation: str, question: Callable[..., T], *more: object) -> T:
        """Asks the store that has the conversation."""
        return await self._in_part(
            conversation, lambda part, id: part.ask(question, id, *more), self._short
        )

    async def _in_part(
        self, conversation: str, work: Callable[[Part, str], T], pool: ThreadPoolExecutor
    ) -> T:
        find = self._parts.with_conversation
        return await self._run(pool, lambda: work(find(conversation), conversation))

    async def _run(self, pool: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        if self._closing:
            raise closed()
        try:
            return await asyncio.wrap_future(pool.submit(work))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full() from error
            raise Unavailable("storage_failed", f"The data folder failed: {error}.") from error


def _entries(part: Part, conversation: str, bulk: bool) -> list[Entry]:
    return part.ask(part.exporter.entries, conversation, bulk)


def _visit(part: Part, conversation: str, visit: Callable[[dict[str, Any]], None]) -> None:
    part.ask(part.exporter.visit, conversation, visit)


def _hashes_in(events: Sequence[Event]) -> set[str]:
    return {file.sha256 for event in events for file in files_of(event)}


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
