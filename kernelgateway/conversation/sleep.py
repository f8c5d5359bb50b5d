"""When a conversation saves its variables, and when it gives up its sandbox.

    last work --quiet_seconds--> save --idle_seconds in all--> save if need be, and release

Both steps give way to any work that arrives. A stop of the gateway, or another conversation that
needs the seat, brings them forward, and then they do not give way.
"""

import asyncio
import contextlib

from kernelgateway.conversation.cells.runner import Runner
from kernelgateway.conversation.journal import Journal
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

    @property
    def waits_for_a_store(self) -> bool:
        return self._variables.waits_for_a_store

    def make_room(self) -> None:
        shares, seat = self._services.shares, self._workspace.seat

        async def work() -> None:
            if shares.is_wanted(seat):
                await self._save_at_once()
                if self.waits_for_a_store:
                    shares.keep(seat)
                else:
                    await self._release("another conversation needed its place")

        self._turns.start(work)

    def set_timer(self) -> None:
        quiet, idle = self._limits.quiet_seconds, self._limits.idle_seconds
        left = idle - self._turns.idle_seconds
        if self._variables.wants_quiet_save and quiet < left:
            self._turns.start_after(quiet, self._save)
        elif self._workspace.has_sandbox or self._journal.has_deferred:
            self._turns.start_after(left if left > 0 else min(idle, quiet), self._when_idle)

    async def at_a_stop(self) -> None:
        await self._save_at_once()
        await self._release("the gateway stopped")

    async def _save_at_once(self) -> None:
        """The wait for a free save slot is bounded, so that a stop ends."""
        if self._variables.has_unsaved_work:
            patience = self._services.settings.shutdown_seconds + self._limits.save_seconds
            with contextlib.suppress(TimeoutError):
                async with (
                    asyncio.timeout(patience) as waiting,
                    self._services.saves.turn(self._workspace.seat.tenant),
                ):
                    waiting.reschedule(None)
                    await self._variables.save(may_give_way=False)

    async def _save(self) -> bool:
        """False if it must be tried again. It never waits for a slot, which would delay a cell."""
        self._workspace.interrupted = self._turns.busy
        variables, saves = self._variables, self._services.saves
        tenant = self._workspace.seat.tenant
        if variables.has_unsaved_work:
            if not saves.has_place_for(tenant) or self._turns.busy or variables.waits_for_a_store:
                return False
            async with saves.turn(tenant):
                await variables.save(may_give_way=True)
        return not (self._workspace.interrupted or variables.waits_for_a_store)

    async def _when_idle(self) -> None:
        if await self._save():
            await self._release("idle")

    async def _release(self, reason: str) -> None:
        self._workspace.release(reason)
        with contextlib.suppress(Unavailable, OutcomeUnknown):
            await self._journal.write()
