"""Each warm container loads the libraries for itself, one at a time, until the pool is drawn on."""

import asyncio
import contextlib
import logging
from collections import Counter
from dataclasses import dataclass, field

from kernelgateway.errors import Unavailable
from kernelgateway.pool import launch
from kernelgateway.pool.preloading.preloader import Preloader
from kernelgateway.relay.supervisor import SandboxLost, SupervisorClient

log = logging.getLogger(__name__)

# A sandbox may end for any reason, so a library is blamed only when two sandboxes have ended while
# loading it.
_LOSSES_TO_GIVE_UP = 2


@dataclass
class ContainerPreloader(Preloader):
    _losses: Counter[str] = field(default_factory=Counter)
    # The sandbox that is loading. It stays in the pool, but has no kernel until `_free` is set.
    _loading: SupervisorClient | None = None
    _free: asyncio.Event = field(default_factory=asyncio.Event)
    _wanted: bool = False

    @property
    def is_done(self) -> bool:
        return not (self._loading or any(map(self._lacks, self.warm)))

    async def take(self) -> SupervisorClient | None:
        """The warm sandbox that has loaded the most. The wait is for one library at most."""
        while self.warm:
            if free := [one for one in self.warm if one is not self._loading]:
                self.warm.remove(best := min(free, key=lambda one: len(self._lacks(one))))
                if best.alive:
                    return best
            elif self._loading and not self._wanted:
                self._wanted = True
                with contextlib.suppress(Unavailable):
                    await self._loading.sandbox.set_cpu_weight(1)
            else:
                await self._free.wait()
        return None

    def _lacks(self, supervisor: SupervisorClient) -> list[str]:
        return [
            name
            for name in supervisor.sandbox.to_preload
            if self._losses[name] < _LOSSES_TO_GIVE_UP
        ]

    async def _step(self) -> None:
        if self._is_full:
            lacking = filter(self._lacks, self.warm)
            await self._load_in(min(lacking, key=lambda one: len(self._lacks(one))))

    async def _load_in(self, supervisor: SupervisorClient) -> None:
        self._loading, self._wanted = supervisor, False
        self._free.clear()
        sandbox, is_ready = supervisor.sandbox, False
        try:
            await supervisor.kill()
            await sandbox.set_cpu_weight(launch.BACKGROUND_WEIGHT)
            while self._is_full and not self._wanted and (names := self._lacks(supervisor)):
                await self._load_one(supervisor, names[0])
            await sandbox.set_cpu_weight(1)
            await launch.start_checked_kernel(supervisor, self.profile, rehearse=True)
            is_ready = True
        except (SandboxLost, Unavailable) as error:
            log.debug("A warm sandbox was lost while it preloaded: %r", error)
        finally:
            if not is_ready:
                supervisor.remove("it could not preload a library")
                if supervisor in self.warm:
                    self.warm.remove(supervisor)
            self._loading = None
            self._free.set()

    async def _load_one(self, supervisor: SupervisorClient, library: str) -> None:
        try:
            problem = await supervisor.preload(library)
            self._losses[library] += _LOSSES_TO_GIVE_UP if problem else 0
        except SandboxLost:
            problem = (await supervisor.loss()).detail
            self._losses[library] += 1
        if not problem:
            supervisor.sandbox.to_preload.remove(library)
            return
        if self._losses[library] >= _LOSSES_TO_GIVE_UP:
            log.warning("Profile %s does not preload %s: %s", self.name, library, problem)
        raise SandboxLost
