"""Who may ask: a request's token, and that token's roles."""

import asyncio
import hashlib
import hmac
from dataclasses import dataclass, replace

from kernelgateway.access.tokens import Caller, Role, Tokens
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
        roles = caller.roles_in(conversation.application) if conversation else caller.roles
        if not roles.isdisjoint(self.roles):
            return
        own = conversation is None or conversation.starter == caller.name
        if not (self.starter and own and Role.reviewer in caller.roles):
            needed = " or ".join(self.roles)
            message = f"This needs a token with the role {needed}."
            if conversation and not caller.roles.isdisjoint(self.roles):
                message = (
                    f"This conversation belongs to the application {conversation.application}."
                )
            raise Forbidden("forbidden", message)


ANY_TOKEN = Rights(tuple(Role))
AGENT = Rights((Role.agent,), starter=True)


class Access:
    def __init__(self, settings: Settings, tokens: Tokens, owner: str | None = None) -> None:
        """`owner` is the name that the record gives to the holder of the `token` setting."""
        self._tokens = tokens
        self._owner = replace(_ENVIRONMENT, name=owner) if owner else _ENVIRONMENT
        self._provider = None
        if settings.identity:
            from kernelgateway.access.provider import Provider  # PyJWT is slow to import

            self._provider = Provider(settings.identity, settings.profiles)
        self._identity = settings.identity
        secret = settings.token.get_secret_value().strip() if settings.token else ""
        self._digest = _digest(secret.encode(errors="surrogateescape")) if secret else None

    async def authenticate(self, authorization: str, from_query: bytes = b"") -> Caller:
        scheme, _, rest = authorization.partition(" ")
        in_header = rest.strip(" ").encode("latin-1") if scheme.lower() in _SCHEMES else b""
        if not (secret := in_header or from_query):
            raise Unauthenticated("token_missing", "Send the header Authorization: Bearer TOKEN.")
        # Only hashes are compared, so the time taken tells nothing of a secret or its length.
        if self._digest and hmac.compare_digest(_digest(secret), self._digest):
            return self._owner
        if self._provider and b"." in secret:  # the gateway's own tokens have none
            return await self._provider.signed_in(secret)
        if (token := await self._tokens.find(secret.decode("latin-1"))) is None:
            raise Unauthenticated("token_invalid", "The token is wrong, or has been revoked.")
        if token.expired:
            raise Unauthenticated("token_expired", f"The token expired at {token.expires}.")
        return token

    async def has_other_tenants(self, tenant: str) -> bool:
        """Whether a token that works belongs to any other tenant."""
        tokens = await asyncio.to_thread(self._tokens.list)
        tenants = {token.tenant for token in tokens if not (token.revoked or token.expired)}
        if self._digest:
            tenants.add(_ENVIRONMENT.tenant)
        if self._identity:
            if self._identity.tenant_claim:
                return True
            tenants.add(self._identity.tenant)
        return bool(tenants - {tenant})


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
