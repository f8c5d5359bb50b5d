"""Questions to the record. Each runs in a reading thread, on one snapshot."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kernelgateway.events import ConversationStarted, Environment, Event, InputAdded, StoredFile
from kernelgateway.evidence import canonical, chain
from kernelgateway.evidence.chain import Entry, Head, Link, Seal
from kernelgateway.evidence.keys import PublicKeys
from kernelgateway.evidence.notebook import Part
from kernelgateway.evidence.recorded_files import EXPORTED, described
from kernelgateway.record import changes
from kernelgateway.record.answers import History, Read
from kernelgateway.record.database import MANY_ROWS, Connection, Row, column, places, value
from kernelgateway.reply_models import PendingApproval

_OUTLINE = TypeAdapter(list[Part])
_WHOSE = {"user", "user_verified"}
# The types of event that bear on variables, each with its large fields, which are emptied.
_ABOUT_VARIABLES: dict[str, dict[str, Any]] = {
    "cell_submitted": {"code": "", "executed": None},
    "cell_started": {},
    "cell_finished": {"outputs": [], "cleared": [], "text": ""},
    "kernel_restarted": {},
    "recovery_finished": {},
    "save_finished": {},
    "restore_finished": {},
    "inspection_finished": {"reply": {}},
    "sandbox_ended": {},
}


def head(database: Connection, conversation: str) -> Row:
    query = "SELECT * FROM heads WHERE conversation = ?"
    if (row := database.execute(query, (conversation,)).fetchone()) is None:
        raise changes.missing(conversation)
    return row


def seal(database: Connection, conversation: str, keys: PublicKeys) -> Seal:
    found = changes.seal_of(head(database, conversation))
    if not keys.made(found):
        raise changes.altered(conversation, "its head is not one that this gateway signed")
    return found


def links(database: Connection, sealed: Seal) -> Iterator[Link]:
    """The whole chain. Read it to its end: only then is it checked against the seal."""
    conversation, previous = sealed.head.conversation, chain.NO_HASH
    query = "SELECT seq, CAST(body AS BLOB) FROM events WHERE conversation = ? ORDER BY seq"
    for seq, body in database.execute(f"{MANY_ROWS} {query}", (conversation,)):
        try:
            stored = canonical.loads(body)
            follows = stored["previous"] == previous
            link = _link(stored, chain.digest(body))
        except (ValueError, LookupError, TypeError):
            raise changes.altered(conversation, f"entry {seq} cannot be read") from None
        if not follows:
            raise changes.altered(conversation, f"entry {seq} does not follow the one before")
        previous = link["hash"]
        yield link
    if previous != sealed.head.hash:
        raise changes.altered(conversation, "its last entry is not the one that was signed")


def link(database: Connection, conversation: str, seq: int, hash: str) -> Link:
    """One entry again, after `links` has given its hash."""
    query = "SELECT CAST(body AS BLOB) FROM events WHERE conversation = ? AND seq = ?"
    if (body := value(database, query, conversation, seq)) is None:
        raise changes.missing(conversation)
    if chain.digest(body) != hash:
        raise changes.altered(conversation, f"entry {seq} changed while it was read")
    return _link(canonical.loads(body), hash)


def saved_outline(database: Connection, head: Head) -> tuple[list[Part], bytes, bytes] | None:
    """The outline that was last saved, with its key and signature, which the caller checks."""
    query = (
        "SELECT CAST(parts AS BLOB), key, signature FROM outlines"
        " WHERE conversation = ? AND length = ?"
    )
    for parts, key, signature in database.execute(query, (head.conversation, head.length)):
        with suppress(ValidationError):
            return _OUTLINE.validate_json(parts), key, signature
    return None


def _link(stored: dict[str, Any], hash: str) -> Link:
    return Link(seq=stored["seq"], time=stored["time"], hash=hash, event=stored["event"])


def _select(database: Connection, conversation: str, index: str, wanted: str) -> Iterator[Link]:
    query = (
        f"SELECT body FROM events INDEXED BY events_by_{index}"
        f" WHERE conversation = ? AND {index} = ? ORDER BY seq"
    )
    for (body,) in database.execute(query, (conversation, wanted)):
        yield _link(canonical.loads(body), chain.digest(body))


def of_types(database: Connection, conversation: str, types: Sequence[str]) -> list[Entry]:
    head(database, conversation)
    found = (link for name in set(types) for link in _select(database, conversation, "type", name))
    return sorted(map(Entry.of, found), key=lambda entry: entry.seq)


def _kernel_events(database: Connection, conversation: str) -> list[Event] | None:
    query = (
        "SELECT seq, body FROM events INDEXED BY events_by_type WHERE conversation = ? AND type = ?"
    )
    found = {}
    try:
        first = _before_the_last_save(database, conversation, query)
        for kind, bulk in _ABOUT_VARIABLES.items():
            later = f"{MANY_ROWS if bulk else ''}{query} AND seq >= ?"
            for seq, body in database.execute(later, (conversation, kind, first)):
                found[seq] = chain.parse_event(canonical.loads(body)["event"] | bulk)
    except (ValueError, LookupError, TypeError):
        return None  # an altered record must still open, to be reviewed or purged
    return [found[seq] for seq in sorted(found)]


def _before_the_last_save(database: Connection, conversation: str, of_a_type: str) -> int:
    newest_first = f"{MANY_ROWS} {of_a_type} ORDER BY seq DESC"
    with closing(database.execute(newest_first, (conversation, "save_finished"))) as saves:
        saved = next((seq for seq, body in saves if canonical.loads(body)["event"]["sha256"]), 0)
    # Cells are numbered as they are submitted, and one that waits for approval may have been
    # submitted before the save.
    [(submitted,)] = database.execute(
        "SELECT min(seq) FROM events INDEXED BY events_by_cell WHERE conversation = ?1 AND cell IN"
        " (SELECT cell FROM events INDEXED BY events_by_type"
        "  WHERE conversation = ?1 AND type = 'cell_started' AND seq >= ?2"
        "  UNION SELECT cell FROM open_cells WHERE conversation = ?1)",
        (conversation, saved),
    )
    return int(min(saved, submitted or saved))


def cell(database: Connection, conversation: str, cell_id: str) -> list[Entry]:
    return [Entry.of(link) for link in _select(database, conversation, "cell", cell_id)]


def cell_for_key(database: Connection, conversation: str, key: str) -> str | None:
    query = "SELECT cell FROM idempotency_keys WHERE conversation = ? AND key = ?"
    return value(database, query, conversation, key)


def find_file(database: Connection, conversation: str, name: str, sha256: str) -> StoredFile | None:
    """Any recorded version of an artifact, also one that was replaced or deleted."""
    query = (
        "SELECT description FROM files"
        " WHERE conversation = ? AND kind = 'artifact' AND name = ? AND sha256 = ?"
    )
    found = value(database, query, conversation, name, sha256)
    return StoredFile.model_validate_json(found) if found else None


def exportable_files(database: Connection, conversation: str) -> dict[str, str]:
    """Each file's description by its hash. Bytes withheld under any name are left out."""
    query = (
        "SELECT sha256, kind, name, withheld FROM files"
        f" WHERE conversation = ? AND kind IN ({places(EXPORTED)}) ORDER BY 1"
    )
    rows = database.execute(query, (conversation, *EXPORTED)).fetchall()
    withheld = {row["sha256"] for row in rows if row["withheld"]}
    return {
        sha256: described(kind, name) for sha256, kind, name, _ in rows if sha256 not in withheld
    }


