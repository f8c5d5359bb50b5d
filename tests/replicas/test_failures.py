"""A gateway stops, dies or freezes, or a store goes away."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from tests.replicas.calls import ALL, ENDLESS, ask, events, holder, recorded, run, start, until
from tests.server.jupyter.sockets import Socket

pytestmark = pytest.mark.replicas


def saved(bed, gateway, code):
    """A new conversation on that gateway, whose variables from `code` have been saved."""
    path = start(gateway, profile="saving")
    run(gateway, path, code)
    until(lambda: any(each["sha256"] for each in recorded(bed, path, "save_finished")))
    return path


@contextlib.contextmanager
def slow_upload(gateway, path, status):
    """Its second half is sent after the block. Gives the future of the reply."""
    go_on = threading.Event()

    def halves():
        yield b"first, "
        go_on.wait(120)
        yield b"second"

    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(
            ask, gateway, "PUT", f"{path}/inputs/a.txt", status, content=halves()
        )
        try:
            until(lambda: list(gateway.data_dir.glob("cache/incoming/*")))
            yield reply
        finally:
            go_on.set()
        reply.result()


def end_lease(bed, gateway):
    """As the others would. Returns once the gateway has noticed, and joined again."""
    with bed.stores.connect() as database:
        database.execute("DELETE FROM gateways WHERE address = %s", (gateway.url,))
        query = "SELECT 1 FROM gateways WHERE address = %s"
        until(lambda: database.execute(query, (gateway.url,)).fetchone())


def test_an_upload_whose_conversation_is_lost_meanwhile_is_refused_and_not_emptied(bed):
    first, second, _ = bed.gateways
    path = start(first)
    with slow_upload(first, path, 503) as reply:
        end_lease(bed, first)
        assert ask(second, "GET", f"{path}/inputs").json() == {"inputs": []}
    assert reply.result().json()["error"]["code"] == "conversation_moved"
    assert recorded(bed, path, "input_added") == []


def test_a_wait_for_an_approver_ends_when_the_conversation_is_lost(bed):
    first = bed.gateways[0]
    path = start(first, profile="careful")
    with Socket(first.url, path.rpartition("/")[2], bed.token) as socket:
        socket.submit("eval('1')", wait_for_approval=True)
        socket.until("stream")
        end_lease(bed, first)
        assert socket.until("execute_reply")["content"]["status"] == "error"
        with pytest.raises(ConnectionClosed, match="1012"):
            socket.until("nothing more")


def test_a_stopping_gateway_finishes_an_upload_and_sends_new_work_away(bed):
    first, second, _ = bed.gateways
    path, ended = start(first), start(first)
    ask(first, "DELETE", ended, 204)
    with slow_upload(first, path, 201), first.client() as http:
        first.process.terminate()
        until(lambda: http.get("/readyz").status_code == 503)
        assert http.get(ALL).headers["Connection"] == "close"
        fork = ask(first, "POST", f"{ended}/fork", 201, json={}).json()["id"]
        assert holder(bed, fork) is not first
    first.process.communicate(timeout=300)
    assert ask(second, "GET", f"{path}/files/inputs/a.txt").content == b"first, second"


def test_a_rolling_restart_loses_no_request_and_no_variable(bed):
    path, done, values = start(bed.gateways[0]), threading.Event(), []
    run(bed, path, "n = 0")

    def count():
        """Without a key or a retry, and over new connections and old ones."""
        with bed.client() as http:
            while not done.is_set():
                reply = http.post(
                    f"{path}/cells", json={"code": "import time; time.sleep(0.2); n += 1; n"}
                )
                assert reply.status_code == 200, reply.text
                values.append((reply.json()["value"], reply.json()["variables"]))
                assert http.delete(start(bed)).status_code == 204

    with ThreadPoolExecutor(1) as threads:
        counting = threads.submit(count)
        try:
            for _ in range(2):
                until(lambda: holder(bed, path)).stop()
                counted = len(values)
                until(lambda: len(values) > counted + 1 or counting.done())  # noqa: B023
        finally:
            done.set()
        counting.result()
    assert [value for value, _ in values] == [str(n + 1) for n in range(len(values))]
    assert [said for _, said in values if said != "kept"] == ["restored"] * 2


def test_after_a_kill_another_gateway_goes_on_from_the_saved_state(bed):
    first, second, third = bed.gateways
    path, forgotten = saved(bed, first, "x = 41"), start(first)
    with ThreadPoolExecutor(2) as threads:
        cut_off = [
            threads.submit(run, second, each, ENDLESS, "cut", 502) for each in (path, forgotten)
        ]
        until(lambda: len(recorded(bed, path, "cell_started")) == 2)
        until(lambda: recorded(bed, forgotten, "cell_started"))
        first.kill()
        assert {each.result()["error"]["code"] for each in cut_off} == {"outcome_unknown"}
    again = run(third, path, ENDLESS, "cut")
    assert (again["status"], again["error"]["name"]) == ("crashed", "GatewayStopped")
    result = run(second, path, "x + 1")
    assert (result["value"], result["variables"]) == ("42", "restored")
    assert [event.type for event in events(second, path)].count("cell_started") == 3
    # Nobody asks for this one.
    assert until(lambda: recorded(bed, forgotten, "cell_finished"))[0]["status"] == "crashed"


def test_a_gateway_that_was_paused_past_its_lease_writes_nothing(bed):
    first, second, _ = bed.gateways
    path, idle = saved(bed, first, "x = 'before'"), start(first)
    code = "x = 'stale'\nopen('stale.txt', 'w').close()\nimport time; time.sleep(60)"
    with (
        ThreadPoolExecutor(1) as threads,
        Socket(first.url, idle.rpartition("/")[2], bed.token) as socket,
    ):
        late = threads.submit(run, first, path, code, "late", 502)
        until(lambda: len(recorded(bed, path, "cell_started")) == 2)
        first.pause()
        assert run(second, path, "x")["value"] == "'before'"
        before = events(second, path)
        first.resume()
        assert late.result()["error"]["code"] == "outcome_unknown"
        with pytest.raises(ConnectionClosed, match="1012"):
            socket.receive()
    assert run(first, path, code, "late")["status"] == "crashed"
    assert ask(first, "GET", f"{path}/artifacts").json() == {"artifacts": []}
    written = [e for e in events(first, path)[len(before) :] if not e.type.startswith("save_")]
    assert written == []
    assert holder(bed, path) is not first
    assert holder(bed, start(first)) is first


def test_without_the_database_nothing_runs_and_the_variables_outlast_it(bed):
    first, second, _ = bed.gateways
    path = start(first)
    run(first, path, "x = 1")

    def refused():
        with first.client() as http:
            reply = http.post(f"{path}/cells", json={"code": "x += 1"})
        assert "database does not answer" in reply.text
        assert reply.status_code == 503 or reply.json()["status"] == "unavailable"
        return reply.status_code == 503  # as it is once the lease has run out

    with bed.stores.postgres.down():
        until(refused)
        for route in (f"{path}/cells", ALL):
            error = ask(bed, "POST", route, 503, json={} if route == ALL else {"code": "x += 1"})
            assert error.json()["error"]["code"] == "database_unavailable"
        ask(first, "GET", "/healthz", 503)
    for gateway in (first, second):
        with gateway.client() as http:
            until(lambda: http.get(path).status_code == 200)
    result = run(second, path, "x")
    assert (result["value"], result["variables"]) == ("1", "kept")


def test_without_the_bucket_a_cell_that_makes_a_file_says_why_it_failed(bed):
    path, code = start(bed), "open('a.txt', 'w').write('outage')"
    with bed.stores.s3.down():
        result = run(bed, path, code)
        assert result["status"] == "unavailable" and "S3 store" in result["text"]
        refusal = ask(bed, "PUT", f"{path}/inputs/b.txt", 503, content=b"b").json()["error"]
        assert refusal["code"] == "store_unavailable"
    assert run(bed, path, "import os; os.listdir()")["value"] == "[]"
    assert run(bed, path, code)["status"] == "ok"
    assert ask(bed, "GET", f"{path}/artifacts/a.txt").text == "outage"
