"""Applications in PostgreSQL, from the tables of the release that had none."""

import hashlib
from contextlib import closing

import pytest

from kernelgateway.access.tokens import Tokens
from kernelgateway.record.shared import shared_schema
from tests.gateways import RunningGateway

pytestmark = pytest.mark.replicas


def test_stored_tokens_share_their_chats_and_a_new_token_does_not(stores, tmp_path):
    with stores.connect() as database:
        database.execute(shared_schema.STEPS[0])
        database.execute("CREATE TABLE schema_version AS SELECT 1 AS version")
        for name in ("old-1", "old-2"):
            values = name, hashlib.sha256(name.encode()).hexdigest()
            database.execute("INSERT INTO tokens VALUES (%s, 'acme', 'agent', %s, '')", values)
    settings = {"signing_key": stores.signing_key, "profiles": {"default": {"pool": 0}}}
    with (
        RunningGateway(replicas=stores.replicas(), **settings) as gateway,
        closing(Tokens(tmp_path, stores.replicas())) as tokens,
    ):
        new = tokens.create("new", "acme", ["agent"], profiles=["default"])
        clients = [gateway.client(secret) for secret in ("old-1", "old-2", new)]
        first, same, other = (
            c.post("/v1/conversations", json={"key": "1"}).json() for c in clients
        )
        assert first["id"] == same["id"] != other["id"]
        assert (first["application"], other["application"]) == ("default", "new")
        assert clients[2].get(f"/v1/conversations/{first['id']}").status_code == 404
        assert clients[2].get("/v1/conversations").json()["conversations"] == [other]
