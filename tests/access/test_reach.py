"""How far a token reaches: its application, its profiles, its time, and the broker."""

import secrets
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kernelgateway.access.tokens import Role
from kernelgateway.client import AsyncClient
from kernelgateway.mcp.chat import Chat
from kernelgateway.server.routes import ROUTES
from tests.gateways import RunningGateway
from tests.server.calls import conversation_on, refusal, run

ALL = "/v1/conversations"


@pytest.fixture
def token(gateway):
    """Makes tokens in a tenant of this test's own, and ends that tenant's conversations."""
    tenant = secrets.token_hex(4)

    def make(name, roles=("agent",), application=None, **limits):
        return gateway.make_token(f"{name}.{tenant}", roles, tenant, application, **limits)

    yield make
    admin = gateway.client(make("sweeper", ["admin"]))
    for each in admin.get(ALL).json()["conversations"]:
        admin.delete(f"{ALL}/{each['id']}")


@pytest.fixture
def client(gateway, token):
    return lambda *arguments, **options: gateway.client(token(*arguments, **options))


def assert_looks_missing(http, id):
    def ask(method, path, id):
        url = path.format(id=id, name="a", cell="none")
        reply = http.request(method, url, headers={"E2b-Sandbox-Id": id})
        return reply.status_code, reply.content

    routes = [(route.method, route.path) for route in ROUTES if "{id}" in route.path]
    routes += [(method, "/api/kernels/{id}") for method in ("GET", "DELETE")]
    routes += [("GET", "/api/kernels/{id}/channels"), ("POST", "/api/kernels/{id}/restart")]
    routes += [("GET", "/sandboxes/{id}"), ("POST", "/sandboxes/{id}/connect"), ("GET", "/files")]
    for route in routes:
        assert ask(*route, id) == ask(*route, "none"), route


def test_two_applications_with_one_key_have_two_chats_in_every_front_end(client):
    shop, renewed = (client(name, application="shop") for name in ("shop-1", "shop-2"))
    desk = client("desk")

    def ids(http):
        return (
            http.post(ALL, json={"key": "1"}).json()["id"],
            http.post("/api/kernels", headers={"X-Conversation-Key": "1"}).json()["id"],
            http.post("/sandboxes", headers={"Idempotency-Key": "1"}).json()["sandboxID"],
        )

    shops = ids(shop)
    assert shops[0] == shops[1] and ids(renewed) == shops
    assert set(ids(desk)).isdisjoint(shops)
    assert_looks_missing(desk, shops[0])
    assert renewed.get(f"{ALL}/{shops[0]}").json()["application"] == "shop"


def test_in_another_application_a_token_has_its_other_roles_but_is_no_agent(client):
    shop, boss = client("shop"), client("boss", Role)
    with conversation_on(shop) as path:
        assert boss.get(f"{path}/notebook").status_code == 200
        refused = boss.post(f"{path}/cells", json={"code": "1"})
        assert refusal(refused) == (403, "forbidden") and "application shop" in refused.text
        assert len(boss.get(ALL).json()["conversations"]) == 1
        assert boss.get(ALL, params={"own_application": True}).json()["conversations"] == []
        assert boss.get("/sandboxes").json() == []


async def test_mcp_names_no_upload_of_another_applications_chat(gateway, token):
    async with (
        AsyncClient(gateway.url, token("shop")) as shop,
        AsyncClient(gateway.url, token("desk", Role)) as desk,
    ):
        theirs = await shop.start(key="1")
        await theirs.upload(b"secret", "salaries.txt")
        assert len(await Chat(shop, "default", "1", None).inputs()) == 1
        chat = Chat(desk, "default", "1", None)
        assert await chat.inputs() == []
        assert (await chat.conversation()).id != theirs.id


def test_a_token_that_is_limited_to_profiles_finds_no_other(client):
    free = client("free", application="shop")
    limited = client("limited", Role, application="shop", profiles=["small"])
    theirs = free.post(ALL, json={"key": "1", "profile": "careful"}).json()["id"]
    assert run(free, f"{ALL}/{theirs}", "1")["status"] == "pending_approval"

    for asked in ({}, {"profile": "open"}, {"profile": "absent"}, {"key": "1"}):
        assert refusal(limited.post(ALL, json=asked)) == (403, "profile_not_allowed")
    assert limited.post("/sandboxes", json={"templateID": "open"}).status_code == 403
    assert_looks_missing(limited, theirs)
    assert limited.get("/v1/approvals").json() == {"approvals": []}
    assert theirs not in limited.get("/v1/ps").text
    assert limited.get("/v1/profiles/open").content == limited.get("/v1/profiles/none").content
    specs = limited.get("/api/kernelspecs").json()
    assert (specs["default"], list(specs["kernelspecs"])) == ("small", ["small"])
    with conversation_on(limited, profile="small"):
        assert [c["profile"] for c in limited.get(ALL).json()["conversations"]] == ["small"]


def test_a_token_works_until_it_expires(client):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    assert client("fresh", expires=now + hour).get(ALL).status_code == 200
    stale = client("stale", expires=now - hour)
    assert refusal(stale.get(ALL)) == (401, "token_expired")
    assert [stale.get(path).status_code for path in ("/api/kernels", "/sandboxes")] == [401, 401]


def test_a_reviewer_reaches_no_tool_and_no_url_unless_it_is_an_agent_too(client):
    tool = "tools.shorten(text='a b c d e f g', width=9)"
    url = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9/public/')"
    both, reviewer = client("both", ["reviewer", "agent"]), client("reader", ["reviewer"])
    with conversation_on(both, profile="open") as path:
        assert run(both, path, tool)["value"] == "'a b [...]'"
        assert "shorten" in both.get(f"{path}/tool").text
        fork = reviewer.post(f"{path}/fork").json()
    assert [each["verdict"] for each in fork["comparisons"]] == ["same"]  # from the record
    with conversation_on(reviewer, profile="open") as started:
        for path in (started, f"{ALL}/{fork['id']}"):
            assert "shorten" not in reviewer.get(f"{path}/tool").text
            for code in (tool, url):
                result = run(reviewer, path, code)
                assert result["status"] == "error" and "role agent" in result["error"]["message"]
                assert "call_forbidden" in [notice["code"] for notice in result["notices"]]


def test_the_stored_tokens_and_chats_of_a_tenant_become_one_application(tmp_path):
    released = next(Path(__file__).parents[1].glob("**/format-2"))
    folder = shutil.copytree(released / "data", tmp_path / "data")
    chat = {"key": "chat-1", "user": "user-1"}
    with RunningGateway(data_dir=folder, profiles={"default": {"pool": 0}}) as gateway:
        stored = gateway.client((released / "token.txt").read_text().strip())
        listed = stored.get(ALL).json()["conversations"]
        assert {(each["application"], each["altered"]) for each in listed} == {("default", False)}
        tenant = listed[0]["tenant"]
        successor = gateway.client(gateway.make_token("successor", ["agent"], tenant, "default"))
        stranger = gateway.client(gateway.make_token("stranger", ["agent"], tenant, None))
        replies = [http.post(ALL, json=chat) for http in (stored, successor, stranger)]
        assert [reply.status_code for reply in replies] == [200, 200, 201]
