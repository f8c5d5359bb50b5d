import asyncio
import base64
import contextlib
import datetime
import gzip
import html
import json
import ssl
import zlib
from urllib.parse import quote, quote_plus

import pytest
import rfc8785
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.broker.broker import Broker
from kernelgateway.broker.masking import Mask
from kernelgateway.settings.profile import Profile

SECRET = 's3/cr+t "é&key'


def get(broker, url, body=b"", **more):
    return broker.handle({"kind": "http", "method": "GET", "url": url, **more}, body)


async def test_a_call_is_recorded_with_destination_status_and_bytes(server, open_broker):
    server.routes["/a"] = (404, {}, b"gone")
    reply = await get(open_broker(egress={"allow": [server.url]}), f"{server.url}/b/../a?q=1")
    assert (reply.outcome, reply.body, server.seen[0]["path"]) == ("ok", b"gone", "/a?q=1")
    assert reply.detail == {
        "destination": f"GET {server.url}/a?q=1",
        "address": "127.0.0.1",
        "status": 404,
        "request_bytes": 0,
        "response_bytes": 4,
    }


async def test_a_name_that_resolves_to_loopback_is_not_reached(server, open_broker):
    url = f"http://api.example:{server.port}/"
    reply = await get(open_broker(egress={"allow": [url]}), url)
    assert (reply.outcome, server.seen) == ("denied", [])


async def test_a_name_is_resolved_once_and_sent_as_the_host(server, open_broker):
    asked = []

    async def resolve(host):
        asked.append(host)
        return ["127.0.0.1"]

    url = f"http://api.example:{server.port}/"
    broker = open_broker(resolve, egress={"allow": [{"url": url, "addresses": ["127.0.0.1"]}]})
    await get(broker, url, headers=[["Host", "other.example"], ["Transfer-Encoding", "chunked"]])
    assert asked == ["api.example"]
    assert server.seen[0]["headers"]["Host"] == f"api.example:{server.port}"
    assert "Transfer-Encoding" not in server.seen[0]["headers"]


async def test_nothing_of_the_gateway_or_of_an_earlier_call_is_sent(
    serve, open_broker, monkeypatch, tmp_path
):
    server, proxy = serve(), serve()
    (tmp_path / "netrc").write_text("default login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    server.routes["/"] = (200, {"Set-Cookie": "a=b"}, b"")
    broker = open_broker(egress={"allow": [server.url]})
    await get(broker, server.url)
    await get(broker, server.url)
    assert proxy.seen == []
    assert set(server.seen[1]["headers"]) == {"Host", "Accept-Encoding", "Connection"}


def certificate(name, key, issuer_key):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    is_ca = key is issuer_key
    builder = x509.CertificateBuilder(
        named("ca.example"), named(name), key.public_key(), 1 + is_ca, now - day, now + day
    )
    for extension, critical in [
        (x509.BasicConstraints(is_ca, None), True),
        (x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False), True),
        (x509.SubjectAlternativeName([x509.DNSName(name)]), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
    ]:
        builder = builder.add_extension(extension, critical)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


async def test_tls_is_verified_against_the_name(serve, open_broker, tmp_path):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (tmp_path / "ca.pem").write_bytes(certificate("ca.example", ca_key, ca_key))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "server.pem").write_bytes(private + certificate("api.example", key, ca_key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    server = serve(context)
    right, wrong = (f"https://{name}.example:{server.port}/" for name in ("api", "other"))
    allow = [{"url": url, "addresses": ["127.0.0.1"]} for url in (right, wrong)]

    trusting = open_broker(egress={"allow": allow, "ca_file": tmp_path / "ca.pem"})
    assert (await get(trusting, right)).outcome == "ok"
    assert "Hostname mismatch" in (await get(trusting, wrong)).header["message"]
    doubting = open_broker(egress={"allow": allow})
    assert "CERTIFICATE_VERIFY_FAILED" in (await get(doubting, right)).header["message"]
    assert len(server.seen) == 1


LIMIT = 1 << 20


@pytest.mark.parametrize(
    ("headers", "content", "outcome"),
    [
        ({}, bytes(LIMIT), "ok"),
        ({}, bytes(LIMIT + 1), "denied"),
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(LIMIT // 2)) * 2, "ok"),
        ({"Content-Encoding": "deflate"}, zlib.compress(bytes(LIMIT)), "ok"),
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(LIMIT + 1)), "denied"),
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(LIMIT))[:-9], "failed"),
        ({"Content-Encoding": "br"}, b"abc", "failed"),
        ({"Content-Length": 9}, b"short", "failed"),
    ],
    ids=["at", "over", "members", "deflate", "bomb", "cut gzip", "unknown", "cut"],
)
async def test_a_response_arrives_whole_or_not_at_all(
    server, open_broker, headers, content, outcome
):
    server.routes["/"] = (200, headers, content)
    broker = open_broker(egress={"allow": [server.url], "response_bytes": LIMIT})
    reply = await get(broker, server.url)
    assert (reply.outcome, len(reply.body)) == (outcome, LIMIT if outcome == "ok" else 0)


