"""Describes, lists and searches conversations. Each query runs on one snapshot."""

import base64
import json
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from kernelgateway.errors import Invalid
from kernelgateway.events import DEFAULT_APPLICATION, Parent
from kernelgateway.evidence import canonical, chain
from kernelgateway.record.database import MANY_ROWS, Connection, Row
from kernelgateway.results import Status

LARGEST_PAGE = 1000
_OPEN_CELL = "id IN (SELECT conversation FROM open_cells WHERE {})"
# What a conversation is doing now. The other statuses are those that a cell of it has had.
_STATES = {
    "open": "c.ended IS NULL",
    "ended": "c.ended IS NOT NULL",
    "running": _OPEN_CELL.format("NOT waiting"),
    "waiting": _OPEN_CELL.format("waiting"),
}
_STATUSES = (*_STATES, *get_args(Status))
_SEARCHED_WORDS = 16
# SQL can look for these: it lowers only ASCII, and the stored metadata escapes `"` and `\`.
_PLAIN_RUN = re.compile(r"[!#-\[\]-~]+")
_HAS_WORD = """(
    instr(lower(id || ' ' || caller || ' ' || coalesce(model, '') || ' ' || coalesce(chat_key, '')
        || ' ' || coalesce(claimed_user, '') || ' ' || CAST(metadata AS TEXT)), lower(?))
    OR EXISTS (SELECT 1 FROM files f WHERE f.conversation = id AND instr(lower(f.name), lower(?)))
)"""
# The fields of a listed conversation that are copies from its first event.
_FROM_THE_START = ("tenant", "application", "caller", "profile", "model", "metadata", "key", "user")
_CURSOR = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z) ([\w-]+)")
_INFO = """
SELECT id, tenant, application, caller, profile, model, metadata, created, c.ended, deadline, cells,
    length AS events, updated, chat_key AS key, claimed_user AS user
FROM conversations c JOIN heads ON conversation = id
"""
_FACET = "EXISTS (SELECT 1 FROM facets f WHERE f.conversation = id AND kind = '{}' AND value = ?)"


class ConversationInfo(BaseModel):
    id: str
    tenant: str
    application: str = Field(description="That of the token which started it.")
    caller: str
    profile: str
    model: str | None
    metadata: dict[str, Any]
    created: str = Field(description="RFC 3339, in UTC.")
    ended: str | None = Field(description="RFC 3339, in UTC; null while it is open.")
    deadline: str | None = Field(description="When the gateway will end it, if E2B's SDK set that.")
    cells: int
    key: str | None = Field(description="The application's id of the chat.")
    user: str | None = Field(description="Whom the caller says that it acts for. Not checked.")
    parent: str | None = Field(description="The conversation that it forks or replays.")
    relation: Literal["fork", "replay"] | None = Field(description="What it is to its `parent`.")
    events: int = Field(description="The length of its record, which grows with every change.")
    updated: str = Field(description="The time of its last event.")
    statuses: list[str] = Field(description="Each status that a cell of it has had.")
    running: int = Field(description="How many recorded cells are running or about to.")
    waiting: int = Field(description="How many cells wait for an approver.")
    altered: bool = Field(description="These fields and the record's first event disagree.")


class ConversationPage(BaseModel):
    conversations: list[ConversationInfo] = Field(description="Newest first.")
    next: str | None = Field(description="The cursor of the next page, if there is one.")


@dataclass(frozen=True)
class Filters:
    since: datetime | None
    until: datetime | None
    model: str | None
    status: str | None
    sha256: str | None
    caller: str | None
    user: str | None
    key: str | None
    metadata: dict[str, Any]
    search: str = ""
    application: str | None = None
    profiles: Sequence[str] | None = None


def conversation(database: Connection, conversation: str) -> ConversationInfo | None:
    row = database.execute(f"{_INFO} WHERE id = ?", (conversation,)).fetchone()
    return _info(database, row) if row else None


def _info(database: Connection, row: Row) -> ConversationInfo:
    def column(query: str) -> list[Any]:
        return [found[0] for found in database.execute(query, (row["id"],))]

    listed = dict(row) | {"metadata": _metadata(row)}
    waiting = column("SELECT waiting FROM open_cells WHERE conversation = ?")
    first = column("SELECT body FROM events WHERE conversation = ? AND seq = 1")
    parent = _parent(first[0]) if first else None
    return ConversationInfo(
        **listed,
        parent=parent.conversation if parent else None,
        relation=parent.relation if parent else None,
        statuses=column(
            "SELECT value FROM facets WHERE conversation = ? AND kind = 'status' ORDER BY value"
        ),
        running=len(waiting) - sum(waiting),
        waiting=sum(waiting),
        altered=not (first and _agrees(listed, first[0])),
    )


def _parent(first_entry: bytes) -> Parent | None:
    with suppress(ValueError, LookupError, TypeError):
        return Parent.model_validate(canonical.loads(first_entry)["event"]["parent"])
    return None


