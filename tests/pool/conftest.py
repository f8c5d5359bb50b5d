import contextlib
import math
import secrets

import pytest

from kernelgateway.access.tokens import Caller
from kernelgateway.pool import shares
from tests.gateways import RunningGateway
from tests.server.calls import conversation_on

QUOTAS = {
    "few": {"tenant": {"sandboxes": 2}, "user": {"sandboxes": 1}},
    "hoarder": {"conversation": {"stored_bytes": "9MiB"}},
    "small": {"tenant": {"stored_bytes": "5MiB"}, "user": {"stored_bytes": "3MiB"}},
    "racer": {"tenant": {"stored_bytes": "3MiB"}},
    "parker": {"conversation": {"stored_bytes": "3MiB"}},
    "brief": {"user": {"cpu_seconds_per_day": 0.2}},
    "briefer": {"tenant": {"cpu_seconds_per_day": 0.2}},
}


@pytest.fixture(scope="package")
def shared():
    """A gateway with four sandboxes, of which one tenant may have three."""
    with RunningGateway(
        max_sandboxes=4,
        max_connections=20,
        quotas={"of": QUOTAS},
        profiles={"default": {"pool": 0}, "careful": {"policy": {"names": {"shutil": "approve"}}}},
    ) as running:
        yield running


class Tenant:
    def __init__(self, gateway, name, cleanup):
        self.name, self._gateway, self._cleanup = name, gateway, cleanup
        self.caller = Caller("tester", name, frozenset())
        self.token = self.make_token("agent", "reviewer", "admin")
        self.http = self.client(self.token)

    def make_token(self, *roles):
        return self._gateway.make_token(secrets.token_hex(4), roles, self.name)

    def client(self, token):
        """It keeps no connection open, so that none is closed under its hands."""
        client = self._gateway.client(token)
        client.headers["Connection"] = "close"
        return client

    def start(self, **asked):
        return self._cleanup.enter_context(conversation_on(self.http, **asked))

    def conversation(self, path):
        found = self._gateway.server.gateway.find(self.caller, path.rpartition("/")[2])
        return self._gateway.call(found)

    def put_to_sleep(self, path):
        self._gateway.call(self.conversation(path).suspend())

    def awake(self):
        rows = self.http.get("/v1/ps").json()["conversations"]
        awake = (row for row in rows if row["sandbox_seconds"] is not None)
        return {f"/v1/conversations/{row['conversation']}" for row in awake}


@pytest.fixture
def tenant(shared, monkeypatch):
    """Makes a tenant, whose conversations end with the test."""
    monkeypatch.setattr(shares, "LONG_IDLE_SECONDS", math.inf)  # however slow the machine is
    with contextlib.ExitStack() as cleanup:
        yield lambda name=None: Tenant(shared, name or secrets.token_hex(4), cleanup)