async def test_a_bad_or_large_request_is_never_sent(server, open_broker):
    broker = open_broker(egress={"allow": [server.url], "request_bytes": 1024})
    replies = [
        await get(broker, server.url, bytes(1025)),
        await get(broker, server.url, headers=[["A", "b\r\nC: d"]]),
        await get(broker, server.url, headers=[["A", "b" * 40_000]]),
    ]
    assert ([reply.outcome for reply in replies], server.seen) == (["denied"] * 3, [])


def drip(handler):
    with contextlib.suppress(OSError):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not handler.server.ending.wait(0.01):
            handler.wfile.write(b"x")


async def test_a_response_that_never_ends_meets_the_time_limit(server, open_broker):
    server.routes["/"] = drip
    reply = await get(open_broker(egress={"allow": [server.url], "seconds": 0.2}), server.url)
    assert (reply.outcome, reply.header["error"], reply.body) == ("failed", "timeout", b"")


async def test_cancelled_calls_give_their_connections_back(server, open_broker):
    server.routes["/drip"] = drip
    server.socket.listen(64)
    broker = open_broker(egress={"allow": [server.url]})
    tasks = [asyncio.create_task(get(broker, f"{server.url}/drip")) for _ in range(40)]
    while len(server.seen) < 32:
        await asyncio.sleep(0.01)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)
    assert (await get(broker, server.url)).outcome == "ok"


TEXT = st.text(st.characters(), max_size=20) | st.just("\ud800" * 3000)
VALUES = st.none() | st.floats() | st.integers() | TEXT | st.lists(TEXT, max_size=2)
FIELDS = dict.fromkeys(["method", "url", "name", "arguments", "headers", "timeout"], VALUES)
REQUESTS = st.fixed_dictionaries({"kind": st.sampled_from(["http", "tool", []])}, optional=FIELDS)


@given(REQUESTS | VALUES)
async def test_any_request_can_be_described_refused_and_recorded(request_):
    broker = Broker(Profile())
    reply = await broker.handle(request_, b"")
    assert reply.outcome == "denied"
    assert reply.header.keys() == broker.refusal("no").header.keys()
    assert len(rfc8785.dumps([broker.describe(request_), reply.detail, reply.header])) < 16_000


def test_a_description_leaves_a_password_out():
    request = {"kind": "http", "method": "GET", "url": "https://me:p@ss@a.example/b?c=d"}
    assert Broker(Profile()).describe(request) == ("http", "GET https://a.example/b?c=d")


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        SECRET.upper().replace("É", "é"),
        quote(SECRET),
        quote_plus(SECRET),
        quote(quote(SECRET, safe="")),
        html.escape(SECRET),
        json.dumps(SECRET)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    ],
)
@pytest.mark.parametrize("before", [0, (64 << 10) - 5])
def test_an_echo_is_masked_in_any_spelling_and_at_any_place(echo, before):
    assert Mask([SECRET]).data(f"{'.' * before}{echo}!".encode()) == b"." * before + b"[masked]!"


@pytest.mark.parametrize("user", ["a:", "ab:", "abc:"])
def test_an_echo_is_masked_inside_base64(user):
    masked = Mask([SECRET]).data(base64.b64encode(f"{user}{SECRET}".encode()))
    assert len(masked.replace(b"[masked]", b"")) <= 9


def test_no_part_of_a_secret_is_left_by_an_overlap_or_a_cut():
    assert Mask(["abcdef", "defghi"]).data(b"abcdefghi") == b"[masked]"
    assert Mask(["abcdef"]).data("abcdef".encode("utf-16-le")) == b"[masked]\0"
    assert Mask(["abcdef"]).text("..abcdef", 5) == "..[ma..."
