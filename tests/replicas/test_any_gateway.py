"""Whichever gateway gets a request, the answer is that of one gateway."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx
import pytest

import kernelgateway
from kernelgateway.access.tokens import Tokens
from kernelgateway.errors import Conflict
from kernelgateway.server import forwarding
from tests.gateways import RunningGateway
from tests.mcp import clients as mcp
from tests.replicas.calls import ALL, ENDLESS, ask, events, holder, recorded, run, start, until
from tests.server.jupyter.sockets import Socket
from tests.server.test_lifecycle import certificate  # noqa: F401

pytestmark = pytest.mark.replicas


@pytest.fixture
def tokens(bed, tmp_path):
    with closing(Tokens(tmp_path, bed.stores.replicas())) as tokens:
        yield tokens


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_cells_and_files_pass_through_any_gateway(bed):
    first, second, third = bed.gateways
    path, data = start(first), random.Random(1).randbytes(3 << 20)
    ask(second, "PUT", f"{path}/inputs/a.bin", 201, content=data)
    ask(third, "PUT", f"{path}/inputs/b.bin", 201, content=iter([b"in ", b"chunks"]))
    run(
        third,
        path,
        "data = open('/inputs/a.bin', 'rb').read() + open('/inputs/b.bin', 'rb').read()",
    )
    result = run(second, path, "open('c.txt', 'w').write(data.hex())")
    assert (result["status"], result["variables"]) == ("ok", "kept")
    assert ask(third, "GET", f"{path}/artifacts/c.txt").text == (data + b"in chunks").hex()
    assert holder(bed, path) is first
    ask(second, "DELETE", path, 204)
    assert holder(bed, path) is None
    for gateway in bed.gateways:
        ask(gateway, "GET", f"{path}/artifacts/c.txt")
    assert [event.type for event in events(third, path)].count("artifact_downloaded") == 4


def test_a_chat_of_open_webui_passes_through_any_gateway(bed):
    def asked(number, method, route, **request):
        chat = {"X-User-Id": "u-1", "X-Session-Id": "any-gateway"}
        return ask(bed.gateways[number], method, f"/open-webui/{route}", headers=chat, **request)

    asked(0, "POST", "run_command", json={"code": "import shutil"})
    asked(1, "POST", "files/upload", files={"file": ("a.txt", b"text")})
    asked(2, "POST", "run_command", json={"code": "shutil.copy('/inputs/a.txt', 'b.txt')"})
    assert "/inputs/a.txt" in asked(1, "GET", "system").text
    assert asked(2, "GET", "files/view?path=/outputs/b.txt").text == "text"


def test_a_refusal_reaches_a_client_that_is_still_sending(bed):
    path = start(bed.gateways[0])
    reply = ask(bed.gateways[1], "PUT", f"{path}/inputs/a%2F..%2Fb", 400, content=bytes(20 << 20))
    assert reply.json()["error"]["code"] == "invalid_name"


def test_names_that_postgresql_cannot_hold_are_not_found(bed):
    ask(bed, "GET", f"{ALL}/a%00b", 404)
    assert ask(bed, "GET", ALL, params={"search": "\0"}).json()["conversations"] == []


def test_a_search_finds_a_name_that_begins_with_an_accent(bed):
    id = start(bed, user="Élodie").rpartition("/")[2]
    found = ask(bed, "GET", ALL, params={"search": "ÉLODie"}).json()["conversations"]
    assert [each["id"] for each in found] == [id]


def test_output_streams_and_an_interrupt_finds_the_cell(bed):
    first, second, third = bed.gateways
    path = start(first)
    request = {"json": {"code": ENDLESS}, "headers": {"Accept": "text/event-stream"}}
    with second.client() as http, http.stream("POST", f"{path}/cells", **request) as reply:
        lines = reply.iter_lines()
        assert any("begun" in line for line in lines)
        assert ask(third, "GET", ALL).json()["conversations"][0]["state"] == "busy"
        ask(third, "POST", f"{path}/interrupt")
        assert '"status":"interrupted"' in "".join(lines)


def test_websockets_on_two_gateways_share_one_kernel(bed):
    first, second, third = bed.gateways
    id = start(first).rpartition("/")[2]
    with Socket(second.url, id, bed.token) as one, Socket(third.url, id, bed.token) as other:
        assert other.ask("kernel_info_request").content["status"] == "ok"
        one.run("print('seen by both'); x = 41")
        assert other.until("stream")["content"]["text"].startswith("seen by both")
        assert other.run("x + 1").value == "42"


async def test_mcp_servers_share_a_chat_through_the_load_balancer(bed):
    headers = {"X-Conversation-Key": "mcp"}
    for code in ("x = 41", "x + 1"):
        async with mcp.endpoint(bed) as url, mcp.over_http(url, bed.token, headers) as client:
            result = await mcp.run(client, code)
    assert "42" in result.content[0].text


def test_the_sdk_works_through_the_load_balancer(bed, tmp_path):
    with kernelgateway.connect(bed.url, bed.token) as conversation:
        conversation.upload(b"price\n2\n3\n", "t.csv")
        conversation.run("import pandas as pd; total = pd.read_csv('/inputs/t.csv').price.sum()")
        assert conversation.run("int(total)").value == "5"
        assert conversation.fork().run("int(total)").value == "5"
        assert conversation.bundle(tmp_path / "all.zip").stat().st_size


def test_one_key_asked_of_all_at_once_gives_one_conversation_and_one_cell(bed):
    def open_and_count(gateway):
        with gateway.client() as http:
            reply = http.post(ALL, json={"key": "race", "user": "ann"})
        path = f"{ALL}/{reply.json()['id']}"
        cell = run(gateway, path, "n = globals().get('n', 0) + 1; n", key="once")
        return reply.status_code, path, cell["id"], cell["value"]

    with ThreadPoolExecutor(6) as threads:
        statuses, paths, cells, values = zip(
            *threads.map(open_and_count, bed.gateways * 2), strict=True
        )
    assert sorted(statuses) == [200] * 5 + [201]
    assert (len(set(paths)), len(set(cells)), set(values)) == (1, 1, {"1"})


def test_an_approval_given_at_all_gateways_runs_the_cell_once(bed, tokens):
    approver, code = bearer(tokens.create("boss", "default", ["approver"])), "eval('6 * 7')"
    path = start(bed.gateways[0], profile="careful")
    cell = run(bed.gateways[1], path, code)["id"]
    [pending] = ask(bed.gateways[2], "GET", "/v1/approvals", headers=approver).json()["approvals"]
    assert pending["cell"] == cell

    def approve(gateway):
        decision = {"approve": True, "code_sha256": hashlib.sha256(code.encode()).hexdigest()}
        with gateway.client() as http:
            return http.post(f"{path}/cells/{cell}/approval", json=decision, headers=approver)

    with ThreadPoolExecutor(3) as threads:
        assert sorted(r.status_code for r in threads.map(approve, bed.gateways)) == [200, 409, 409]
    assert ask(bed, "GET", f"{path}/cells/{cell}?wait=60").json()["value"] == "42"
    assert len(recorded(bed, path, "cell_started")) == 1
    for gateway in bed.gateways:
        outcome = ask(gateway, "GET", f"{path}/cells/{cell}/approval", headers=approver).json()
        assert outcome["message"] == "This cell was approved by boss."


def test_a_reviewer_finds_an_earlier_file_and_runs_a_copy_through_any_gateway(bed, tokens):
    first, second, third = bed.gateways
    path, token = start(first), tokens.create("auditor", "default", ["reviewer"])
    for content in (b"first draft", b"last draft"):
        ask(first, "PUT", f"{path}/inputs/a.txt", 201, content=content)
    sha256, reviewer = hashlib.sha256(b"first draft").hexdigest(), bearer(token)
    search = f"{ALL}?search={sha256[:12]}&active_since=2020-01-01"
    (found,) = ask(second, "GET", search, headers=reviewer).json()["conversations"]
    assert path.endswith(found["id"])
    earlier = ask(third, "GET", f"{path}/files/inputs/a.txt?sha256={sha256}", headers=reviewer)
    assert earlier.text == "first draft"
    fork = ask(second, "POST", f"{path}/fork", 201, json={"inputs_only": True}, headers=reviewer)
    with Socket(third.url, fork.json()["id"], token) as socket:
        assert socket.run("open('/inputs/a.txt').read()").value == "'last draft'"
    assert fork.json()["caller"] == "auditor"


def test_a_token_is_known_and_revoked_everywhere_at_once(bed, tokens):
    path, other = start(bed.gateways[0]), bearer(tokens.create("Eve", "other", ["agent"]))
    with pytest.raises(Conflict):
        tokens.create("eve", "other", ["agent"])
    for gateway in bed.gateways:
        ask(gateway, "GET", path, 404, headers=other)
    tokens.revoke("eve")
    for gateway in bed.gateways:
        ask(gateway, "GET", path, 401, headers=other)


def test_a_purge_clears_the_bucket_and_every_cache(bed):
    first, second, third = bed.gateways
    path, sha256 = start(first), hashlib.sha256(b"private").hexdigest()
    ask(first, "PUT", f"{path}/inputs/a.txt", 201, content=b"private")
    ask(first, "DELETE", path, 204)
    assert ask(second, "GET", f"{path}/files/inputs/a.txt").content == b"private"

    def copies():
        return [found for each in bed.gateways for found in each.data_dir.rglob(sha256)]

    assert len(copies()) == 2 and sha256 in bed.stores.stored()
    ask(third, "DELETE", f"{path}/record", 204)
    assert sha256 not in bed.stores.stored()
    for gateway in bed.gateways:
        ask(gateway, "GET", f"{path}/inputs", 404)
    until(lambda: not copies())


def test_with_tls_a_request_goes_only_to_the_certificate_in_the_database(stores, certificate):  # noqa: F811
    settings = {
        "replicas": stores.table | {"lease_seconds": 5},
        "signing_key": stores.signing_key,
        "tls_certificate": certificate,
        "token": "shared",
        "profiles": {"default": {"pool": 0, "preload": []}},
    }
    with (
        RunningGateway(settings) as first,
        RunningGateway(settings) as second,
        httpx.Client(headers=bearer("shared"), verify=False, trust_env=False, timeout=60) as http,
    ):
        path = f"{ALL}/{http.post(first.url + ALL, json={}).json()['id']}"
        assert http.post(f"{second.url}{path}/cells", json={"code": "1"}).json()["value"] == "1"
        [peer] = second.server.gateway.replica.peers
        for other in (replace(peer, certificate=b"another"), replace(peer, id="another")):
            assert second.call(forwarding._call(other)) is None
