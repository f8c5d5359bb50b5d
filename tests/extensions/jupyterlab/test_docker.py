"""`review` on a data folder whose sandboxes are Docker containers."""

import contextlib
import json
import re
import sqlite3
from urllib.parse import quote

import pytest

from kernelgateway.client import Client
from tests import talks
from tests.server.calls import until
from tests.server.jupyter.sockets import Socket

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]  # the first run builds the image
CARD = (r'action="(/review/approvals/[^"]+)"', r'name="sha256" value="(\w+)"')


def test_previews_copies_and_approved_cells_run_in_containers_that_are_removed(reviewing, tmp_path):
    with talks.engine():
        pass
    data = tmp_path / "data"
    (config := tmp_path / "gateway.toml").write_text(
        'profiles.default.policy.names.shutil = "approve"'
    )
    with Client(data_dir=data, backend="docker", config=config) as client:
        conversation = client.start()
        assert conversation.run("import shutil").status == "pending_approval"
        conversation.upload("a;b\nö;1\nü;2\n".encode("cp1252"), "table.csv")

    options = ["--data-dir", data, "--backend", "docker", "--config", config, "--copies", tmp_path]
    with reviewing(*options) as review:
        folder = review.folder(conversation.id)
        view = review.http.get(f"/review/file/{quote(folder)}/inputs/table.csv").json()
        assert view["table"]["rows"] == [["a", "b"], ["ö", "1"], ["ü", "2"]]
        wanted = {"path": f"{folder}/copy.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
        fork = review.http.post("/api/sessions", json=wanted).json()["kernel"]["id"]
        with Socket(review.origin, fork, review.token) as socket:
            assert socket.run("import os; os.listdir('/inputs')").value == "['table.csv']"
            held = socket.submit("import shutil; 6 * 7")
            assert "waits for an approver" in socket.until("stream")["content"]["text"]
            socket.send("interrupt_request", channel="control")
            assert socket.answer(held).error["ename"] == "KeyboardInterrupt"
        page = review.http.get("/review/approvals").text
        (card,), (sha256,) = (re.findall(each, page) for each in CARD)
        decided = review.http.post(card, data={"decision": "approved", "sha256": sha256})
        assert decided.json()["message"] == "You approved this cell."

        def statuses():
            record = f"/review/record/{quote(review.folder(conversation.id))}/record.ipynb"
            return [
                cell["metadata"].get("status") for cell in review.http.get(record).json()["cells"]
            ]

        until(lambda: "ok" in statuses(), 120)
        notebook = review.http.get(f"/files/{quote(review.folder(fork))}/record.ipynb").content
        assert review.stop() == 0

    events = [
        entry["event"] for entry in json.loads(notebook)["metadata"]["kernelgateway"]["entries"]
    ]
    assert {event["enforced"]["backend"] for event in events if "enforced" in event} == {"docker"}
    with contextlib.closing(sqlite3.connect(data / "record.db")) as database:
        (owner,) = database.execute("SELECT owner FROM folder").fetchone()
    assert talks.engine_holds(owner) == []