def _metadata(row: Row) -> dict[str, Any]:
    """One damaged row must not break a whole listing. It is then listed as altered."""
    with suppress(ValueError, TypeError):
        if isinstance(metadata := canonical.loads(row["metadata"]), dict):
            return metadata
    return {}


def _agrees(listed: dict[str, Any], first_entry: bytes) -> bool:
    try:
        entry = canonical.loads(first_entry)
        started = {"application": DEFAULT_APPLICATION} | entry["event"]
        same = all(listed[name] == started.get(name) for name in _FROM_THE_START)
        return same and bool(listed["created"] == entry["time"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def conversations(
    database: Connection, tenant: str, filters: Filters, limit: int, cursor: str | None
) -> ConversationPage:
    if not 1 <= limit <= LARGEST_PAGE:
        raise Invalid("bad_limit", f"A page holds 1 to {LARGEST_PAGE} conversations.")
    if filters.status is not None and filters.status not in _STATUSES:
        raise Invalid("bad_status", f"A status is one of: {', '.join(_STATUSES)}.")
    if len(words := filters.search.split()) > _SEARCHED_WORDS:
        raise Invalid("bad_search", f"A search has at most {_SEARCHED_WORDS} words.")
    state = _STATES.get(filters.status or "")
    wanted = _fields(filters.metadata)
    tests: dict[str, str | bytes | None] = {
        "tenant = ?": tenant,
        "application = ?": filters.application,
        "caller = ?": filters.caller,
        "claimed_user = ?": filters.user,
        "chat_key = ?": filters.key,
        # Only a quick first test: the same bytes may stand in a nested object.
        "instr(metadata, ?)": max(wanted, key=len, default=None),
        "created >= ?": _bound(filters.since),
        "created < ?": _bound(filters.until),
        _FACET.format("model"): filters.model,
        _FACET.format("status"): None if state else filters.status,
        "id IN (SELECT conversation FROM files WHERE sha256 = lower(?) AND kind != 'reply')": (
            filters.sha256
        ),
    }
    conditions = [test for test, value in tests.items() if value is not None]
    values = [value for value in tests.values() if value is not None]
    if state:
        conditions.append(state)
    if filters.profiles is not None:
        conditions.append(f"profile IN ({', '.join('?' * len(filters.profiles))})")
        values += filters.profiles
    for word in words:
        conditions.append(_HAS_WORD)
        values += [max(_PLAIN_RUN.findall(word), key=len, default="")] * 2
    unsettled = [word for word in words if not _PLAIN_RUN.fullmatch(word)]
    if cursor is not None:
        conditions.append("(created, id) < (?, ?)")
        values += _position(cursor)
    query = f"{MANY_ROWS}{_INFO} WHERE {' AND '.join(conditions)} ORDER BY created DESC, id DESC"
    with closing(database.execute(query, values)) as rows:
        matching = (row for row in rows if not wanted or wanted <= _fields(_metadata(row)))
        if unsettled:
            matching = (row for row in matching if _has_words(database, row, unsettled))
        found = [_info(database, row) for row in islice(matching, limit + 1)]
    following = _cursor(found[limit - 1]) if len(found) > limit else None
    return ConversationPage(conversations=found[:limit], next=following)


def _has_words(database: Connection, row: Row, words: list[str]) -> bool:
    """The whole test, for words of which `_HAS_WORD` could look for only a part."""
    files = database.execute("SELECT name FROM files WHERE conversation = ?", (row["id"],))
    fields = [row[name] or "" for name in ("id", "caller", "model", "key", "user")]
    text = " ".join([*fields, *(file[0] for file in files), _as_json(_metadata(row))]).casefold()
    return all(word in text or _as_json(word)[1:-1] in text for word in map(str.casefold, words))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _fields(metadata: dict[str, Any]) -> set[bytes]:
    """Each field as it is stored, such as `"team":"sales"`. So 1 equals 1.0, but not true."""
    try:
        return {canonical.dumps({name: value})[1:-1] for name, value in metadata.items()}
    except (ValueError, RecursionError) as error:
        raise Invalid("invalid_metadata", f"No metadata can hold this: {error}.") from None


def _bound(moment: datetime | None) -> str | None:
    try:
        return chain.timestamp(moment) if moment else None
    except OverflowError:
        raise Invalid("bad_time", f"The time {moment} is out of range.") from None


def _cursor(last: ConversationInfo) -> str:
    return base64.urlsafe_b64encode(f"{last.created} {last.id}".encode()).decode().rstrip("=")


def _position(cursor: str) -> list[str]:
    try:
        found = _CURSOR.fullmatch(base64.urlsafe_b64decode(cursor + "==").decode())
    except ValueError:
        found = None
    if not found:
        raise Invalid("bad_cursor", "The cursor is not the `next` of an earlier page.")
    return list(found.groups())
