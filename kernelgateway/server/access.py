"""Who may ask: the Host and Origin of a request, its token, and that token's roles."""

import hashlib
import hmac
import ipaddress
from dataclasses import dataclass
from functools import lru_cache

from kernelgateway.audit.tokens import Caller, Role, Tokens
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Forbidden, Unauthenticated
from kernelgateway.settings import Settings

_ENVIRONMENT = Caller("environment", "default", frozenset(Role))
_SCHEMES = ("bearer", "token")


@dataclass(frozen=True)
class Rights:
    """Any one of `roles` will do. With `starter`, so will a reviewer in its own conversation."""

    roles: tuple[Role, ...]
    starter: bool = False

    def check(self, caller: Caller, conversation: Conversation | None = None) -> None:
        if not caller.roles.isdisjoint(self.roles):
            return
        own = conversation is None or conversation.starter == caller.name
        if not (self.starter and own and Role.reviewer in caller.roles):
            needed = " or ".join(self.roles)
            raise Forbidden("forbidden", f"This needs a token with the role {needed}.")


ANY_TOKEN = Rights(tuple(Role))
AGENT = Rights((Role.agent,), starter=True)


class Access:
    def __init__(self, settings: Settings, tokens: Tokens) -> None:
        self._tokens = tokens
        secret = settings.token.get_secret_value().strip() if settings.token else ""
        self._digest = _digest(secret.encode(errors="surrogateescape")) if secret else None
        self._hosts = {
            _bare(host) for host in ("localhost", settings.host, *settings.allowed_hosts)
        }
        address = _address(settings.host)
        self._on_loopback = address.is_loopback if address else settings.host == "localhost"
        self._origins = {origin.strip().rstrip("/").lower() for origin in settings.allowed_origins}

    def check_host(self, name: str) -> None:
        """A page that rebinds its own name to this machine still sends that name."""
        name = _bare(name)
        if name in self._hosts or "*" in self._hosts:
            return
        if (address := _address(name)) and (address.is_loopback or not self._on_loopback):
            return
        message = f"This gateway does not answer to {name[:255]!r}. Add it to allowed_hosts."
        raise Forbidden("host_not_allowed", message)

    def check_origin(self, origin: str, host: str) -> None:
        origin, host = origin.lower(), host.lower()
        if self._origins.isdisjoint((origin, "*")) and origin.partition("://")[2] != host:
            message = f"Pages from {origin[:255]!r} may not call. Add it to allowed_origins."
            raise Forbidden("origin_not_allowed", message)

    def authenticate(self, authorization: str, from_query: bytes = b"") -> Caller:
        scheme, _, rest = authorization.partition(" ")
        in_header = rest.strip(" ").encode("latin-1") if scheme.lower() in _SCHEMES else b""
        if not (secret := in_header or from_query):
            raise Unauthenticated("token_missing", "Send the header Authorization: Bearer TOKEN.")
        # Only hashes are compared, so the time taken tells nothing of a secret or its length.
        if self._digest and hmac.compare_digest(_digest(secret), self._digest):
            return _ENVIRONMENT
        if caller := self._tokens.authenticate(secret.decode("latin-1")):
            return caller
        raise Unauthenticated("token_invalid", "The token is wrong, or has been revoked.")


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _bare(host: str) -> str:
    return host.strip().strip("[]").removesuffix(".").lower()


@lru_cache(64)
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
