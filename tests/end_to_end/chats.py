"""A conversation as an HTTP client sees it, with the record that its notebook carries."""

import json
from urllib.parse import quote

import nbformat

from kernelgateway.results import CellResult
from tests.server.calls import EVENTS, events_in, run

KEY = "rates/5e1f+9c07d2"
TIGHT = {
    "stdout_bytes": 1000,
    "stderr_bytes": 600,
    "value_bytes": 500,
    "error_bytes": 700,
    "message_bytes": 32 << 10,
    "displays": 4,
    "image_pixels": 10_000,
    "artifact_bytes": 1000,
    "artifacts_bytes": 2000,
    "artifacts": 4,
    "summary_seconds": 0.05,
}


def codes(result):
    return [notice.code for notice in result.notices]


class Chat:
    def __init__(self, http, path):
        self.http = http
        self.path = path

    def run(self, code, **more):
        return CellResult(**run(self.http, self.path, code, **more))

    def ok(self, code):
        result = self.run(code)
        assert result.status == "ok", result.text
        return result

    def stream(self, code):
        """The live events, and the result."""
        reply = self.http.post(f"{self.path}/cells", json={"code": code}, headers=EVENTS)
        *events, result = (data for _, data in events_in(reply.text))
        return events, CellResult(**result)

    def operate(self, operation, **arguments):
        asked = {"operation": operation, **arguments}
        reply = self.http.post(f"{self.path}/operations", json=asked)
        assert reply.status_code == 200, reply.text
        return CellResult(**reply.json())

    def put(self, name, content):
        return self.http.put(f"{self.path}/inputs/{quote(name)}", content=content)

    def upload(self, name, content):
        reply = self.put(name, content)
        assert reply.status_code == 201, reply.text
        return reply.json()["summary"]

    def download(self, name):
        return self.http.get(f"{self.path}/artifacts/{quote(name)}")

    def listed(self, what):
        return [file["name"] for file in self.http.get(f"{self.path}/{what}").json()[what]]

    def notebook(self):
        """Its text, which is strict JSON and a valid notebook."""
        text = self.http.get(f"{self.path}/notebook").text
        nbformat.validate(json.loads(text, parse_constant=lambda name: 1 / 0))
        return text

    def recorded(self, type, result=None):
        """The events of a type, for all cells or for one."""
        notebook = self.http.get(f"{self.path}/notebook").json()
        events = [entry["event"] for entry in notebook["metadata"]["kernelgateway"]["entries"]]
        found = [event for event in events if event["type"] == type]
        return [event for event in found if result is None or event["cell"] == result.id]
