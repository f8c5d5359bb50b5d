"""Copies a data folder into the stores, and leaves the folder as it is.

The files go first, held safe from deletion. Then one transaction adds every row, and a mark of the
folder's content. So after an interruption the stores show nothing of the folder, and a second run
sends only the files that are missing. A folder whose mark is there is not copied again, which would
bring back what has been purged since.
"""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgateway.errors import Conflict, Invalid, Unavailable
from kernelgateway.evidence.chain import digest
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import data_folder
from kernelgateway.files.blobs import check_file, path_in
from kernelgateway.record import schema
from kernelgateway.record.checks import all_conversations, all_files
from kernelgateway.record.database import Connection, column
from kernelgateway.record.folder import inventory, sqlite
from kernelgateway.record.folder.check_folder import check
from kernelgateway.record.folder.lock import GATEWAY_LOCK, locked
from kernelgateway.record.shared.check_stores import without_a_cache
from kernelgateway.record.shared.postgres import Postgres, open_postgres
from kernelgateway.settings.replicas import Replicas
from kernelgateway.wording.markdown import count, some

# If a move is given up, its files are deleted after this long.
_HOLD_SECONDS = 7 * 86_400
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20
# Which of their rows to take, where that is not all of them in any order.
_TABLES = dict.fromkeys(("conversations", *schema.OF_A_CONVERSATION, "totals"), "") | {
    "events": "WHERE conversation NOT IN (SELECT id FROM being_purged) ORDER BY rowid",
    "files": "ORDER BY rowid",
    "reads": "ORDER BY rowid",
    "tokens": "ORDER BY rowid",
}
# Of what the stores hold already, these rows may have the same key. They add up.
_ON_CONFLICT = {
    "daily_usage": "ON CONFLICT (conversation, tenant, day, model) DO UPDATE SET"
    " cells = daily_usage.cells + excluded.cells,"
    " cpu_microseconds = daily_usage.cpu_microseconds + excluded.cpu_microseconds",
}


@dataclass
class Moved:
    folder: Path
    conversations: int
    files: int
    tokens: int
    earlier: bool = False  # an earlier run did it


class _Source:
    """A folder that is locked and sound, with its database in the newest version."""

    def __init__(self, folder: Path, opened: ExitStack) -> None:
        self.folder = folder
        if os.access(folder, os.W_OK) or (folder / GATEWAY_LOCK).exists():
            opened.enter_context(locked(folder))
        if problems := check(folder).problems:
            raise Conflict(
                "data_folder_unsound",
                f"{folder} is not sound, so it was not moved. {problems[0]} "
                f"`kernelgateway check --data-dir` lists {count(len(problems), 'problem')}.",
            )
        self.record = _upgraded(
            opened.enter_context(inventory.reading(folder)), schema.STEPS, opened
        )
        self.tokens: list[sqlite3.Row] = []
        if (path := folder / "tokens.db").exists():
            stored = opened.enter_context(closing(sqlite.connect_to_read(path)))
            tokens = _upgraded(stored, schema.TOKEN_STEPS, opened)
            self.tokens = tokens.execute("SELECT * FROM tokens ORDER BY rowid").fetchall()
        self.conversations, self.files = all_conversations(self.record), all_files(self.record)

        content = hashlib.sha256()
        heads = self.record.execute("SELECT conversation, hash FROM heads ORDER BY conversation")
        # Without the columns that later versions add, or an upgrade would change the mark.
        for rows in (heads, self.rows("reads"), (token[:6] for token in self.tokens)):
            for row in rows:
                content.update(ascii(tuple(row)).encode())
        self.mark = content.hexdigest()

    def rows(self, table: str) -> Iterable[sqlite3.Row]:
        if table == "tokens":
            return self.tokens
        return self.record.execute(f"SELECT * FROM {table} {_TABLES[table]}")


def _upgraded(
    database: sqlite3.Connection, steps: Sequence[str], opened: ExitStack
) -> sqlite3.Connection:
    """The database itself if it has the newest version, and otherwise a migrated copy."""
    if sqlite.version(database) == len(steps):
        return database
    copy = Path(opened.enter_context(tempfile.TemporaryDirectory())) / inventory.DATABASE
    if sqlite.version(database):
        with closing(sqlite.connect(copy)) as older:
            database.backup(older)
    return opened.enter_context(closing(sqlite.open_database(copy, *steps)))


