"""What a backend must do. tests/contract holds every backend to it."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelgateway.events import Enforced
from kernelgateway.settings import Profile

READ_BYTES = 1 << 16


@dataclass(frozen=True)
class Loss:
    """Why a sandbox went away by itself. An exit code alone never proves `out_of_memory`."""

    status: Literal["crashed", "out_of_memory", "unavailable"]
    detail: str


class Sandbox(ABC):
    """One running supervisor. It serves one conversation, and is never reused."""

    # Where no cgroup kills the kernel alone, the supervisor does so above this figure.
    watched_memory_bytes: int | None = None
    # A pod has an interface and routes, so only its system-call filter keeps it off the network.
    has_routes = False
    # A sandbox with a deadline is replaced if no conversation has taken it after this long.
    warm_seconds: float | None = None
    # It lacks the profile's libraries, and one that is started after `Backend.preload` would not.
    lacks_preload = False
    # It forks so slowly that the next to be taken forks its first summary's worker in the pool.
    wants_summary_worker = False
    # It uses the processor even when idle, unless it is told to rest.
    can_rest = False

    def __init__(
        self,
        id: str,
        enforced: Enforced,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.id = id
        self.enforced = enforced
        self.reader = reader
        self.writer = writer
        # The libraries that its supervisor has yet to load, should it wait in a pool.
        self.to_preload: list[str] = []

    async def read(self) -> bytes:
        """The next bytes of the link, or none at its end."""
        return await self.reader.read(READ_BYTES)

    @abstractmethod
    async def place_input(self, name: str, source: Path) -> None:
        """Make /inputs/`name` a copy of `source`, and make the folders that `name` has in it.

        Called while the kernel is stopped, with a name that clashes with no other input's.
        """

    async def give_way(self, yields: bool) -> None:  # noqa: B027 (a fork is too quick to matter)
        """While `yields`, other sandboxes get the processor first. Never set during a cell."""

    async def set_cpu_weight(self, weight: float) -> None:  # noqa: B027 (not every backend can)
        """Its claim on busy processors: at most 1, which is what it starts with."""

    def cpu_seconds(self) -> float | None:
        """All that it has used, by the host's count. Only where its own count can be too high."""
        return None

    def set_resting(self, rests: bool) -> None:  # noqa: B027 (see `can_rest`)
        """A resting sandbox wakes by itself at the next write to its link, or when that closes."""

    def offer(self, source: Path) -> AbstractContextManager[str | None]:
        """A path in the sandbox where `source` can be read once, or None to use the link."""
        return nullcontext()

    @abstractmethod
    async def loss(self) -> Loss:
        """Called at most once, when the link has closed by itself, before `remove`."""

    @abstractmethod
    async def remove(self) -> None:
        """End every process and delete all that was made for the sandbox. Called once."""


class Backend(ABC):
    """Failures are raised as `errors.Unavailable`, and name the cause."""

    name: str
    # A start takes about a second of this host's processor.
    starts_are_costly = False

    @abstractmethod
    async def open(self) -> None:
        """Called once, first. Sweeps up after a killed gateway, sparing other gateways."""

    @abstractmethod
    async def prepare(self, profile: Profile) -> None:
        """Called before a profile's first `start`, with no time limit: it may build an image."""

    @abstractmethod
    async def start(self, profile: Profile) -> Sandbox:
        """Start a sandbox. A start that fails leaves nothing behind."""

    async def preload(self, profile: Profile) -> None:  # noqa: B027 (see `Sandbox.lacks_preload`)
        """Make later sandboxes start with the profile's libraries. Starts go on meanwhile."""

    def stop_starting(self) -> None:  # noqa: B027 (most starts are over in a moment)
        """Called at shutdown. A start that could still wait for long should fail instead."""

    @abstractmethod
    async def close(self) -> None:
        """Called once, after the last sandbox has been removed."""
