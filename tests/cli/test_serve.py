"""`serve` as a process of its own, and the commands that work beside it."""

import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import time
from string import Template
from types import SimpleNamespace

import httpx
import pytest

from kernelgateway.cli.serving import serve
from kernelgateway.sandbox import cgroups
from kernelgateway.sandbox.obstacles import WITHOUT_A_CGROUP
from kernelgateway.server.app import Server
from kernelgateway.settings import Settings
from tests.cli.commands import Shell, documented
from tests.server.calls import until

(SERVE,) = documented("serve")


@contextlib.contextmanager
def served(shell, more=""):
    profile = f"[profiles.default]\npool = 0\npolicy.rules.eval = 'approve'\n{more}"
    shell.write("gateway.toml", profile)
    with shell.process(*SERVE, "--config", "gateway.toml") as process:
        said = ""
        while "Serving at" not in said:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            said += line
        url = said.split()[-1]
        with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as http:
            yield SimpleNamespace(shell=shell, process=process, said=said, url=url, http=http)


def first_token(server):
    return re.search(r"KERNELGATEWAY_TOKEN=(\S+)", server.said)[1]


def bearer(token):
    return {"Authorization": f"Bearer {token.strip()}"}


def start(server, token):
    server.http.headers.update(bearer(token))
    return f"/v1/conversations/{server.http.post('/v1/conversations', json={}).json()['id']}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(Shell(tmp_path_factory.mktemp("served"))) as running:
        yield running
        running.process.terminate()
        running.process.communicate()


@pytest.fixture(scope="module")
def approver(server):
    """Runs a command with an approver's token."""
    made = server.shell("token", "create", "judge", "--role", "approver", "--data-dir", "gateway")
    variables = {"KERNELGATEWAY_URL": server.url, "KERNELGATEWAY_TOKEN": made.stdout.strip()}
    return lambda *arguments, **options: server.shell(*arguments, **variables | options)


@pytest.fixture
def cells(server):
    conversation = start(server, first_token(server))
    yield SimpleNamespace(
        send=lambda code: server.http.post(f"{conversation}/cells", json={"code": code}).json()[
            "id"
        ],
        result=lambda id, wait=0: server.http.get(f"{conversation}/cells/{id}?wait={wait}").json(),
    )
    server.http.delete(conversation)


def test_it_says_which_backend_auto_took_and_where_it_listens(server):
    assert "Backend: local (auto: no Docker engine answers)\n" in server.said
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", server.url)
    assert server.http.get("/healthz").status_code == 200


def test_a_second_gateway_on_the_folder_is_refused(server):
    said = server.shell(*SERVE, code=2).stderr
    assert "Another gateway is using the data folder gateway" in said


