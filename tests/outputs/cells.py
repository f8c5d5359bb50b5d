"""Driving a collector as a cell would, and checking what must hold for every cell."""

import base64
import io
import json
import re

import nbformat
import rfc8785
from PIL import Image

from kernelgateway.events import CellFinished
from kernelgateway.outputs.collector import Collector
from kernelgateway.outputs.result import add_text, result_of
from kernelgateway.settings.profile import Profile

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
ALLOWED = {"text/plain", "image/png", "image/jpeg", "application/json"}


class Cell(Collector):
    def __init__(self, secrets=(), redact=(), **limits):
        self.profile = Profile(redact=redact, limits=limits)
        self.events = []
        super().__init__(self.profile, secrets=secrets, listener=self.events.append)

    def print(self, text, name="stdout"):
        self.stream(name, text.encode() if isinstance(text, str) else text)
        return self

    def display(self, data, kind="display_data", display_id=None, metadata=None):
        data = {"text/plain": data} if isinstance(data, str) else data
        transient = {"display_id": display_id}
        self.message(kind, {"data": data, "metadata": metadata or {}, "transient": transient})
        return self

    def clear(self, wait=False):
        self.message("clear_output", {"wait": wait})
        return self

    def live(self, name="stdout"):
        return "".join(
            e["content"]["text"] for e in self.events if e["content"].get("name") == name
        )

    def end(self):
        collected = self.finish()
        status = "error" if collected.error else "ok"
        finished = CellFinished(cell="c", status=status, variables="kept", **vars(collected))
        add_text(finished, inputs=(), packages={})
        self.outputs, self.cleared, self.removed = (
            finished.outputs,
            finished.cleared,
            finished.removed,
        )
        self.everything = [finished.model_dump(), self.events]
        self._check()
        result = result_of(finished)
        self.codes = [notice.code for notice in result.notices]
        return result

    def _check(self):
        canonical = rfc8785.dumps(self.everything)
        assert rfc8785.dumps(json.loads(canonical)) == canonical
        assert not any(map(CONTROL.search, strings(self.everything)))
        limits, outputs = self.profile.limits, self.outputs + self.cleared
        for output in outputs:
            nbformat.validate(output, ref="output", version=4, version_minor=5)
        for name, limit in [("stdout", limits.stdout_bytes), ("stderr", limits.stderr_bytes)]:
            assert size(*(o["text"] for o in outputs if o.get("name") == name)) <= limit
            assert size(self.live(name)) <= limit
        for holder in [*outputs, *(event["content"] for event in self.events)]:
            assert {*holder.get("data", ()), *holder.get("metadata", ())} <= ALLOWED
            assert size(holder.get("data", {}).get("text/plain", "")) <= limits.value_bytes
        displays = [o["data"] for o in outputs if o["output_type"] == "display_data"]
        assert len(displays) <= limits.displays
        parts = [part for data in displays for part in data.values() if isinstance(part, str)]
        assert size(*parts) <= limits.displays_bytes
        if error := self.everything[0]["error"]:
            assert size(*error.values()) <= limits.error_bytes


def size(*texts):
    return sum(len(text.encode()) for text in texts)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings(item)


def picture(kind="PNG", side=4, **options):
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, kind, **options)
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()
