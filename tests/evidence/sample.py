"""Events for tests, and a conversation that has one of each kind."""

import base64
import hashlib
import io
from datetime import UTC, datetime, timedelta

from PIL import Image, ImageDraw

from kernelgateway import events as e
from kernelgateway.results import CellError, Notice, Usage

INVOICES = b"invoice,amount\n1,10.00\n1,10.00\n2,5.50\n"
EXCEPTIONS = b"invoice,amount\n1,10.00\n"
REPLY = b'{"rate": 1.25}'
UNSCANNED = e.Scan(verdict="not scanned")


def sha(content):
    return hashlib.sha256(content).hexdigest()


def cell_id(number):
    return f"{number:016x}"


def chart():
    image, file = Image.new("1", (160, 60), 1), io.BytesIO()
    for index, height in enumerate((20, 50, 35)):
        ImageDraw.Draw(image).rectangle((15 + 50 * index, 60 - height, 45 + 50 * index, 60), 0)
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def started(**changes):
    fields = {
        "tenant": "acme",
        "caller": "agent",
        "model": "model-1",
        "metadata": {},
        "profile": "default",
        "limits": {"wall_seconds": 60.0, "memory_bytes": 512 << 20},
        "gateway_version": "0.1.0",
    }
    return e.ConversationStarted(**fields | changes)


def parent(**changes):
    fields = {"relation": "replay", "conversation": "earlier", "head": sha(b"head"), "cells": 2}
    return e.Parent(**fields | {"images": ["sha256:" + "cd" * 32]} | changes)


def sandbox(digest="sha256:" + "ab" * 32, **changes):
    observed = {
        "uid": 1000,
        "gid": 1000,
        "capabilities": 0,
        "no_new_privileges": True,
        "seccomp": True,
        "sockets_denied": True,
        "processes_denied": True,
        "mounts": [e.Mount(path="/inputs", type="tmpfs", read_only=True)],
        "interfaces": ["lo"],
        "routes": [],
    }
    return e.SandboxStarted(
        sandbox="5f1c09d2",
        image=e.Image(digest=digest, python="3.11.7", packages={"pandas": "3.0.0"}),
        enforced=e.Enforced(
            backend="local",
            runtime="namespaces",
            image_reference="default",
            limits_by="cgroup",
            memory_bytes=512 << 20,
            tasks=64,
        ),
        observed=e.Observed(**observed | changes),
    )


def uploaded(name="invoices.csv", content=INVOICES, rows=3):
    return e.InputAdded(
        caller="agent",
        name=name,
        size=len(content),
        sha256=sha(content),
        scan=UNSCANNED,
        summary=None if rows is None else {"rows": rows},
    )


def stored(name="exceptions.csv", content=EXCEPTIONS, **changes):
    fields = {"size": len(content), "sha256": sha(content), "media_type": "text/csv"}
    return e.StoredFile(name=name, scan=UNSCANNED, **fields | changes)


def submitted(number, code="pass", **changes):
    fields = {"caller": "agent", "model": None, "timeout": 60.0}
    return e.CellSubmitted(cell=cell_id(number), code=code, **fields | changes)


def finished(number, **changes):
    usage = Usage(wall_seconds=0.25, cpu_seconds=1e-05, peak_memory_bytes=90 << 20)
    fields = {"status": "ok", "variables": "kept", "usage": usage}
    return e.CellFinished(cell=cell_id(number), **fields | changes)


def ran(number, code="pass", **result):
    return submitted(number, code), e.CellStarted(cell=cell_id(number)), finished(number, **result)


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def display(data):
    return {"output_type": "display_data", "data": data, "metadata": {}}


def held(number):
    expires = (datetime.now(UTC) + timedelta(hours=1)).isoformat(timespec="seconds")
    return e.ApprovalRequested(cell=cell_id(number), code_sha256=sha(b"pass"), expires=expires)


def downloaded(name="exceptions.csv", content=EXCEPTIONS):
    return e.ArtifactDownloaded(caller="agent", name=name, sha256=sha(content))


def ended():
    return e.ConversationEnded(caller="agent")


