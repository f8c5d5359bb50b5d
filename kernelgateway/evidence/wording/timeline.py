"""A chain, sorted into what a notebook shows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.lineage import Lineage, version_of
from kernelgateway.evidence.notebook import Json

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
        # The cell that made each file which /outputs holds at the end.
        self.makers: dict[str, Cell] = {}
        self.inputs: dict[str, Link] = {}
        self.versions: dict[tuple[str, str], Json] = {}
        self.openers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        # Cells that ran while there were inputs, and whose opens the supervisor did not all see.
        self.unwatched: list[int] = []
        # The sources that each cell queried, by its number.
        self.queried: defaultdict[int, set[str]] = defaultdict(set)
        self.first_failure: int | None = None
        self._furthest = 0
        for link in links:
            self.links.append(link)
            self.by_type[link["event"]["type"]].append(link)
            if link["event"].get("new_failure") and self.first_failure is None:
                # One that was refused has no cell of its own, so the next cell's number stands in.
                self.first_failure = len(self.cells) + (link["event"]["cell"] is None)
            if link["seq"] > 1 and not self._place_in_cell(link):
                self._place_between_cells(link)
        self.lineage = Lineage(link["event"] for link in self.links)

    def made_after_failure(self, cell: Cell) -> bool:
        """In a replay: whether this cell, or an earlier one, failed where its original had not."""
        return self.first_failure is not None and cell.number >= self.first_failure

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
            if event.get("query"):
                self.queried[cell.number].add(event["target"])
        return True

    def _note_files(self, cell: Cell, finished: Json) -> None:
        for name in finished["deleted"]:
            self.makers.pop(name, None)
        for file in finished["files"]:
            self.artifacts.setdefault((file["name"], file["sha256"]), cell)
            self.makers[file["name"]] = cell
        if cell.started and self.inputs and not finished.get("saw_all_opens"):
            self.unwatched.append(cell.number)
        for name in {name.removeprefix("/inputs/") for name in finished["opened"]}:
            if name in self.inputs:
                self.openers[version_of(self.inputs[name]["event"])].append(cell.number)

    def _place_between_cells(self, link: Link) -> None:
        if link["event"]["type"] == "input_added":
            self.inputs[link["event"]["name"]] = link
            self.versions[version_of(link["event"])] = link["event"]
        last = self.parts[-1] if self.parts else None
        has_room = isinstance(last, list) and len(last) < _LINES_IN_ONE_NOTE
        if isinstance(last, list) and has_room and not (is_message(last[0]) or is_message(link)):
            last.append(link)
        else:
            self.parts.append([link])


def is_message(link: Link) -> bool:
    """A message has a note to itself."""
    return bool(link["event"]["type"] == "message_added")
