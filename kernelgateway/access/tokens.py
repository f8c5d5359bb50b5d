"""Who may call the gateway, and how far each role reaches. Secrets are stored hashed.

Nothing but an operator's figures crosses from one tenant to another. Inside a tenant, the role
`agent` counts only in the conversations of the caller's own application.
"""

import builtins
import enum
import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from kernelgateway.errors import Conflict, Forbidden, Invalid, NotFound
from kernelgateway.events import DEFAULT_APPLICATION
from kernelgateway.evidence.chain import timestamp
from kernelgateway.record.token_table import TokenRow, TokenTable
from kernelgateway.settings.replicas import Replicas

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}")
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
    # Set for a person whom the identity provider vouches for.
    user: str | None = None
    groups: tuple[str, ...] = ()

    @property
    def may_call(self) -> bool:
        """Whether its cells reach a profile's tools and allowed URLs."""
        return Role.agent in self.roles

    def user_for(self, claimed: str | None) -> str | None:
        """The user of a conversation that it starts. A person can act for nobody else."""
        if self.user is not None and claimed not in (None, self.user):
            message = f"You are signed in as {self.user!r}. Give that user, or none."
            raise Forbidden("other_user", message)
        return self.user or claimed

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


class Tokens:
    """The data folder's tokens, or with `replicas` those in PostgreSQL. Only `find` is async."""

    def __init__(self, data_dir: Path, replicas: Replicas | None = None) -> None:
        self._table = TokenTable(data_dir, replicas)

    def close(self) -> None:
        self._table.close()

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
            if not NAME.fullmatch(word):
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
        if not joins:
            _refuse_joining_by_accident(self.list(), tenant, name)
        if not self._table.add(columns):
            raise Conflict(
                "name_taken",
                f"There is or was a token named {name!r}. Records name their callers, so a name "
                "is never used twice.",
            )
        return secret

    def list(self) -> builtins.list[Token]:
        """Oldest first, revoked ones included."""
        return [_token(row) for row in self._table.rows()]

    def revoke(self, name: str) -> None:
        if not (NAME.fullmatch(name) and self._table.revoke(name, timestamp())):
            raise NotFound("no_such_token", f"There is no token named {name!r}.")

    async def find(self, secret: str) -> Token | None:
        """The token with this secret, unless it is revoked. It may have expired."""
        row = await self._table.unrevoked(_hashed(secret))
        return _token(row) if row else None


def _refuse_joining_by_accident(tokens: list[Token], tenant: str, name: str) -> None:
    members = {each.name for each in tokens if (each.tenant, each.application) == (tenant, name)}
    if name not in members and (members or name == DEFAULT_APPLICATION):
        raise Conflict(
            "application_exists",
            f"There is an application named {name!r} already. To share its conversations, give "
            f"--application {name}. Otherwise choose another name.",
        )


def _hashed(secret: str) -> str:
    # A secret has 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _token(row: TokenRow) -> Token:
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
