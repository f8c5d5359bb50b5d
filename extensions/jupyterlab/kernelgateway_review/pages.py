"""The notebooks that a reviewer is shown. No I/O. Users' text goes through `code` or `prose`."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC

from kernelgateway.client.replies import ConversationInfo
from kernelgateway.conversation.rerun.steps import RecordedCell, cells_of, steps_of
from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.rerun.jobs.selection import Selection
from kernelgateway.wording.characters import spell_out
from kernelgateway.wording.markdown import code, count, prose, some
from kernelgateway.wording.statuses import ENDINGS
from kernelgateway_review import origins
from kernelgateway_review.origins import link
from kernelgateway_review.places import COPY, RECORD, folder_of
from kernelgateway_review.records import File, Record

KERNELSPEC = {"name": "python3", "display_name": "Python 3 (sandbox)", "language": "python"}
_LINKED_FILES = 8
_MARK = "kernelgateway_verdict"
_COPY_NOTE = (
    f"The evidence is in [the record]({RECORD}). The first cell that you run starts a new sandbox "
    "on the gateway, with no variables, an empty `/outputs`, and the version of each input that is "
    "then the last. What you run is recorded under your name."
)


def index(title: str, infos: Sequence[ConversationInfo], to_root: str) -> Json:
    rows = ["| started (UTC) | model | caller | cells | state |", "| :-- | :-- | :-- | --: | :-- |"]
    for info in infos:
        started = f"{info.created.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        opens = link(started, f"{to_root}{folder_of(info)}/{RECORD}")
        model, state = code(info.model) if info.model else "", "ended" if info.ended else "open"
        if info.altered:
            model, state = "", "**altered**"
        rows.append(f"| {opens} | {model} | {code(info.caller)} | {info.cells:,} | {state} |")
    table = "\n".join(rows) if infos else "No conversation is recorded."
    text = "Open one to verify and read it. **Conversations**, at the top right, searches all."
    return _notebook([_markdown("index", f"# {title}\n\n{text}\n\n{table}")])


def with_verdict(record: Record, copy: str = COPY) -> Json:
    """Nothing is shown of a notebook that does not verify: it could imitate a verdict."""
    if isinstance(record.verdict, VerificationError):
        text = f"**Not verified.** {prose(str(record.verdict))}\n\n"
        text += "So its cells and files are not shown."
        if record.notebook:
            text += " **Download** gives the notebook as the gateway sent it."
        return _notebook([_markdown("verdict", _box("danger kg-verdict", text))])
    signed = json.loads(record.notebook)
    cells, format = signed["cells"], signed["metadata"]["kernelgateway"]["format"]
    for cell in cells:
        if cell["cell_type"] == "code":
            cell["source"] = spell_out("".join(cell["source"]), keep="\t\n")
            cell["metadata"] |= _state(record, record.timeline.cells[cell["id"]])
    id = "verdict"
    while any(cell["id"] == id for cell in cells):
        id += "_"
    notebook = _notebook([_markdown(id, _verdict(record, record.verdict, format, copy)), *cells])
    notebook["metadata"][_MARK] = True
    return notebook


def _state(record: Record, cell: Cell) -> Json:
    """`words` complete "The cell …", and `links` lead to its sources and its files."""
    steps = {step["event"]["type"] for step in cell.during}
    is_waiting = "approval_requested" in steps and "approval_decided" not in steps
    status = cell.result.get("status", "pending_approval" if is_waiting else "running")
    made = origins.made(record, cell.result.get("files", ()))
    return {
        "number": cell.number,
        "status": status,
        "words": ENDINGS.get(status, "is running"),
        "links": f"{origins.sources(record, cell.number)} {made}".strip(),
    }


def is_record(notebook: object) -> bool:
    """Whether `with_verdict` made it. A verdict is never saved, because a copy can be edited."""
    metadata = notebook.get("metadata") if isinstance(notebook, dict) else None
    return isinstance(metadata, dict) and _MARK in metadata


def fresh_copy(record: Record) -> Json:
    """The record's code, without its outputs or anything that could pass for evidence."""
    cells = cells_of(steps_of(record.verified.entries))
    what = f"**This is your own copy**, taken when the record had {count(len(cells), 'cell')}."
    notes = _notes(record, what, [cell.number for cell in cells])
    return _notebook([*notes, *map(_copied, cells)])


