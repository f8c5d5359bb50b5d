"""People who bring an access token of an OpenID Connect provider. The gateway stores none of them.

Only the provider's published keys are trusted, each with its own algorithm. Nothing in a token
chooses where a key comes from.
"""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Mapping
from typing import Any

import httpx
import jwt

from kernelgateway.access.tokens import NAME, Caller, Role
from kernelgateway.errors import Unauthenticated, Unavailable
from kernelgateway.settings.identity import Identity, secure_url

log = logging.getLogger(__name__)

# No token of the gateway has a colon in its name, so the record never confuses the two kinds.
_PERSON = "user:"
_LONGEST_USER = 256 - len(_PERSON)
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_CLOCK_SKEW_SECONDS = 30
# A key that the provider has withdrawn is trusted for at most this long.
_KEY_SECONDS = 300
# Anyone can send a token that names an unknown key, so fetches are this far apart.
_PAUSE_SECONDS = 1
_FETCH_SECONDS = 10


class Provider:
    def __init__(self, identity: Identity, profiles: Collection[str]) -> None:
        self._identity = identity
        self._profiles = profiles
        self._keys = _SigningKeys(identity.issuer)

    async def signed_in(self, token: bytes) -> Caller:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError("It is not signed with a public key")
            claims = jwt.decode(
                token,
                await self._keys.find(header.get("kid"), header["alg"]),
                algorithms=_ALGORITHMS,
                issuer=self._identity.issuer,
                audience=self._identity.audience,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp"]},
            )
        except jwt.ExpiredSignatureError:
            raise Unauthenticated(
                "token_expired", "The token has expired. Sign in again."
            ) from None
        except jwt.PyJWTError as error:
            raise _refused(str(error)[:200]) from None
        return self._person(claims)

    def _person(self, claims: Mapping[str, Any]) -> Caller:
        identity = self._identity
        user = _claim(claims, identity.user_claim)
        if not (isinstance(user, str) and user.isprintable() and 0 < len(user) <= _LONGEST_USER):
            raise _refused(f"It has no name in the claim {identity.user_claim!r}")
        if identity.user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise _refused("The provider has not verified its email address")
        tenant = _claim(claims, identity.tenant_claim) if identity.tenant_claim else identity.tenant
        if not (isinstance(tenant, str) and NAME.fullmatch(tenant)):
            raise _refused(f"It has no tenant's name in the claim {identity.tenant_claim!r}")

        given_roles = _names(_claim(claims, identity.roles_claim))
        memberships = given_roles | _names(_claim(claims, identity.groups_claim))
        if identity.roles:
            given_roles = {role for role, who in identity.roles.items() if memberships & set(who)}
        closed = {name for name, who in identity.profiles.items() if not memberships & set(who)}
        return Caller(
            name=_PERSON + user,
            tenant=tenant,
            roles=frozenset(role for role in Role if role in given_roles),
            application=_PERSON + user,
            profiles=tuple(p for p in self._profiles if p not in closed)
            if identity.profiles
            else None,
            user=user,
            groups=tuple(sorted(memberships)),
        )


class _SigningKeys:
    """The provider's keys. They are fetched again when they are old, or a token names a new one."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._published: list[dict[str, Any]] = []
        self._fetching = asyncio.Lock()
        # When the last fetch began, and when the last one that succeeded did.
        self._tried = self._fetched = -math.inf

    async def find(self, id: str | None, algorithm: str) -> jwt.PyJWK:
        asked = time.monotonic()
        if asked - self._fetched > _KEY_SECONDS or not self._matching(id, algorithm):
            async with self._fetching:
                if self._tried < asked:  # else a fetch that began meanwhile has the answer
                    await asyncio.sleep(max(0, self._tried + _PAUSE_SECONDS - time.monotonic()))
                    await self._fetch()
            if self._fetched < asked:
                message = "The keys of the identity provider cannot be fetched. The log says why."
                raise Unavailable("identity_unavailable", message)
        if key := self._matching(id, algorithm):
            return jwt.PyJWK(key, algorithm)
        raise jwt.InvalidKeyError("Its key is not one of the provider's")

    def _matching(self, id: str | None, algorithm: str) -> dict[str, Any] | None:
        for key in self._published:
            signs = key.get("use", "sig") == "sig" and key.get("alg", algorithm) == algorithm
            if signs and key.get("kid") == id:
                return key
        return None

    async def _fetch(self) -> None:
        self._tried = time.monotonic()
        address = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            # A proxy from the environment cannot reach this machine.
            is_remote = address.startswith("https:")
            http = await asyncio.to_thread(httpx.AsyncClient, trust_env=is_remote)
            async with http, asyncio.timeout(_FETCH_SECONDS):
                described = (await http.get(address)).raise_for_status().json()
                if described["issuer"] != self._issuer:
                    raise ValueError(f"it calls itself {described['issuer']!r}")
                keys = (await http.get(secure_url(described["jwks_uri"]))).raise_for_status().json()
            self._published, self._fetched = list(map(dict, keys["keys"])), self._tried
        except (
            httpx.HTTPError,
            httpx.InvalidURL,
            OSError,
            ValueError,
            LookupError,
            TypeError,
        ) as error:
            log.warning("No keys came from the identity provider %s: %r", self._issuer, error)


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """Dots lead into a nested claim, as in realm_access.roles, unless one has that very name."""
    if name in claims:
        return claims[name]
    outer, _, inner = name.partition(".")
    return _claim(claims[outer], inner) if isinstance(claims.get(outer), dict) else None


def _names(claim: object) -> set[str]:
    listed = claim if isinstance(claim, list) else [claim]
    return {name for name in listed if isinstance(name, str)}


def _refused(reason: str) -> Unauthenticated:
    return Unauthenticated("token_invalid", f"The provider's token is refused. {reason}.")
