"""Every live sandbox of a gateway: the cap on their number, and warm ones for each profile."""

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from kernelgateway import metrics
from kernelgateway.broker.broker import Broker
from kernelgateway.errors import Unavailable
from kernelgateway.events import Image
from kernelgateway.pool import launch
from kernelgateway.pool.preloading import PRELOADERS
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.sandbox.backend import Backend
from kernelgateway.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")

_CORES = os.cpu_count() or 1
# The conversation that took a sandbox runs its first cell before the refill competes with it.
_REFILL_DELAY_SECONDS = 0.1
_RETRY_SECONDS = 2
# A pool that lacks only one sandbox starts it once no other has worked for a while.
_LULL_SECONDS = 0.3
_PATIENCE_SECONDS = 5
_POLL_SECONDS = 0.025
# About what a sandbox takes before its first cell. A fork shares its libraries with the template.
_FORK_BYTES, _WHOLE_SANDBOX_BYTES = 32 << 20, 384 << 20


class Full(Unavailable):
    """Every sandbox that the settings allow is in use."""


def all_in_use(limit: int) -> Full:
    return Full("too_many_sandboxes", f"All {limit} sandboxes are in use. Try again soon.")


class Pool:
    def __init__(self, backend: Backend, settings: Settings, brokers: Mapping[str, Broker]) -> None:
        self._backend = backend
        self._settings = settings
        self._brokers = brokers
        self._warm: dict[str, deque[SupervisorClient]] = defaultdict(deque)
        self._refilling: Counter[str] = Counter()
        self._images: dict[str, Image] = {}
        # Each profile's shared files, known from its first sandbox on.
        self.shared: dict[str, dict[str, str]] = {}
        self._live: set[SupervisorClient] = set()
        self._count = 0
        # The starts that a conversation waits for.
        self._awaited = 0
        # Each profile has its own, so that one whose pods cannot be scheduled holds up no other.
        self._starting = {name: asyncio.Semaphore(4 * _CORES) for name in settings.profiles}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing = asyncio.Event()
        preloader = PRELOADERS[backend.preloading]
        self._preloaders = {
            name: preloader(backend, name, profile, self._warm[name], self._is_busy)
            for name, profile in settings.profiles.items()
        }
        # Why each profile's latest start failed, until one succeeds.
        self.problems: dict[str, str] = {}
        self._forks = backend.preloading == "template"
        self.host_memory = backend.host_memory
        self.new_sandbox_bytes = _FORK_BYTES if self._forks else _WHOLE_SANDBOX_BYTES
        self.has_memory_for_a_warm_one: Callable[[], bool] = lambda: True

    async def open(self) -> None:
        """Returns once the default profile has shown that it can start a sandbox."""
        for profile in self._settings.profiles.values():
            await self._backend.prepare(profile)
        await self.image("default")
        for name in self._settings.profiles:
            self._refill(name)

    async def image(self, name: str) -> Image:
        if name not in self._images:
            self._keep(name, await self.take(name))
        return self._images[name]

    async def take(self, name: str) -> SupervisorClient:
        """A sandbox that has never run user code. The taker removes it."""

        def keep(started: asyncio.Task[SupervisorClient]) -> None:
            if started.exception() is None:
                self._keep(name, started.result())

        try:
            if supervisor := await self._preloaders[name].take():
                return supervisor
            await self._make_room()
            starting = self._spawn(self._start(name, for_the_pool=False))
            self._awaited += 1
            try:
                return await asyncio.shield(starting)
            except asyncio.CancelledError:
                starting.add_done_callback(keep)
                raise
            finally:
                self._awaited -= 1
        finally:
            self._refill(name)

    def stop_starting(self) -> None:
        self._closing.set()
        for preloader in self._preloaders.values():
            preloader.stop()
        self._backend.stop_starting()

    async def close(self) -> None:
        self.stop_starting()
        while self._live or self._tasks:
            for supervisor in self._live:
                supervisor.remove("the gateway stopped")
            waiting = {*self._tasks, *(supervisor.removal for supervisor in self._live)}
            await asyncio.wait(waiting, timeout=0.1)

    @property
    def is_removing(self) -> bool:
        """A sandbox is on its way out, and may still hold its place and its memory."""
        return not all(supervisor.alive for supervisor in self._live)

    def remove_a_warm_one(self) -> SupervisorClient | None:
        if spare := next((warm for warm in self._warm.values() if warm), None):
            supervisor = spare.pop()
            supervisor.remove()
            return supervisor
        return None

    def _is_busy(self) -> bool:
        return any(supervisor.is_working for supervisor in self._live)

    async def _make_room(self) -> None:
        """Reserves a place under the cap. If need be, it removes a warm sandbox."""
        leaving = None
        while self._count >= self._settings.max_sandboxes:
            if leaving not in self._live:  # a removal takes many turns of this loop
                leaving = self.remove_a_warm_one()
            if not self.is_removing and not self._refilling.total():
                raise all_in_use(self._settings.max_sandboxes)
            await asyncio.sleep(0.01)
        self._count += 1

    async def _start(self, name: str, *, for_the_pool: bool) -> SupervisorClient:
        """The caller has reserved a place."""
        profile = self._settings.profiles[name]
        supervisor = None
        try:
            async with self._starting[name]:
                if self._closing.is_set():
                    raise Unavailable("shutting_down", "The gateway is shutting down.")
                sandbox = await self._backend.start(profile)
                supervisor = launch.supervise(sandbox, profile, self._brokers[name])
                self._watch(name, supervisor)
                await launch.make_ready(supervisor, profile, for_the_pool=for_the_pool)
        except BaseException as error:
            self.problems[name] = str(error)
            if not self._closing.is_set():
                log.warning("A sandbox for profile %s did not start: %s", name, error)
            metrics.STARTS.labels(name, "failed").inc()
            if supervisor:
                supervisor.remove("it failed to start")
            else:
                self._count -= 1
            raise
        self.problems.pop(name, None)
        self._images[name] = supervisor.started.image
        self.shared[name] = supervisor.started.enforced.shared
        metrics.STARTS.labels(name, "ok").inc()
        return supervisor

    def _watch(self, name: str, supervisor: SupervisorClient) -> None:
        def gone(_: object) -> None:
            self._live.discard(supervisor)
            self._count -= 1
            with contextlib.suppress(ValueError):
                self._warm[name].remove(supervisor)
            for other in self._settings.profiles:
                self._refill(other)

        def retire() -> None:
            if supervisor in self._warm[name]:
                supervisor.remove()

        if seconds := supervisor.sandbox.warm_seconds:
            timer = asyncio.get_running_loop().call_later(seconds, retire)
            supervisor.removal.add_done_callback(lambda _: timer.cancel())
        self._live.add(supervisor)
        supervisor.removal.add_done_callback(gone)

    def _keep(self, name: str, supervisor: SupervisorClient) -> None:
        self._warm[name].append(supervisor)
        self._refill(name)

    def _lacking(self, name: str) -> int:
        lacking = self._settings.profiles[name].pool - len(self._warm[name])
        if name == "default" and name in self.problems:
            # One more is always tried, so that the gateway becomes ready again by itself.
            return max(lacking, 1)
        return lacking

    def _refill(self, name: str) -> None:
        metrics.SANDBOXES.set(self._count)
        metrics.WARM.labels(name).set(len(self._warm[name]))
        while (
            not self._closing.is_set()
            and self._refilling[name] < min(self._lacking(name), _CORES)
            and self._count + self._refilling.total() < self._settings.max_sandboxes
        ):
            self._refilling[name] += 1
            self._spawn(self._add_one(name))
        if not self._closing.is_set():
            self._preloaders[name].wake()

    async def _add_one(self, name: str) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                delay = _RETRY_SECONDS if name in self.problems else _REFILL_DELAY_SECONDS
                async with asyncio.timeout(delay):
                    await self._closing.wait()
            if not self._forks:  # a fork is too quick to matter
                await self._give_way(name)
            while self._may_start and not self.has_memory_for_a_warm_one():
                await asyncio.sleep(_REFILL_DELAY_SECONDS)
            if self._may_start and self._lacking(name) > 0:
                self._count += 1
                self._warm[name].append(await self._start(name, for_the_pool=True))
        except Unavailable:
            pass  # it is logged, and tried again
        finally:
            self._refilling[name] -= 1
            self._refill(name)

    @property
    def _may_start(self) -> bool:
        return self._count < self._settings.max_sandboxes and not self._closing.is_set()

    async def _give_way(self, name: str) -> None:
        """Holds a refill back while conversations need the processor more."""
        begun = busy_at = time.monotonic()
        while self._may_start:
            now = time.monotonic()
            if self._is_busy():
                busy_at = now
            warm = len(self._warm[name])
            lacks_only_one = warm > 0 and warm == self._settings.profiles[name].pool - 1
            is_overdue = now >= min(busy_at + _LULL_SECONDS, begun + _PATIENCE_SECONDS)
            # A start keeps up to two cores busy.
            if (is_overdue or not lacks_only_one) and 2 * self._awaited < _CORES:
                return
            await asyncio.sleep(_POLL_SECONDS)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
