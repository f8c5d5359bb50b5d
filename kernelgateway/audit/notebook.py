"""Notebook format 1: a pure function of a chain and its seal.

A notebook is verified by making it again from the entries inside it. So for the events that exist
today, what this module, `story`, `sheet`, `notes` and `markdown` make must never change by a
character. Other wording needs another format number, with this code kept beside the new.
"""

import base64
import json
from collections.abc import Iterable, Iterator

from kernelgateway.audit import notes
from kernelgateway.audit.chain import FORMAT, Link, Seal
from kernelgateway.audit.sheet import sheet
from kernelgateway.audit.story import Cell, Json, Story

_KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}
_LOCKED = {"deletable": False, "editable": False}
# JupyterLab acts on these when it opens a stream, and would save something else.
_REDRAWING = str.maketrans({"\r": "␍", "\b": "␈"})
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class Notebook:
    def __init__(self, links: Iterable[Link], seal: Seal) -> None:
        self._story = Story(links)
        self._seal = seal

    def cells(self) -> Iterator[Json]:
        story = self._story
        yield _markdown(self._free_id("evidence"), sheet(story, self._seal))
        for part in story.parts:
            if isinstance(part, Cell):
                yield _code(part)
                seq, text = part.submitted["seq"], notes.under(part, story)
            else:
                seq, text = part[0]["seq"], notes.between(part, story)
            yield _markdown(self._free_id(f"note-{seq}"), text)

    def chunks(self) -> Iterator[bytes]:
        """The file, with a line for each cell and entry."""
        head = self._seal.head
        signed = {
            "format": FORMAT,
            "conversation": head.conversation,
            "length": head.length,
            "head": head.hash,
            "ended": head.ended,
            "key": base64.b64encode(self._seal.key).decode(),
            "signature": base64.b64encode(self._seal.signature).decode(),
        }
        yield b'{"nbformat": 4, "nbformat_minor": 5,\n"cells": ['
        yield from _array(self.cells())
        yield (
            f'],\n"metadata": {{"kernelspec": {_encode(_KERNELSPEC)}, '
            f'"language_info": {{"name": "python"}},\n'
            f'"kernelgateway": {_encode(signed)[:-1]}, "entries": ['
        ).encode()
        yield from _array(map(self._without_images, self._story.links))
        yield b"]}}}\n"

    def _free_id(self, wanted: str) -> str:
        while wanted in self._story.cells:
            wanted += "_"
        return wanted

    def _without_images(self, link: Link) -> Link:
        """An image that a cell shows is null in its entry."""
        event = link["event"]
        cell = self._story.cells.get(event.get("cell", ""))
        if cell is None or cell.finished is not link:
            return link
        outputs = [
            output | {"data": _blanked(output["data"])} if "data" in output else output
            for output in event["outputs"]
        ]
        return {**link, "event": event | {"outputs": outputs}}


def _blanked(data: Json) -> Json:
    return {
        kind: None if kind.startswith("image/") and isinstance(value, str) else value
        for kind, value in data.items()
    }


def _array(items: Iterable[object]) -> Iterator[bytes]:
    separator = "\n"
    for item in items:
        yield (separator + _encode(item)).encode()
        separator = ",\n"
    yield b"\n"


def joined(text: object) -> object:
    """nbformat lets text be a list of lines."""
    if isinstance(text, list) and all(isinstance(line, str) for line in text):
        return "".join(text)
    return text


def _markdown(cell_id: str, source: str) -> Json:
    return {"cell_type": "markdown", "id": cell_id, "metadata": _LOCKED, "source": source}


def _code(cell: Cell) -> Json:
    submitted = cell.submitted["event"]
    count = cell.number if cell.started else None
    return {
        "cell_type": "code",
        "id": submitted["cell"],
        "metadata": _LOCKED,
        "execution_count": count,
        "source": submitted["code"].replace("\r\n", "\n").replace("\r", "\n"),
        "outputs": _shown(cell.finished["event"]["outputs"], count) if cell.finished else [],
    }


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
