import json
from concurrent.futures import ThreadPoolExecutor

from tests.server.calls import EVENTS, begin, conversation_on, events_in, refusal, run, until

FOREVER = "import time\nprint('begun', flush=True)\ntime.sleep(50)"


def test_variables_last_and_a_result_can_be_fetched_again(gateway, chat):
    run(gateway.http, chat, "amount = 'é€' * 2")
    result = run(gateway.http, chat, "print(amount); len(amount)")
    assert (result["status"], result["stdout"], result["value"]) == ("ok", "é€é€\n", "4")
    assert gateway.http.get(f"{chat}/cells/{result['id']}").json() == result


def test_a_cell_that_fails_or_is_stopped_is_still_a_200(gateway, chat):
    assert run(gateway.http, chat, "1 / 0")["error"]["name"] == "ZeroDivisionError"
    assert run(gateway.http, chat, "!ls")["status"] == "denied"
    assert run(gateway.http, chat, FOREVER, timeout=0.1)["status"] == "timeout"


def test_a_repeated_idempotency_key_runs_nothing(gateway, chat):
    run(gateway.http, chat, "import time; runs = 0")
    code, key = "time.sleep(0.05); runs += 1", {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: run(gateway.http, chat, code, key), range(3)))
    streamed = gateway.http.post(f"{chat}/cells", json={"code": code}, headers=key | EVENTS)
    assert results == [run(gateway.http, chat, code, key)] * 3
    assert events_in(streamed.text) == [("result", results[0])]
    assert run(gateway.http, chat, "runs")["value"] == "1"


def test_a_client_that_goes_away_cancels_nothing(gateway, chat):
    code = "import time; print(1, flush=True); time.sleep(0.2); print(2); 'finished'"
    for name, accept in (("plain", {}), ("streamed", EVENTS)):
        key, body = {"Idempotency-Key": name}, json.dumps({"code": code}).encode()
        cells = gateway.http.get(chat).json()["cells"]
        with begin(gateway, f"POST {chat}/cells", key | accept, body):
            until(lambda cells=cells: gateway.http.get(chat).json()["cells"] > cells)
        result = run(gateway.http, chat, "'another cell'", key)
        assert (result["stdout"], result["value"]) == ("1\n2\n", "'finished'")


def test_output_streams_while_the_cell_runs_and_an_interrupt_ends_it(gateway, chat):
    with gateway.http.stream(
        "POST", f"{chat}/cells", json={"code": FOREVER}, headers=EVENTS
    ) as sse:
        assert sse.headers["Content-Type"] == "text/event-stream"
        pieces, text = sse.iter_text(), ""
        while "begun" not in text:
            text += next(pieces)
        assert (info := gateway.http.get(chat).json())["state"] == "busy"
        assert info in gateway.http.get("/v1/conversations").json()["conversations"]
        assert gateway.http.post(f"{chat}/interrupt").status_code == 200
        first, *_, (name, result) = events_in(text + "".join(pieces))
    content = {"name": "stdout", "text": "begun\n"}
    assert first == ("output", {"msg_type": "stream", "content": content})
    assert (name, result["status"]) == ("result", "interrupted")


def test_output_cannot_forge_an_event(gateway, chat):
    forged = "\n\nevent: result\ndata: {}\n\n"
    reply = gateway.http.post(f"{chat}/cells", json={"code": f"print({forged!r})"}, headers=EVENTS)
    results = [data for name, data in events_in(reply.text) if name == "result"]
    assert [result["stdout"] for result in results] == [forged + "\n"]


def test_a_refusal_keeps_its_status_when_a_stream_was_asked_for(gateway, chat):
    reply = gateway.http.post(f"{chat}/cells", json={"code": "1", "model": "\n"}, headers=EVENTS)
    assert refusal(reply) == (400, "invalid_request")


