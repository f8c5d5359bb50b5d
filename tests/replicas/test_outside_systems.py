"""PostgreSQL's failovers, and S3 stores that answer otherwise than Amazon's."""

import asyncio
import time
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import pytest

from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.errors import Unavailable
from kernelgateway.record.record import Record
from tests.evidence import sample as s
from tests.loopback import loopback_server
from tests.replicas.calls import events, holder, run, start, until
from tests.talks import eventually

pytestmark = pytest.mark.replicas
PROMISED_SECONDS = 15


@pytest.fixture
def primary():
    from tests.replicas.servers import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def own_stores(primary, s3, tmp_path):
    from tests.replicas.bed import Stores

    return Stores(primary, s3.start(), tmp_path / "key")


@pytest.fixture
def standby(primary, own_stores):
    with primary.standby() as server:
        yield server


@pytest.mark.parametrize("failure", ["stop", "pause"])
def test_service_is_back_soon_after_a_failover(own_stores, primary, standby, tmp_path, failure):
    """A paused server is as silent as one whose machine has gone."""
    from tests.replicas.bed import Bed

    own_stores.table["database"] = primary.url(own_stores.name, standby)
    light = {"pool": 0, "preload": [], "limits.quiet_seconds": 600}
    with Bed(own_stores, tmp_path, count=2, profile=light) as bed:
        first, second = bed.gateways
        with closing(Tokens(tmp_path / "tokens", own_stores.replicas())) as tokens:
            first.token = second.token = tokens.create("app", "default", Role)
        path = start(first)
        run(second, path, "x = 41")

        def value():
            with second.client() as http:
                return http.post(f"{path}/cells", json={"code": "x + 1"}).json().get("value")

        failed = time.monotonic()
        getattr(primary, failure)()
        standby.promote()
        own_stores.postgres = standby
        assert until(value) == "42"
        print(f"back after {(seconds := time.monotonic() - failed):.1f} s")
        assert seconds < PROMISED_SECONDS
        assert holder(bed, path) is first
        assert events(second, path)[-1].type == "cell_finished"


async def test_a_standby_is_passed_over_and_is_not_enough(own_stores, primary, standby, tmp_path):
    def record_on(*servers):
        replicas = own_stores.replicas(database=servers[0].url(own_stores.name, *servers[1:]))
        return Record(tmp_path / "data", own_stores.signing_key, replicas)

    record = record_on(standby, primary)
    await record.append("c", s.started())
    await record.close()
    with pytest.raises(Unavailable, match="read-only"):
        record_on(standby)


async def test_a_server_that_turns_read_only_is_unhealthy_until_it_writes(own_stores, tmp_path):
    record = Record(tmp_path / "data", own_stores.signing_key, own_stores.replicas())
    own_stores.postgres.set("default_transaction_read_only", "on")
    await eventually(lambda: record.problem)
    with pytest.raises(Unavailable, match="database does not answer"):
        await record.append("c", s.started())
    own_stores.postgres.set("default_transaction_read_only", "off")
    await eventually(lambda: record.problem is None)
    await record.append("c", s.started())
    await record.close()


async def test_a_gateway_that_joins_a_long_running_server_ends_no_lease_at_once(stores, tmp_path):
    """A promoted standby has run for long, while no gateway could renew."""
    replicas = stores.replicas(lease_seconds=1)
    old, new = (Record(tmp_path / name, stores.signing_key, replicas) for name in "ab")
    await old.leases.join("http://127.0.0.1:9", None)
    with stores.connect() as database:
        expired = "SELECT bool_and(expires < now()) FROM gateways"
        await eventually(lambda: database.execute(expired).fetchone()[0])
    await new.leases.join("http://127.0.0.1:9", None)
    assert len(await new.leases.renew(False, [])) == 1
    await asyncio.gather(old.close(), new.close())


@pytest.fixture
def front(s3):
    """Passes requests to the S3 server, except where `answer(method, path)` gives an error."""

    def forward(request):
        if error := server.answer(request.command, urlsplit(request.path).path):
            status, content = error[0], f"<Error><Code>{error[1]}</Code></Error>".encode()
        else:
            sent = {"headers": dict(request.headers), "content": request.body, "trust_env": False}
            reply = httpx.request(request.command, s3.url + request.path, **sent)
            status, content = reply.status_code, reply.content
        request.send_response(status)
        request.send_header("Content-Length", len(content))
        request.end_headers()
        request.wfile.write(content)

    class EveryPath(dict):
        def get(self, *_):
            return forward

    with loopback_server() as server:
        server.routes, server.answer = EveryPath(), lambda method, path: None
        yield server


async def test_a_store_that_answers_404_to_a_repeated_delete_breaks_no_purge(
    stores, front, tmp_path
):
    """As Google Cloud Storage does."""

    def answer(method, path):
        is_missing = method == "DELETE" and not stores.s3.keys(path.split("/", 2)[2])
        return (404, "NoSuchKey") if is_missing else None

    front.answer = answer
    record = Record(tmp_path / "data", stores.signing_key, stores.replicas(s3_url=front.url))
    await s.record_everything(record)
    stores.s3.client.delete_object(Bucket="files", Key=stores.s3.keys(f"{stores.name}/files/")[0])
    await record.purge("sample")
    await record.close()
    with stores.connect() as database:
        for table in ("events", "objects_to_delete"):
            assert database.execute(f"SELECT * FROM {table}").fetchall() == []
    assert stores.s3.keys(stores.name) == []


def test_a_key_that_can_list_and_not_write_does_not_start(stores, tmp_path, monkeypatch):
    from kernelgateway.record.shared.check_stores import check_stores
    from tests.replicas.servers import READING_KEY

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READING_KEY)
    with pytest.raises(Unavailable, match="refused PutObject with AccessDenied"):
        Record(tmp_path / "data", stores.signing_key, stores.replicas())
    assert check_stores(stores.signing_key, stores.replicas()).problems == []


async def test_a_key_that_loses_its_right_to_write_is_unhealthy_and_still_reads(
    stores, front, tmp_path
):
    replicas = stores.replicas(s3_url=front.url, cache_bytes=1)
    record = Record(tmp_path / "data", stores.signing_key, replicas)
    await s.record_everything(record)
    front.answer = lambda method, path: (403, "AccessDenied") if method == "PUT" else None
    with pytest.raises(Unavailable):
        await record.blobs.put(b"new", "c")
    await asyncio.to_thread(record.blobs.upkeep)
    assert await record.blobs.read(s.sha(s.INVOICES)) == s.INVOICES
    assert "refused PutObject" in record.problem.message
    front.answer = lambda method, path: None
    await eventually(lambda: record.problem is None)
    await record.close()
