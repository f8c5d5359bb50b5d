"""JupyterHub's side of the review: its settings, and signing in with OpenID Connect."""

import os
import sys
from typing import Any

from oauthenticator.generic import GenericOAuthenticator
from tornado.httpclient import HTTPClientError
from tornado.web import HTTPError
from traitlets.config import Config

from kernelgateway_review.hub import MARGIN_SECONDS, expires_within


def configure(c: Config, *options: str) -> None:
    """For jupyterhub_config.py. `options` are those of `kernelgateway review`."""
    c.JupyterHub.authenticator_class = SignIn
    c.SignIn.update(
        auto_login=True,
        scope=["openid", "email", "offline_access"],
        userdata_from_id_token=True,  # the access token is for the gateway alone
        username_claim="sub",
        allow_all=True,  # the gateway decides what a person may see
        enable_auth_state=True,
        auth_refresh_age=1,
        auth_refresh_strict=True,  # or else a server would be given an expired token
    )
    # Each server may fetch its owner's access token.
    own_token = "admin:auth_state!user"
    c.JupyterHub.load_roles = [
        {"name": "user", "scopes": ["self", own_token]},
        {"name": "server", "scopes": ["access:servers!server", "users:activity!user", own_token]},
    ]
    # A review server runs nobody's code, so all can share the hub's account.
    c.JupyterHub.spawner_class = "simple"
    c.SimpleLocalProcessSpawner.home_dir_template = os.path.abspath("people/{username}")
    c.Spawner.cmd = [sys.executable, "-P", "-m", "kernelgateway", "review", "--hub", *options]
    c.Spawner.http_timeout = 120


class SignIn(GenericOAuthenticator):
    async def refresh_user(self, user: Any, handler: Any = None, **_: Any) -> Any:
        """Renews the access token before it expires. oauthenticator would wait until it fails."""
        if not (state := await user.get_auth_state()):
            return False
        if not expires_within(state["access_token"], MARGIN_SECONDS):
            return True
        asked = self.build_refresh_token_request_params(state["refresh_token"])
        try:
            renewed = await self.get_token_info(handler, asked) if state["refresh_token"] else None
        except (HTTPClientError, HTTPError, OSError):
            renewed = None
        if renewed is None:
            return not expires_within(state["access_token"], 0)
        tokens = {
            name: renewed.get(name, state[name]) for name in ("access_token", "refresh_token")
        }
        return {"auth_state": state | tokens}
