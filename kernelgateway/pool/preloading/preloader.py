"""When to preload: one step at a time, while a profile's pool is full and the gateway is quiet."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.sandbox.backend import Backend
from kernelgateway.settings import Profile

# A step begins when no cell has run for this long, or after `_PATIENCE_SECONDS` on a gateway that
# is never quiet.
QUIET_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1


@dataclass
class Preloader(ABC):
    backend: Backend
    name: str
    profile: Profile
    warm: deque[SupervisorClient]
    is_busy: Callable[[], bool]
    _task: asyncio.Task[None] | None = None

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    async def _step(self) -> None: ...

    async def take(self) -> SupervisorClient | None:
        """Takes a warm sandbox out of the pool, if there is one."""
        while self.warm:
            if (supervisor := self.warm.popleft()).alive:
                return supervisor
        return None

    def wake(self) -> None:
        """Called whenever the pool has changed."""
        if self._task is None and self._is_full and not self.is_done:
            self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    @property
    def _is_full(self) -> bool:
        return len(self.warm) >= self.profile.pool > 0

    async def _run(self) -> None:
        try:
            while self._is_full and not self.is_done:
                await self._wait_for_quiet()
                if not self.is_done:
                    await self._step()
        finally:
            self._task = None

    async def _wait_for_quiet(self) -> None:
        begun = busy_at = time.monotonic()
        while (now := time.monotonic()) < min(busy_at + QUIET_SECONDS, begun + _PATIENCE_SECONDS):
            if self.is_busy():
                busy_at = now
            await asyncio.sleep(_POLL_SECONDS)
