"""What the record says of the variables: their names, and how much of them a saved state holds.

No I/O. A loss or a restore counts only once a cell's result has told of it. So if the gateway is
killed in between, the next one tells it again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelgateway import events
from kernelgateway.wording.statuses import ALL_LOST, NOT_YET_RESTORED

# A cell's report is bounded, but not the number of cells.
_MAX_NAMES = 5000


@dataclass
class VariableHistory:
    # Whether the last result led the caller to count on variables being there.
    expected: bool = False
    # Those variables, each with the number of the cell that last bound it.
    names: dict[str, int] = field(default_factory=dict)
    saved: events.SaveFinished | None = None
    # The names that were bound or deleted since. Their saved values must not come back.
    changed: set[str] = field(default_factory=set)
    # The cells whose changes are not in the saved state.
    later_cells: list[int] = field(default_factory=list)

    _numbers: dict[str, int] = field(default_factory=dict)
    _started: str | None = None
    _untold_new_kernel: bool = False
    _untold_restore: events.RestoreFinished | None = None

    @classmethod
    def of(cls, recorded: Sequence[events.Event], cells: int) -> "VariableHistory":
        """`recorded` is as `Record.about_variables` gives it, and so is the count of `cells`."""
        history = cls()
        number = cells - sum(isinstance(event, events.CellSubmitted) for event in recorded)
        for event in recorded:
            if isinstance(event, events.CellSubmitted):
                number += 1
                history._numbers[event.cell] = number
            else:
                history._apply(event)
        return history

    @property
    def is_whole(self) -> bool:
        """Whether the saved state holds every variable, and no cell has run since the save."""
        return self.saved is not None and not (self.later_cells or self.missing({}))

    def missing(self, failures: dict[str, str]) -> dict[str, str]:
        """What a restore with these failures does not bring back, each with its reason."""
        assert self.saved
        absent = self.saved.missing | failures
        absent |= dict.fromkeys(sorted(self.changed), "it was set after the last save")
        # Leave out variables that a cell deleted, and those already reported as lost.
        gone = (self.saved.variables.keys() | self.changed) - self.names.keys()
        return {name: reason for name, reason in absent.items() if name not in gone}

    def _apply(self, event: events.Event) -> None:
        match event:
            case events.SaveFinished(sha256=str()):
                self.expected, self.names, self.saved = True, dict(event.variables), event
                self.changed, self.later_cells = set(), []
            case events.RestoreFinished(outcome="restored"):
                self._untold_restore = event
            case events.RestoreFinished(outcome="failed") | events.KernelRestarted():
                self.saved = None
            case events.RecoveryFinished(recovered=True):
                self.expected, self.names, self.saved = True, dict(event.variables), None
                self._untold_new_kernel, self._untold_restore = False, None
            case events.CellStarted():
                self._started, self.expected = event.cell, True
                if event.seed is not None:
                    self._untold_new_kernel, self.saved = True, None
            case events.CellFinished() if event.cell == self._started:
                # After a kill, the next gateway records a result that no caller has received.
                if event.stopped != "gateway":
                    self._finish(event, self._numbers.get(event.cell, 0))

    def _finish(self, finished: events.CellFinished, number: int) -> None:
        said = {notice.code for notice in finished.notices}
        if self._untold_new_kernel:
            self.names = {}
            # A kernel whose first cell was rolled back holds no variables.
            self.expected = finished.variables != "rolled_back"
        elif self._untold_restore and NOT_YET_RESTORED not in said:
            for name in self._untold_restore.missing:
                if self.names.pop(name, None) is not None:
                    self.changed.add(name)
            self.later_cells = []
        self._untold_new_kernel, self._untold_restore = False, None

        if finished.defined is not None:
            self.later_cells.append(number)
            for name in finished.undefined:
                self.names.pop(name, None)
            for name in finished.defined:
                if name in self.names or len(self.names) < _MAX_NAMES:
                    self.names[name] = number
            if self.saved:
                self.changed.update(finished.defined, finished.undefined)
        elif finished.stopped and finished.variables == "lost" and not self.saved:
            # When the record fails, a result cannot list the names, and the next one does.
            listed = not self.names or ALL_LOST in said
            if listed:
                self.expected, self.names = False, {}