def everything():
    key_error = {"output_type": "error", "ename": "KeyError", "evalue": "'Amount'"}
    value = {"output_type": "execute_result", "execution_count": 7, "metadata": {}}
    numbers = {"one": 1.0, "huge": 1e20, "tiny": 1e-7, "\U0001f600": True, "\uff61": ["a", "b"]}
    rule = e.Finding(rule="network", action="approve", line=1, message="It calls the broker.")
    return [
        started(metadata={"ticket": "請求書", "weight": 2.0}, parent=parent(cell=cell_id(9))),
        sandbox(),
        uploaded(),
        e.InputCompared(name="invoices.csv", original=sha(b""), changes=["Column 'a' is gone."]),
        *ran(
            1,
            "import pandas as pd\r\ndf = pd.read_csv('/inputs/invoices.csv')\r\ndf['Amount']",
            status="error",
            error=CellError(name="KeyError", message="'Amount'"),
            outputs=[key_error | {"traceback": ["KeyError: 'Amount'"]}],
            opened=["invoices.csv"],
        ),
        *ran(
            2,
            "df[df.duplicated()].to_csv('exceptions.csv')\ndf.plot.bar()\ndf['amount'].sum()",
            outputs=[
                stream("one\n"),
                stream("two\r\nthree\rfour\b\u2028five\n"),
                display({"image/png": chart(), "text/plain": "<Figure>\nof bars"}),
                display({"application/json": numbers}),
                value | {"data": {"text/plain": "25.5"}},
            ],
            cleared=[stream("working")],
            removed=[e.Removed(media_type="text/html", size=9, sha256=sha(b"<b>x</b>"))],
            files=[stored()],
            notices=[Notice(code="removed", message="HTML was removed. Print text instead.")],
        ),
        submitted(3, "rates()", findings=[rule], model="model-2", executed="broker.rates()"),
        held(3),
        e.ApprovalDecided(cell=cell_id(3), decision="approved", caller="approver", reason="Fine."),
        e.CellStarted(cell=cell_id(3)),
        e.CallStarted(
            cell=cell_id(3), kind="http", target="rates", request_sha256=sha(b""), request_bytes=0
        ),
        e.CallFinished(
            cell=cell_id(3),
            outcome="ok",
            detail={},
            reply_sha256=sha(REPLY),
            reply_bytes=len(REPLY),
            reply=None,
        ),
        finished(3, status="timeout", stopped="timeout", variables="lost"),
        e.RecoveryStarted(cells=[cell_id(1), cell_id(2)]),
        e.RecoveryFinished(recovered=True, detail=""),
        e.SaveStarted(),
        e.SaveFinished(
            sha256="5a" * 32, size=9, variables={"x": 1}, missing={"*x*": "a generator"}
        ),
        e.RestoreStarted(sha256="5a" * 32),
        e.RestoreFinished(outcome="restored", missing={"*x*": "a generator"}, later_cells=[2]),
        submitted(4, "!ls", operation="list", caller="reviewer"),
        finished(4, status="denied", error=CellError(name="Denied", message="No shell.")),
        e.CellCompared(cell=cell_id(4), original=cell_id(9), verdict="skipped"),
        e.InputRefused(
            caller="agent",
            name="$bad$|.csv",
            size=2048,
            sha256=sha(b"bad"),
            scan=e.Scan(verdict="infected", detail="Test.Signature"),
        ),
        e.MessageAdded(
            caller="agent",
            role="assistant",
            text="They come to *25.5*.",
            figures=[e.CheckedFigure(text="25.5", verdict="computed", cell=cell_id(2))],
        ),
        e.InspectionStarted(caller="agent", kind="complete", code="df.", cursor=3),
        e.InspectionFinished(status="ok", reply={"matches": []}),
        e.KernelRestarted(caller="agent"),
        e.DeadlineSet(caller="agent", deadline="2031-01-01T00:00:00.000000Z"),
        e.SandboxEnded(sandbox="5f1c09d2", reason="the conversation ended"),
        ended(),
        downloaded(),
    ]


async def record_everything(record, conversation="sample"):
    for content in (INVOICES, EXCEPTIONS, REPLY):
        await record.blobs.put(content, conversation)
    await record.append(conversation, *everything())
    record.release_files(conversation)
    return await record.notebook(conversation)


async def open_ids(record, tenant):
    page = await record.conversations(tenant, status="open", limit=1000)
    return [info.id for info in page.conversations]


def read(*names, rows=3):
    """The ledger of a cell that read these inputs."""
    fact = {
        "kind": "read",
        "line": 1,
        "rows": rows,
        "count": rows,
        "examples": [],
        "is_news": False,
    }
    return {"facts": [fact | {"subject": f"/inputs/{name}"} for name in names]}
