"""What a backend must do. tests/contract holds every backend to it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kernelgateway.events import Enforced
from kernelgateway.sandbox.host_memory import HostMemory
from kernelgateway.settings import Profile

READ_BYTES = 1 << 16


@dataclass(frozen=True)
class Loss:
    """Why a sandbox went away by itself. An exit code alone never proves `out_of_memory`."""

    status: Literal["crashed", "out_of_memory", "unavailable"]
    detail: str


@dataclass(eq=False)
class Sandbox(ABC):
    """One running supervisor. It serves one conversation, and is never reused."""

    id: str
    enforced: Enforced
    # The gateway's end of the link.
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    # The libraries that it started without, and gets if it waits in a pool.
    to_preload: list[str] = field(default_factory=list, init=False)
    # A sandbox with a deadline is replaced if no conversation has taken it after this long.
    warm_seconds: float | None = field(default=None, init=False)

    async def read(self) -> bytes:
        """The next bytes of the link, or none at its end."""
        return await self.reader.read(READ_BYTES)

    @abstractmethod
    async def place_input(self, name: str, source: Path) -> None:
        """Make /inputs/`name` a copy of `source`, and make the folders that `name` has in it.

        Called while the kernel is stopped, with a name that clashes with no other input's.
        """

    async def set_cpu_weight(self, weight: float) -> None:  # noqa: B027 (not every backend can)
        """Its claim on busy processors: at most 1, which is what it starts with."""

    def cpu_seconds(self) -> float | None:
        """All that it has used, by the host's count. Only where its own count can be too high."""
        return None

    def rest_when_idle(self, is_busy: Callable[[], bool]) -> None:  # noqa: B027 (only gVisor does)
        """Called after each write to the link, for a sandbox that uses the processor when idle."""

    def offer(self, sources: list[Path]) -> AbstractContextManager[str | None]:
        """A path in the sandbox where `sources` can be read once, in a row, or else None."""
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
    # Where a sandbox's libraries come from. Each has its module in pool/preloading.
    preloading: Literal["template", "container", "snapshot"]
    # Set by `open`, if the sandboxes take this host's memory.
    host_memory: HostMemory | None = None

    @abstractmethod
    async def open(self) -> None:
        """Called once, first. Sweeps up after a killed gateway, sparing other gateways."""

    @abstractmethod
    async def prepare(self, profile: Profile) -> None:
        """Called before a profile's first `start`, with no time limit: it may build an image."""

    @abstractmethod
    async def start(self, profile: Profile) -> Sandbox:
        """Start a sandbox. A start that fails leaves nothing behind."""

    async def preload(self, profile: Profile) -> None:  # noqa: B027 (only with a template)
        """Make later sandboxes start with the profile's libraries. Starts go on meanwhile."""

    def stop_starting(self) -> None:  # noqa: B027 (most starts are over in a moment)
        """Called at shutdown. A start that could still wait for long should fail instead."""

    @abstractmethod
    async def close(self) -> None:
        """Called once, after the last sandbox has been removed."""