def job(record: Record, file: File) -> Json:
    """A copy with only the cells behind one file: the first choice that `extract` would try."""
    entries = record.verified.entries[: None if file.is_latest else file.seq]
    name = file.path.removeprefix("outputs/")
    selection = Selection(entries, steps_of(entries), f"/outputs/{name}", lambda _: True)
    what = (
        f"**This is the job of {link(code(name), file.place)}**: the cells behind it, by the "
        f"sandbox's own report{', which has gaps' if selection.has_gaps else ''}. It is **not "
        "proved** to make that file again. `kernelgateway extract` proves a job."
    )
    cells = [_code(f"job-{n}", source) for n, source in enumerate(selection.traced.cells)]
    return _notebook([*_notes(record, what, sorted(selection.traced.numbers)), *cells])


def _notes(record: Record, what: str, cells: Iterable[int]) -> list[Json]:
    notes = {"about-this-copy": _box("info", f"{what} {_COPY_NOTE}")}
    lineage = record.timeline.lineage
    if outdated := {cell: names for cell in cells if (names := lineage.replaced_inputs(cell))}:
        inputs = sorted({code(name) for names in outdated.values() for name in names})
        notes["replaced-inputs"] = _box(
            "warning",
            "**Your figures may differ from the record's.** The agent replaced "
            f"{', '.join(inputs)} after {', '.join(map(origins.cell_link, outdated))} had worked "
            "on an earlier version. Here every cell gets the last one. `kernelgateway replay` "
            "repeats each upload in its place.",
        )
    return [_markdown(id, text) | {"metadata": {}} for id, text in notes.items()]


def _copied(cell: RecordedCell) -> Json:
    """Run All should go on after an error as the agent did, and skip what never finished."""
    source = cell.submitted.code.replace("\r\n", "\n").replace("\r", "\n")
    status = cell.finished.status if cell.finished else None
    if not cell.repeatable:
        ending = ENDINGS[status] if status else "has no result"
        reason = (
            f"# Cell {cell.number} {ending}, so Run All skips it. To run it, make it a code cell."
        )
        raw = {"cell_type": "raw", "id": cell.submitted.cell, "metadata": {}}
        return raw | {"source": f"{reason}\n{source}"}
    metadata = {"tags": ["raises-exception"]} if status == "error" else {}
    return _code(cell.submitted.cell, source) | {"metadata": metadata}


def _code(id: str, source: str) -> Json:
    unrun: Json = {"metadata": {}, "outputs": [], "execution_count": None}
    return {"cell_type": "code", "id": id, "source": source, **unrun}


def distrusted(notebook: Json) -> Json:
    """JupyterLab runs the scripts in a trusted cell's outputs."""
    for cell in notebook["cells"]:
        cell["metadata"].pop("trusted", None)
    return notebook


def _verdict(record: Record, verified: Verified, format: int, copy: str) -> str:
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
        if cells := len(record.timeline.cells):
            text += f" The newest is {origins.cell_link(cells)}."
    latest = sorted(file.path for file in record.files.values() if file.is_latest)
    links = [link(code(path.partition("/")[2]), path) for path in latest]
    files = f" · Files: {some(links, _LINKED_FILES)}" if links else ""
    actions = f"{link('**Take a copy and run cells**', copy)}{files}"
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
    return _box(f"{kind} kg-verdict", f"{text}\n\n{actions}\n\n{origins.all_files(record)}")


def _box(kind: str, text: str) -> str:
    return f'<div class="alert alert-{kind}">\n\n{text}\n\n</div>'


def _markdown(id: str, source: str) -> Json:
    locked = {"editable": False, "deletable": False}
    return {"cell_type": "markdown", "id": id, "metadata": locked, "source": source}


def _notebook(cells: list[Json]) -> Json:
    metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}
