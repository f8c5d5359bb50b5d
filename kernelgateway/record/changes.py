"""All that changes the record's tables. Each change runs in the writer's transaction."""

import re
from collections.abc import Mapping, Sequence

from kernelgateway import events
from kernelgateway.errors import Conflict, Invalid, NotFound, Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence import canonical, chain
from kernelgateway.evidence.chain import Head, Seal
from kernelgateway.evidence.keys import Keys
from kernelgateway.evidence.notebook import Part
from kernelgateway.evidence.recorded_files import Kind, deleted_by, files_of, outdates_saved_state
from kernelgateway.record import accounts, schema
from kernelgateway.record.answers import KEY_IN_USE
from kernelgateway.record.database import IF_NEW, Connection, Row, insert, value

_EVENTS_IN_ONE_STEP = 200
_BYTES_IN_ONE_STEP = 1 << 20
_REMEMBERED_SEALS = 4096
# An id names a file, and a cell's id is also its id in the notebook.
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def missing(conversation: str) -> NotFound:
    return NotFound("no_such_conversation", f"There is no conversation {conversation!r}.")


def altered(conversation: str, how: str) -> Unavailable:
    return Unavailable(
        "record_altered", f"The record of {conversation} was altered or is damaged: {how}."
    )


def seal_of(row: Row) -> Seal:
    """`check` also reads databases that have not been migrated, and so have no `format`."""
    head = Head(
        row["conversation"],
        row["length"],
        row["hash"],
        bool(row["ended"]),
        dict(row).get("format", 1),
    )
    return Seal(head, row["key"], row["signature"])


class Appender:
    """Extends chains. It signs each new head, and extends none that it did not sign."""

    def __init__(self, keys: Keys, gateway: str = "") -> None:
        """`gateway` tells apart the gateways that write to one database."""
        self._keys = keys
        self._gateway = gateway
        # Seals that were made lately, each at the place of its conversation's hash. One that is
        # unchanged needs no check of its signature, which would cost more than signing.
        self._own_seals: list[Seal | None] = [None] * _REMEMBERED_SEALS

    def append(self, database: Connection, conversation: str, added: Sequence[Event]) -> int:
        """Append the events, and return the chain's new length."""
        place = hash(conversation) % _REMEMBERED_SEALS
        query = "SELECT * FROM heads WHERE conversation = ?"
        row = database.execute(query, (conversation,)).fetchone()
        if row:
            seal = seal_of(row)
            if seal != self._own_seals[place] and not self._keys.made(seal):
                raise altered(conversation, "its head is not one that this gateway signed")
            head, cells = seal.head, row["cells"]
        else:
            head, cells = Head(conversation, 0, chain.NO_HASH, False), 0
        time = chain.timestamp()
        tally = accounts.Tally(database, conversation, time[:10], self._gateway)
        for event in added:
            _check_order(head, event)
            head, size = _store(database, head, time, event)
            tally.count(event, size)
            _index(database, head, time, event)
            cells += isinstance(event, events.CellSubmitted)
        tally.save()
        seal = self._keys.seal(head)
        columns = {
            "length": head.length,
            "hash": head.hash,
            "ended": head.ended,
            "format": head.format,
            "key": seal.key,
            "signature": seal.signature,
            "updated": time,
            "cells": cells,
            "had_variables": False,  # only version 1 of the tables used it
        }
        _put(database, "heads", conversation, columns)
        database.execute(f"INSERT INTO stale_notebooks VALUES (?) {IF_NEW}", (conversation,))
        self._own_seals[place] = seal
        return head.length


def _put(
    database: Connection, table: str, conversation: str, columns: Mapping[str, object]
) -> None:
    """Make or replace a conversation's one row in that table."""
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns)
    conflict = f"ON CONFLICT (conversation) DO UPDATE SET {changes}"
    insert(database, table, {"conversation": conversation, **columns}, conflict)


