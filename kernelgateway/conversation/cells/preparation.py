"""Gives a cell a kernel with the conversation's variables, if they can be had.

There are three ways back, and the best that works is taken: the workspace rolls a killed cell back,
a new kernel loads the saved state, and on request the recorded cells run again. Each leaves events,
and `KernelState` alone works out from those what became of the variables.
"""

import logging
import secrets

from kernelgateway.conversation.cell import CellState
from kernelgateway.conversation.cells.recovery import recover
from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellFinished
from kernelgateway.results import Notice

log = logging.getLogger(__name__)


class Interrupted(Exception):
    """An interrupt came before the code could run. A saved state can still be loaded later."""


class Variables:
    def __init__(self, workspace: Workspace, saved_states: SavedStates) -> None:
        self._workspace = workspace
        self._saved_states = saved_states
        self._state = workspace.journal.kernel_state
        # Planning a recovery reads the whole record, so it is done once for each loss.
        self._is_recovery_planned = False
        self._why_not_recovered: Notice | None = None

    async def prepare_for(self, cell: CellState) -> int | None:
        """Gives a seed if the cell will be its kernel's first.

        Raises `Unavailable` if there is no sandbox to be had, and `Interrupted`.
        """
        workspace = self._workspace
        if cell.rerun is None:
            self._saved_states.is_pinned = False
        elif cell.rerun.seed is not None:
            await workspace.restart()
            await workspace.prepare()
            return cell.rerun.seed
        await self.wake()
        if self._state.has_untold_loss or not workspace.has_used_kernel:
            self._is_recovery_planned = False
        if self._asks_for_recovery(cell) and not self._is_recovery_planned:
            notices, why_not = await recover(workspace, self._saved_states)
            self._is_recovery_planned, self._why_not_recovered = True, why_not
            cell.notices += notices
            await self.wake()  # a recovery that failed, or its save, has cost the kernel
        return None if workspace.has_used_kernel else secrets.randbits(32)

    async def wake(self) -> None:
        """Make a kernel ready, with the saved state if the last kernel is gone."""
        await self._workspace.prepare()
        if not self._must_load:
            return
        restored = await self._saved_states.restore()
        if restored.outcome == "interrupted":
            if self._workspace.turns.interrupted:
                raise Interrupted
            message = f"The variables could not be restored. {restored.detail}"
            raise Unavailable("restore_failed", message)
        await self._workspace.prepare()
        if self._must_load:
            message = "The sandbox was lost just after the variables were restored. Try again."
            raise Unavailable("restore_failed", message)

    async def after(self, cell: CellState, finished: CellFinished) -> None:
        """Call it before the result is made. If the cell killed its kernel, it loads the state."""
        missed = finished.error is not None and finished.error.name == "NameError"
        why = self._why_not_recovered
        if missed and why and why not in cell.notices and self._asks_for_recovery(cell):
            cell.notices.append(why)
        if not self._workspace.has_used_kernel:
            self._is_recovery_planned = False
        # If the cell ran to its end, a load must wait until its work and its files are recorded.
        was_killed = cell.started and finished.defined is None
        if was_killed and self._must_load and not self._workspace.services.stopping:
            self._workspace.turns.interrupted = False  # that was meant for the cell
            try:
                await self.wake()
            except (Interrupted, Unavailable):
                pass  # the next cell tries again
            except Exception:  # the cell must still get its result
                facts = {"conversation": self._workspace.owner.conversation}
                log.exception("The variables could not be brought back", extra=facts)

    @property
    def _must_load(self) -> bool:
        return self._state.saved is not None and not self._workspace.has_used_kernel

    def _asks_for_recovery(self, cell: CellState) -> bool:
        asked = cell.submitted.recover
        return self._workspace.profile.recover_variables if asked is None else asked