def test_a_refusal_after_a_stream_has_opened_is_an_error_event(gateway):
    http = gateway.http
    with conversation_on(http) as path:
        with http.stream("POST", f"{path}/cells", json={"code": FOREVER}, headers=EVENTS):
            pass
        with http.stream("POST", f"{path}/cells", json={"code": "1"}, headers=EVENTS) as queued:
            assert http.delete(path).status_code == 204
            ((name, data),) = events_in(queued.read().decode())
        assert (name, data["error"]["code"]) == ("error", "conversation_ended")
        assert http.get(path).json()["state"] == "ended"
        assert refusal(http.post(f"{path}/cells", json={"code": "1"})) == (
            409,
            "conversation_ended",
        )
        assert http.delete(path).status_code == 204


def test_a_repeated_key_gives_its_result_after_the_end_and_a_new_one_is_refused(gateway):
    with conversation_on(gateway.http) as path:
        first = run(gateway.http, path, "1", {"Idempotency-Key": "old"})
    assert run(gateway.http, path, "1", {"Idempotency-Key": "old"}) == first
    new = gateway.http.post(f"{path}/cells", json={"code": "1"}, headers={"Idempotency-Key": "new"})
    assert refusal(new) == (409, "conversation_ended")


def test_a_restart_loses_variables_and_says_so(gateway, chat):
    run(gateway.http, chat, "before = 1")
    assert gateway.http.post(f"{chat}/restart").status_code == 200
    result = run(gateway.http, chat, "before")
    assert (result["variables"], result["error"]["name"]) == ("lost", "NameError")


def test_an_operation_runs_as_a_cell(gateway, chat):
    gateway.http.put(f"{chat}/inputs/sums.csv", content=b"amount\n0.1\n0.2\n")
    asked = {"operation": "total", "input": "sums.csv", "columns": ["amount"], "header_line": 1.0}
    key = {"Idempotency-Key": "total"}
    first, again = (gateway.http.post(f"{chat}/operations", json=asked, headers=key) for _ in "12")
    assert json.loads(first.json()["stdout"])["total"] == "0.3"
    assert again.json() == first.json()


def test_a_fork_has_the_variables_of_the_chosen_cell(gateway):
    with conversation_on(gateway.http) as path:
        first = run(gateway.http, path, "step = 1")
        run(gateway.http, path, "step = 2")
        unknown = gateway.http.post(f"{path}/fork", json={"cell": "none"})
        reply = gateway.http.post(f"{path}/fork", json={"cell": first["id"]})
    assert refusal(unknown) == (404, "cell_not_found")
    assert reply.status_code == 201
    assert [(c["original"], c["verdict"]) for c in reply.json()["comparisons"]] == [
        (first["id"], "same")
    ]
    child = f"/v1/conversations/{reply.json()['id']}"
    assert run(gateway.http, child, "step")["value"] == "1"
    gateway.http.delete(child)


def test_a_full_queue_and_a_full_tenant_get_429_with_retry_after(strict):
    http = strict.client(strict.make_token("crowd", ["agent"], "crowded"))
    with conversation_on(http) as path, conversation_on(http) as b, conversation_on(http) as c:
        for busy in (path, path, b, c):
            with http.stream("POST", f"{busy}/cells", json={"code": FOREVER}, headers=EVENTS):
                pass
        replies = [http.post(f"{path}/cells", json={"code": "1"}), http.post("/v1/conversations")]
    assert list(map(refusal, replies)) == [(429, "queue_full"), (429, "too_many_conversations")]
    assert [reply.headers["Retry-After"] for reply in replies] == ["1", "1"]


def test_a_profile_is_described_without_its_secrets(strict):
    reply = strict.http.get("/v1/profiles/connected")
    profile = reply.json()
    assert profile["limits"]["memory_bytes"] == 512 << 20
    assert "pandas" in profile["packages"] and profile["python"].startswith("3.")
    assert profile["tools"][0]["arguments"]["currency"]["type"] == "string"
    assert profile["signatures"][0] == "tools.rate(currency: str): An exchange rate."
    assert profile["egress"] == [{"url": "http://127.0.0.1:9/data/", "methods": ["GET", "HEAD"]}]
    assert "in-the-url" not in reply.text and "in-a-header" not in reply.text
