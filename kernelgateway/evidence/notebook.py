"""A notebook file: its layout, its code cells, and the signed record in its metadata.

Verifiers make the code cells again from the entries. So what this module makes of an entry is
part of the format, as docs/record.md states it, and must not change.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelgateway.evidence import canonical
from kernelgateway.evidence.chain import Link, Seal, digest

Json = dict[str, Any]
_KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}
_PIECE_CHARACTERS = 256 << 10
_LOCKED = {"deletable": False, "editable": False}
# JupyterLab acts on these when it opens a stream, and would save something else.
_REDRAWING = str.maketrans({"\r": "␍", "\b": "␈"})
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class Part(NamedTuple):
    """One cell in a notebook's outline. `text` is a Markdown cell's, and None for a code cell."""

    id: str
    text: str | None


@dataclass
class CodeCell:
    number: int
    submitted: Link
    started: bool = False
    finished: Link | None = None

    def shown(self, whole: Callable[[Link], Link] = lambda link: link) -> Json:
        submitted = whole(self.submitted)["event"]
        count = self.number if self.started else None
        outputs = whole(self.finished)["event"]["outputs"] if self.finished else []
        return {
            "cell_type": "code",
            "id": submitted["cell"],
            "metadata": _LOCKED,
            "execution_count": count,
            "source": submitted["code"].replace("\r\n", "\n").replace("\r", "\n"),
            "outputs": _shown(outputs, count),
        }


def code_cells(links: Iterable[Link]) -> dict[str, CodeCell]:
    """By id, in order of arrival."""
    cells: dict[str, CodeCell] = {}
    for link in links:
        kind, id = link["event"]["type"], link["event"].get("cell")
        if kind == "cell_submitted":
            cells.setdefault(id or "", CodeCell(len(cells) + 1, link))
        elif id in cells and not (cell := cells[id]).finished:
            if kind == "cell_started":
                cell.started = True
            elif kind == "cell_finished":
                cell.finished = link
    return cells


def markdown_cell(id: str, source: object) -> Json:
    return {"cell_type": "markdown", "id": id, "metadata": _LOCKED, "source": source}


def listing(outline: Iterable[Part]) -> list[Json]:
    """An outline as the notebook's metadata holds it: each text is replaced by its hash."""
    return [
        {"id": id, "sha256": None if text is None else digest(text.encode())}
        for id, text in outline
    ]


def outline_hash(outline: Iterable[Part]) -> str:
    return digest(canonical.dumps(listing(outline)))


def chunks(
    seal: Seal, outline: Sequence[Part], links: Sequence[Link], whole: Callable[[Link], Link]
) -> Iterator[bytes]:
    """The file, with a line for each cell and entry. `whole` gives a link with all its fields."""
    head, cells = seal.head, code_cells(links)
    signed: Json = {
        "format": head.format,
        "conversation": head.conversation,
        "length": head.length,
        "head": head.hash,
        "ended": head.ended,
        "key": base64.b64encode(seal.key).decode(),
        "signature": base64.b64encode(seal.signature).decode(),
    }
    if head.format > 1:
        signed["outline"] = listing(outline)
    results = {cell.finished["seq"] for cell in cells.values() if cell.finished}
    yield b'{"nbformat": 4, "nbformat_minor": 5,\n"cells": ['
    yield from _array(
        cells[id].shown(whole) if text is None else markdown_cell(id, text) for id, text in outline
    )
    yield (
        f'],\n"metadata": {{"kernelspec": {_encode(_KERNELSPEC)}, '
        f'"language_info": {{"name": "python"}},\n'
        f'"kernelgateway": {_encode(signed)[:-1]}, "entries": ['
    ).encode()
    yield from _array(
        _without_images(whole(link)) if link["seq"] in results else whole(link) for link in links
    )
    yield b"]}}}\n"


def _without_images(finished: Link) -> Link:
    """An image that a cell shows is null in its entry."""
    event = finished["event"]
    outputs = [
        output | {"data": _blanked(output["data"])} if "data" in output else output
        for output in event["outputs"]
    ]
    return {**finished, "event": event | {"outputs": outputs}}


def _blanked(data: Json) -> Json:
    return {
        kind: None if kind.startswith("image/") and isinstance(value, str) else value
        for kind, value in data.items()
    }


def _array(items: Iterable[object]) -> Iterator[bytes]:
    """Between two pieces it holds one item's text and nothing else, however slow the reader is."""
    separator = b"\n"
    for text in map(_encode, items):
        yield separator
        for start in range(0, len(text), _PIECE_CHARACTERS):
            yield text[start : start + _PIECE_CHARACTERS].encode()
        del text
        separator = b",\n"
    yield b"\n"


def joined(text: object) -> object:
    """nbformat lets text be a list of lines."""
    if isinstance(text, list) and all(isinstance(line, str) for line in text):
        return "".join(text)
    return text


def _shown(outputs: list[Json], count: int | None) -> list[Json]:
    """Outputs in the form that a viewer saves them in."""
    shown: list[Json] = []
    for output in outputs:
        if output["output_type"] == "execute_result":
            shown.append(output | {"execution_count": count})
        elif output["output_type"] != "stream":
            shown.append(output)
        elif text := str(joined(output["text"])).replace("\r\n", "\n"):
            if "\r" in text or "\b" in text:
                text = text.translate(_REDRAWING)
            if shown and shown[-1].get("name") == output["name"]:
                shown[-1]["text"] += text
            else:
                shown.append(output | {"text": text})
    return shown
