"""All that uses stored files, on a gateway whose cache keeps nothing that is not in use."""

import hashlib
import io
import time
import zipfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.gateways import RunningGateway
from tests.replicas.calls import ALL, ask, recorded, run, start, until

pytestmark = pytest.mark.replicas
IDLE_SECONDS = 0.3
TABLE = b"name,amount\nAda,1\n"


@pytest.fixture(scope="module")
def gateway(new_stores):
    stores = new_stores()
    sleepy = {"limits": {"quiet_seconds": 0.1, "idle_seconds": IDLE_SECONDS}}
    with RunningGateway(
        replicas=stores.replicas(cache_bytes=1),
        signing_key=stores.signing_key,
        token="tests",
        profiles={"default": {"pool": 0}, "sleepy": {"pool": 0, **sleepy}},
    ) as gateway:
        http = gateway.client("tests")
        blobs = gateway.server.gateway.record.blobs
        yield SimpleNamespace(stores=stores, client=lambda: nullcontext(http), blobs=blobs)


def asleep(gateway, path):
    started, ended = (recorded(gateway, path, f"sandbox_{each}") for each in ("started", "ended"))
    return len(started) == len(ended)


def test_previews_bundles_and_forks_fetch_their_files(gateway):
    path = start(gateway)
    ask(gateway, "PUT", f"{path}/inputs/a.csv", 201, content=TABLE)
    run(gateway, path, "text = open('/inputs/a.csv').read(); open('b.csv', 'w').write(text)")
    assert ask(gateway, "GET", f"{path}/previews/outputs/b.csv").json()["rows"][1] == ["Ada", "1"]
    with zipfile.ZipFile(io.BytesIO(ask(gateway, "GET", f"{path}/bundle").content)) as bundle:
        assert TABLE in map(bundle.read, bundle.namelist())
    fork = f"{ALL}/{ask(gateway, 'POST', f'{path}/fork', 201).json()['id']}"
    assert run(gateway, fork, "text == open('b.csv').read()")["value"] == "True"
    assert ask(gateway, "GET", f"{path}/damage").json() == {"damaged": []}
    until(lambda: not gateway.blobs.cache.hashes())
    with gateway.stores.s3.down():
        for method, route in (("GET", "damage"), ("GET", "bundle"), ("POST", "fork")):
            assert "S3 store" in ask(gateway, method, f"{path}/{route}", 503).text


@pytest.mark.parametrize("again_in", ["the same conversation", "another"])
def test_an_upload_that_an_outage_refused_does_not_outlive_a_purge(gateway, again_in):
    path, content = start(gateway), f"sent again in {again_in}".encode()
    with gateway.stores.s3.down():
        ask(gateway, "PUT", f"{path}/inputs/a.txt", 503, content=content)
    path = start(gateway) if again_in == "another" else path
    ask(gateway, "PUT", f"{path}/inputs/a.txt", 201, content=content)
    assert hashlib.sha256(content).hexdigest() in gateway.stores.stored()
    ask(gateway, "DELETE", f"{path}/record", 204)
    assert hashlib.sha256(content).hexdigest() not in gateway.stores.stored()


def test_a_fork_compares_a_stamped_file_while_the_cache_is_trimmed(gateway, monkeypatch):
    locate = gateway.blobs.locate

    def locate_and_trim(sha256):
        path = locate(sha256)
        gateway.blobs.cache.trim()
        return path

    monkeypatch.setattr(gateway.blobs, "locate", locate_and_trim)
    path = start(gateway)
    ask(gateway, "PUT", f"{path}/inputs/a.csv", 201, content=TABLE)
    run(gateway, path, "import time, openpyxl; time.sleep(1); openpyxl.Workbook().save('a.xlsx')")
    [compared] = ask(gateway, "POST", f"{path}/fork", 201).json()["comparisons"]
    assert compared["verdict"] != "different", compared


def test_a_users_list_with_forks_has_a_fork_whose_parent_was_purged(gateway):
    path = start(gateway, user="ana")
    fork = ask(gateway, "POST", f"{path}/fork", 201).json()["id"]
    with gateway.stores.connect() as database:  # as if a reviewer had made it
        database.execute("UPDATE conversations SET claimed_user = NULL WHERE id = %s", (fork,))
    ask(gateway, "DELETE", f"{path}/record", 204)
    listed = ask(gateway, "GET", ALL, params={"user": "ana", "with_forks": True}).json()
    assert [each["id"] for each in listed["conversations"]] == [fork]


def test_an_outage_costs_no_variable_when_falling_asleep_or_waking(gateway):
    path = start(gateway, profile="sleepy")
    with gateway.stores.s3.down():
        run(gateway, path, "x = 1")
        time.sleep(5 * IDLE_SECONDS)
        assert not asleep(gateway, path)
    until(lambda: asleep(gateway, path))
    until(lambda: not gateway.blobs.cache.hashes())
    with gateway.stores.s3.down():
        result = run(gateway, path, "x += 1")
        assert result["status"] == "unavailable" and "S3 store" in result["text"]
    result = run(gateway, path, "x")
    assert (result["value"], result["variables"]) == ("1", "restored")
