"""Requests to one gateway of a bed, and what the database says of leases."""

import json
import secrets
import time

from kernelgateway.evidence.verify import verify

ALL = "/v1/conversations"
# It runs until it is stopped, and says when it has begun.
ENDLESS = "import time\nprint('begun', flush=True)\ntime.sleep(60)"


def ask(gateway, method, path, status=200, **request):
    with gateway.client() as http:
        reply = http.request(method, path, **request)
    assert reply.status_code == status, reply.text
    return reply


def start(gateway, status=201, **fields):
    return f"{ALL}/{ask(gateway, 'POST', ALL, status, json=fields).json()['id']}"


def run(gateway, path, code, key=None, status=200):
    headers = {"Idempotency-Key": key or secrets.token_hex(8)}
    return ask(
        gateway, "POST", f"{path}/cells", status, json={"code": code}, headers=headers
    ).json()


def events(gateway, path):
    """From its notebook, which must verify."""
    key = ask(gateway, "GET", "/v1/signing-key").content
    verified = verify(ask(gateway, "GET", f"{path}/notebook").content, keys=[key])
    return [entry.event for entry in verified.entries]


def recorded(bed, path, kind):
    """The events of that type, straight from the database."""
    query = "SELECT body FROM events WHERE conversation = %s AND type = %s ORDER BY seq"
    with bed.stores.connect() as database:
        rows = database.execute(query, (path.rpartition("/")[2], kind)).fetchall()
    return [json.loads(body)["event"] for (body,) in rows]


def holder(bed, path):
    query = "SELECT address FROM leases JOIN gateways ON id = gateway WHERE conversation = %s"
    with bed.stores.connect() as database:
        row = database.execute(query, (path.rpartition("/")[2],)).fetchone()
    return next((each for each in bed.gateways if row and each.url == row[0]), None)


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
