"""Who may call the gateway. Secrets are stored hashed."""

import asyncio
import builtins
import enum
import hashlib
import re
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgateway.errors import Conflict, Invalid, NotFound, Unavailable
from kernelgateway.evidence.chain import timestamp
from kernelgateway.files.disk import connect, open_database
from kernelgateway.record.database import Connection, Row
from kernelgateway.record.folder import reserve
from kernelgateway.settings.replicas import Replicas

if TYPE_CHECKING:
    from kernelgateway.record.shared.postgres import Postgres

_SCHEMA = """
CREATE TABLE IF NOT EXISTS tokens (
    name TEXT PRIMARY KEY COLLATE NOCASE, tenant TEXT NOT NULL, roles TEXT NOT NULL,
    sha256 TEXT NOT NULL UNIQUE, created TEXT NOT NULL, revoked TEXT
)
"""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}")
_RESERVED = {"environment", "embedded"}


class Role(enum.StrEnum):
    agent = "agent"
    reviewer = "reviewer"
    approver = "approver"
    admin = "admin"
    operator = "operator"  # sees the figures of all tenants, and no content


@dataclass(frozen=True)
class Caller:
    name: str
    tenant: str
    roles: frozenset[Role]


@dataclass(frozen=True)
class Token(Caller):
    """A token as it is listed: all but its secret."""

    created: str
    revoked: str | None


class _InFolder:
    """tokens.db. Any number of processes may use it at once."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "tokens.db"
        with self.connection():
            # In WAL mode a reader never waits for a writer, so the event loop may use it.
            self.reader = connect(self._path)

    def close(self) -> None:
        self.reader.close()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            reserve.make_a_little_room(self._path.parent)
            with closing(open_database(self._path, _SCHEMA)) as database:
                yield database
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full" if reserve.is_full(self._path.parent) else error
            raise Unavailable("tokens_unavailable", f"Cannot use {self._path}: {cause}") from error


class Tokens:
    """The data folder's tokens, or with `replicas` those in PostgreSQL. Only `find` is async."""

    def __init__(self, data_dir: Path, replicas: Replicas | None = None) -> None:
        self._store: _InFolder | Postgres
        if replicas:
            from kernelgateway.record.shared.store import open_postgres

            self._store = open_postgres(replicas)
        else:
            self._store = _InFolder(data_dir)
        self._database = self._store.connection

    def close(self) -> None:
        self._store.close()

    def create(self, name: str, tenant: str, roles: Iterable[Role | str]) -> str:
        """Make a token and return its secret. Only the secret's hash is stored."""
        for what, word in (("name", name), ("tenant", tenant)):
            if not _NAME.fullmatch(word):
                raise Invalid(
                    f"bad_{what}",
                    f"A token's {what} has 1 to 128 letters, digits or _.@- and starts with a "
                    f"letter or digit; {word!r} does not.",
                )
        if name.lower() in _RESERVED:
            raise Invalid("bad_name", f"The name {name!r} is reserved.")
        granted = sorted(set(roles))
        if not granted or not set(granted) <= set(Role):
            raise Invalid("bad_roles", f"A token needs one or more of: {', '.join(Role)}.")
        secret = f"kg_{secrets.token_urlsafe(32)}"
        with self._database() as database:
            made = database.execute(
                "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING",
                (name, tenant, " ".join(granted), _hashed(secret), timestamp()),
            ).rowcount
        if not made:
            raise Conflict(
                "name_taken",
                f"There is or was a token named {name!r}. Records name their callers, so a name "
                "is never used twice.",
            )
        return secret

    def list(self) -> builtins.list[Token]:
        """Oldest first, revoked ones included."""
        with self._database() as database:
            return [
                Token(row["name"], row["tenant"], _roles(row), row["created"], row["revoked"])
                for row in database.execute("SELECT * FROM tokens ORDER BY rowid")
            ]

    def revoke(self, name: str) -> None:
        with self._database() as database:
            change = "UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE lower(name) = lower(?)"
            if not (
                _NAME.fullmatch(name) and database.execute(change, (timestamp(), name)).rowcount
            ):
                raise NotFound("no_such_token", f"There is no token named {name!r}.")

    def authenticate(self, secret: str) -> Caller | None:
        if isinstance(self._store, _InFolder):
            return _caller(self._store.reader, secret)
        with self._database() as database:
            return _caller(database, secret)

    async def find(self, secret: str) -> Caller | None:
        """`authenticate`, for the event loop."""
        if isinstance(self._store, _InFolder):
            return self.authenticate(secret)
        return await asyncio.to_thread(self.authenticate, secret)


def _caller(database: Connection, secret: str) -> Caller | None:
    query = "SELECT * FROM tokens WHERE sha256 = ? AND revoked IS NULL"
    row = database.execute(query, (_hashed(secret),)).fetchone()
    return Caller(row["name"], row["tenant"], _roles(row)) if row else None


def _hashed(secret: str) -> str:
    # A secret has 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _roles(row: Row) -> frozenset[Role]:
    return frozenset(map(Role, row["roles"].split()))
