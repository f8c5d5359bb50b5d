"""`review` on a data folder whose sandboxes are Docker containers."""

import contextlib
import json
import sqlite3
from urllib.parse import quote

import pytest

from kernelgateway.client import Client
from tests import talks
from tests.server.jupyter.sockets import Socket

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]  # the first run builds the image


def test_previews_and_copies_run_in_containers_that_are_removed(reviewing, tmp_path):
    with talks.engine():
        pass
    data = tmp_path / "data"
    with Client(data_dir=data, backend="docker") as client, client.start() as conversation:
        conversation.upload("a;b\nö;1\nü;2\n".encode("cp1252"), "table.csv")

    with reviewing("--data-dir", data, "--backend", "docker", "--copies", tmp_path) as review:
        folder = review.folder(conversation.id)
        view = review.http.get(f"/review/file/{quote(folder)}/inputs/table.csv?table=yes").json()
        assert view["table"]["rows"] == [["a", "b"], ["ö", "1"], ["ü", "2"]]
        wanted = {"path": f"{folder}/copy.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
        fork = review.http.post("/api/sessions", json=wanted).json()["kernel"]["id"]
        with Socket(review.origin, fork, review.token) as socket:
            assert socket.run("import os; os.listdir('/inputs')").value == "['table.csv']"
        notebook = review.http.get(f"/files/{quote(review.folder(fork))}/record.ipynb").content
        assert review.stop() == 0

    events = [
        entry["event"] for entry in json.loads(notebook)["metadata"]["kernelgateway"]["entries"]
    ]
    assert {event["enforced"]["backend"] for event in events if "enforced" in event} == {"docker"}
    with contextlib.closing(sqlite3.connect(data / "record.db")) as database:
        (owner,) = database.execute("SELECT owner FROM folder").fetchone()
    assert talks.engine_holds(owner) == []
