"""When a conversation saves its variables, and when it gives up its sandbox.

    last work --quiet_seconds--> save --idle_seconds in all--> save if need be, and release

Both steps give way to any work that arrives. A stop of the gateway, or another conversation that
needs the seat, brings them forward, and then they do not give way.
"""

import asyncio
import contextlib

from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.runner import Runner
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.turns import Turns
from kernelgateway.errors import OutcomeUnknown, Unavailable


class Sleep:
    def __init__(self, services: Services, runner: Runner, turns: Turns, journal: Journal) -> None:
        self._services = services
        self._limits = runner.profile.limits
        self._workspace = runner.workspace
        self._variables = runner.variables
        self._turns = turns
        self._journal = journal
        self._workspace.seat.holder = self

    @property
    def requests(self) -> int:
        return self._turns.requests

    @property
    def idle_seconds(self) -> float:
        return self._turns.idle_seconds

    @property
    def has_run_a_cell(self) -> bool:
        return self._workspace.has_used_kernel

    def make_room(self) -> None:
        async def work() -> None:
            if self._services.shares.is_wanted(self._workspace.seat):
                await self._at_once("another conversation needed its place")

        self._turns.start(work)

    def set_timer(self) -> None:
        quiet, idle = self._limits.quiet_seconds, self._limits.idle_seconds
        left = idle - self._turns.idle_seconds
        if self._variables.wants_quiet_save and quiet < left:
            self._turns.start_after(quiet, self._save)
        elif self._workspace.has_sandbox or self._journal.has_deferred:
            self._turns.start_after(left if left > 0 else min(idle, quiet), self._when_idle)

    async def at_a_stop(self) -> None:
        await self._at_once("the gateway stopped")

    async def _at_once(self, reason: str) -> None:
        """Save, then release. The wait for a free save slot is bounded, so that a stop ends."""
        saves = self._services.saves
        if self._variables.has_unsaved_work:
            with contextlib.suppress(TimeoutError):
                patience = self._services.settings.shutdown_seconds + self._limits.save_seconds
                await asyncio.wait_for(saves.acquire(), patience)
                try:
                    await self._variables.save(may_give_way=False)
                finally:
                    saves.release()
        await self._release(reason)

    async def _save(self) -> bool:
        """False if it must be tried again. It never waits for a slot, which would delay a cell."""
        self._workspace.interrupted = self._turns.busy
        variables = self._variables
        if variables.has_unsaved_work:
            if self._services.saves.locked() or self._turns.busy or variables.waits_for_a_store:
                return False
            async with self._services.saves:
                await variables.save(may_give_way=True)
        return not (self._workspace.interrupted or variables.waits_for_a_store)

    async def _when_idle(self) -> None:
        if await self._save():
            await self._release("idle")

    async def _release(self, reason: str) -> None:
        self._workspace.release(reason)
        with contextlib.suppress(Unavailable, OutcomeUnknown):
            await self._journal.write()
