"""The only code that decides what became of a conversation's variables.

A result tells the caller what has changed since the result before it. So a loss is told once, by
the cell that caused it, or by the next cell if it happened in between.
"""

import secrets

from kernelgateway import results
from kernelgateway.conversation import recovery
from kernelgateway.conversation.cell import CellState
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace import Workspace
from kernelgateway.results import Notice
from kernelgateway.settings import Profile

# For a cell that was in flight: no sandbox outlives its gateway.
AFTER_A_KILLED_GATEWAY: results.Variables = "lost"


class Variables:
    def __init__(
        self,
        services: Services,
        conversation: str,
        profile: Profile,
        workspace: Workspace,
        journal: Journal,
        *,
        expected: bool,
    ) -> None:
        self._services = services
        self._conversation = conversation
        self._profile = profile
        self._workspace = workspace
        self._journal = journal
        # Whether the last result led the caller to count on variables being there.
        self._expected = expected
        # What has happened to them since that result.
        self._untold: results.Variables = "kept"

    @property
    def _present(self) -> bool:
        return self._workspace.has_used_kernel

    async def prepare_for(self, cell: CellState) -> tuple[int | None, list[Notice]]:
        """Make a kernel ready, with the variables if they can be had.

        Gives a seed if the cell will be that kernel's first, and notices for the cell's result.
        Raises `Unavailable` if there is no sandbox to be had.
        """
        recorded_seed = cell.rerun.seed if cell.rerun else None
        recover = cell.submitted.recover
        if recover is None:
            recover = self._profile.recover_variables
        notices: list[Notice] = []
        if recorded_seed is not None:
            await self._workspace.restart()
        elif recover and not self._present:
            notices = await self._recover()
        await self._workspace.prepare()
        if self._present:
            return None, notices
        if self._expected or self._untold != "kept":
            self._untold = "lost"
        return secrets.randbits(32) if recorded_seed is None else recorded_seed, notices

    def outcome(self, *, cell_started: bool) -> results.Variables:
        """What a result that is made now must say."""
        if cell_started and self._workspace.rolled_back:
            # A loss before the cell has yet to be told, and a rollback does not undo it.
            return "lost" if self._untold == "lost" else "rolled_back"
        if not self._present and (cell_started or self._expected or self._untold != "kept"):
            return "lost"
        return self._untold

    def mark_told(self) -> None:
        """The caller has got a result with the `outcome`."""
        self._expected, self._untold = self._present, "kept"

    async def _recover(self) -> list[Notice]:
        recovered, notices = await recovery.recover(
            self._services, self._conversation, self._workspace, self._journal
        )
        if recovered:
            self._untold = "replayed"
        elif notices:
            self._untold = "lost"
        return notices