def files_listed(database: Connection, conversation: str) -> set[str]:
    return set(column(database, "SELECT sha256 FROM files WHERE conversation = ?", conversation))


def files_to_delete(database: Connection) -> dict[int, str]:
    return dict(map(tuple, database.execute("SELECT id, sha256 FROM files_to_delete")))


def incomplete_forks(database: Connection) -> list[str]:
    """Open forks and replays for which `mark_fork_complete` has not been called."""
    return column(database, "SELECT conversation FROM half_made")


def created(database: Connection, conversation: str) -> str | None:
    return value(database, "SELECT created FROM conversations WHERE id = ?", conversation)


def exists(database: Connection, conversation: str) -> bool:
    return created(database, conversation) is not None


def missing_among(database: Connection, conversations: Sequence[str]) -> list[str]:
    return [each for each in conversations if not exists(database, each)]


def uses_file(database: Connection, sha256: str) -> bool:
    return bool(database.execute("SELECT 1 FROM files WHERE sha256 = ?", (sha256,)).fetchone())


def history(database: Connection, conversation: str) -> History:
    state = head(database, conversation)
    try:
        [first] = _select(database, conversation, "type", "conversation_started")
        started = ConversationStarted.model_validate(first["event"])
    except (ValueError, LookupError, TypeError):
        raise changes.altered(conversation, "its first entry cannot be read") from None
    query = (
        "SELECT name, description FROM files INDEXED BY files_current"
        " WHERE conversation = ? AND kind = ? AND current ORDER BY rowid"
    )
    return History(
        started=started,
        inputs={
            name: InputAdded.model_validate_json(description)
            for name, description in database.execute(query, (conversation, "input"))
        },
        files={
            name: StoredFile.model_validate_json(description)
            for name, description in database.execute(query, (conversation, "artifact"))
        },
        cells=state["cells"],
        ended=bool(state["ended"]),
        deadline=value(database, "SELECT deadline FROM conversations WHERE id = ?", conversation),
        environments=_latest_environments(database, conversation),
        kernel_events=() if state["ended"] else _kernel_events(database, conversation),
    )


