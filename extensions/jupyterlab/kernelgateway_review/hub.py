"""`review` as one person's server under JupyterHub, which holds and renews their access token."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
import jupyterhub
import jwt
from jupyter_server.serverapp import ServerApp
from jupyterhub.services.auth import HubOAuth
from jupyterhub.singleuser.extension import JupyterHubIdentityProvider
from traitlets import Instance
from traitlets.config import Config

from kernelgateway.errors import Invalid, Unauthenticated, Unavailable
from kernelgateway_review.handlers import Review

# A token is renewed this long before it expires.
MARGIN_SECONDS = 60
_PAUSE_SECONDS = 5


def claims_of(token: str) -> dict[str, Any]:
    """Unchecked: they only time a renewal and label a page. The gateway checks the token."""
    try:
        return jwt.decode(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        message = (
            "The provider's access token is no JSON Web Token. Ask for the gateway's audience."
        )
        raise Unauthenticated("token_invalid", message) from None


def expires_within(token: str, seconds: float) -> bool:
    return bool(claims_of(token).get("exp", 0) < time.time() + seconds)


class Hub:
    def __init__(self) -> None:
        try:
            self.user = os.environ["JUPYTERHUB_USER"]
            self.address = urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
        except KeyError:
            raise Invalid("no_hub", "--hub is for a server that JupyterHub starts.") from None
        self._auth = HubOAuth()
        self._renewing = asyncio.Lock()
        self._next_renewal = 0.0

    async def access_token(self) -> str:
        headers = {"Authorization": f"token {self._auth.api_token}"}
        try:
            async with httpx.AsyncClient(headers=headers, trust_env=False) as http:
                reply = await http.get(f"{self._auth.api_url}/users/{quote(self.user, safe='')}")
        except httpx.HTTPError as error:
            raise Unavailable("no_hub", f"JupyterHub does not answer: {error!r}") from None
        if reply.is_success and (state := reply.json().get("auth_state")):
            return str(state["access_token"])
        raise Unauthenticated("token_expired", "JupyterHub has no access token. Sign in again.")

    def config(self) -> Config:
        server = {"base_url": self._auth.base_url, "allow_remote_access": True}
        return Config(ServerApp=server | {"identity_provider_class": _SignedIn})

    def attach(self, app: ServerApp, review: Review) -> None:
        claims = claims_of(review.token)
        review.person = claims.get("email") or claims.get("preferred_username") or self.user
        identity = app.identity_provider
        assert isinstance(identity, _SignedIn)
        identity.renew = functools.partial(self._renew, review)
        # JupyterHub checks for forged requests itself, once it knows the user.
        app.web_app.settings.update(page_config_hook=identity.page_config_hook, xsrf_cookies=False)
        app.web_app.settings["headers"]["X-JupyterHub-Version"] = jupyterhub.__version__

    async def _renew(self, review: Review) -> None:
        async with self._renewing:
            is_due = expires_within(review.token, MARGIN_SECONDS)
            if is_due and time.monotonic() > self._next_renewal:
                with contextlib.suppress(Unavailable):  # the gateway will say if it has expired
                    await review.use(await self.access_token())
                self._next_renewal = time.monotonic() + _PAUSE_SECONDS


class _OnlyTheOwner(HubOAuth):
    """The hub's admins may enter every server. Here they would act under its owner's name."""

    def check_scopes(self, required_scopes: Any, user: dict[str, Any]) -> Any:
        is_owner = (user["kind"], user["name"]) == ("user", os.environ["JUPYTERHUB_USER"])
        return super().check_scopes(required_scopes, user) if is_owner else set()


class _SignedIn(JupyterHubIdentityProvider):
    renew: Callable[[], Awaitable[None]]
    hub_auth = Instance(_OnlyTheOwner, ())
    token = ""  # JupyterHub's is this server's own, which no page may hold

    async def get_user(self, handler: Any) -> Any:
        """Nobody, once the provider renews the token no more. That leads to its sign-in page."""
        with contextlib.suppress(Unauthenticated):
            if user := await super().get_user(handler):
                await self.renew()
            return user
        return None
