import contextlib
import io
import json
import logging
import re
import threading
import warnings
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from kernelgateway.server.logs import configure_logging
from tests.gateways import RunningGateway
from tests.server.calls import begin, refusal, run, until

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "monitoring.md").read_text()


@contextlib.contextmanager
def logging_to(stream):
    root = logging.getLogger()
    handlers, root.handlers = root.handlers, []
    configure_logging("debug", stream)
    try:
        yield
    finally:
        root.handlers[0].close()
        root.handlers = handlers
        logging.getLogger("kernelgateway").setLevel(logging.NOTSET)
        logging.captureWarnings(False)


def scrape(gateway):
    return list(text_string_to_metric_families(gateway.http.get("/metrics").text))


def test_metrics_count_cells_and_requests_without_naming_anyone(gateway, chat):
    def counts():
        samples = [sample for family in scrape(gateway) for sample in family.samples]
        assert chat.rpartition("/")[2] not in str(samples)
        return [
            sum(s.value for s in samples if s.name == name and label in s.labels.values())
            for name, label in (
                ("kernelgateway_cells_total", "error"),
                ("kernelgateway_http_requests_total", "/v1/conversations/{id}/cells"),
            )
        ]

    cells, requests = counts()
    run(gateway.http, chat, "1 / 0")
    assert counts() == [cells + 1, requests + 1]


def test_the_counters_behind_the_alerts_start_at_zero():
    with RunningGateway(profiles={"default": {"pool": 0}, "unused": {}}) as gateway:
        text = gateway.http.get("/metrics").text
    assert 'kernelgateway_cells_total{profile="unused",status="unavailable"} 0.0' in text
    assert 'kernelgateway_sandbox_starts_total{outcome="failed",profile="unused"} 0.0' in text


def test_the_manual_lists_every_metric(gateway):
    served = {
        family.name + "_total" * (family.type == "counter")
        for family in scrape(gateway)
        if family.name.startswith("kernelgateway") and not family.name.endswith("_created")
    }
    reference = (DOCS / "reference/metrics.md").read_text()
    assert set(re.findall(r"^\| `(kernelgateway_\w+)`", reference, re.MULTILINE)) == served


def test_logs_name_the_conversation_and_nothing_that_a_client_wrote(gateway, chat):
    http, stream = gateway.http, io.StringIO()
    with logging_to(stream):
        http.put(f"{chat}/inputs/private.csv", content=b"private\n1\n")
        cell = run(http, chat, "print('private'); open('private.txt', 'w').write('a'); private")
        http.get(f"{chat}/artifacts/private.txt")
        http.get(f"/private?token={gateway.token}")
        http.get("/v1/conversations/private")
        http.post(f"{chat}/cells", json={"private": 1})
        http.request("PRIVATE", "/livez")
        gateway.client("private").get("/v1/approvals")
        with begin(gateway, "GET /livez", {"Authorization": "Bearer private\0"}) as malformed:
            assert malformed.recv(100).startswith(b"HTTP/1.1 400")
    lines = [json.loads(line) for line in stream.getvalue().splitlines()]
    assert "private" not in str(lines).lower() and gateway.token not in str(lines)
    (finished,) = [line for line in lines if line.get("cell") == cell["id"]]
    request = next(line for line in lines if line.get("route", "").endswith("/cells"))
    assert finished["conversation"] == request["conversation"] == chat.rpartition("/")[2]
    assert (request["status"], request["caller"]) == (200, "environment")
    assert all(f"`{field}`" in MANUAL for line in lines for field in line)


def test_a_fault_is_a_plain_500_and_its_log_line_has_frames_but_no_text(gateway, monkeypatch):
    async def broken(tenant):
        raise KeyError("private")

    monkeypatch.setattr(gateway.server.gateway.record, "pending_approvals", broken)
    with logging_to(stream := io.StringIO()):
        reply = gateway.http.get("/v1/approvals")
    assert refusal(reply) == (500, "internal_error")
    assert "private" not in reply.text + stream.getvalue()
    lines = map(json.loads, stream.getvalue().splitlines())
    fault = next(line for line in lines if line.get("exception") == "KeyError")
    assert fault["traceback"][-1].endswith("in broken")


def test_a_warning_is_logged_by_its_place_and_kind_alone():
    with logging_to(stream := io.StringIO()):
        warnings.warn_explicit("about private text", UserWarning, "library.py", 7)
    lines = map(json.loads, stream.getvalue().splitlines())
    messages = [line["message"] for line in lines if line["logger"] == "py.warnings"]
    assert messages == ["library.py:7: UserWarning"]


def test_a_log_that_nobody_reads_blocks_nothing_and_counts_what_it_drops():
    reading, log = threading.Event(), logging.getLogger("kernelgateway.test")

    class Stalled(io.StringIO):
        def write(self, text):
            reading.wait()
            return super().write(text)

    with logging_to(stream := Stalled()):
        for _ in range(10_100):
            log.info("A line")
        reading.set()
        until(lambda: stream.getvalue().count("\n") >= 10_000)
        log.info("The last line")
    lines = [json.loads(line) for line in stream.getvalue().splitlines()]
    dropped = sum(line.get("lines_dropped", 0) for line in lines)
    assert dropped >= 99 and dropped + len(lines) >= 10_101
