import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.calls import conversation_on, refusal, run, until

CODE = "import shutil\nruns += 1\nruns"
SHA256 = hashlib.sha256(CODE.encode()).hexdigest()


@pytest.fixture(scope="module")
def approver(strict):
    return strict.client(strict.make_token("second-person", ["approver"]))


@pytest.fixture(scope="module")
def careful(strict):
    with conversation_on(strict.http, profile="careful", model="a-model", user="u-1") as path:
        yield path


@pytest.fixture
def waiting(strict, careful):
    run(strict.http, careful, "runs = 0")
    result = run(strict.http, careful, CODE)
    assert result["status"] == "pending_approval"
    return f"{careful}/cells/{result['id']}"


def decide(client, cell, approve=True, code_sha256=SHA256, **more):
    body = {"approve": approve, "code_sha256": code_sha256, **more}
    return client.post(f"{cell}/approval", json=body)


def test_exactly_that_code_runs_once_when_someone_else_approves(strict, approver, careful, waiting):
    (listed,) = approver.get("/v1/approvals").json()["approvals"]
    assert (listed["code"], listed["code_sha256"]) == (CODE, SHA256)
    assert (listed["model"], listed["user"], listed["user_verified"]) == ("a-model", "u-1", False)
    outsider = strict.client(strict.make_token("far-approver", ["approver"], "far"))
    assert outsider.get("/v1/approvals").json() == {"approvals": []}
    assert refusal(decide(outsider, waiting)) == (404, "conversation_not_found")
    assert refusal(decide(strict.http, waiting)) == (403, "own_request")
    assert refusal(decide(approver, waiting, code_sha256="0" * 64)) == (409, "other_code")
    assert strict.http.get(waiting).json()["status"] == "pending_approval"

    with ThreadPoolExecutor(3) as threads:
        awaited = threads.submit(strict.http.get, waiting, params={"wait": 60})
        decisions = threads.map(lambda _: decide(approver, waiting).status_code, range(2))
        assert sorted(decisions) == [200, 409]
        assert awaited.result().json()["value"] == "1"
    assert run(strict.http, careful, "runs")["value"] == "1"
    assert approver.get("/v1/approvals").json() == {"approvals": []}


def test_a_rejected_cell_never_runs_and_tells_why(strict, approver, careful, waiting):
    assert decide(approver, waiting, False, reason="Not today.").status_code == 200
    result = strict.http.get(waiting).json()
    assert result["status"] == "denied" and "Not today." in result["text"]
    late, told = decide(approver, waiting), "This cell was rejected by second-person: Not today."
    assert refusal(late) == (409, "not_pending") and told in late.text
    assert approver.get(f"{waiting}/approval").json() == {"decision": "rejected", "message": told}
    assert run(strict.http, careful, "runs")["value"] == "0"


def test_a_request_expires(strict, approver):
    with conversation_on(strict.http, profile="hasty") as path:
        cell = f"{path}/cells/{run(strict.http, path, CODE)['id']}"
        # Well before the upkeep, which would record it within a minute.
        until(lambda: not approver.get("/v1/approvals").json()["approvals"], 20)
        assert approver.get(f"{cell}/approval").json()["decision"] == "expired"
        result = strict.http.get(cell, params={"wait": 60}).json()
        assert (result["status"], result["error"]["name"]) == ("denied", "ApprovalExpired")
        assert refusal(decide(approver, cell)) == (409, "not_pending")
