"""Which recorded cells a job needs to make one file, from the fewest to all. No I/O."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernelgateway.conversation.rerun.steps import RecordedCell, Step, cells_of
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.events import InputAdded, StoredFile
from kernelgateway.evidence.chain import Entry
from kernelgateway.evidence.lineage import Lineage, Sources
from kernelgateway.policy.source import TooComplex
from kernelgateway.rerun.jobs.guards import find_guards
from kernelgateway.rerun.jobs.text import Piece, cells_of_job, read_code
from kernelgateway.rerun.jobs.unneeded_inputs import without_input
from kernelgateway.wording.markdown import some

# Each try reads the whole job.
_MOST_INPUTS_TRIED = 50
_BULK = {"outputs", "cleared", "text", "code", "reply"}


@dataclass(frozen=True)
class Job:
    pieces: list[Piece]
    cells: list[str]
    inputs: list[InputAdded]

    @property
    def numbers(self) -> set[int]:
        return {piece.cell.number for piece in self.pieces}

    @property
    def steps(self) -> list[Step]:
        return [*self.inputs, *(piece.cell for piece in self.pieces)]


class Selection:
    """`traced` has the cells that the file came from, and the `guards` on their data."""

    def __init__(
        self,
        entries: Sequence[Entry],
        steps: Sequence[Step],
        name: str,
        is_at_hand: Callable[[InputAdded], bool],
    ) -> None:
        self.file, self.maker = _last_version(steps, name.removeprefix("/outputs/"))
        end = next(n for n, step in enumerate(steps, 1) if step is self.maker)
        # A guard may follow the cell that wrote the file, on the same kernel and inputs.
        later = itertools.takewhile(self._is_in_makers_kernel, steps[end:])
        self.steps = [*steps[:end], *later]
        self._is_at_hand = is_at_hand
        self._lineage = Lineage(entry.event.model_dump(exclude=_BULK) for entry in entries)
        self._sources = self._lineage.of_cell.get(self.maker.number, Sources(has_gaps=True))
        # The sandbox's reports on the way to the file are missing or cut.
        self.has_gaps = self._sources.has_gaps
        self._up_to_maker = _with_effects(steps[:end])

        cells, numbers = _with_effects(self.steps), {*self._sources.cells, self.maker.number}
        inputs = (added["name"] for added in self._lineage.inputs(self._sources))
        self.guards = [n for n in find_guards(cells, numbers, inputs) if n not in numbers]
        for guard in self.guards:
            numbers.update([guard], self._lineage.of_cell.get(guard, Sources()).cells)
        self.traced = self.job([_piece(cell) for cell in cells if cell.number in numbers])

    def _is_in_makers_kernel(self, step: Step) -> bool:
        return isinstance(step, RecordedCell) and step.kernel in (None, self.maker.kernel)

    def wider_jobs(self) -> Iterator[Job]:
        """To try if the traced job fails: with all earlier good cells, and then with all."""
        numbers, last = self.traced.numbers, self.traced
        pieces = [_piece(cell) for cell in self._up_to_maker]
        earlier = {cell.number for cell in self._up_to_maker}
        after = [piece for piece in last.pieces if piece.cell.number not in earlier]
        good = [p for p in pieces if p.finished.status == "ok" or p.cell.number in numbers]
        guarded = [Piece(p.cell, "guarded") if _failed(p.cell) else p for p in pieces]
        for wider in (good, guarded):
            if (job := self.job(wider + after, every_input=True)) != last:
                yield (last := job)

    def job(self, pieces: Sequence[Piece], *, every_input: bool = False) -> Job:
        """Each input is in the last version that one of these cells opened, if one did."""
        numbers = {piece.cell.number for piece in pieces}
        present: dict[str, InputAdded] = {}
        opened: dict[str, InputAdded] = {}
        for step in self.steps:
            if isinstance(step, InputAdded):
                present[step.name] = step
            elif isinstance(step, RecordedCell) and step.number in numbers and step.finished:
                opened |= {name: present[name] for name in step.finished.opened if name in present}
        if every_input:
            opened = {
                name: added for name, added in present.items() if self._is_at_hand(added)
            } | opened
        inputs = sorted(opened.values(), key=lambda added: added.name)
        return Job(list(pieces), cells_of_job(pieces), inputs)

    def without_unneeded_inputs(self, job: Job) -> Job:
        for added in job.inputs[:_MOST_INPUTS_TRIED]:
            if cells := without_input(job.cells, added.name, self.file.name):
                job = Job(job.pieces, cells, [other for other in job.inputs if other != added])
        return job

    def is_replaced(self, added: InputAdded) -> bool:
        return self._lineage.is_replaced({"name": added.name, "sha256": added.sha256})

    def inputs_in_two_versions(self) -> list[str]:
        """A job has only one version of each input, so it cannot repeat work that read several."""
        names = [added["name"] for added in self._lineage.inputs(self._sources)]
        return [name for name, versions in Counter(names).items() if versions > 1]


def _with_effects(steps: Sequence[Step]) -> list[RecordedCell]:
    ran = (cell for cell in cells_of(steps) if cell.started and cell.finished)
    return [cell for cell in ran if cell.repeatable or cell.left_traces]


def _failed(cell: RecordedCell) -> bool:
    return bool(cell.repeatable and cell.finished and cell.finished.status != "ok")


def _piece(cell: RecordedCell) -> Piece:
    finished = cell.finished
    assert finished
    if finished.status == "ok" and not _exited_early(cell):
        return Piece(cell)
    return Piece(cell, "statements" if finished.used or finished.stopped else "guarded")


def _exited_early(cell: RecordedCell) -> bool:
    """A cell that calls `sys.exit(0)` is ok too, but in a job it would end all that follows."""
    try:
        _, tree = read_code(cell.submitted.executed or cell.submitted.code)
    except (SyntaxError, TooComplex):
        return False
    used = cell.finished.used if cell.finished else None
    return used is not None and used.statements < len(tree.body)


def _last_version(steps: Sequence[Step], name: str) -> tuple[StoredFile, RecordedCell]:
    made = {
        file.name: (file, cell)
        for cell in cells_of(steps)
        if cell.started and cell.finished
        for file in cell.finished.files
    }
    if name not in made:
        names = some([repr(each) for each in made])
        known = f"The files are: {names}." if made else "No cell made any."
        raise NotFound("file_not_found", f"No cell made a file named {name!r}. {known}")
    if not made[name][1].repeatable:
        raise Invalid("bad_record", f"The record has {name!r} from a cell that was stopped.")
    return made[name]
