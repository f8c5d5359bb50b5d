"""A verifier that follows docs/record.md, and imports nothing of kernelgateway."""

import base64
import hashlib
import json

import rfc8785
from cryptography.hazmat.primitives.serialization import load_pem_public_key


def text(value):
    return "".join(value) if isinstance(value, list) else value


def joined(output):
    output = dict(output)
    if "text" in output:
        output["text"] = text(output["text"])
    if "data" in output:
        output["data"] = {
            kind: value if kind.endswith(("/json", "+json")) else text(value)
            for kind, value in output["data"].items()
        }
    return output


def as_shown(outputs, count):
    shown = []
    for output in map(joined, outputs):
        if output["output_type"] == "execute_result":
            output["execution_count"] = count
        if output["output_type"] == "stream":
            lines = output["text"].replace("\r\n", "\n")
            output["text"] = lines.replace("\r", "␍").replace("\b", "␈")
            if not output["text"]:
                continue
            if shown and shown[-1].get("name") == output["name"]:
                shown[-1]["text"] += output["text"]
                continue
        shown.append(output)
    return shown


def outlined(cell):
    if cell["cell_type"] == "code":
        return {"id": cell["id"], "sha256": None}
    assert cell["cell_type"] == "markdown"
    return {"id": cell["id"], "sha256": hashlib.sha256(text(cell["source"]).encode()).hexdigest()}


def check(notebook, public_pem):
    """Give the events, or raise."""
    document = json.loads(notebook, parse_int=float)
    record = document["metadata"]["kernelgateway"]
    assert record["format"] in (1, 2)
    assert ("outline" in record) == (record["format"] == 2)
    code_cells = [cell for cell in document["cells"] if cell["cell_type"] == "code"]
    by_id = {cell["id"]: cell for cell in code_cells}

    previous = "0" * 64
    for seq, entry in enumerate(record["entries"], 1):
        event = entry["event"]
        if event["type"] == "cell_finished":
            for n, data in enumerate(o["data"] for o in event["outputs"] if "data" in o):
                for kind in data:
                    if kind.startswith("image/") and data[kind] is None:
                        shown = [o for o in by_id[event["cell"]]["outputs"] if "data" in o]
                        data[kind] = text(shown[n]["data"][kind])
        hashed = {
            "conversation": record["conversation"],
            "event": event,
            "previous": previous,
            "seq": seq,
            "time": entry["time"],
        }
        previous = hashlib.sha256(rfc8785.dumps(hashed)).hexdigest()
        assert (entry["seq"], entry["hash"]) == (seq, previous)
    assert (record["length"], record["head"]) == (len(record["entries"]), previous)

    statement = {key: record[key] for key in ("conversation", "ended", "format", "head", "length")}
    if record["format"] == 2:
        statement["outline"] = hashlib.sha256(rfc8785.dumps(record["outline"])).hexdigest()
        assert [outlined(cell) for cell in document["cells"]] == record["outline"]
    load_pem_public_key(public_pem).verify(
        base64.b64decode(record["signature"]),
        rfc8785.dumps(statement | {"purpose": "kernelgateway record"}),
    )

    events = [entry["event"] for entry in record["entries"]]
    first = {(event["type"], event.get("cell")): event for event in reversed(events)}
    submitted = [event for event in events if event["type"] == "cell_submitted"]
    for number, (cell, event) in enumerate(zip(code_cells, submitted, strict=True), 1):
        count = number if ("cell_started", event["cell"]) in first else None
        outputs = first.get(("cell_finished", event["cell"]), {"outputs": []})["outputs"]
        assert (cell["id"], cell["execution_count"]) == (event["cell"], count)
        assert text(cell["source"]) == event["code"].replace("\r\n", "\n").replace("\r", "\n")
        found = [joined(output) for output in cell["outputs"]]
        assert rfc8785.dumps(found) == rfc8785.dumps(as_shown(outputs, count))
    return events