def move(folder: Path, signing_key: Path, settings: Replicas) -> Iterator[Moved]:
    """Blocks. The records of embedded gateways, which lie below the folder, go too."""
    keys = Keys.shared(signing_key, settings.public_keys)
    try:
        with ExitStack() as opened:
            sources = [_Source(each, opened) for each in data_folder.with_embedded(folder)]
            for source in sources:
                _refuse_untrusted_keys(source, keys)
            postgres = opened.enter_context(closing(open_postgres(settings)))
            for source in sources:
                yield _move(source, postgres, settings)
    except (OSError, sqlite3.Error) as error:
        raise Unavailable("move_failed", f"Cannot read {folder}: {error}.") from error


def _refuse_untrusted_keys(source: _Source, keys: Keys) -> None:
    used = source.record.execute("SELECT key FROM heads UNION SELECT key FROM outlines")
    known = {path.stem: path for path in source.folder.glob("public-keys/*.pem")}
    untrusted = {digest(row[0]) for row in used} - keys.fingerprints
    if paths := [str(known[each]) for each in sorted(untrusted) if each in known]:
        raise Invalid(
            "bad_signing_key",
            "The folder's record is signed with keys that the gateways would not trust. Make its "
            "signing key the `signing_key` of every gateway, or add copies of these files to "
            f"`public_keys` in [replicas]: {', '.join(paths)}",
        )


def _move(source: _Source, postgres: Postgres, settings: Replicas) -> Moved:
    moved = Moved(source.folder, len(source.conversations), len(source.files), len(source.tokens))
    with postgres.connection() as database:
        if database.execute("SELECT 1 FROM moved WHERE mark = ?", (source.mark,)).fetchone():
            moved.earlier = True
            return moved
        _refuse_a_clash(source, database)
    with without_a_cache(settings, postgres) as blobs:
        for sha256 in source.files:
            name = blobs.name_for_storing(sha256, source.mark, _HOLD_SECONDS)
            if not blobs.bucket.has(name):
                check_file(path := path_in(source.folder / "files", sha256))
                blobs.bucket.put(name, path, sha256)
    postgres.write(_add_rows, source)
    return moved


def _refuse_a_clash(source: _Source, database: Connection) -> None:
    def refuse(what: str, names: Sequence[str], advice: str) -> None:
        if names:
            message = f"{source.folder} was not moved: the stores have {what} {some(names, 3)}."
            raise Conflict("move_clashes", f"{message} {advice}")

    query = (
        "SELECT id FROM (SELECT id FROM conversations UNION ALL SELECT id FROM being_purged) known"
        " WHERE id = ANY(?)"
    )
    refuse(
        "its conversations",
        column(database, query, source.conversations),
        "It, or a copy, was moved before and has changed since. Use an empty database.",
    )
    query = "SELECT name FROM tokens WHERE lower(name) = ANY(?)"
    refuse(
        "tokens named",
        column(database, query, [token["name"].lower() for token in source.tokens]),
        "Records name their callers, so two tokens never share a name. Use an empty database.",
    )
    query = (
        "SELECT tenant, chat_key, claimed_user, application FROM conversations"
        " WHERE chat_key IS NOT NULL AND ended IS NULL"
    )
    open_keys = set(map(tuple, source.record.execute(query)))
    refuse(
        "open conversations with the keys",
        sorted(row[1] for row in database.execute(query) if tuple(row) in open_keys),
        "End them on one side first.",
    )


def _add_rows(database: Connection, source: _Source) -> None:
    # Reading the folder may be slow, and this transaction holds up no conversation's lease.
    database.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
    database.execute("INSERT INTO moved VALUES (?)", (source.mark,))
    for table in _TABLES:
        # In SQLite a boolean is a number, and any column may hold text.
        query = (
            "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute"
            " WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped"
            " AND attname != 'rowid'"
        )
        types = dict(map(tuple, database.execute(query, (table,))))
        rows = ({name: _as(types[name], row[name]) for name in types} for row in source.rows(table))
        if table == "totals":  # each gateway has rows of its own, and so has each folder
            rows = (row | {"gateway": source.mark + row["gateway"]} for row in rows)
        for batch in _batches([*row.values()] for row in rows):
            places = ", ".join([f"({', '.join('?' * len(types))})"] * len(batch))
            database.execute(
                f"INSERT INTO {table} ({', '.join(types)}) VALUES {places}"
                f" {_ON_CONFLICT.get(table, '')}",
                [value for row in batch for value in row],
            )
    database.execute("DELETE FROM holds WHERE owner = ?", (source.mark,))


def _as(kind: str, value: Any) -> Any:
    if kind == "boolean":
        return bool(value)
    return value.encode() if kind == "bytea" and isinstance(value, str) else value


def _batches(rows: Iterable[list[Any]]) -> Iterator[list[list[Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) == _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
