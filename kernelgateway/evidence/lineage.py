"""Which cells and input versions each file came from. No I/O.

A cell depends on the cells that bound or changed a variable that it read, on those that wrote a
file that it read, and on all that they depend on. A module, a function or a folder holds no data,
so it passes on cells but no inputs. Variables and written files are the sandbox's report, so this
is a guide and no proof. `extract` gives the proof.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelgateway.evidence.notebook import Json


@dataclass(frozen=True)
class Sources:
    """Sets as the bits of integers, since a long conversation joins thousands of them."""

    cell_bits: int = 0
    input_bits: int = 0
    # Some cell's report is missing or was cut, so there may be more.
    has_gaps: bool = False

    def __or__(self, other: "Sources") -> "Sources":
        return Sources(
            self.cell_bits | other.cell_bits,
            self.input_bits | other.input_bits,
            self.has_gaps or other.has_gaps,
        )

    def without_inputs(self) -> "Sources":
        return Sources(self.cell_bits, 0, self.has_gaps)

    @property
    def cells(self) -> Iterator[int]:
        return _members(self.cell_bits)

    @property
    def cell_count(self) -> int:
        return self.cell_bits.bit_count()


_NONE, _UNKNOWN = Sources(), Sources(has_gaps=True)


@dataclass(frozen=True)
class _Run:
    """`direct` are the sources that a cell has apart from variables. A recovery keeps them."""

    direct: Sources
    used: Json
    defined: list[str] | None


class Lineage:
    """`of_cell` has the sources of all that a cell made, by its number. They include the cell."""

    def __init__(self, events: Iterable[Json]) -> None:
        self.of_cell: dict[int, Sources] = {}
        self._uploads: list[Json] = []
        self._places: dict[tuple[str, str], int] = {}  # in `_uploads`, by name and hash
        self._latest: dict[str, int] = {}  # each input's place in `_uploads`
        self._submitted: dict[str, int] = {}
        self._started: set[str] = set()
        self._runs: dict[str, _Run] = {}
        self._recovering: list[_Run] = []
        self._variables: dict[str, Sources] = {}
        self._saved: dict[str, Sources] = {}
        self._files: dict[str, Sources] = {}  # by path
        for event in events:
            self.add(event)

    def inputs(self, sources: Sources) -> list[Json]:
        """The `input_added` events, oldest first."""
        return [self._uploads[index] for index in _members(sources.input_bits)]

    def is_replaced(self, added: Json) -> bool:
        """Whether an input of that name has other content by now."""
        return bool(self._uploads[self._latest[added["name"]]]["sha256"] != added["sha256"])

    def replaced_inputs(self, cell: int) -> list[str]:
        """The names of the replaced inputs among a cell's sources."""
        inputs = self.inputs(self.of_cell.get(cell, _NONE))
        return list(dict.fromkeys(added["name"] for added in inputs if self.is_replaced(added)))

    def add(self, event: Json) -> None:
        match event["type"]:
            case "input_added":
                if (version := version_of(event)) not in self._places:
                    self._places[version] = len(self._uploads)
                    self._uploads.append(event)
                self._latest[event["name"]] = self._places[version]
            case "cell_submitted":
                self._submitted.setdefault(event["cell"], len(self._submitted) + 1)
            case "cell_started" if event["cell"] in self._submitted:
                self._started.add(event["cell"])
            case "cell_finished" if event["cell"] in self._started:
                self._started.remove(event["cell"])
                self._add_cell(event, self._submitted[event["cell"]])
            case "save_finished" if event["sha256"]:
                self._saved = dict(self._variables)
            case "restore_finished" if event["outcome"] == "restored":
                self._variables = dict(self._saved)
            case "recovery_started":
                self._recovering = [self._runs[id] for id in event["cells"] if id in self._runs]
            case "recovery_finished" if event["recovered"]:
                self._variables = {}
                for run in self._recovering:
                    self._follow_variables(run)

    def _add_cell(self, finished: Json, number: int) -> None:
        used = finished.get("used") or {}
        is_whole = used.get("complete") and finished.get("saw_all_opens")
        sources = Sources(1 << number, has_gaps=not is_whole)
        for name in finished["opened"]:
            if name in self._latest:
                sources |= Sources(input_bits=1 << self._latest[name])

        written = {f"/outputs/{file['name']}" for file in finished["files"]}
        written.update(used.get("files_written", ()))
        for path in used.get("files_read", ()):
            sources |= self._files.get(path, _NONE)
        for folder in set(map(posixpath.dirname, written)):
            sources |= self._files.get(folder, _NONE).without_inputs()
        run = self._runs[finished["cell"]] = _Run(sources, used, finished.get("defined"))
        sources = self.of_cell[number] = self._follow_variables(run)
        if not finished["stopped"]:
            self._files |= dict.fromkeys(written, sources)

    def _follow_variables(self, run: _Run) -> Sources:
        """Gives all the cell's sources, and passes them on to what it bound or changed."""
        sources, only_code = run.direct, set(run.used.get("only_code", ()))
        for name in run.used.get("read", ()):
            earlier = self._variables.get(name, _UNKNOWN)
            sources |= earlier.without_inputs() if name in only_code else earlier
        if run.defined is not None:  # or else its changes to variables are gone
            for name in run.used.get("changed", ()):
                self._variables[name] = self._variables.get(name, _NONE) | sources
            self._variables |= dict.fromkeys(run.defined, sources)
        return sources


def version_of(added: Json) -> tuple[str, str]:
    """The same bytes under the same name are one version, however often they were uploaded."""
    return added["name"], added["sha256"]


def _members(bits: int) -> Iterator[int]:
    return (found.start() for found in re.finditer("1", f"{bits:b}"[::-1]))
