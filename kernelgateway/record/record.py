"""A gateway's one way to the record: every conversation's events, files and notebook.

Nothing outside this package sees a table or a connection. Stored files are behind `Record.blobs`.
"""

import asyncio
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec

from kernelgateway.background import Chore
from kernelgateway.errors import Conflict, Invalid, NotFound, OutcomeUnknown, Unavailable
from kernelgateway.events import (
    ApprovalDecided,
    ArtifactDownloaded,
    CellFinished,
    ConversationEnded,
    Event,
)
from kernelgateway.evidence import bundle, chain
from kernelgateway.evidence.chain import Entry, Link
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files import data_folder
from kernelgateway.files.blobs import Blobs, in_thread
from kernelgateway.record import accounts, answers, changes, export, listing, queries
from kernelgateway.record.database import CommitInDoubt, Connection, closed
from kernelgateway.record.deletion import Deleter
from kernelgateway.record.folder import reserve
from kernelgateway.record.folder.folder_store import FolderStore
from kernelgateway.record.folder.lock import locked
from kernelgateway.record.notebook_files import NotebookFiles
from kernelgateway.record.parts import Parts
from kernelgateway.record.shared.leases import Leases
from kernelgateway.record.store import OwnStore, Store, T
from kernelgateway.reply_models import ConversationInfo, ConversationPage
from kernelgateway.settings.replicas import Replicas

P = ParamSpec("P")
_UPKEEP_SECONDS = 1.0


def _asks_own_store(
    question: Callable[Concatenate[Connection, P], T],
) -> Callable[Concatenate["Record", P], Coroutine[Any, Any, T]]:
    """Makes a query a method of `Record`, with the query's other parameters."""

    async def method(record: "Record", /, *about: P.args, **named: P.kwargs) -> T:
        return await record._run(
            record._short, record._store.ask, partial(question, **named), *about
        )

    return method


def _asks_its_store(
    question: Callable[Concatenate[Connection, str, P], T],
) -> Callable[Concatenate["Record", str, P], Coroutine[Any, Any, T]]:
    """The same for a query about one conversation, which may be in another part of the record."""

    async def method(record: "Record", id: str, /, *about: P.args, **named: P.kwargs) -> T:
        ask = partial(question, **named)
        return await record._in_its_store(record._short, id, lambda s: s.ask(ask, id, *about))

    return method