def _check_order(head: Head, event: Event) -> None:
    if isinstance(event, events.ConversationStarted):
        if head.length:
            raise Conflict("conversation_exists", f"{head.conversation} has started already.")
        _check_id(head.conversation)
    elif not head.length:
        raise missing(head.conversation)
    elif head.ended and not isinstance(event, events.ArtifactDownloaded):
        raise Conflict("conversation_ended", f"The conversation {head.conversation} has ended.")


def _check_id(name: str) -> None:
    if not _ID.fullmatch(name):
        raise Invalid("bad_id", f"An id has 1 to 64 letters, digits, _ or -; {name!r} does not.")


def _store(database: Connection, head: Head, time: str, event: Event) -> tuple[Head, int]:
    """Gives the new head, and the bytes that the event takes."""
    seq = head.length + 1
    try:
        plain = event.model_dump()
        body = chain.body(head.conversation, seq, time, head.hash, plain)
    except ValueError as error:
        raise Invalid("not_recordable", f"Cannot record this {event.type}: {error}") from None
    database.execute(
        "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
        (head.conversation, seq, event.type, plain.get("cell"), body),
    )
    ended = head.ended or isinstance(event, events.ConversationEnded)
    return Head(head.conversation, seq, chain.digest(body), ended), len(body)


def _index(database: Connection, head: Head, time: str, event: Event) -> None:
    conversation = head.conversation

    def run(statement: str, *values: object) -> None:
        database.execute(statement, (conversation, *values))

    def facet(kind: str, name: str | None) -> None:
        if name is not None:
            run(f"INSERT INTO facets VALUES (?, ?, ?) {IF_NEW}", kind, name)

    def retire(kind: str, name: str) -> None:
        run(
            "UPDATE files INDEXED BY files_current SET current = FALSE"
            " WHERE conversation = ? AND kind = ? AND name = ? AND current",
            kind,
            name,
        )

    for name in deleted_by(event):
        retire("artifact", name)
    if outdates_saved_state(event):
        forget_files(database, conversation, "state")
    for file in files_of(event):
        retire(file.kind, file.name)
        details = file.details.model_dump_json() if file.details else None
        version = (file.kind, file.name, file.sha256)
        # A new row, since files are listed in the order of their rows.
        run(
            "DELETE FROM files WHERE conversation = ? AND kind = ? AND name = ? AND sha256 = ?",
            *version,
        )
        values = (*version, bool(details), file.withheld, details)
        run("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", *values)

    match event:
        case events.CellSubmitted():
            _check_id(event.cell)
            opened = (event.cell, head.length, event.model)
            run(f"INSERT INTO open_cells VALUES (?, ?, ?, FALSE, ?) {IF_NEW}", *opened)
            facet("model", event.model)
            if (key := event.idempotency_key) is not None:
                run(f"INSERT INTO idempotency_keys VALUES (?, ?, ?) {IF_NEW}", key, event.cell)
        case events.CellFinished():
            run("DELETE FROM open_cells WHERE conversation = ? AND cell = ?", event.cell)
            facet("status", event.status)
        case events.ApprovalRequested() | events.ApprovalDecided():
            waiting = isinstance(event, events.ApprovalRequested)
            change = "UPDATE open_cells SET waiting = ?3 WHERE conversation = ?1 AND cell = ?2"
            run(change, event.cell, waiting)
            facet("status", "pending_approval")
        case events.ConversationStarted():
            columns: dict[str, object] = {
                "id": conversation,
                "tenant": event.tenant,
                "application": event.application,
                "caller": event.caller,
                "profile": event.profile,
                "model": event.model,
                "chat_key": event.key,
                "claimed_user": event.user,
                "created": time,
                "metadata": canonical.dumps(event.metadata),
            }
            if not insert(database, "conversations", columns):
                raise Conflict(KEY_IN_USE, "An open conversation has this key already.")
            if event.parent:
                run("INSERT INTO half_made VALUES (?)")
                facet("parent_user", _user_behind(database, event.parent.conversation))
            facet("model", event.model)
        case events.DeadlineSet():
            run("UPDATE conversations SET deadline = ?2 WHERE id = ?1", event.deadline)
        case events.ConversationEnded():
            run("UPDATE conversations SET ended = ?2 WHERE id = ?1", time)
            run("DELETE FROM open_cells WHERE conversation = ?")
            mark_fork_complete(database, conversation)


