"""A chain, sorted into what a notebook shows. Frozen: see the package."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kernelgateway.evidence.chain import Link

Json = dict[str, Any]
_LINES_IN_ONE_NOTE = 50


@dataclass
class Cell:
    """`during` is what happened to the cell apart from its arrival, start and end.

    `after` is the number of a later cell that ran before it, as when it waited for approval.
    """

    number: int
    submitted: Link
    started: Link | None = None
    finished: Link | None = None
    during: list[Link] = field(default_factory=list)
    after: int | None = None

    @property
    def result(self) -> Json:
        """Its `cell_finished` event. Empty if it has none."""
        return self.finished["event"] if self.finished else {}


class Timeline:
    """`parts` are the cells in order of arrival, and between them lists of other entries."""

    def __init__(self, links: Iterable[Link]) -> None:
        self.links: list[Link] = []
        self.parts: list[Cell | list[Link]] = []
        self.cells: dict[str, Cell] = {}
        self.by_type: defaultdict[str, list[Link]] = defaultdict(list)
        self.artifacts: dict[tuple[str, str], Cell] = {}
        self.inputs: dict[str, Link] = {}
        # The numbers of the cells that opened each upload, by its `seq`.
        self.openers: defaultdict[int, list[int]] = defaultdict(list)
        self._furthest = 0
        for link in links:
            self.links.append(link)
            self.by_type[link["event"]["type"]].append(link)
            if link["seq"] > 1 and not self._place_in_cell(link):
                self._place_between_cells(link)

    def events(self, kind: str) -> list[Json]:
        return [link["event"] for link in self.by_type[kind]]

    def _place_in_cell(self, link: Link) -> bool:
        event = link["event"]
        kind, cell = event["type"], self.cells.get(event.get("cell", ""))
        if cell is None:
            if kind != "cell_submitted":
                return False
            self.cells[event["cell"]] = cell = Cell(len(self.cells) + 1, link)
            self.parts.append(cell)
        elif cell.finished and kind != "cell_compared":
            return False
        elif kind == "cell_started" and not cell.started:
            cell.started = link
            cell.after = self._furthest if self._furthest > cell.number else None
            self._furthest = max(self._furthest, cell.number)
        elif kind == "cell_finished":
            cell.finished = link
            self._note_files(cell, event)
        else:
            cell.during.append(link)
        return True

    def _note_files(self, cell: Cell, finished: Json) -> None:
        for file in finished["files"]:
            self.artifacts.setdefault((file["name"], file["sha256"]), cell)
        for name in {name.removeprefix("/inputs/") for name in finished["opened"]}:
            if name in self.inputs:
                self.openers[self.inputs[name]["seq"]].append(cell.number)

    def _place_between_cells(self, link: Link) -> None:
        if link["event"]["type"] == "input_added":
            self.inputs[link["event"]["name"]] = link
        last = self.parts[-1] if self.parts else None
        if isinstance(last, list) and self._has_room(last, link):
            last.append(link)
        else:
            self.parts.append([link])

    def _has_room(self, note: list[Link], link: Link) -> bool:
        return len(note) < _LINES_IN_ONE_NOTE
