"""Describes, lists and searches conversations. Each query runs on one snapshot."""

import base64
import itertools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from kernelgateway.errors import Invalid
from kernelgateway.events import DEFAULT_APPLICATION, Parent
from kernelgateway.evidence import canonical, chain
from kernelgateway.evidence.figures import finding as figures
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.record.database import MANY_ROWS, Connection, Row, column, places, value
from kernelgateway.record.store import Store
from kernelgateway.reply_models import ConversationInfo, ConversationPage
from kernelgateway.results import Status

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
_PART_OF_A_HASH = re.compile("[0-9a-fA-F]{8,64}")
_HAS_HASH = "EXISTS (SELECT 1 FROM files f WHERE f.conversation = id AND instr(f.sha256, ?))"
_SHOWING = "type IN ('cell_finished', 'message_added')"
_SHOWS = f"EXISTS (SELECT 1 FROM events WHERE conversation = id AND {_SHOWING} AND instr(body, ?))"
# The fields of a listed conversation that are copies from its first event.
_FROM_THE_START = ("tenant", "application", "caller", "profile", "model", "metadata", "key", "user")
_CURSOR = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z) ([\w-]+)")
_INFO = """
SELECT id, tenant, application, caller, profile, model, metadata, created, c.ended, deadline, cells,
    length AS events, updated, chat_key AS key, claimed_user AS user
FROM conversations c JOIN heads ON conversation = id
"""
_FORKS = """
SELECT id, body, (SELECT value FROM facets f WHERE f.conversation = id AND kind = 'parent_user')
FROM conversations JOIN events e ON e.conversation = id AND seq = 1
WHERE tenant = ? AND instr(body, ?)
"""
_FACET = "EXISTS (SELECT 1 FROM facets f WHERE f.conversation = id AND kind = '{}' AND value = ?)"


@dataclass(frozen=True)
class Filters:
    """Those created from `since` and before `until`. `model` also matches a cell's model.

    Each field of `metadata` must equal the conversation's field of that name. Each word of
    `search` must occur in its id, caller, model, user, key, metadata or a file's name.
    """

    since: datetime | None = None
    until: datetime | None = None
    active_since: datetime | None = None
    model: str | None = None
    status: str | None = None
    sha256: str | None = None
    caller: str | None = None
    key: str | None = None
    metadata: dict[str, Any] | None = None
    search: str | None = None
    profiles: Sequence[str] | None = None
    user: str | None = None
    application: str | None = None
    # These pass whatever their user and application are.
    forks: Collection[str] = ()


