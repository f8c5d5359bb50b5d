"""Which recorded cells a job needs to make one file, from the fewest to all. No I/O."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelgateway.errors import Invalid, NotFound
from kernelgateway.events import CellFinished, InputAdded, StoredFile
from kernelgateway.evidence.chain import Entry
from kernelgateway.evidence.lineage import Lineage, Sources
from kernelgateway.rerun.steps import RecordedCell, Step, cells_of
from kernelgateway.wording.markdown import some

_NAMED = 10
_BULK = {"outputs", "cleared", "text", "code", "reply"}


@dataclass(frozen=True)
class Piece:
    """A cell in a job.

    Of a cell that ended early, the job takes the `statements` that ran to their end. Or it takes
    all, `guarded` by a `try`, when even the failing statement did something that matters.
    """

    cell: RecordedCell
    part: Literal["whole", "statements", "guarded"] = "whole"

    @property
    def finished(self) -> CellFinished:
        assert self.cell.finished
        return self.cell.finished


@dataclass(frozen=True)
class Job:
    pieces: list[Piece]
    inputs: list[InputAdded]


class Selection:
    """`steps` end with the cell that last wrote the file."""

    def __init__(self, entries: Sequence[Entry], steps: Sequence[Step], name: str) -> None:
        self.file, self.maker = _last_version(steps, name.removeprefix("/outputs/"))
        end = next(n for n, step in enumerate(steps, 1) if step is self.maker)
        self.steps = steps[:end]
        self._lineage = Lineage(entry.event.model_dump(exclude=_BULK) for entry in entries)
        self._sources = self._lineage.of_cell.get(self.maker.number, Sources(has_gaps=True))
        # The sandbox's reports on the way to the file are missing or cut.
        self.has_gaps = self._sources.has_gaps
        ran = (cell for cell in cells_of(self.steps) if cell.started and cell.finished)
        self._cells = [cell for cell in ran if cell.repeatable or cell.left_traces]

    def widenings(self) -> list[Job]:
        """The jobs to try: the file's traced sources, then all good cells, then all cells."""
        numbers = {*self._sources.cells, self.maker.number}
        pieces = [_piece(cell) for cell in self._cells]
        traced = [p for p in pieces if p.cell.number in numbers]
        good = [p for p in pieces if p.finished.status == "ok" or p.cell.number in numbers]
        guarded = [Piece(p.cell, "guarded") if _failed(p.cell) else p for p in pieces]
        jobs = [self.job(traced, every_input=False)]
        for wider in (good, guarded):
            if (job := self.job(wider, every_input=True)) != jobs[-1]:
                jobs.append(job)
        return jobs

    def job(self, pieces: Sequence[Piece], *, every_input: bool) -> Job:
        """Each input is in the last version that one of these cells opened, if one did."""
        numbers = {piece.cell.number for piece in pieces}
        present: dict[str, InputAdded] = {}
        opened: dict[str, InputAdded] = {}
        for step in self.steps:
            if isinstance(step, InputAdded):
                present[step.name] = step
            elif isinstance(step, RecordedCell) and step.number in numbers and step.finished:
                opened |= {name: present[name] for name in step.finished.opened if name in present}
        inputs = present | opened if every_input else opened
        return Job(list(pieces), sorted(inputs.values(), key=lambda added: added.name))

    def is_replaced(self, added: InputAdded) -> bool:
        return self._lineage.is_replaced({"name": added.name, "sha256": added.sha256})

    def inputs_in_two_versions(self) -> list[str]:
        """A job has only one version of each input, so it cannot repeat work that read several."""
        names = [added["name"] for added in self._lineage.inputs(self._sources)]
        return [name for name, versions in Counter(names).items() if versions > 1]


def _failed(cell: RecordedCell) -> bool:
    return bool(cell.repeatable and cell.finished and cell.finished.status != "ok")


def _piece(cell: RecordedCell) -> Piece:
    finished = cell.finished
    assert finished
    exited = any(notice.code == "exited" for notice in finished.notices)
    if finished.status == "ok" and not exited:
        return Piece(cell)
    return Piece(cell, "statements" if finished.used or finished.stopped else "guarded")


def _last_version(steps: Sequence[Step], name: str) -> tuple[StoredFile, RecordedCell]:
    made = {
        file.name: (file, cell)
        for cell in cells_of(steps)
        if cell.started and cell.finished
        for file in cell.finished.files
    }
    if name not in made:
        names = some([repr(each) for each in made], _NAMED)
        known = f"The files are: {names}." if made else "No cell made any."
        raise NotFound("file_not_found", f"No cell made a file named {name!r}. {known}")
    if not made[name][1].repeatable:
        raise Invalid("bad_record", f"The record has {name!r} from a cell that was stopped.")
    return made[name]
