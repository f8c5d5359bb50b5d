"""A chain, sorted into what a notebook shows, with what format 1 did not ask of it."""

from collections import defaultdict
from collections.abc import Iterable

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.format_1 import timeline as format_1
from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.lineage import Lineage, version_of
from kernelgateway.evidence.notebook import Json


class Timeline(format_1.Timeline):
    def __init__(self, links: Iterable[Link]) -> None:
        # The cell that made each file which /outputs holds at the end.
        self.makers: dict[str, Cell] = {}
        # Cells that ran while there were inputs, and whose opens the supervisor did not all see.
        self.unwatched: list[int] = []
        # The sources that each cell queried, by its number.
        self.queried: defaultdict[int, set[str]] = defaultdict(set)
        self.first_failure: int | None = None
        super().__init__(links)
        self.lineage = Lineage(link["event"] for link in self.links)
        self.versions = {version_of(added): added for added in self.events("input_added")}
        # The numbers of the cells that opened each version of an input.
        self.opened_by: dict[tuple[str, str], list[int]] = {key: [] for key in self.versions}
        for link in self.by_type["input_added"]:
            self.opened_by[version_of(link["event"])] += self.openers[link["seq"]]

    def made_after_failure(self, cell: Cell) -> bool:
        """In a replay: whether this cell, or an earlier one, failed where its original had not."""
        return self.first_failure is not None and cell.number >= self.first_failure

    def _place_in_cell(self, link: Link) -> bool:
        event = link["event"]
        if event.get("new_failure") and self.first_failure is None:
            # One that was refused has no cell of its own, so the next cell's number stands in.
            self.first_failure = len(self.cells) + (event["cell"] is None)
        if (is_placed := super()._place_in_cell(link)) and event.get("query"):
            self.queried[self.cells[event["cell"]].number].add(event["target"])
        return is_placed

    def _note_files(self, cell: Cell, finished: Json) -> None:
        super()._note_files(cell, finished)
        for name in finished["deleted"]:
            self.makers.pop(name, None)
        self.makers |= {file["name"]: cell for file in finished["files"]}
        if cell.started and self.inputs and not finished.get("saw_all_opens"):
            self.unwatched.append(cell.number)

    def _has_room(self, note: list[Link], link: Link) -> bool:
        return super()._has_room(note, link) and not (is_message(note[0]) or is_message(link))


def is_message(link: Link) -> bool:
    """A message has a note to itself."""
    return bool(link["event"]["type"] == "message_added")