def of_a_user(
    stores: Iterable[Store], tenant: str, user: str, application: str | None
) -> tuple[set[str], set[str]]:
    """Gives the user's conversations with all that descend from them, and the forks among those.

    A replay counts as a fork. A fork may be in another store than its parent.
    """
    query = "SELECT id, application FROM conversations WHERE tenant = ? AND claimed_user = ?"
    found: set[str] = set()
    forks_of: defaultdict[str, list[str]] = defaultdict(list)
    for store in stores:
        with store.readers.snapshot() as database:
            for id, its_application in database.execute(query, (tenant, user)):
                if application in (None, its_application):
                    found.add(id)
            for id, first_entry, behind in database.execute(_FORKS, (tenant, b'"parent":{')):
                its_application, _, its_user = (behind or "").partition(" ")
                if its_user == user and application in (None, its_application):
                    found.add(id)
                if parent := _parent(_start(first_entry)):
                    forks_of[parent.conversation].append(id)
    waiting = list(found)
    while waiting:
        new = set(forks_of.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found, found.intersection(itertools.chain(*forks_of.values()))


def conversation(database: Connection, conversation: str) -> ConversationInfo | None:
    row = database.execute(f"{_INFO} WHERE id = ?", (conversation,)).fetchone()
    return _info(database, row) if row else None


def _info(database: Connection, row: Row) -> ConversationInfo:
    listed, id = dict(row) | {"metadata": _metadata(row)}, row["id"]
    waiting = column(database, "SELECT waiting FROM open_cells WHERE conversation = ?", id)
    statuses = "SELECT value FROM facets WHERE conversation = ? AND kind = 'status' ORDER BY value"
    first = value(database, "SELECT body FROM events WHERE conversation = ? AND seq = 1", id)
    started = _start(first)
    parent = _parent(started)
    return ConversationInfo(
        **listed,
        user_verified=started.get("user_verified") is True,
        parent=parent.conversation if parent else None,
        relation=parent.relation if parent else None,
        statuses=column(database, statuses, id),
        running=len(waiting) - sum(waiting),
        waiting=sum(waiting),
        altered=any(listed[name] != started.get(name) for name in ("created", *_FROM_THE_START)),
    )


def _start(first_entry: Any) -> dict[str, Any]:
    """Its event, with its time as `created`. Empty if it is missing or damaged."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        entry = canonical.loads(first_entry)
        return {"application": DEFAULT_APPLICATION, **entry["event"], "created": entry["time"]}
    return {}


def _parent(started: dict[str, Any]) -> Parent | None:
    with suppress(ValueError):
        return Parent.model_validate(started.get("parent"))
    return None


def _metadata(row: Row) -> dict[str, Any]:
    """One damaged row must not break a whole listing. It is then listed as altered."""
    with suppress(ValueError, TypeError):
        if isinstance(metadata := canonical.loads(row["metadata"]), dict):
            return metadata
    return {}


def conversations(
    database: Connection, tenant: str, filters: Filters, limit: int, cursor: str | None
) -> list[ConversationInfo]:
    """The newest that match, and one more if there is a next page."""
    if not 1 <= limit <= LARGEST_PAGE:
        raise Invalid("bad_limit", f"A page holds 1 to {LARGEST_PAGE} conversations.")
    if filters.status is not None and filters.status not in _STATUSES:
        raise Invalid("bad_status", f"A status is one of: {', '.join(_STATUSES)}.")
    if len(words := _composed(filters.search or "").split()) > _SEARCHED_WORDS:
        raise Invalid("bad_search", f"A search has at most {_SEARCHED_WORDS} words.")
    state = _STATES.get(filters.status or "")
    wanted = _fields(filters.metadata or {})
    tests: dict[str, str | bytes | None] = {
        "tenant = ?": tenant,
        "caller = ?": filters.caller,
        "chat_key = ?": filters.key,
        # Only a quick first test: the same bytes may stand in a nested object.
        "instr(metadata, ?)": max(wanted, key=len, default=None),
        "created >= ?": _bound(filters.since),
        "created < ?": _bound(filters.until),
        "updated >= ?": _bound(filters.active_since),
        _FACET.format("model"): filters.model,
        _FACET.format("status"): None if state else filters.status,
        "id IN (SELECT conversation FROM files WHERE sha256 = lower(?) AND kind != 'reply')": (
            filters.sha256
        ),
    }
    conditions = [test for test, value in tests.items() if value is not None]
    values = [value for value in tests.values() if value is not None]
    owners = {"claimed_user = ?": filters.user, "application = ?": filters.application}
    if owner := {test: value for test, value in owners.items() if value is not None}:
        or_a_fork = f" OR id IN ({places(filters.forks)})" if filters.forks else ""
        conditions.append(f"({' AND '.join(owner)}{or_a_fork})")
        values += [*owner.values(), *filters.forks]
    if state:
        conditions.append(state)
    if filters.profiles is not None:
        conditions.append(f"profile IN ({places(filters.profiles)})")
        values += filters.profiles
    for word in words:
        stems = figures.stems(word)
        hashes = [word.lower()] if _PART_OF_A_HASH.fullmatch(word) else []
        where = [_HAS_WORD, *[_SHOWS] * len(stems), *[_HAS_HASH] * len(hashes)]
        conditions.append(f"({' OR '.join(where)})")
        values += [max(_PLAIN_RUN.findall(word), key=len, default="")] * 2 + stems + hashes
    unsettled = [word for word in words if figures.stems(word) or not _PLAIN_RUN.fullmatch(word)]
    if cursor is not None:
        conditions.append("(created, id) < (?, ?)")
        values += _position(cursor)
    query = f"{MANY_ROWS}{_INFO} WHERE {' AND '.join(conditions)} ORDER BY created DESC, id DESC"
    with closing(database.execute(query, values)) as rows:
        matching = (row for row in rows if not wanted or wanted <= _fields(_metadata(row)))
        if unsettled:
            matching = (row for row in matching if _has_words(database, row, unsettled))
        return [_info(database, row) for row in itertools.islice(matching, limit + 1)]


def page(found: Iterable[ConversationInfo], limit: int) -> ConversationPage[ConversationInfo]:
    """`found` is what `conversations` gave for each store."""
    newest = sorted(found, key=lambda info: (info.created, info.id), reverse=True)
    following = _cursor(newest[limit - 1]) if len(newest) > limit else None
    return ConversationPage(conversations=newest[:limit], next=following)


def _has_words(database: Connection, row: Row, words: list[str]) -> bool:
    """The whole test, for figures and for words of which SQL could look for only a part."""
    query = "SELECT name, sha256 FROM files WHERE conversation = ?"
    files = database.execute(query, (row["id"],)).fetchall()
    fields = [row[name] or "" for name in ("id", "caller", "model", "key", "user")]
    text = " ".join([*fields, *(file[0] for file in files), _as_json(_metadata(row))])
    text = _composed(text).casefold()
    return all(
        word.casefold() in text
        or _as_json(word.casefold())[1:-1] in text
        or (_PART_OF_A_HASH.fullmatch(word) and any(word.lower() in file[1] for file in files))
        or _shows_figure(database, row["id"], word)
        for word in words
    )


def _composed(text: str) -> str:
    """A Mac writes Ü in a file's name as U and a combining mark."""
    return unicodedata.normalize("NFC", text)


def _shows_figure(database: Connection, conversation: str, word: str) -> bool:
    query = f"SELECT body FROM events WHERE conversation = ? AND {_SHOWING} AND instr(body, ?)"
    for stem in figures.stems(word):
        with closing(database.execute(f"{MANY_ROWS} {query}", (conversation, stem))) as rows:
            if any(figures.shows(canonical.loads(row[0])["event"], word) for row in rows):
                return True
    return False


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
    with suppress(ValueError):
        if found := _CURSOR.fullmatch(base64.urlsafe_b64decode(cursor + "==").decode()):
            return list(found.groups())
    raise Invalid("bad_cursor", "The cursor is not the `next` of an earlier page.")