class Record:
    """One gateway at a time owns a folder. Making a Record blocks; no method of it does.

    For an unknown conversation, a method gives None or an empty list if it can, and otherwise
    raises NotFound. What reads or purges a conversation also finds it in the data folder's other
    stores: see `parts.py`.
    """

    cell = _asks_its_store(queries.cell)
    conversation = _asks_its_store(listing.conversation)
    find_file = _asks_its_store(queries.find_file)
    reads = _asks_its_store(queries.reads)

    cell_for_key = _asks_own_store(queries.cell_for_key)
    count_waiting = _asks_own_store(queries.count_waiting)
    due_before = _asks_own_store(queries.due_before)
    incomplete_forks = _asks_own_store(queries.incomplete_forks)
    open_with_key = _asks_own_store(queries.open_with_key)
    pending_approvals = _asks_own_store(queries.pending_approvals)
    spending = _asks_own_store(accounts.spending)
    unfinished = _asks_own_store(queries.unfinished)

    def __init__(
        self, data_dir: Path, signing_key: Path | None = None, replicas: Replicas | None = None
    ) -> None:
        self._closing: asyncio.Future[None] | None = None
        # Set if several gateways share the record.
        self.leases: Leases | None = None
        try:
            with ExitStack() as opened:
                data_folder.take(data_dir)
                opened.enter_context(locked(data_dir))
                shutil.rmtree(data_dir / "bundles", ignore_errors=True)  # format 2 left some there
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
        self._store, keys = store, store.keys
        self.owner, self.public_key_pem = store.owner, keys.public_pem
        self.blobs: Blobs = store.blobs
        self.encrypt, self.decrypt = keys.encrypt, keys.decrypt
        self._appender = changes.Appender(keys, store.owner if self.leases else "")
        self._parts, self._deleter = Parts(store, signing_key), Deleter(store)
        self._notebook_files = NotebookFiles(store)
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
        opened.callback(upkeep.attempt()(self._deleter.finish))
        opened.callback(upkeep.repeat_in_thread(self._upkeep, _UPKEEP_SECONDS, store.stopping).join)
        opened.callback(store.stopping.set)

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
        if self._store.folder and events and all(isinstance(e, ArtifactDownloaded) for e in events):
            store = await self._run(self._short, self._parts.with_conversation, conversation)
            if store is not self._store:
                await self._run(self._short_writes, _append_as_visitor, store, conversation, events)
                return
        if self._closing:
            raise closed()
        if not events:
            return

        def change(database: Connection) -> int:
            self._store.before_append(database, conversation, events, lease)
            return self._appender.append(database, conversation, events)

        def committed(appended: Future[int]) -> None:
            if appended.exception() is None:
                self._store.blobs.note_recorded(conversation, _hashes_in(events))
                self._notebook_files.changed(conversation, appended.result())

        vital = any(map(_is_vital, events))
        appended = self._store.submit(change, vital=vital, about=conversation)
        appended.add_done_callback(committed)
        try:
            await asyncio.shield(asyncio.wrap_future(appended))
        except CommitInDoubt as error:
            raise OutcomeUnknown("The database fell silent during a commit.") from error
        if not self._closing and any(isinstance(event, ConversationEnded) for event in events):
            await self._run(self._endings, self._notebook_files.save, conversation)

    def release_files(self, conversation: str, unwritten: Sequence[Event] = ()) -> None:
        """End the conversation's holds, except on files that these events name. See `holds.py`."""
        self._store.blobs.holds.end(conversation, _hashes_in(unwritten))

    async def entries(self, conversation: str, *types: Any) -> list[Entry]:
        """The entries of these event classes. With no class: all, checked against the head."""
        if types:
            names = [kind.model_fields["type"].default for kind in types]
            return await _asks_its_store(queries.of_types)(self, conversation, names)
        return await self._map_links(conversation, Entry.of)

    async def entries_without_bulk(self, conversation: str) -> list[Entry]:
        """All entries, checked against the head, with their code, outputs and replies emptied."""
        return await self._map_links(conversation, lambda link: Entry.of(export.without_bulk(link)))

    async def visit_events(
        self, conversation: str, visit: Callable[[dict[str, Any]], None]
    ) -> None:
        """Calls `visit` in a thread with each event as JSON, and checks them against the head."""
        await self._map_links(conversation, lambda link: visit(link["event"]))

    async def history(self, conversation: str) -> answers.History:
        def read(store: Store) -> answers.History:
            history = store.ask(queries.history, conversation)
            return replace(history, is_elsewhere=store is not self._store)

        return await self._in_its_store(self._short, conversation, read)

    async def mark_fork_complete(self, conversation: str) -> None:
        change = changes.mark_fork_complete
        await self._run(self._short_writes, self._store.write, change, conversation)

    async def usage(self, by: Sequence[answers.Grouping], **filters: Any) -> list[answers.UsageRow]:
        """Takes the filters of `accounts.report`."""

        def report() -> list[answers.UsageRow]:
            ask = partial(accounts.report, by=by, **filters)
            return accounts.summed((row for p in self._parts.listed() for row in p.ask(ask)), by)

        return await self._run(self._long, report)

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
                _, forks = listing.of_a_user(parts, tenant, wanted.user, wanted.application)
                wanted = replace(wanted, forks=forks)
            else:
                # An application's own list is of those that it can work in.
                parts = [self._store] if wanted.application else self._parts.listed()
            asked = (listing.conversations, tenant, wanted, limit, cursor)
            return listing.page((info for part in parts for info in part.ask(*asked)), limit)

        return await self._run(self._long if with_forks else self._short, find)

    async def notebook(self, conversation: str) -> bytes:
        return b"".join([chunk async for chunk in self.notebook_chunks(conversation)])

    async def notebook_chunks(self, conversation: str) -> AsyncIterator[bytes]:
        """The chain is checked before the first chunk. No thread waits for a slow reader."""
        make = partial(export.export, conversation=conversation)
        made = await self._in_its_store(self._exports, conversation, make)
        while chunk := await self._run(self._exports, next, made.chunks, b""):
            yield chunk

    async def write_bundle(self, conversation: str, target: IO[bytes]) -> None:
        """A zip of the notebook and its files. After a cancellation, closing `target` stops it."""

        def write(store: Store) -> None:
            made = export.export(store, conversation)
            files = {sha256: self.blobs.blocks(sha256, what) for sha256, what in made.files.items()}
            try:
                bundle.write(target, made.chunks, files)
            except NotFound as missing:
                if missing.code != "file_not_found":
                    raise
                raise Unavailable("storage_failed", missing.message) from None

        await self._in_its_store(self._bundling, conversation, write)

    async def log_read(self, conversation: str, caller: str, what: str) -> None:
        def log(store: Store) -> None:
            store.write(changes.log_read, conversation, caller, what)

        await self._in_its_store(self._short_writes, conversation, log)

    async def purge(self, conversation: str) -> None:
        """Delete a conversation, with the files that nothing else uses. End an own one first."""

        def purge(store: Store) -> None:
            if store is self._store and store.ask(self._deleter.can_end, conversation):
                message = f"End the conversation {conversation} before you purge it."
                raise Conflict("conversation_open", message)
            (self._deleter if store is self._store else Deleter(store)).purge(conversation)

        await self._in_its_store(self._deletions, conversation, purge)

    async def purged_among(self, conversations: Sequence[str]) -> list[str]:
        """Of this gateway's conversations, those that a command or another gateway has purged."""
        if not self._store.folder:
            return []
        return await self._run(self._short, self._store.ask, queries.missing_among, conversations)

    async def expire(self, days: float) -> list[str]:
        """Purge what ended more than `days` ago, or is as old and cannot end. Gives the ids.

        An embedded gateway's open conversation goes when it would have, had it been ended here
        after `days` without an event.
        """

        def expire() -> list[str]:
            expired = self._deleter.expire(_ago(days))
            for store in self._parts.embedded():
                with Chore(f"apply retention to {store.folder}").attempt():
                    expired += Deleter(store).expire(_ago(days), idle_before=_ago(2 * days))
            return expired

        return await self._run(self._deletions, expire)

    async def idle_since(self, days: float) -> list[str]:
        """Open conversations that have had no event for `days`."""
        return await self._run(self._short, self._store.ask, queries.idle_before, _ago(days))

    async def _map_links(self, conversation: str, work: Callable[[Link], T]) -> list[T]:
        return await self._in_its_store(
            self._long, conversation, lambda store: export.map_links(store, conversation, work)
        )

    async def _in_its_store(
        self, pool: ThreadPoolExecutor, conversation: str, work: Callable[[Store], T]
    ) -> T:
        return await self._run(pool, lambda: work(self._parts.with_conversation(conversation)))

    async def _run(self, pool: ThreadPoolExecutor, work: Callable[..., T], *arguments: object) -> T:
        if self._closing:
            raise closed()
        return await in_thread(pool, work, *arguments)


def _append_as_visitor(store: Store, conversation: str, events: Sequence[Event]) -> None:
    store.write(changes.Appender(store.keys).append, conversation, events)


def _hashes_in(events: Sequence[Event]) -> set[str]:
    return {file.sha256 for event in events for file in files_of(event)}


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
