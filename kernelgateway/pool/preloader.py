"""Gives a profile's warm sandboxes the later stages of preloading, once the pool is full.

`local` loads them into a second template, and the warm sandboxes are replaced by forks of that.
A container loads them for itself, one library at a time, and stops when the pool is drawn on.
`gvisor` has them all, and its next sandbox forks the worker for an upload's summary instead.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Callable

from kernelgateway.errors import Unavailable
from kernelgateway.pool import launch
from kernelgateway.relay.supervisor import SandboxLost, SupervisorClient
from kernelgateway.sandbox.backend import Backend
from kernelgateway.settings import Profile

log = logging.getLogger(__name__)

# Loading begins when no cell has run for this long, or after `_PATIENCE_SECONDS` on a gateway that
# is never quiet.
QUIET_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1
# A sandbox may end for any reason, so a library is blamed only when two sandboxes have ended while
# loading it.
_LOSSES_TO_GIVE_UP = 2


class Preloader:
    def __init__(
        self,
        backend: Backend,
        name: str,
        profile: Profile,
        warm: deque[SupervisorClient],
        is_busy: Callable[[], bool],
    ) -> None:
        self._backend, self._name, self._profile = backend, name, profile
        self._warm, self._is_busy = warm, is_busy
        self._task: asyncio.Task[None] | None = None
        self._backend_failed = False
        self._losses: Counter[str] = Counter()
        # The sandbox that is loading. It stays in the pool, but has no kernel until `_free` is set.
        self._loading: SupervisorClient | None = None
        self._free = asyncio.Event()
        self._wanted = False

    @property
    def is_done(self) -> bool:
        unfinished = self._loading or self._outdated() or self._without_worker()
        return not (unfinished or any(map(self._lacks, self._warm)))

    def wake(self) -> None:
        """Called whenever the pool has changed."""
        if self._task is None and self._is_full and not self.is_done:
            self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def take(self) -> SupervisorClient | None:
        """The warm sandbox that has loaded the most. The wait is for one library at most."""
        while self._warm:
            if free := [one for one in self._warm if one is not self._loading]:
                self._warm.remove(best := min(free, key=lambda one: len(self._lacks(one))))
                if best.alive:
                    return best
            elif self._loading and not self._wanted:
                self._wanted = True
                with contextlib.suppress(Unavailable):
                    await self._loading.sandbox.give_way(False)
            else:
                await self._free.wait()
        return None

    @property
    def _is_full(self) -> bool:
        return len(self._warm) >= self._profile.pool > 0

    def _outdated(self) -> list[SupervisorClient]:
        return [] if self._backend_failed else [s for s in self._warm if s.sandbox.lacks_preload]

    def _without_worker(self) -> list[SupervisorClient]:
        """Only the next to be taken gets one, since a worker copies most of its sandbox's pages."""
        return [one for one in itertools.islice(self._warm, 1) if one.sandbox.wants_summary_worker]

    def _lacks(self, supervisor: SupervisorClient) -> list[str]:
        return [
            name
            for name in supervisor.sandbox.to_preload
            if self._losses[name] < _LOSSES_TO_GIVE_UP
        ]

    async def _run(self) -> None:
        try:
            while self._is_full and not self.is_done:
                await self._quiet()
                if self._outdated():
                    await self._load_in_the_backend()
                elif self._is_full and (lacking := list(filter(self._lacks, self._warm))):
                    await self._load_in(min(lacking, key=lambda one: len(self._lacks(one))))
                elif self._is_full:
                    for supervisor in self._without_worker():
                        supervisor.prepare_summary()
        finally:
            self._task = None

    async def _quiet(self) -> None:
        begun = busy_at = time.monotonic()
        while (now := time.monotonic()) < min(busy_at + QUIET_SECONDS, begun + _PATIENCE_SECONDS):
            if self._is_busy():
                busy_at = now
            await asyncio.sleep(_POLL_SECONDS)

    async def _load_in_the_backend(self) -> None:
        try:
            await self._backend.preload(self._profile)
        except Unavailable as error:
            log.warning("Profile %s goes without its preload list: %s", self._name, error)
            self._backend_failed = True
        for supervisor in self._outdated():
            self._warm.remove(supervisor)
            supervisor.remove()

    async def _load_in(self, supervisor: SupervisorClient) -> None:
        self._loading, self._wanted = supervisor, False
        self._free.clear()
        sandbox, is_ready = supervisor.sandbox, False
        try:
            await supervisor.kill()
            await sandbox.give_way(True)
            while self._is_full and not self._wanted and (names := self._lacks(supervisor)):
                await self._load_one(supervisor, names[0])
            await sandbox.give_way(False)
            await launch.start_checked_kernel(supervisor, self._profile, rehearse=True)
            is_ready = True
        except (SandboxLost, Unavailable) as error:
            log.debug("A warm sandbox was lost while it preloaded: %r", error)
        finally:
            if not is_ready:
                supervisor.remove("it could not preload a library")
                if supervisor in self._warm:
                    self._warm.remove(supervisor)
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
            log.warning("Profile %s does not preload %s: %s", self._name, library, problem)
        raise SandboxLost
