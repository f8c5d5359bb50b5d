"""Who may call the gateway, and how far each role reaches. Secrets are stored hashed.

Nothing but an operator's figures crosses from one tenant to another. Inside a tenant, the role
`agent` counts only in the conversations of the caller's own application.
"""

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
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgateway.errors import Conflict, Invalid, NotFound, Unavailable
from kernelgateway.events import DEFAULT_APPLICATION
from kernelgateway.evidence.chain import timestamp
from kernelgateway.files import data_folder
from kernelgateway.files.disk import connect, open_database
from kernelgateway.record.database import Connection, Row
from kernelgateway.record.folder import reserve
from kernelgateway.record.schema import TOKEN_STEPS
from kernelgateway.settings.replicas import Replicas

if TYPE_CHECKING:
    from kernelgateway.record.shared.postgres import Postgres

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}")
_RESERVED = {"environment", "embedded"}


class Role(enum.StrEnum):
    agent = "agent"
    reviewer = "reviewer"
    approver = "approver"
    admin = "admin"
    operator = "operator"  # sees the figures of all tenants, and no content


_ACROSS_APPLICATIONS = frozenset({Role.reviewer, Role.approver, Role.admin})


@dataclass(frozen=True)
class Caller:
    name: str
    tenant: str
    roles: frozenset[Role]
    application: str = DEFAULT_APPLICATION
    # The only profiles that it can use or see. None stands for all.
    profiles: tuple[str, ...] | None = None

    @property
    def may_call(self) -> bool:
        """Whether its cells reach a profile's tools and allowed URLs."""
        return Role.agent in self.roles

    def has_profile(self, profile: str) -> bool:
        return self.profiles is None or profile in self.profiles

    def roles_in(self, application: str) -> frozenset[Role]:
        """The roles that count in a conversation of that application."""
        return self.roles if application == self.application else self.roles & _ACROSS_APPLICATIONS

    def sees(self, tenant: str, application: str, profile: str) -> bool:
        """Whether such a conversation exists for this caller."""
        in_reach = application == self.application or bool(self.roles_in(application))
        return tenant == self.tenant and in_reach and self.has_profile(profile)


@dataclass(frozen=True, kw_only=True)
class Token(Caller):
    """All of a token but its secret."""

    created: str
    expires: str | None
    revoked: str | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= timestamp()


class _InFolder:
    """tokens.db. Any number of processes may use it at once."""

    def __init__(self, data_dir: Path) -> None:
        data_folder.take(data_dir)
        self._path = data_dir / "tokens.db"
        with self.connection():
            # In WAL mode a reader never waits for a writer, so the event loop may use it.
            self.reader = connect(self._path)

    def close(self) -> None:
        self.reader.close()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            reserve.make_a_little_room(self._path.parent)
            with closing(open_database(self._path, *TOKEN_STEPS)) as database:
                yield database
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full" if reserve.is_full(self._path.parent) else error
            raise Unavailable("tokens_unavailable", f"Cannot use {self._path}: {cause}") from error


class Tokens:
    """The data folder's tokens, or with `replicas` those in PostgreSQL. Only `find` is async."""

    def __init__(self, data_dir: Path, replicas: Replicas | None = None) -> None:
        self._store: _InFolder | Postgres
        if replicas:
            from kernelgateway.record.shared.shared_store import open_postgres

            self._store = open_postgres(replicas)
        else:
            self._store = _InFolder(data_dir)
        self._database = self._store.connection

    def close(self) -> None:
        self._store.close()

    def create(
        self,
        name: str,
        tenant: str,
        roles: Iterable[Role | str],
        *,
        application: str | None = None,
        profiles: Iterable[str] = (),
        expires: datetime | None = None,
        for_e2b: bool = False,
    ) -> str:
        """Make a token and return its secret. Only the secret's hash is stored.

        By default the token is an application of its own, has every profile, and never expires.
        """
        joins = application is not None
        application = name if application is None else application
        profiles = sorted(set(profiles))
        words = [("name", name), ("tenant", tenant), ("application", application)]
        for what, word in (*words, *(("profile", profile) for profile in profiles)):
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
        # Some releases of E2B's SDKs refuse any other form before they send a request.
        secret = f"e2b_{secrets.token_hex(32)}" if for_e2b else f"kg_{secrets.token_urlsafe(32)}"
        columns = {
            "name": name,
            "tenant": tenant,
            "roles": " ".join(granted),
            "application": application,
            "profiles": " ".join(profiles) or None,
            "expires": timestamp(expires) if expires else None,
            "sha256": _hashed(secret),
            "created": timestamp(),
        }
        with self._database() as database:
            if not joins:
                _refuse_joining_by_accident(database, tenant, name)
            made = database.execute(
                f"INSERT INTO tokens ({', '.join(columns)})"
                f" VALUES ({', '.join('?' * len(columns))}) ON CONFLICT DO NOTHING",
                [*columns.values()],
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
            return [_token(row) for row in database.execute("SELECT * FROM tokens ORDER BY rowid")]

    def revoke(self, name: str) -> None:
        with self._database() as database:
            change = "UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE lower(name) = lower(?)"
            if not (
                _NAME.fullmatch(name) and database.execute(change, (timestamp(), name)).rowcount
            ):
                raise NotFound("no_such_token", f"There is no token named {name!r}.")

    async def find(self, secret: str) -> Token | None:
        """The token with this secret, unless it is revoked. It may have expired."""
        if isinstance(self._store, _InFolder):
            return _with_secret(self._store.reader, secret)

        def in_postgres() -> Token | None:
            with self._database() as database:
                return _with_secret(database, secret)

        return await asyncio.to_thread(in_postgres)


def _refuse_joining_by_accident(database: Connection, tenant: str, name: str) -> None:
    query = "SELECT name FROM tokens WHERE tenant = ? AND application = ?"
    members = {row["name"] for row in database.execute(query, (tenant, name))}
    if name not in members and (members or name == DEFAULT_APPLICATION):
        raise Conflict(
            "application_exists",
            f"There is an application named {name!r} already. To share its conversations, give "
            f"--application {name}. Otherwise choose another name.",
        )


def _with_secret(database: Connection, secret: str) -> Token | None:
    query = "SELECT * FROM tokens WHERE sha256 = ? AND revoked IS NULL"
    row = database.execute(query, (_hashed(secret),)).fetchone()
    return _token(row) if row else None


def _hashed(secret: str) -> str:
    # A secret has 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _token(row: Row) -> Token:
    return Token(
        row["name"],
        row["tenant"],
        frozenset(map(Role, row["roles"].split())),
        row["application"],
        tuple(row["profiles"].split()) if row["profiles"] else None,
        created=row["created"],
        expires=row["expires"],
        revoked=row["revoked"],
    )
