"""Jupyter's HTTP routes, and who may use them."""

import logging
from contextlib import closing
from datetime import datetime

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from kernelgateway.access.tokens import Tokens
from tests.server.jupyter.sockets import Socket


def handshake(gateway, kernel, token, **options):
    try:
        with Socket(gateway.url, kernel, token, **options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


def test_every_profile_is_a_kernelspec_and_python3_is_the_default(jupyter, start):
    listed = jupyter.http.get("/api/kernelspecs").json()
    assert listed["default"] == "python3"
    assert set(listed["kernelspecs"]) == {"python3", *jupyter.settings.profiles}
    assert jupyter.http.get("/api/kernelspecs/brief").json() == listed["kernelspecs"]["brief"]
    for spec, profile in {"python3": "default", "brief": "brief"}.items():
        kernel = start(spec).kernel
        assert jupyter.http.get(f"/v1/conversations/{kernel}").json()["profile"] == profile
        model = jupyter.http.get(f"/api/kernels/{kernel}").json()
        assert model["name"] == spec and model in jupyter.http.get("/api/kernels").json()
        datetime.strptime(model["last_activity"], "%Y-%m-%dT%H:%M:%S.%fZ")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ('{"name": "bash"}', 404, "kernelspec_not_found"),
        ('{"name": 3}', 400, "invalid_request"),
        ("{", 400, "invalid_json"),
    ],
)
def test_a_wrong_start_is_refused(jupyter, body, status, code):
    reply = jupyter.http.post("/api/kernels", content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


def test_a_clients_environment_does_not_reach_the_sandbox(jupyter):
    kernel = jupyter.http.post("/api/kernels", json={"env": {"KERNEL_X": "1"}}).json()["id"]
    with Socket(jupyter.url, kernel, jupyter.token) as socket:
        assert socket.run("import os\n'KERNEL_X' in os.environ").value == "False"
    jupyter.http.delete(f"/api/kernels/{kernel}")


def test_only_the_version_needs_no_token(jupyter, socket):
    anyone, one = jupyter.client(), f"/api/kernels/{socket.kernel}"
    assert anyone.get("/api").status_code == 200
    for method, path in [
        ("GET", "/api/kernelspecs"),
        ("GET", "/api/kernels"),
        ("POST", "/api/kernels"),
        ("GET", one),
        ("DELETE", one),
        ("POST", f"{one}/interrupt"),
        ("POST", f"{one}/restart"),
    ]:
        assert anyone.request(method, path).status_code == 401
    assert handshake(jupyter, socket.kernel, None) == 401
    assert handshake(jupyter, socket.kernel, None, query="?token=wrong") == 401


def test_a_token_comes_three_ways_and_reaches_no_log(jupyter, socket, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "httpx")  # the test's own clients log their URLs
    caplog.set_level(logging.WARNING, "websockets")
    caplog.handler.setLevel(logging.DEBUG)
    anyone, token = jupyter.client(), jupyter.token
    for scheme in ("token", "Bearer"):
        assert anyone.get("/api/kernels", headers={"Authorization": f"{scheme} {token}"}).is_success
    assert anyone.get(f"/api/kernels?token={token}").is_success
    assert anyone.get(f"/api/kernels/none?token={token}").status_code == 404
    assert anyone.get(f"/api/kernels/{socket.kernel}/channels?token={token}").status_code == 400
    with Socket(jupyter.url, socket.kernel, query=f"?token={token}") as other:
        other.ws.send("not JSON")
        assert other.run("1").value == "1"
    logged = "".join(f"{record.getMessage()} {vars(record)}" for record in caplog.records)
    assert "/api/kernels/{id}/channels" in logged
    assert token not in logged


def test_other_pages_and_host_names_are_refused(jupyter, socket):
    kernel, token = socket.kernel, jupyter.token
    assert handshake(jupyter, kernel, token, origin="https://other.example") == 403
    assert handshake(jupyter, kernel, token, origin="https://chat.example") == 101
    assert handshake(jupyter, kernel, token, origin=jupyter.url) == 101
    for path in ("/api/kernels", f"/api/kernels/{kernel}/channels"):
        reply = jupyter.http.get(path, headers={"Host": "other.example"})
        assert reply.json()["error"]["code"] == "host_not_allowed"


def test_another_tenants_kernel_looks_missing(jupyter, socket):
    token = jupyter.make_token("stranger", ["agent", "reviewer", "admin"], "other")
    stranger = jupyter.client(token)
    assert stranger.get("/api/kernels").json() == []
    assert stranger.get(f"/api/kernels/{socket.kernel}").status_code == 404
    assert stranger.delete(f"/api/kernels/{socket.kernel}").status_code == 404
    assert handshake(jupyter, socket.kernel, token) == 404


def test_roles_are_those_of_rest(jupyter, socket):
    tokens = {role: jupyter.make_token(role, [role]) for role in ("agent", "reviewer", "approver")}
    agent, reviewer, approver = map(jupyter.client, tokens.values())
    assert agent.get("/api/kernels").json() == []
    assert approver.post("/api/kernels").status_code == 403
    assert handshake(jupyter, socket.kernel, tokens["approver"]) == 403
    assert handshake(jupyter, socket.kernel, tokens["reviewer"]) == 403
    for action in ("interrupt", "restart"):
        assert reviewer.post(f"/api/kernels/{socket.kernel}/{action}").status_code == 403
    assert reviewer.delete(f"/api/kernels/{socket.kernel}").status_code == 403
    own = reviewer.post("/api/kernels").json()["id"]
    assert handshake(jupyter, own, tokens["reviewer"]) == 101
    assert reviewer.delete(f"/api/kernels/{own}").status_code == 204


@pytest.mark.parametrize("sender", ["itself", "another"])
def test_a_revoked_token_neither_runs_nor_hears_a_cell(jupyter, socket, sender):
    with Socket(jupyter.url, socket.kernel, jupyter.make_token(sender, ["agent"])) as revoked:
        with closing(Tokens(jupyter.data_dir)) as tokens:
            tokens.revoke(sender)
        if sender == "itself":
            revoked.submit("intruded = True")
        else:
            socket.run("print('private')")
        with pytest.raises(ConnectionClosed, match="revoked"):
            revoked.receive()
    assert socket.run("'intruded' in dir()").value == "False"
