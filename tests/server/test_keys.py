"""A conversation by key, over REST and Jupyter's routes, and the listing's filters."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_kernel_client import JupyterKernelClient

from kernelgateway.evidence.verify import verify
from tests.server.calls import refusal, run

ALL = "/v1/conversations"


@pytest.fixture
def token(gateway, request):
    """Makes tokens in a tenant of this test's own, and ends what they started."""
    tenant = request.node.name

    def make(name, *roles):
        return gateway.client(gateway.make_token(f"{tenant}.{name}", roles, tenant))

    yield make
    admin = make("admin", "admin")
    for id in listed(admin, status="open"):
        admin.delete(f"{ALL}/{id}")


def opened(http, **asked):
    reply = http.post(ALL, json=asked)
    assert reply.is_success, reply.text
    return reply.status_code, reply.json()["id"]


def listed(http, **filters):
    return [info["id"] for info in http.get(ALL, params=filters).json()["conversations"]]


def test_racing_requests_get_one_conversation_until_it_ends(token):
    app = token("app", "agent")
    with ThreadPoolExecutor(8) as threads:
        replies = sorted(threads.map(lambda _: opened(app, key="chat", user="u"), range(8)))
        first = replies[0][1]
        assert replies == [(200, first)] * 7 + [(201, first)]

        ending = threads.submit(app.delete, f"{ALL}/{first}")
        during = set(threads.map(lambda _: opened(app, key="chat", user="u"), range(7)))
        assert ending.result().status_code == 204
    _, second = opened(app, key="chat", user="u")
    assert {id for _, id in during} <= {first, second}
    assert listed(app, key="chat") == [second, first]
    assert listed(app, key="chat", status="open") == [second]


def test_a_key_is_found_only_with_its_tenant_and_user_and_by_an_agent(gateway, token):
    app, reviewer = token("app", "agent"), token("reviewer", "reviewer")
    _, id = opened(app, key="chat", user="u", profile="small", model="first")
    found = token("next", "agent").post(ALL, json={"key": "chat", "user": "u", "model": "second"})
    assert (found.status_code, found.json()["id"], found.json()["model"]) == (200, id, "first")
    assert opened(app, key="chat", user="u", profile="small") == (200, id)
    other_profile = app.post(ALL, json={"key": "chat", "user": "u", "profile": "default"})
    assert refusal(other_profile) == (409, "other_profile")

    assert opened(app, key="chat", user="U")[0] == opened(app, key="chat")[0] == 201
    status, elsewhere = opened(gateway.http, key="chat", user="u")
    gateway.http.delete(f"{ALL}/{elsewhere}")
    assert status == 201
    for path in (ALL, "/api/kernels"):
        for key in ("chat", "unused"):
            assert refusal(reviewer.post(path, json={"key": key, "user": "u"}))[0] == 403
        for wrong in ("", "a\nb", "a\u202eb", "k" * 257, 7):
            assert refusal(app.post(path, json={"key": wrong}))[0] == 400
            assert refusal(app.post(path, json={"user": wrong}))[0] == 400


def test_the_sheet_shows_the_user_as_a_claim_and_a_fork_does_not_take_the_key(token):
    app, reviewer = token("app", "agent"), token("reviewer", "reviewer")
    _, id = opened(app, key="chat", user="**x** <b>")
    notebook = reviewer.get(f"{ALL}/{id}/notebook").content
    verify(notebook, keys=[])
    sheet = "".join(json.loads(notebook)["cells"][0]["source"])
    assert "The user is <code>&#42;&#42;x&#42;&#42; &#60;b&#62;</code>." in sheet
    assert "the caller's claim" in sheet and "key for this chat is `chat`" in sheet
    forks = [http.post(f"{ALL}/{id}/fork").json() for http in (app, reviewer)]
    assert [(fork["key"], fork["user"]) for fork in forks] == [(None, "**x** <b>"), (None, None)]


def test_the_listing_filters_by_user_key_caller_and_metadata(token):
    one, two, reviewer = token("one", "agent"), token("two", "agent"), token("r", "reviewer")
    _, a = opened(one, user="u", key="k", metadata={"team": "売上", "n": 1})
    _, b = opened(one, user="u", metadata={"inner": {"team": "売上"}, "n": True})
    _, c = opened(two, user="v", key="k", metadata={"team": "売上", "n": 10})
    name = reviewer.get(f"{ALL}/{c}").json()["caller"]
    assert listed(reviewer, user="u") == [b, a]
    assert listed(reviewer, key="k") == [c, a]
    assert listed(reviewer, caller=name) == listed(two, caller=name) == [c]
    assert listed(one, caller=name) == listed(one, user="v") == []

    def having(fields):
        return listed(reviewer, metadata=json.dumps(fields))

    assert having({}) == [c, b, a]
    assert having({"n": 1.0}) == having({"team": "売上", "n": 1}) == [a]
    assert having({"n": True}) == having({"inner": {"team": "売上"}}) == [b]
    assert having({"n": "1"}) == having({"none": None}) == []
    query = {"metadata": '{"team": "売上"}', "limit": 1}
    page = reviewer.get(ALL, params=query).json()
    last = reviewer.get(ALL, params=query | {"cursor": page["next"]}).json()
    assert [i["id"] for i in page["conversations"] + last["conversations"]] == [c, a]
    assert last["next"] is None
    for wrong in ("", "team=a", "[]", '{"n": NaN}', '{"n": 99999999999999999999}', "[" * 9999):
        assert refusal(reviewer.get(ALL, params={"metadata": wrong})) == (400, "invalid_metadata")


def test_a_jupyter_client_with_a_key_comes_back_to_its_kernel(gateway, token):
    app = token("app", "agent")
    _, id = opened(app, key="chat", user="zoë")
    run(app, f"{ALL}/{id}", "x = 41")
    headers = {"X-Conversation-Key": "chat", "X-User": "zoë"}
    secret = app.headers["Authorization"].split()[1]
    with JupyterKernelClient(
        server_url=gateway.url, token=secret, headers=headers, client_kwargs={"timeout": 2}
    ) as kernel:
        assert kernel.execute("print(x + 1)")["outputs"][0]["text"] == "42\n"

    again = app.post("/api/kernels", json={"key": "chat", "user": "zoë"})
    assert (again.status_code, again.json()["id"]) == (201, id)
    in_utf8 = {"X-Conversation-Key": "chat", "X-User": "zoë".encode()}
    assert app.post("/api/kernels", headers=in_utf8).json()["id"] == id
    assert refusal(app.post("/api/kernels", headers=in_utf8, json={"user": "v"}))[0] == 400
    assert refusal(app.post("/api/kernels", headers=[("X-User", "u"), ("X-User", "v")]))[0] == 400
    app.delete(f"/api/kernels/{id}")
    assert app.get(f"{ALL}/{id}").json()["state"] == "ended"
