"""The only code that decides what became of a conversation's variables.

A result tells the caller what has changed since the result before it. So a loss is told once, by
the cell that caused it, or by the next cell if it happened in between.

There are three ways back, and the best that works is taken: the workspace rolls a killed cell back,
a new kernel loads the saved state, and on request the recorded cells run again. While a kernel
lives, it holds the variables. Without one, only the record says what exists.
"""

import contextlib
import secrets
from typing import Literal

from kernelgateway import results
from kernelgateway.conversation.cell import CellState
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.variables import notices as variable_notices
from kernelgateway.conversation.variables.history import VariableHistory
from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellFinished
from kernelgateway.record.record import Record
from kernelgateway.results import Notice
from kernelgateway.wording import statuses

Outcome = tuple[results.Variables, list[Notice]]

_CANNOT_SET_ASIDE = (
    "Cells have made variables since, which cannot all be saved. A recovery that failed would lose"
    " them too."
)


class Interrupted(Exception):
    """The variables were being restored, and still can be. So the cell must not run."""


class Variables:
    def __init__(
        self,
        services: Services,
        conversation: str,
        profile: str,
        workspace: Workspace,
        journal: Journal,
        *,
        has_cells: bool,
    ) -> None:
        self._services = services
        self._conversation = conversation
        self._profile_name = profile
        self._profile = services.settings.profiles[profile]
        self._workspace = workspace
        self._journal = journal
        self._states = SavedStates(workspace, journal, services.record.blobs, self._profile.limits)
        # False if no cell has run, or if all variables have been reported as lost.
        self._caller_expects_variables = has_cells
        # What has happened to the variables since the last result, and the notices that go with it.
        self._unreported: results.Variables = "kept"
        self._notices: list[Notice] = []
        # `due` and `failed` both mean that user code has run since the last save.
        self._saving: Literal["done", "due", "failed"] = "done"
        # Set in a replay that will load the saved state later, so an automatic save must wait.
        self._pinned = False
        # Whether the record may hold a loss that no recovery has looked at.
        self._may_recover = has_cells
        self._why_not_recovered: Notice | None = None

    @property
    def _has_kernel(self) -> bool:
        return self._workspace.has_used_kernel

    # Around a cell

    async def prepare_for(self, cell: CellState) -> int | None:
        """Make a kernel ready, with the variables if they can be had.

        Gives a seed if the cell will be that kernel's first. Raises `Unavailable` if there is no
        sandbox to be had, and `Interrupted`.
        """
        recorded_seed = cell.rerun.seed if cell.rerun else None
        self._pinned &= cell.rerun is not None
        if recorded_seed is not None:
            await self._workspace.restart()
            await self._workspace.prepare()
            if self._caller_expects_variables:
                self._report_loss(await self._history())
            return recorded_seed
        await self.wake()
        if self._asks_for_recovery(cell) and (self._may_recover or not self._has_kernel):
            await self._recover()
            await self.wake()  # its save may have cost the kernel
        return None if self._has_kernel else secrets.randbits(32)

    async def wake(self) -> None:
        """Make a kernel ready, with the saved state if the last kernel is gone."""
        await self._workspace.prepare()
        if not self._has_kernel and self._caller_expects_variables:
            await self._restore()
            await self._workspace.prepare()
            if not self._has_kernel and self._caller_expects_variables:
                message = "The sandbox was lost just after the variables were restored. Try again."
                raise Unavailable("restore_failed", message)

    async def after(self, cell: CellState, finished: CellFinished) -> None:
        """Call it before the result is made. Restores the variables if the kernel died."""
        if finished.defined is not None:
            self._caller_expects_variables, self._saving = True, "due"
        missed = finished.error is not None and finished.error.name == "NameError"
        if missed and self._why_not_recovered and self._asks_for_recovery(cell):
            self._add_notices([self._why_not_recovered])
        if self._has_kernel:
            return
        with contextlib.suppress(Unavailable):  # without the record, the loss goes unlisted
            if cell.started and cell.started.seed is None:
                # If the kernel died just before the cell, the workspace took it for a new one.
                self._workspace.rolled_back = False
                await self._restore_after_kill(finished)
            elif self._caller_expects_variables and not cell.started:
                self._report_what_next_cell_finds(await self._history())

    def after_inspection(self) -> None:
        """Completion and help run properties and `repr`s, which can change variables.

        A save would hide a loss that no result has told. The next result says `lost` in any case.
        """
        if self._has_kernel and self._unreported != "lost":
            self._saving = "due"

    def outcome(self, *, cell_started: bool) -> Outcome:
        """What a result that is made now must say."""
        outcome = self._unreported
        if cell_started and self._workspace.rolled_back:
            # A loss before the cell has yet to be told, and a rollback does not undo it.
            outcome = "lost" if outcome == "lost" else "rolled_back"
        elif not self._has_kernel and (cell_started or outcome != "kept" or self._saving != "done"):
            outcome = "lost"
        return outcome, list(self._notices)

    async def outcome_without_turn(self) -> Outcome:
        """For a cell that waits for an approver, or is refused. The next cell is told again."""
        if self._caller_expects_variables and not self._has_kernel:
            with contextlib.suppress(Unavailable):
                history = await self._recorded_history()
                if history.saved is None and history.expected:
                    return "lost", variable_notices.all_lost(history.names)
                if history.saved and (lost := _lost_by_restoring(history)):
                    return "lost", lost
        return self.outcome(cell_started=False)

    def mark_told(self) -> None:
        """The caller has got a result with the `outcome`."""
        if not self._has_kernel:
            self._saving = "done"
        self._unreported, self._notices = "kept", []

    # Saving

    @property
    def has_unsaved_work(self) -> bool:
        return self._profile.save_variables and self._has_kernel and self._saving != "done"

    @property
    def waits_for_a_store(self) -> bool:
        """A shared store is down. That passes, so unsaved work is worth keeping the sandbox for."""
        services = self._services
        return bool(
            services.settings.replicas and self.has_unsaved_work and services.record.problem
        )

    @property
    def wants_quiet_save(self) -> bool:
        """Not while threads or processes live: a save would run them, then undo their files."""
        if self._pinned or self._workspace.has_background_work:
            return False
        return self.has_unsaved_work and self._saving == "due"

    async def save(self, *, may_give_way: bool) -> None:
        """With `may_give_way`, an interrupt ends the save, unless threads or processes live."""
        if not self.has_unsaved_work:
            return
        interruptible = may_give_way and not self._workspace.has_background_work
        with contextlib.suppress(Unavailable):
            self._saving = "failed"
            await self._workspace.prepare()  # puts back the files that a stopped cell changed
            names = (await self._history()).names
            if self._has_kernel:
                saved = await self._states.save(names, interruptible=interruptible)
                if saved.sha256:
                    self._saving = "done"
                elif interruptible and self._workspace.interrupted:
                    self._saving = "due"
        if self._saving == "failed" and self.waits_for_a_store:
            self._saving = "due"

    async def save_for_replay(self) -> None:
        await self.save(may_give_way=False)
        self._pinned = True

    async def lose_kernel_for_replay(self) -> None:
        await self._workspace.restart()
        self._pinned = False

    # Bringing them back

    async def _history(self) -> VariableHistory:
        await self._journal.write()
        return await self._recorded_history()

    async def _recorded_history(self) -> VariableHistory:
        history = await _read(self._services.record, self._conversation)
        if not self._profile.save_variables:
            history.saved = None
        return history

    async def _restore(self) -> None:
        """Needs a prepared workspace, and may leave it without a sandbox."""
        history, cause = await self._history(), ""
        self._saving = "done"
        if history.saved:
            restored = await self._states.restore(history)
            if restored.outcome == "restored":
                lost = variable_notices.partly_lost(
                    history.names, restored.missing, restored.later_cells
                )
                self._report("lost" if lost else "restored", lost)
                return
            if restored.outcome == "interrupted":
                if self._workspace.interrupted:
                    raise Interrupted
                message = f"The variables could not be restored. {restored.detail}"
                raise Unavailable("restore_failed", message)
            cause = f"The saved state could not be loaded. {restored.detail}"
        self._report_loss(history, cause)

    async def _restore_after_kill(self, finished: CellFinished) -> None:
        """For a cell whose kernel is gone, and that was not rolled back."""
        history, from_before_the_cell = await self._history(), list(self._notices)
        if history.saved is None:
            history.names |= dict.fromkeys(finished.defined or (), 0)
            self._report_loss(history)
        else:
            self._report("lost", [variable_notices.not_yet_restored()])
        self._add_notices(from_before_the_cell)
        # If the cell ran to its end, a restore must wait until its work and files are recorded.
        if history.saved and finished.defined is None and not self._services.stopping:
            self._workspace.interrupted = False  # that was meant for the cell
            with contextlib.suppress(Interrupted):
                await self._workspace.prepare()
                await self._restore()

    def _report_what_next_cell_finds(self, history: VariableHistory) -> None:
        """For a cell that did not run, in a conversation that has no kernel."""
        self._saving = "done"
        if history.saved is None:
            self._report_loss(history)
        else:
            lost = _lost_by_restoring(history)
            self._report("lost" if lost else "kept", lost)

    async def _recover(self) -> None:
        assert self._services.plan_recovery
        recovery = await self._services.plan_recovery(
            self._services, self._conversation, self._profile_name, self._workspace, self._journal
        )
        before, refusal = await self._history(), recovery.refusal
        if recovery.has_cells and self._has_kernel:
            await self.save(may_give_way=False)
            before = await self._history()
            if before.names and self._unreported == "kept" and not before.is_whole:
                refusal = _CANNOT_SET_ASIDE
        self._may_recover, self._why_not_recovered = False, None
        if refusal or not recovery.has_cells:
            if refusal:
                self._why_not_recovered = variable_notices.not_recovered(refusal)
                if not self._has_kernel:
                    self._unreported = "lost"
                    self._add_notices([self._why_not_recovered])
            return

        finished, notices = await recovery.run()
        if finished.recovered:
            self._caller_expects_variables, self._saving = True, "due"
            left = {name: n for name, n in before.names.items() if name not in finished.variables}
            self._report("replayed", variable_notices.not_rebuilt(left))
            self._notices[:0] = notices
            return
        self._add_notices(notices)
        await self.wake()
        self._may_recover, self._why_not_recovered = False, notices[0]
        if not self._has_kernel:
            self._unreported = "lost"

    def _asks_for_recovery(self, cell: CellState) -> bool:
        asked = cell.submitted.recover
        return self._profile.recover_variables if asked is None else asked

    def _report_loss(self, history: VariableHistory, cause: str = "") -> None:
        self._caller_expects_variables = False
        if history.expected:
            self._report("lost", variable_notices.all_lost(history.names, cause))

    def _report(self, outcome: results.Variables, notices: list[Notice]) -> None:
        """Replace the pending outcome and its notices. Notices on other subjects stay."""
        self._may_recover |= outcome == "lost"
        self._unreported = outcome
        self._notices = [n for n in self._notices if n.code not in statuses.VARIABLE_NOTICES]
        self._notices += notices

    def _add_notices(self, notices: list[Notice]) -> None:
        self._notices[:0] = [notice for notice in notices if notice not in self._notices]


async def after_a_killed_gateway(record: Record, conversation: str) -> Outcome:
    """The outcome for a cell that was running when the gateway, and so its kernel, died."""
    history = await _read(record, conversation)
    if history.saved:
        return "lost", [variable_notices.not_yet_restored()]
    return "lost", variable_notices.all_lost(history.names)


async def _read(record: Record, conversation: str) -> VariableHistory:
    return VariableHistory.of(*await record.about_variables(conversation))


def _lost_by_restoring(history: VariableHistory) -> list[Notice]:
    return variable_notices.partly_lost(history.names, history.missing({}), history.later_cells)