def test_a_port_in_use_is_named(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = shell("serve", "--port", port, code=3).stderr
    assert f"port {port}: Address already in use" in said


@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_a_signal_lets_a_running_cell_finish_and_no_token_is_shown_where_one_exists(
    shell, gate, name
):
    token = shell("token", "create", "earlier", "--data-dir", "gateway").stdout.strip()
    with served(shell, f"egress.allow = ['{gate.url}']") as server:
        code = f"print('begun'); {gate.code}; print('done')"
        request = {"json": {"code": code}, "headers": {"Accept": "text/event-stream"}}
        with server.http.stream("POST", f"{start(server, token)}/cells", **request) as reply:
            events = (line[5:] for line in reply.iter_lines() if line.startswith("data:"))
            assert "begun" in next(events)
            os.killpg(server.process.pid, signal.Signals[name])
            until(lambda: server.http.get("/healthz").status_code == 503)
            gate.open()
            result = json.loads(list(events)[-1])
        said, logs = server.process.communicate()
    assert (result["status"], result["stdout"]) == ("ok", "begun\ndone\n")
    assert server.process.returncode == 0
    assert said.startswith("Stopping.")
    assert "Cell finished" in [json.loads(line)["message"] for line in logs.splitlines()]
    assert "KERNELGATEWAY_TOKEN" not in server.said
    assert token not in logs


@pytest.mark.slow
def test_a_second_ctrl_c_ends_it_at_once_and_the_next_start_records_the_cell_as_crashed(shell):
    with served(shell) as server:
        token = first_token(server)
        conversation = start(server, token)
        code = "import time; print('begun'); time.sleep(50)"
        request = {"json": {"code": code}, "headers": {"Accept": "text/event-stream"}}
        with server.http.stream("POST", f"{conversation}/cells", **request) as reply:
            lines = reply.iter_lines()
            assert any("begun" in line for line in lines)
            while server.process.poll() is None:
                server.process.send_signal(signal.SIGINT)
                time.sleep(0.4)
        assert server.process.returncode == -signal.SIGINT
    with served(shell) as server:
        assert "KERNELGATEWAY_TOKEN" not in server.said
        crashed = server.http.get("/v1/conversations?status=crashed", headers=bearer(token))
        assert len(crashed.json()["conversations"]) == 1
        server.process.terminate()
        server.process.communicate()


def test_a_running_gateway_sees_tokens_come_and_go(server):
    def status(token, path):
        return server.http.get(path, headers=bearer(token)).status_code

    first, second, replace, revoke, listing = documented("token")
    agent, dana = (server.shell(*create).stdout for create in (first, second))
    assert [status(agent, "/v1/conversations"), status(agent, "/v1/approvals")] == [200, 403]
    assert status(dana, "/v1/approvals") == 200
    successor = server.shell(*replace).stdout
    server.shell(*revoke)
    assert [status(token, "/v1/conversations") for token in (agent, successor)] == [401, 200]
    assert "never used twice" in server.shell(*first, code=2).stderr
    assert "no token named" in server.shell("token", "revoke", "x", *revoke[3:], code=2).stderr

    table = server.shell(*listing).stdout
    assert re.search(
        r"(?m)^billing-agent +default +billing-agent +agent +\* +\S+Z +- +\S+Z$", table
    )
    assert re.search(r"(?m)^dana +default +dana +approver,reviewer +\* +\S+Z +\S+Z +-$", table)
    listed = server.shell(*listing, "--json").stdout
    roles = {token["name"]: token["roles"] for token in json.loads(listed)}
    assert roles["dana"] == ["approver", "reviewer"]
    assert dana.strip() not in table + listed


def test_an_approver_lists_reads_approves_and_rejects(approver, cells):
    ids = {"CELL": cells.send("eval('6 * 7')"), "OTHER_CELL": cells.send("eval('1')")}
    listing, show, approve, reject = (
        [Template(word).substitute(ids) for word in command] for command in documented("approvals")
    )
    assert re.findall(r"(?m)^(\w+) +first +\S+Z +eval$", approver(*listing).stdout) == [
        *ids.values()
    ]
    assert "1 | eval('6 * 7')\n" in approver(*show).stdout
    assert "1 | eval('6 * 7')\nRun this code?" in approver(*approve, stdin="y\n").stdout
    assert cells.result(ids["CELL"], wait=30)["value"] == "42"
    approver(*reject)
    assert "Use json.loads." in cells.result(ids["OTHER_CELL"])["error"]["message"]
    assert "No cell waits" in approver(*listing).stdout
    assert "may have been decided" in approver(*approve, code=2).stderr


def test_nothing_runs_without_a_yes_or_the_codes_hash_from_another_caller(server, approver, cells):
    cell, sha256 = cells.send("eval('2')"), hashlib.sha256(b"eval('2')").hexdigest()
    approve = ("approvals", "approve", cell)
    for answer in ("n\n", "\n", ""):
        approver(*approve, stdin=answer, code=1)
    assert "does not have that hash" in approver(*approve, "--sha256", "0" * 64, code=2).stderr
    for token, cause in (
        (first_token(server), "their own cell"),
        ("wrong", "token"),
        ("", "token"),
    ):
        refused = approver(*approve, "--sha256", sha256, code=2, KERNELGATEWAY_TOKEN=token)
        assert cause in refused.stderr
    assert cells.result(cell)["status"] == "pending_approval"

    (listed,) = json.loads(approver("approvals", "list", "--json").stdout)
    approver(*approve, "--sha256", listed["code_sha256"])
    assert cells.result(cell, wait=30)["value"] == "2"


def test_the_approver_sees_every_character_of_the_code(approver, cells):
    cell = cells.send("# \x1b[8m[red]\u202e\n# harmless\reval('1')")
    shown = approver("approvals", "show", cell).stdout
    assert "1 | # \\x1b[8m[red]\\u202e\n2 | # harmless\n3 | eval('1')\n" in shown
    assert "spelled out on line 1." in shown


def test_a_gateway_that_does_not_answer_is_named(approver):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        said = approver("approvals", "list", "--url", url, code=3).stderr
    assert f"Cannot connect to the gateway at {url}" in said


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a network namespace")
def test_serving_on_every_address_says_so_and_warns_of_plain_http(shell):
    shell.write("gateway.toml", "profiles.default.pool = 0")
    arguments = ("serve", "--host", "0.0.0.0", "--config", "gateway.toml")
    # In a network of its own, where no other machine is.
    with shell.process(*arguments, prefix=["unshare", "--net"]) as process:
        said = ""
        while "Serving at" not in said:
            said += process.stdout.readline() or pytest.fail(process.stderr.read())
        process.terminate()
        process.communicate()
    assert "Serving at http://0.0.0.0:" in said
    assert "Warning: Other machines can reach this gateway over plain HTTP" in said


@pytest.mark.parametrize("has_cgroup", [True, False])
def test_on_loopback_the_only_warning_is_of_a_missing_cgroup(monkeypatch, has_cgroup):
    monkeypatch.setattr(cgroups, "find_parents", lambda: has_cgroup)
    monkeypatch.setattr(cgroups, "login_scope", lambda: None)
    gateway = SimpleNamespace(settings=Settings(), backend="local")
    warnings = list(serve._warnings(Server("http://127.0.0.1:8888", gateway, None)))
    assert warnings == ([] if has_cgroup else [WITHOUT_A_CGROUP])


def test_a_script_that_is_run_on_a_gateway_waits_for_its_approver(server, approver):
    server.shell.write("asks.py", "print(eval('6 * 7'))")
    arguments = ("run", "asks.py", "--url", server.url)
    with server.shell.process(*arguments, KERNELGATEWAY_TOKEN=first_token(server)) as process:
        cell = re.fullmatch(r"Cell (\w+) waits for an approver.\n", process.stderr.readline())[1]
        approver("approvals", "approve", cell, stdin="y\n")
        assert (process.stdout.read(), process.wait()) == ("42\n", 0)
