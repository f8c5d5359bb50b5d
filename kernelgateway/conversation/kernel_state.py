"""What became of a conversation's variables: one fold over its events, with no I/O.

The journal applies each event, so the live state and the state after a restart cannot differ.

- A change counts as told only once a cell that started has its result. Until then every result
  repeats it, also on another gateway.
- No state is saved while a loss is untold. So the record from the last save on is enough to
  rebuild this state, for a conversation that has no kernel.
- A kernel can die without an event. Whether it lives now is for the workspace to say.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelgateway import events
from kernelgateway.evidence.recorded_files import outdates_saved_state

# A cell's report is bounded, but not the number of cells.
_MAX_NAMES = 5000


class Phase(enum.Enum):
    """What has happened since the last result."""

    empty = enum.auto()  # nothing, and the caller counts on no variables
    known = enum.auto()  # nothing, and the caller counts on `names`
    first = enum.auto()  # a cell got a new kernel, and there was nothing to lose
    replaced = enum.auto()  # a cell got a new kernel, though the caller counted on variables
    restored = enum.auto()  # a new kernel loaded the saved state
    rebuilt = enum.auto()  # a recovery ran the recorded cells again


class Change(enum.Enum):
    new_kernel = enum.auto()
    kernel_gone = enum.auto()
    restored = enum.auto()
    rebuilt = enum.auto()
    variables_expected = enum.auto()
    result_unread = enum.auto()  # the gateway was killed, so no caller has received the result
    result_with_variables = enum.auto()
    result_without_variables = enum.auto()


_FROM_ANY_PHASE = {
    Change.new_kernel: Phase.replaced,
    Change.restored: Phase.restored,
    Change.rebuilt: Phase.rebuilt,
    Change.result_unread: Phase.known,
    Change.result_with_variables: Phase.known,
    Change.result_without_variables: Phase.empty,
}
# A change that is not listed leaves the phase as it is.
TRANSITIONS: dict[Phase, dict[Change, Phase]] = {
    Phase.empty: _FROM_ANY_PHASE
    | {Change.new_kernel: Phase.first, Change.variables_expected: Phase.known},
    Phase.known: _FROM_ANY_PHASE,
    Phase.first: _FROM_ANY_PHASE,
    Phase.replaced: _FROM_ANY_PHASE,
    Phase.restored: _FROM_ANY_PHASE | {Change.kernel_gone: Phase.known},
    Phase.rebuilt: _FROM_ANY_PHASE | {Change.kernel_gone: Phase.known},
}


class Saving(enum.Enum):
    done = enum.auto()  # no user code has run since the last save or load
    due = enum.auto()
    failed = enum.auto()  # another try would fail too, so only sleep is worth one


@dataclass
class KernelState:
    # False for a profile that has stopped saving variables.
    loads_saves: bool = True
    phase: Phase = Phase.empty
    # The variables that the caller counts on, each with the number of the cell that last bound it.
    names: dict[str, int] = field(default_factory=dict)
    # Those that the untold restore or recovery did not bring back, each with its reason.
    missing: dict[str, str] = field(default_factory=dict)
    settings_lost: list[events.LostSetting] = field(default_factory=list)
    saving: Saving = Saving.done
    saved: events.SaveFinished | None = None
    # The names that were bound or deleted since the save. Their saved values must not come back.
    changed: set[str] = field(default_factory=set)
    # The cells whose changes are not in the saved state.
    later_cells: list[int] = field(default_factory=list)
    # Why the saved state was given up, until a result has told of it.
    load_failure: str = ""
    cells: int = 0
    # Equal among cells that shared their variables. It needs the fold to begin at the first event.
    kernel: int = field(default=0, compare=False)

    _recoverable_kernel: int = field(default=0, compare=False)
    _numbers: dict[str, int] = field(default_factory=dict)  # of the cells that have no result
    _running: str | None = None

    @classmethod
    def of(
        cls, recorded: Sequence[events.Event] | None, cells: int, *, loads_saves: bool = True
    ) -> "KernelState":
        """`recorded` may begin at the last save. `cells` counts those of the whole record."""
        if recorded is None:  # it cannot be read, so the next result must say `lost`
            return cls(loads_saves, Phase.known, cells=cells)
        submitted = sum(isinstance(event, events.CellSubmitted) for event in recorded)
        state = cls(loads_saves, cells=cells - submitted)
        for event in recorded:
            state.apply(event)
        return state

    @property
    def expects_variables(self) -> bool:
        return self.phase not in (Phase.empty, Phase.first)

    @property
    def has_untold_loss(self) -> bool:
        """The present kernel lacks something that the caller counts on."""
        is_older = self.phase is Phase.restored and bool(self.later_cells)
        return self.phase is Phase.replaced or is_older or bool(self.missing or self.settings_lost)

    @property
    def needs_saving(self) -> bool:
        """A save would hide an untold loss. The next result says `lost` in any case."""
        return self.saving is not Saving.done and not self.has_untold_loss

    @property
    def is_wholly_saved(self) -> bool:
        return self.saved is not None and not (self.later_cells or self.missing_after_load({}))

    def number_of(self, cell: str) -> int:
        """The place in the notebook of a cell that has no result yet."""
        return self._numbers.get(cell, 0)

    def missing_after_load(self, failures: dict[str, str]) -> dict[str, str]:
        """What a load with these failures does not bring back, each with its reason."""
        assert self.saved
        absent = self.saved.missing | failures
        absent |= dict.fromkeys(sorted(self.changed), "it was set after the last save")
        # Leave out variables that a cell deleted, and those already reported as lost.
        gone = (self.saved.variables.keys() | self.changed) - self.names.keys()
        return {name: reason for name, reason in absent.items() if name not in gone}

    def apply(self, event: events.Event) -> None:
        if outdates_saved_state(event):
            self.saved, self.changed, self.later_cells = None, set(), []
        match event:
            case events.CellSubmitted():
                self.cells += 1
                self._numbers[event.cell] = self.cells
            case events.CellStarted(seed=None):
                self._running = event.cell
                self._move(Change.variables_expected)
            case events.CellStarted():
                self._running, self.kernel = event.cell, self.number_of(event.cell)
                self._move(Change.new_kernel)
            case events.CellFinished():
                if event.cell == self._running:
                    self._running = None
                    self._finish(event)
                self._numbers.pop(event.cell, None)
            case events.InspectionFinished() if event.status != "denied":
                self.saving = Saving.due  # completion and help run properties and `repr`s
            case events.SaveFinished(sha256=None):
                self.saving = Saving.due if event.postponed else Saving.failed
            case events.SaveFinished():
                self.saved = event if self.loads_saves else None
                self.names, self.saving, self.load_failure = dict(event.variables), Saving.done, ""
                self._move(Change.variables_expected)
            case events.RestoreFinished(outcome="restored"):
                self._move(Change.restored)
                self.missing, self.saving = dict(event.missing), Saving.done
                self.settings_lost = event.settings_lost
            case events.RestoreFinished(outcome="failed"):
                self.load_failure = event.detail
            case events.RecoveryFinished(recovered=True):
                self._move(Change.rebuilt)
                self.missing = {name: "" for name in self.names if name not in event.variables}
                self.names |= event.variables
                self.saving, self.kernel = Saving.due, self._recoverable_kernel
            case events.RecoveryFinished():
                self._move(Change.variables_expected)
            case events.KernelRestarted() | events.SandboxEnded():
                self._move(Change.kernel_gone)

    def _move(self, change: Change) -> None:
        if following := TRANSITIONS[self.phase].get(change):
            self.phase, self.missing, self.settings_lost = following, {}, []

    def _finish(self, finished: events.CellFinished) -> None:
        if finished.stopped == "gateway":
            self._move(Change.result_unread)
            return
        is_new_kernel = self.phase in (Phase.first, Phase.replaced)
        if is_new_kernel:
            self.names = {}
        elif self.phase is Phase.restored:
            self.later_cells = []
        for name in self.missing.keys() & self.names.keys():
            del self.names[name]
            if self.saved:
                self.changed.add(name)
        self.load_failure = ""
        if not finished.stopped:
            self._recoverable_kernel = self.kernel

        if finished.defined is not None:
            self._bind(finished, finished.defined)
            self._move(Change.result_with_variables)
        elif self._left_nothing(finished, is_new_kernel):
            self.names = {}
            self._move(Change.result_without_variables)
        else:
            self._move(Change.result_with_variables)

    def _left_nothing(self, finished: events.CellFinished, is_new_kernel: bool) -> bool:
        """For a cell whose own changes did not stay, or that is of format 1 and does not say."""
        if is_new_kernel and finished.variables == "rolled_back":
            return True
        return bool(finished.stopped) and finished.variables == "lost" and self.saved is None

    def _bind(self, finished: events.CellFinished, defined: list[str]) -> None:
        number, self.saving = self.number_of(finished.cell), Saving.due
        for name in finished.undefined:
            self.names.pop(name, None)
        for name in defined:
            if name in self.names or len(self.names) < _MAX_NAMES:
                self.names[name] = number
        if self.saved:
            self.later_cells.append(number)
            self.changed.update(defined, finished.undefined)
