"""The gateway's handle on one sandbox: commands to its supervisor, and what comes back.

Every answer is a claim, checked for shape and bounded in size and time. A sandbox that breaks the
protocol, or does not answer, is removed.
"""

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import zmq
from pydantic import BaseModel, Field, ValidationError

from kernelgateway.errors import Unavailable
from kernelgateway.events import Image, Observed, SandboxStarted
from kernelgateway.outputs.collector import Collector
from kernelgateway.outputs.text import clean_text
from kernelgateway.relay.kernel import Kernel, claimed_count
from kernelgateway.relay.link import Link
from kernelgateway.sandbox.backend import Loss, Sandbox
from kernelgateway_runtime.connections import Obstacle
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_runtime.link import Channel, MessageReader, ProtocolError, message

log = logging.getLogger(__name__)

# Time enough to record a result and send it.
_COPY_DELAY_SECONDS = 0.015
# A request that comes this soon after the last would wait for a delayed fork.
_HURRIED_SECONDS = 0.05
_OWN_PAUSE_SECONDS = 0.003
COMMAND_SECONDS = 20.0
_START_SECONDS = 120.0
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_LIMITS = ("cpu_seconds", "memory_bytes", "tasks", "outputs_bytes", "tmp_bytes", "inodes")

Count = Annotated[int, Field(ge=0, le=1 << 63, strict=True)]
M = TypeVar("M", bound=BaseModel)


class SandboxLost(Exception):
    """The sandbox is gone. `SupervisorClient.loss` tells why."""


class _Done(BaseModel):
    pass


class _Configured(BaseModel):
    image: Image


class _KernelStarted(BaseModel):
    observed: Observed


class _Preloaded(BaseModel):
    problem: str | None


class _Undone(BaseModel):
    missing: list[str]


class _RolledBack(BaseModel):
    obstacle: Obstacle | None


class Summarized(BaseModel):
    text: str
    problem: str | None


class Paused(BaseModel):
    cpu_seconds: float = Field(ge=0, le=1e9)
    peak_memory_bytes: int | None = Field(ge=0, le=1 << 50)
    limit: Literal["artifacts", "inodes"] | None = None
    changed: dict[str, Count] = {}
    deleted: list[str] = []
    discarded: list[str] = Field([], max_length=10)
    discarded_count: Count = 0
    still_open: list[str] = Field([], max_length=10)
    # The numbers of inputs: see `SupervisorClient.opened`.
    opened: list[Count] = []
    saw_all_opens: bool = False


