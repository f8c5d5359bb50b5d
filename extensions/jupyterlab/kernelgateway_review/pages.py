"""The notebooks that a reviewer is shown. No I/O. Users' text goes through `code` or `prose`."""

import json
from collections.abc import Sequence
from datetime import UTC
from typing import Any
from urllib.parse import quote

from kernelgateway.client.replies import ConversationInfo
from kernelgateway.conversation.rerun.steps import RecordedCell, cells_of, steps_of
from kernelgateway.errors import Conflict
from kernelgateway.events import ApprovalDecided, ApprovalRequested, CellFinished, CellSubmitted
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.results import Status
from kernelgateway.wording.characters import spell_out
from kernelgateway.wording.markdown import code, count, prose, some
from kernelgateway.wording.statuses import ENDINGS
from kernelgateway_review.places import COPY, RECORD, folder_of
from kernelgateway_review.records import Record

Json = dict[str, Any]

KERNELSPEC = {"name": "python3", "display_name": "Python 3 (sandbox)", "language": "python"}
_LINKED_FILES = 8
_MARK = "kernelgateway_verdict"
_RUNNING = {"status": "running", "words": "is running"}
_COPY_NOTE = (
    f"**This is your own copy.** The evidence is in [the record]({RECORD}). The first cell that "
    "you run starts a new sandbox on the gateway, with the same `/inputs`, an empty `/outputs` "
    "and no variables. What you run is recorded under your token's name."
)


def index(title: str, infos: Sequence[ConversationInfo], to_root: str) -> Json:
    rows = ["| started (UTC) | model | caller | cells | state |", "| :-- | :-- | :-- | --: | :-- |"]
    for info in infos:
        started = f"{info.created.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        link = _link(started, f"{to_root}{folder_of(info)}/{RECORD}")
        model, state = code(info.model) if info.model else "", "ended" if info.ended else "open"
        if info.altered:
            model, state = "", "**altered**"
        rows.append(f"| {link} | {model} | {code(info.caller)} | {info.cells:,} | {state} |")
    table = "\n".join(rows) if infos else "No conversation is recorded."
    text = "Open one to verify and read it. **Conversations**, at the top right, searches all."
    return _notebook([_markdown("index", f"# {title}\n\n{text}\n\n{table}")])


def with_verdict(record: Record) -> Json:
    """Nothing is shown of a notebook that does not verify: it could imitate a verdict."""
    if isinstance(record.verdict, VerificationError):
        text = f"**Not verified.** {prose(str(record.verdict))}\n\n"
        text += "So its cells and files are not shown."
        if record.notebook:
            text += " **Download** gives the notebook as the gateway sent it."
        return _notebook([_markdown("verdict", _box("danger kg-verdict", text))])
    signed = json.loads(record.notebook)
    cells, format = signed["cells"], signed["metadata"]["kernelgateway"]["format"]
    states = _states(record.verdict)
    for cell in cells:
        if cell["cell_type"] == "code":
            cell["source"] = spell_out("".join(cell["source"]), keep="\t\n")
            cell["metadata"] |= states[cell["id"]]
    id = "verdict"
    while any(cell["id"] == id for cell in cells):
        id += "_"
    notebook = _notebook([_markdown(id, _verdict(record, record.verdict, format)), *cells])
    notebook["metadata"][_MARK] = True
    return notebook


def _states(verified: Verified) -> dict[str, Json]:
    """For each cell: its number, its status, and the words that complete "The cell …"."""
    states: dict[str, Json] = {}
    for event in (entry.event for entry in verified.entries):
        match event:
            case CellSubmitted():
                states.setdefault(event.cell, {"number": len(states) + 1, **_RUNNING})
            case ApprovalRequested() if event.cell in states:
                states[event.cell] |= _ending("pending_approval")
            case ApprovalDecided() if event.cell in states:
                states[event.cell] |= _RUNNING
            case CellFinished() if event.cell in states:
                states[event.cell] |= _ending(event.status)
    return states