def _user_behind(database: Connection, conversation: str) -> str | None:
    """Whose data it holds, as "APPLICATION USER". A fork keeps this when its parent is purged."""
    query = (
        "SELECT coalesce("
        " (SELECT value FROM facets WHERE conversation = id AND kind = 'parent_user'),"
        " application || ' ' || claimed_user) FROM conversations WHERE id = ?"
    )
    return value(database, query, conversation)


def mark_fork_complete(database: Connection, conversation: str) -> None:
    database.execute("DELETE FROM half_made WHERE conversation = ?", (conversation,))


def log_read(database: Connection, conversation: str, caller: str, what: str) -> None:
    values = (conversation, chain.timestamp(), caller, what)
    database.execute("INSERT INTO reads VALUES (?, ?, ?, ?)", values)


def notebook_saved(database: Connection, seal: Seal, outline: Sequence[Part]) -> None:
    conversation, length = seal.head.conversation, seal.head.length
    # An update, so that PostgreSQL keeps a purge out until the commit.
    query = "UPDATE heads SET length = length WHERE conversation = ? AND length = ?"
    if not database.execute(query, (conversation, length)).rowcount:
        return  # It has grown since, or was purged.
    database.execute("DELETE FROM stale_notebooks WHERE conversation = ?", (conversation,))
    if seal.head.outline is not None:
        parts = canonical.dumps([list(part) for part in outline])
        columns = {"length": length, "key": seal.key, "signature": seal.signature, "parts": parts}
        _put(database, "outlines", conversation, columns)


def delete(database: Connection, conversation: str) -> None:
    """The log of reads stays: it holds no content, and a purge must not hide who looked."""
    # The head first: in PostgreSQL, that waits for an append that is under way.
    database.execute("DELETE FROM heads WHERE conversation = ?", (conversation,))
    database.execute("DELETE FROM conversations WHERE id = ?", (conversation,))
    database.execute(f"INSERT INTO being_purged VALUES (?) {IF_NEW}", (conversation,))
    forget_files(database, conversation)
    accounts.forget(database, conversation, chain.timestamp()[:10])
    for table in schema.OF_A_CONVERSATION:
        database.execute(f"DELETE FROM {table} WHERE conversation = ?", (conversation,))


def forget_files(database: Connection, conversation: str, kind: Kind | None = None) -> None:
    """Drop its files of one kind, or all. Those that nothing else uses are deleted soon."""
    rows = "FROM files WHERE conversation = ?1 AND (kind = ?2 OR ?2 IS NULL)"
    values = (conversation, kind)
    database.execute(f"INSERT INTO files_to_delete (sha256) SELECT DISTINCT sha256 {rows}", values)
    database.execute(f"DELETE {rows}", values)


def files_deleted(database: Connection, rows: Sequence[int]) -> None:
    for row in rows:
        database.execute("DELETE FROM files_to_delete WHERE id = ?", (row,))


def delete_some_events(database: Connection, conversation: str) -> bool:
    """Delete a batch of events, and return whether more are left.

    A batch is small, because it holds up appends and may have to fit in the reserve.
    """
    query = "SELECT seq, length(body) FROM events WHERE conversation = ? ORDER BY seq LIMIT ?"
    rows = database.execute(query, (conversation, _EVENTS_IN_ONE_STEP)).fetchall()
    deleted = 0
    for seq, size in rows:
        deleted += size
        database.execute(
            "DELETE FROM events WHERE conversation = ? AND seq = ?", (conversation, seq)
        )
        if deleted > _BYTES_IN_ONE_STEP:
            return True
    if len(rows) == _EVENTS_IN_ONE_STEP:
        return True
    database.execute("DELETE FROM being_purged WHERE id = ?", (conversation,))
    return False


def forget_reads(database: Connection, before: str) -> None:
    database.execute(
        "DELETE FROM reads WHERE time < ?"
        " AND NOT EXISTS (SELECT 1 FROM conversations WHERE id = conversation)",
        (before,),
    )