def _latest_environments(database: Connection, conversation: str) -> list[Environment]:
    query = (
        "SELECT body FROM events INDEXED BY events_by_type"
        " WHERE conversation = ? AND type = 'cell_submitted' AND instr(body, ?)"
        " ORDER BY seq DESC LIMIT 200"
    )
    # Inside a JSON string the quotes would be escaped, so no cell's code matches.
    rows = database.execute(query, (conversation, b'"environment":{'))
    found = [canonical.loads(body)["event"]["environment"] for (body,) in rows]
    return [Environment.model_validate(each) for each in reversed(found)]


def unfinished(database: Connection, conversation: str | None = None) -> list[tuple[str, str]]:
    """(conversation, cell) of cells that have no result and wait for no approval."""
    query = (
        "SELECT conversation, cell FROM open_cells"
        " WHERE NOT waiting AND (conversation = ?1 OR ?1 IS NULL) ORDER BY conversation, seq"
    )
    return [(row[0], row[1]) for row in database.execute(query, (conversation,))]


def pending_approvals(database: Connection, tenant: str | None) -> list[PendingApproval]:
    """Of one tenant, or of all."""
    query = (
        "SELECT conversation, profile, cell FROM open_cells CROSS JOIN conversations"
        " WHERE id = conversation AND waiting AND (tenant = ?1 OR ?1 IS NULL) ORDER BY created, seq"
    )
    pending = []
    for row in database.execute(query, (tenant,)):
        # A damaged cell cannot be approved, and must not hold up the others. `check` names it.
        with suppress(ValueError, LookupError, TypeError):
            pending.append(_pending_approval(database, *row))
    return pending


def _pending_approval(
    database: Connection, conversation: str, profile: str, cell_id: str
) -> PendingApproval:
    found = _select(database, conversation, "cell", cell_id)
    by_type = {link["event"]["type"]: link["event"] for link in found}
    fields = by_type["cell_submitted"] | by_type["approval_requested"]
    for first in _select(database, conversation, "type", "conversation_started"):
        fields["model"] = fields["model"] or first["event"]["model"]
        fields |= {key: first["event"][key] for key in _WHOSE & first["event"].keys()}
    return PendingApproval(conversation=conversation, profile=profile, **fields)


def count_waiting(database: Connection, conversation: str) -> int:
    """The cells that wait for an approver, in the whole tenant of this conversation."""
    query = (
        "SELECT count(*) FROM open_cells CROSS JOIN conversations WHERE id = conversation"
        " AND waiting AND tenant = (SELECT tenant FROM conversations WHERE id = ?)"
    )
    return value(database, query, conversation) or 0


def open_with_key(
    database: Connection, tenant: str, application: str, user: str | None, key: str
) -> str | None:
    """The id of the open conversation that has all four. There is at most one."""
    query = (
        "SELECT id FROM conversations INDEXED BY conversations_open_by_key"
        " WHERE tenant = ? AND chat_key = ? AND coalesce(claimed_user, '') = ? AND application = ?"
        " AND ended IS NULL"
    )
    return value(database, query, tenant, key, user or "", application)


def reads(database: Connection, conversation: str) -> list[Read]:
    """The log of reads, oldest first. It outlives a purge."""
    query = "SELECT time, caller, what FROM reads WHERE conversation = ? ORDER BY rowid"
    return [Read(**row) for row in database.execute(query, (conversation,))]


def ended_before(database: Connection, time: str) -> list[str]:
    return column(database, "SELECT id FROM conversations WHERE ended < ? ORDER BY ended", time)


def due_before(database: Connection, moment: datetime) -> list[str]:
    """Open conversations whose deadline is before `moment`."""
    query = "SELECT id FROM conversations WHERE ended IS NULL AND deadline < ?"
    return column(database, query, chain.timestamp(moment))


def idle_before(database: Connection, time: str) -> list[str]:
    query = (
        "SELECT id FROM conversations c JOIN heads ON conversation = id"
        " WHERE c.ended IS NULL AND updated < ? ORDER BY updated"
    )
    return column(database, query, time)


def stale_notebooks(database: Connection) -> list[str]:
    return column(database, "SELECT conversation FROM stale_notebooks")