def _ending(status: Status) -> Json:
    return {"status": status, "words": ENDINGS[status]}


def is_record(notebook: object) -> bool:
    """Whether `with_verdict` made it. A verdict is never saved, because a copy can be edited."""
    metadata = notebook.get("metadata") if isinstance(notebook, dict) else None
    return isinstance(metadata, dict) and _MARK in metadata


def fresh_copy(record: Record) -> Json:
    """The record's code, without its outputs or anything that could pass for evidence."""
    if isinstance(record.verdict, VerificationError):
        raise Conflict("not_verified", f"The record does not verify. {record.verdict}")
    steps = cells_of(steps_of(record.verdict.entries))
    note: Json = _markdown("about-this-copy", _box("info", _COPY_NOTE)) | {"metadata": {}}
    return _notebook([note, *map(_copied, steps)])


def _copied(cell: RecordedCell) -> Json:
    """Run All should go on after an error as the agent did, and skip what never finished."""
    source = cell.submitted.code.replace("\r\n", "\n").replace("\r", "\n")
    copied: Json = {"id": cell.submitted.cell, "metadata": {}, "source": source}
    status = cell.finished.status if cell.finished else None
    if not cell.repeatable:
        ending = ENDINGS[status] if status else "has no result"
        reason = (
            f"# Cell {cell.number} {ending}, so Run All skips it. To run it, make it a code cell."
        )
        return copied | {"cell_type": "raw", "source": f"{reason}\n{source}"}
    if status == "error":
        copied["metadata"] = {"tags": ["raises-exception"]}
    return copied | {"cell_type": "code", "outputs": [], "execution_count": None}


def distrusted(notebook: Json) -> Json:
    """JupyterLab runs the scripts in a trusted cell's outputs."""
    for cell in notebook["cells"]:
        cell["metadata"].pop("trusted", None)
    return notebook


def _verdict(record: Record, verified: Verified, format: int) -> str:
    events = count(len(verified.entries), "event")
    whole = f"The page below, its {events} and its stored files are as they were signed"
    key = code(f"{verified.key_fingerprint[:16]}…")
    if verified.trusted:
        text = f"**Verified.** {whole}, by your trusted key {key}."
        if format == 1:  # whose wording cannot change
            text += " That is the check which the sheet's last sentence asks for."
    else:
        text = (
            f"**Consistent only.** {whole}, but anyone could have made the key {key}. Start "
            "`kernelgateway review` with `--key` and the gateway's public key."
        )
    if not verified.ended:
        text += " **The conversation has not ended**: this page follows it."
    links = [_link(code(path.partition("/")[2]), path) for path in sorted(record.files)]
    files = f" · Files: {some(links, _LINKED_FILES)}" if links else ""
    actions = f"{_link('**Take a copy and run cells**', COPY)}{files}"
    if record.info.metadata:  # which agrees with the signed record
        actions += f" · Metadata: {code(json.dumps(record.info.metadata, ensure_ascii=False))}"
    kind = "success" if verified.trusted else "warning"
    if record.approved_images and verified.images:
        if others := verified.unapproved_images(record.approved_images):
            kind = "danger"
            digests = some([code(digest) for digest in others], 3)
            text += f"\n\n**Not approved.** A sandbox ran the image {digests}."
        else:
            text += " Every sandbox ran an **approved image**."
    return _box(f"{kind} kg-verdict", f"{text}\n\n{actions}")


def _link(text: str, path: str) -> str:
    return f"[{text}]({quote(path)})"


def _box(kind: str, text: str) -> str:
    return f'<div class="alert alert-{kind}">\n\n{text}\n\n</div>'


def _markdown(id: str, source: str) -> Json:
    locked = {"editable": False, "deletable": False}
    return {"cell_type": "markdown", "id": id, "metadata": locked, "source": source}


def _notebook(cells: list[Json]) -> Json:
    metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}