class SupervisorClient:
    image: Image
    started: SandboxStarted

    def __init__(self, sandbox: Sandbox, limits: SandboxLimits, unanswered: dict[str, Any]) -> None:
        self.sandbox = sandbox
        # The share of the processors that was last asked for it.
        self.cpu_weight = 1.0
        self.kernel: Kernel | None = None
        # Since the last `resume`: a limit that was reached, and the kernel's exit code.
        self.limit: str | None = None
        self.exit_code: int | None = None
        self.has_summary_worker = False

        self._limits = limits
        self._unanswered = unanswered
        self._events = MessageReader((1 << 20) + limits.artifacts * 8192)
        self._answers: list[dict[str, Any]] | None = None
        self._paused: dict[str, Any] | None = None
        self._output: Collector | None = None
        self._receive_file: Callable[[bytes], Awaitable[None]] | None = None
        self._stray_bytes = 0
        self._input_numbers: dict[str, int] = {}
        # Whether a paused copy was asked for since the last request, and before that request.
        self._copy_asked = self._had_copy = False
        self._copy_timer: asyncio.TimerHandle | None = None
        # When the last request ended, and whether it had begun just after the one before it.
        self._ended_at, self._is_hurried = -math.inf, False
        self._outlived_memory_kill = False
        self._cpu_at_resume: float | None = None
        self._loss: asyncio.Future[Loss] = asyncio.get_running_loop().create_future()
        self.link = Link(sandbox, self._receive, lambda: self.is_working)
        # Done once the sandbox is gone, however that came about.
        self.removal = asyncio.create_task(self._remove_when_closed())

    @property
    def alive(self) -> bool:
        return not self.link.closed

    @property
    def is_running(self) -> bool:
        """A request is with the kernel."""
        return self._output is not None

    @property
    def is_working(self) -> bool:
        """On a request, or on a command such as a summary."""
        return self.is_running or self._answers is not None

    def remove(self, why: str = "it was released") -> None:
        self.link.close(why)

    async def loss(self) -> Loss:
        return await asyncio.shield(self._loss)

    async def configure(self) -> None:
        limits = dataclasses.asdict(self._limits)
        configured = await self._ask(_Configured, "configure", _START_SECONDS, limits=limits)
        self.image = configured.image

    async def preload(self, library: str) -> str | None:
        """With no kernel, and before any cell. After a problem the sandbox must be removed."""
        answer = await self._ask(_Preloaded, "preload", _START_SECONDS, library=library)
        return answer.problem and clean_text(answer.problem, 1000)

    async def start_kernel(self) -> Observed:
        """The new kernel runs until the first `pause`."""
        await self._connect_kernel()
        return (await self._ask(_KernelStarted, "start_kernel", _START_SECONDS)).observed

    def keep_copy(self) -> None:
        """Ask for the kernel's paused copy, so that the next `resume` need not wait for it.

        The kernel runs for a moment, so call this only when done with its files. A fork takes the
        processor from the reply, so it comes after that, unless requests follow each other at once.
        """
        self._ended_at = time.monotonic()
        if self._is_hurried:
            self._ask_for_copy()
        else:
            loop = asyncio.get_running_loop()
            self._copy_timer = loop.call_later(_COPY_DELAY_SECONDS, self._ask_for_copy)

    def _ask_for_copy(self) -> None:
        if self._copy_timer:
            self._copy_timer.cancel()
        kernel = self.kernel
        if kernel and kernel.seeded and kernel.can_be_copied and not self._copy_asked:
            self._copy_asked = True
            self._tell("copy")

    async def roll_back(self) -> Obstacle | None:
        """After `undo`. With no obstacle, the copy becomes the kernel, and runs until `pause`."""
        self._outlived_memory_kill |= self.limit == "memory_bytes"
        kernel = await self._connect_kernel()
        kernel.seeded = True
        self._ended_at = time.monotonic()  # so the next copy is made at once
        obstacle = (await self._ask(_RolledBack, "roll_back", COMMAND_SECONDS)).obstacle
        if obstacle:
            self._drop_kernel()
        return "threads" if obstacle == "no_copy" and not self._had_copy else obstacle

    async def _connect_kernel(self) -> Kernel:
        kernel = Kernel(self.link, self._limits, self._unanswered)
        try:
            await kernel.connect()
        except (OSError, zmq.ZMQError) as error:
            self.remove(f"the gateway could not open a ZeroMQ socket: {error!r}")
        if not self.alive:
            kernel.close()
            raise SandboxLost
        # ZeroMQ's greetings are sent on a later turn of the loop, so the caller's command to start
        # the kernel goes first.
        self.kernel, self._copy_asked = kernel, False
        kernel.listen()
        return kernel

    def resume(self, output: Collector) -> None:
        self._ask_for_copy()
        self._is_hurried = time.monotonic() - self._ended_at < _HURRIED_SECONDS
        self._had_copy, self._copy_asked = self._copy_asked, False
        if self.kernel:
            self.limit = self.exit_code = None
        self._output, self._paused, self._stray_bytes = output, None, 0
        self._cpu_at_resume = self.sandbox.cpu_seconds()
        self.link.send(Channel.CONTROL, message({"do": "resume"}), with_next=True)

    def interrupt(self) -> None:
        self._tell("interrupt")

    async def kill(self, seconds: float = COMMAND_SECONDS) -> None:
        await self._ask(_Done, "kill", seconds)
        self._drop_kernel()

    async def wait_for_its_own_pause(self) -> None:
        """After a good reply the supervisor pauses by itself, which spares a command."""
        await self.link.until(lambda: self._paused, _OWN_PAUSE_SECONDS)

    async def pause(self, seconds: float = COMMAND_SECONDS) -> Paused:
        if self._paused is None:
            self._tell("pause")
            await self.link.until(lambda: self._paused, seconds)
        self._output = None
        paused = self._checked(Paused, "pause", self._paused)
        paused.cpu_seconds = min(paused.cpu_seconds, self._most_cpu_used())
        return paused

    def _most_cpu_used(self) -> float:
        """Since `resume`. gVisor counts a wait for a core as CPU time, and the host does not."""
        before, now = self._cpu_at_resume, self.sandbox.cpu_seconds()
        return math.inf if before is None or now is None else now - before

    async def undo(self, seconds: float = COMMAND_SECONDS) -> list[str]:
        """Gives the names of the files that must be restored."""
        return (await self._ask(_Undone, "undo", seconds)).missing

    async def place_input(self, name: str, source: Path) -> None:
        await self.sandbox.place_input(name, source)
        self._input_numbers.setdefault(name, len(self._input_numbers))
        self._tell("note_input", name=name)

    def opened(self, paused: Paused) -> set[str]:
        """The inputs that the supervisor saw a request open."""
        numbers = set(paused.opened)
        return {name for name, number in self._input_numbers.items() if number in numbers}

    def discard(self, name: str) -> None:
        self._tell("discard", name=name)

    def prepare_summary(self) -> None:
        """Before any cell."""
        self.has_summary_worker = True
        self._tell("prepare_summary")

    async def summarize(self, name: str, seconds: float) -> Summarized:
        patience = seconds + COMMAND_SECONDS
        return await self._ask(Summarized, "summarize", patience, name=name, seconds=seconds)

    async def fetch(self, name: str, size: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        left = size
        failures: list[Unavailable] = []

        async def receive(piece: bytes) -> None:
            nonlocal left
            if (left := left - len(piece)) < 0:
                raise ProtocolError("more of a file than it announced")
            try:
                await write(piece)
            except Unavailable as error:
                failures.append(error)
                self.remove("the gateway could not store a file")

        self._receive_file = receive
        try:
            await self._ask(_Done, "send_file", _transfer_seconds(size), name=name)
        finally:
            self._receive_file = None
            if failures:
                raise failures[0]
        if left:
            self.remove("the sandbox sent less of a file than it announced")
            raise SandboxLost

    async def restore(self, name: str, size: int, sha256: str, data: AsyncIterator[bytes]) -> None:
        self._tell("begin_file", name=name)
        try:
            async with asyncio.timeout(_transfer_seconds(size)):
                async for piece in data:
                    self.link.send(Channel.FILE, piece)
                    await self.link.drain()
        except TimeoutError:
            self.remove("the sandbox did not take a file")
        await self._ask(_Done, "end_file", COMMAND_SECONDS, name=name, sha256=sha256)

    def _tell(self, command: str, **arguments: Any) -> None:
        self.link.send(Channel.CONTROL, message({"do": command, **arguments}))

    async def _ask(self, shape: type[M], command: str, seconds: float, /, **arguments: Any) -> M:
        answers = self._answers = []
        self._tell(command, **arguments)
        await self.link.until(lambda: answers, seconds)
        self._answers = None
        return self._checked(shape, command, answers[0] if answers else None)

    def _checked(self, shape: type[M], command: str, answer: dict[str, Any] | None) -> M:
        try:
            if answer:
                return shape.model_validate(answer)
            self.remove(f"the sandbox did not answer `{command}` in time")
        except ValidationError:
            self.remove(f"the sandbox sent a malformed answer to `{command}`")
        raise SandboxLost

    def _receive(self, channel: Channel, payload: bytes) -> Awaitable[None] | None:
        if channel is Channel.FILE:
            if self._receive_file is None:
                raise ProtocolError("a file that nobody asked for")
            return self._receive_file(payload)
        if self._output is None and self._answers is None:
            self._stray_bytes += len(payload)
            if self._stray_bytes > 2 * self._limits.message_bytes:
                raise ProtocolError("a flood between cells")
        if channel is Channel.CONTROL:
            for event, _ in self._events.feed(payload):
                self._on_event(event)
        elif channel in (Channel.STDOUT, Channel.STDERR):
            if self._output:
                self._output.stream("stdout" if channel is Channel.STDOUT else "stderr", payload)
        elif self.kernel:
            return self.kernel.receive(channel, payload)
        return None

    def _on_event(self, event: dict[str, Any]) -> None:
        match event:
            case {"event": "done"} if self._answers == []:
                self._answers.append(event)
            case {"event": "paused"} if self._paused is None:
                self._paused = event
            case {"event": "limit", "limit": "cpu_seconds"} if (
                used := self._most_cpu_used()
            ) < self._limits.cpu_seconds:
                self._tell("correct_cpu", seconds=used)
            case {"event": "limit", "limit": str(limit)} if limit in _LIMITS:
                self.limit = limit
            case {"event": "exited", "code": int(code)} if abs(code) < 256:
                self.exit_code = code
                self._drop_kernel()
            case {"event": "skipped", "stream": "stdout" | "stderr" as stream, "size": size}:
                if self._output:
                    self._output.skipped(stream, claimed_count(size))
            case {"event": "failed", "reason": str(reason)}:
                self.remove(f"the supervisor failed: {clean_text(reason, 1000)}")
            case _:
                raise ProtocolError("an event that is not in the protocol")
        self.link.changed()

    def _drop_kernel(self) -> None:
        if self.kernel:
            self.kernel.close()
            self.kernel = None

    async def _remove_when_closed(self) -> None:
        await asyncio.wait([self.link.reading])
        self._drop_kernel()
        loss = Loss("crashed", self.link.fault or "the link closed")
        try:
            if not self.link.reading.cancelled() and (error := self.link.reading.exception()):
                log.error("Reading a sandbox failed", exc_info=error)
                loss = Loss("unavailable", "the gateway failed to read the sandbox")
            elif self.link.fault is None:
                loss = await self.sandbox.loss()
                if loss.status == "out_of_memory" and self._outlived_memory_kill:
                    # A backend never resets its record of a memory kill, so this is the earlier
                    # one.
                    loss = Loss("crashed", "the sandbox ended")
        finally:
            self._loss.set_result(loss)
            try:
                await self.sandbox.remove()
            except Unavailable as error:
                log.error("Sandbox %s is left until the next sweep: %s", self.sandbox.id, error)


def _transfer_seconds(size: int) -> float:
    return COMMAND_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
