"""When a conversation saves its variables, and when it gives up its sandbox.

    last work --quiet_seconds--> save --idle_seconds in all--> save if need be, and release

Both steps give way to any work that arrives. A stop of the gateway, or another conversation that
needs the slot or the memory, brings them forward, and then they do not give way.
"""

import asyncio
import contextlib
from functools import partial

from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import OutcomeUnknown, Unavailable


class Sleep:
    def __init__(self, workspace: Workspace, saved_states: SavedStates) -> None:
        self._workspace = workspace
        self._saved_states = saved_states
        self._services, self._turns = workspace.services, workspace.turns
        self._limits = workspace.profile.limits
        self.slot = workspace.slot
        self.slot.holder = self
        workspace.turns.on_idle = self._set_timer
        workspace.turns.reserve_memory = partial(
            self._services.memory.reserve, self.slot, self._limits
        )

    @property
    def requests(self) -> int:
        return self._turns.requests

    @property
    def idle_seconds(self) -> float:
        return self._turns.idle_seconds

    @property
    def has_run_a_cell(self) -> bool:
        return self._workspace.has_used_kernel

    @property
    def waits_for_a_store(self) -> bool:
        return self._saved_states.waits_for_a_store

    @property
    def is_interrupted(self) -> bool:
        return self._turns.interrupted

    def make_room(self) -> None:
        shares, slot = self._services.shares, self.slot

        async def work() -> None:
            try:
                if shares.is_wanted(slot):
                    await self.sleep_in_own_turn()
            finally:
                if self._workspace.has_sandbox:
                    shares.keep(slot)

        self._turns.start(work)

    async def sleep_in_own_turn(self) -> None:
        await self._save_at_once()
        if not self.waits_for_a_store:
            await self._release("another conversation needed its place")

    async def at_a_stop(self) -> None:
        await self._save_at_once()
        await self._release("the gateway stopped")

    def _set_timer(self) -> None:
        quiet, idle = self._limits.quiet_seconds, self._limits.idle_seconds
        left = idle - self._turns.idle_seconds
        if self._saved_states.wants_quiet_save and quiet < left:
            self._turns.start_after(quiet, self._save)
        elif self._workspace.has_sandbox or self._workspace.journal.has_unwritten:
            self._turns.start_after(left if left > 0 else min(idle, quiet), self._when_idle)

    async def _save_at_once(self) -> None:
        """The wait for a turn to save is bounded, so that a stop ends."""
        if self._saved_states.has_unsaved_work:
            patience = self._services.settings.shutdown_seconds + self._limits.save_seconds
            with contextlib.suppress(TimeoutError):
                async with (
                    asyncio.timeout(patience) as waiting,
                    self._services.saves.turn(self.slot.tenant),
                ):
                    waiting.reschedule(None)
                    await self._saved_states.save(may_give_way=False)

    async def _save(self) -> bool:
        """False if it must be tried again. It never queues to save, which would delay a cell."""
        saves, slot = self._services.saves, self.slot
        if self._saved_states.has_unsaved_work:
            with self._services.memory.reserve_if_free(slot, self._limits) as has_memory:
                if self.waits_for_a_store or not (has_memory and saves.has_place_for(slot.tenant)):
                    return False
                async with saves.turn(slot.tenant):
                    await self._saved_states.save(may_give_way=True)
        return not (self._turns.interrupted or self.waits_for_a_store)

    async def _when_idle(self) -> None:
        if await self._save():
            await self._release("idle")

    async def _release(self, reason: str) -> None:
        self._workspace.release(reason)
        with contextlib.suppress(Unavailable, OutcomeUnknown):
            await self._workspace.journal.write()
