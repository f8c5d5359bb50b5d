import asyncio
import datetime
import hashlib
import json
import ssl
from concurrent.futures import Future

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kernelgateway.errors import Refusal
from kernelgateway.server import connections
from kernelgateway.server.app import serving
from kernelgateway.settings import Settings
from tests.gateways import RunningGateway
from tests.server.calls import EVENTS, answer, begin, events_in, refusal, run, until


def create(running):
    return f"/v1/conversations/{running.http.post('/v1/conversations').json()['id']}"


def test_a_shutdown_answers_running_cells_and_the_next_start_goes_on_from_there(gate):
    profile = {"policy": {"names": {"shutil": "approve"}}, "egress": {"allow": [gate.url]}}
    with RunningGateway(token=None, profiles={"default": profile}) as running:
        assert running.server.first_token.startswith("kg_")
        assert running.token not in repr(running.server)
        keyed = {"key": "chat", "user": "u"}
        id = running.http.post("/v1/conversations", json=keyed).json()["id"]
        one, other = create(running), f"/v1/conversations/{id}"
        waiting = f"{one}/cells/{run(running.http, one, 'import shutil')['id']}"
        body = json.dumps({"code": f"{gate.code}; open('kept', 'w').write('a')"})
        key = {"Idempotency-Key": "before the shutdown"}
        plain = begin(running, f"POST {one}/cells", key, body.encode())
        streamed = begin(running, f"POST {other}/cells", EVENTS, body.encode())
        until(lambda: len(gate.seen) == 2)

        running.stop(wait=False)
        until(lambda: running.http.get("/healthz").status_code == 503)
        assert running.http.get("/livez").status_code == 200
        assert refusal(running.http.post("/v1/conversations")) == (503, "shutting_down")
        retrying = begin(running, f"POST {one}/cells", key, b'{"code": ""}')
        assert running.http.get("/livez").status_code == 200  # so the retry has been read
        gate.open()
        retried = answer(retrying).json()
        assert (answer(plain).json(), retried["status"]) == (retried, "ok")
        assert events_in(answer(streamed).text)[-1][1]["status"] == "ok"
        running.stop()

        running.start()
        assert running.server.first_token is None
        found = running.http.post("/v1/conversations", json=keyed)
        assert (found.status_code, found.json()["id"]) == (200, id)
        result = run(running.http, other, "open('kept').read()")
        assert (result["value"], result["variables"]) == ("'a'", "restored")
        assert run(running.http, one, "", key) == retried
        approver = running.client(running.make_token("approver", ["approver"]))
        decision = {"approve": True, "code_sha256": hashlib.sha256(b"import shutil").hexdigest()}
        assert approver.post(f"{waiting}/approval", json=decision).status_code == 200
        assert running.http.get(waiting, params={"wait": 60}).json()["status"] == "ok"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """One file with a self-signed certificate for localhost, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "both.pem"
    plainly = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(signed.public_bytes(pem) + key.private_bytes(pem, *plainly))
    return path


@pytest.fixture(scope="module")
def secure(certificate):
    """A gateway on TLS that keeps nothing for long, and a client that trusts it."""
    settings = {"tls_certificate": certificate, "tls_key": certificate, "retention_days": 1e-9}
    with RunningGateway(settings, host="localhost") as running:
        trusting = ssl.create_default_context(cafile=certificate)
        options = {"verify": trusting, "trust_env": False, "timeout": 120}
        with httpx.Client(
            base_url=running.url, headers=running.http.headers, **options
        ) as running.http:
            yield running


def test_with_a_certificate_only_tls_is_served(secure):
    assert secure.url.startswith("https://localhost:")
    assert secure.http.get("/v1/signing-key").status_code == 200
    too_large = secure.http.post("/v1/conversations", content=bytes(8 << 20))
    assert refusal(too_large) == (413, "body_too_large")
    with pytest.raises(httpx.TransportError):
        secure.http.get(secure.url.replace("https", "http") + "/livez")


def test_retention_ends_and_deletes_old_conversations(secure):
    path = create(secure)
    sha256 = secure.http.put(f"{path}/inputs/old", content=b"old").json()["sha256"]
    assert secure.files_named(sha256)

    def gone():
        secure.call(secure.server.gateway.upkeep())
        return secure.http.get(path).status_code == 404

    until(gone)
    assert not secure.files_named(sha256)


async def test_a_starting_gateway_is_live_but_not_ready(tmp_path, monkeypatch):
    bind, port = connections.bind, Future()

    def bind_and_tell(settings):
        sockets = bind(settings)
        port.set_result(sockets[0].getsockname()[1])
        return sockets

    monkeypatch.setattr(connections, "bind", bind_and_tell)
    settings = Settings(backend="local", port=0, data_dir=tmp_path)
    starting = asyncio.create_task(serving(settings).__aenter__())
    url = f"http://127.0.0.1:{await asyncio.wrap_future(port)}"
    async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60) as client:
        assert refusal(await client.get("/healthz")) == (503, "starting")
        assert (await client.get("/livez")).status_code == 200
        starting.cancel()
        await asyncio.wait([starting])
        with pytest.raises(httpx.TransportError):
            await client.get("/livez")


def test_a_start_that_cannot_work_names_the_cause(gateway, certificate):
    for settings, cause in (
        ({"port": httpx.URL(gateway.url).port}, "Cannot listen on 127.0.0.1, port"),
        ({"data_dir": gateway.data_dir}, "Another gateway is using the data folder"),
        ({"tls_key": certificate}, "tls_key needs tls_certificate"),
        ({"tls_certificate": __file__}, "must be a PEM certificate"),
    ):
        with pytest.raises(Refusal, match=cause), RunningGateway(settings):
            pass
