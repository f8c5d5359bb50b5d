"""The npm package oidc-provider, and signing in to it as a browser would."""

import contextlib
import json
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests import environments

AUDIENCE = "https://gateway.example.com"
CLIENT_ID, CLIENT_SECRET = "browser", "secret"
_REDIRECT = "http://127.0.0.1/callback"  # never fetched


def new_key():
    private = rsa.generate_private_key(65537, 2048)
    numbers = RSAAlgorithm.to_jwk(private, as_dict=True)
    del numbers["key_ops"]
    return numbers | {"kid": secrets.token_hex(4)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class Provider:
    """`people` has each login's claims. It signs with the first of `keys`, and publishes all."""

    def __init__(self, folder, people, redirects=()):
        self.port, self.keys = free_port(), [new_key()]
        self.issuer = f"http://127.0.0.1:{self.port}"
        self._folder, self._people, self._redirects = folder, people, [_REDIRECT, *redirects]
        shutil.copy(Path(__file__).with_name("provider.mjs"), folder)

    @contextlib.contextmanager
    def running(self):
        settings = {"port": self.port, "keys": self.keys, "people": self._people, "seconds": 600}
        settings |= {"audience": AUDIENCE, "redirects": self._redirects}
        command = environments.command("oidc-provider", "provider.mjs", self._folder)
        with subprocess.Popen(
            [*command, json.dumps(settings)],
            env=environments.variables(),
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                assert "listening\n" in process.stdout, "the provider did not start"
                yield self
            finally:
                process.terminate()

    def sign_in(self, login, resource=AUDIENCE):
        """The authorization code flow. Gives the reply that holds `access_token` and `id_token`."""
        asked = {"client_id": CLIENT_ID, "redirect_uri": _REDIRECT, "resource": resource}
        with httpx.Client(base_url=self.issuer, trust_env=False, verify=False) as browser:
            page = browser.get("/auth", params=asked | {"response_type": "code", "scope": "openid"})
            for prompt in ("login", "consent"):
                form = {"prompt": prompt, "login": login, "password": "any"}
                page = browser.post(page.headers["Location"], data=form)
                page = browser.get(page.headers["Location"])
            code = httpx.URL(page.headers["Location"]).params["code"]
            form = asked | {"grant_type": "authorization_code", "code": code}
            return browser.post("/token", data=form, auth=(CLIENT_ID, CLIENT_SECRET)).json()
