from contextlib import closing

import httpx
import pytest

from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.errors import Forbidden
from kernelgateway.server import routes
from kernelgateway.server.hosts import Hosts
from kernelgateway.server.routes import ROUTES
from kernelgateway.settings import Settings
from tests.server.calls import answer, begin, conversation_on, refusal, run

GUARDED = [route for route in ROUTES if route.rights]


def ask(client, route, conversation):
    path = route.path.format(id=conversation.rpartition("/")[2], name="default", cell="none")
    return client.request(route.method, path)


def test_only_probes_and_the_openapi_document_need_no_token(gateway, chat):
    nobody, stranger = gateway.client(), gateway.client("wrong")
    for path in ("/healthz", "/readyz", "/livez", "/openapi.json"):
        assert (nobody.get(path).status_code, nobody.head(path).status_code) == (200, 200)
    assert len(ROUTES) - len(GUARDED) == 4
    for route in GUARDED:
        assert refusal(ask(nobody, route, chat)) == (401, "token_missing")
        assert refusal(reply := ask(stranger, route, chat)) == (401, "token_invalid")
        assert reply.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Bearer {}", 200),
        ("token {}", 200),
        ("bearer  {}", 200),
        ("Basic {}", 401),
        ("{}", 401),
        ("Bearer {}x", 401),
        ("Bearer", 401),
        ("Bearer \xff", 401),
    ],
)
def test_a_token_comes_as_bearer_or_token(gateway, header, status):
    headers = {"Authorization": header.format(gateway.token)}
    assert answer(begin(gateway, "GET /v1/signing-key", headers)).status_code == status


def test_rest_takes_no_token_from_the_url(gateway):
    assert gateway.client().get(f"/v1/signing-key?token={gateway.token}").status_code == 401


def test_a_revoked_token_stops_working_at_once(strict):
    client = strict.client(strict.make_token("leaver", ["agent"]))
    assert client.get("/v1/signing-key").text.startswith("-----BEGIN PUBLIC KEY-----")
    with closing(Tokens(strict.data_dir)) as tokens:
        tokens.revoke("leaver")
    assert refusal(client.get("/v1/signing-key")) == (401, "token_invalid")


@pytest.mark.parametrize("role", Role)
def test_each_role_reaches_the_routes_that_the_table_gives_it(strict, role):
    client = strict.client(strict.make_token(f"only-{role}", [role]))
    with conversation_on(strict.http) as path:
        strict.http.delete(path)
        for route in GUARDED:
            reply = ask(client, route, path)
            lacks_role = reply.status_code == 403 and refusal(reply)[1] == "forbidden"
            assert lacks_role == (role not in route.rights.roles), route
            assert reply.status_code < 500, route
            if reply.status_code == 201:
                client.delete(f"/v1/conversations/{reply.json()['id']}")


def test_an_agent_cannot_read_the_record_and_a_reviewer_acts_only_in_its_own(strict):
    agent = strict.client(strict.make_token("worker", ["agent"]))
    reviewer = strict.client(strict.make_token("reader", ["reviewer"]))
    with conversation_on(agent) as theirs, conversation_on(reviewer) as own:
        for part in ("notebook", "bundle", "reads"):
            assert refusal(agent.get(f"{theirs}/{part}")) == (403, "forbidden")
        assert refusal(agent.post(f"{own}/fork")) == (403, "not_the_starter")
        assert refusal(reviewer.post(f"{theirs}/cells", json={"code": "1"})) == (403, "forbidden")
        assert run(reviewer, own, "1")["status"] == "ok"
        assert reviewer.put(f"{own}/inputs/a", content=b"a").status_code == 201
        assert reviewer.delete(own).status_code == 204


def test_another_tenants_conversation_looks_missing(gateway, chat):
    outsider = gateway.client(gateway.make_token("server-outsider", Role, "server-elsewhere"))
    for route in (route for route in GUARDED if "{id}" in route.path):
        reply = ask(outsider, route, chat)
        assert refusal(reply) == (404, "conversation_not_found")
        assert reply.content == ask(outsider, route, "/none").content
    assert outsider.get("/v1/conversations").json() == {"conversations": [], "next": None}
    assert gateway.http.get(chat).json()["state"] == "idle"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:8888", 200),
        ("Gateway.Example.:443", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("192.0.2.1", 403),
    ],
)
def test_only_loopback_and_allowed_names_pass_as_the_host(strict, host, status):
    assert strict.http.get("/v1/signing-key", headers={"Host": host}).status_code == status


def test_beyond_loopback_any_address_passes_as_the_host_but_no_unlisted_name():
    hosts = Hosts(Settings(host="0.0.0.0"))
    hosts.check("192.0.2.1:8888")
    hosts.check("[2001:db8::1]")
    with pytest.raises(Forbidden, match="allowed_hosts"):
        hosts.check("other.example")
    Hosts(Settings(allowed_hosts="*")).check("other.example")


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", ""])
def test_a_page_from_another_origin_is_refused_even_with_a_token(strict, origin):
    reply = strict.http.post("/v1/conversations", headers={"Origin": origin})
    assert refusal(reply) == (403, "origin_not_allowed")
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_an_allowed_origin_can_call_and_can_read_refusals(strict):
    origin, browser = {"Origin": "https://app.example"}, strict.client()
    preflight = browser.options(
        "/v1/conversations", headers={**origin, "Access-Control-Request-Method": "POST"}
    )
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    replies = [preflight, *(c.get("/v1/approvals", headers=origin) for c in (strict.http, browser))]
    assert [reply.status_code for reply in replies] == [204, 200, 401]
    assert {r.headers["Access-Control-Allow-Origin"] for r in replies} == {origin["Origin"]}
    assert strict.http.get("/v1/approvals", headers={"Origin": strict.url}).status_code == 200


def test_the_other_protocols_refuse_a_caller_without_a_token_or_a_role(gateway, chat):
    operator = gateway.client(gateway.make_token("only-operator", ["operator"]))
    others = (*routes.JUPYTER_ROUTES, *routes.E2B_ROUTES, *routes.OPEN_WEBUI_ROUTES)
    assert {route.path.rpartition("/")[2] for route in others if not route.rights} == {
        *("api", "openapi.json", "ports", "execute")
    }
    for route in (route for route in others if route.rights):
        path = route.path.format(id=chat.rpartition("/")[2], spec="python3")
        assert httpx.request(route.method, gateway.url + path).status_code == 401, route
        expected = 200 if "kernelspecs" in path else 403
        assert operator.request(route.method, path).status_code == expected, route
