"""Reads one sandbox's link, and keeps that sandbox to a share of the event loop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from kernelgateway.sandbox.backend import Sandbox
from kernelgateway_runtime import link
from kernelgateway_runtime.link import Channel, ProtocolError

# A sandbox may use the loop for a burst, and after that for this share of the time.
_BURST_SECONDS = 0.03
_SHARE = 0.25

Receiver = Callable[[Channel, bytes], Awaitable[None] | None]


class Link:
    """Everything that waits for the sandbox waits in `until`, and is woken by `changed`."""

    def __init__(self, sandbox: Sandbox, receive: Receiver, is_awaited: Callable[[], bool]) -> None:
        self._sandbox = sandbox
        self._is_busy = lambda: is_awaited() or self.backed_up
        self._receive = receive
        self._changed = asyncio.Event()
        self._held = b""
        self._debt = 0.0
        self._debt_time = time.monotonic()
        self.closed = False
        # Set when we closed the link, and not the sandbox.
        self.fault: str | None = None
        self.reading = asyncio.create_task(self._read())

    def send(self, channel: Channel, data: bytes, *, with_next: bool = False) -> None:
        """`with_next` holds the data for the next send, since each write wakes the supervisor."""
        self._held += link.frames(channel, data)
        if not with_next:
            if not (self.closed or self._sandbox.writer.is_closing()):  # or uvloop would raise
                self._sandbox.writer.write(self._held)
                self._sandbox.rest_when_idle(self._is_busy)
            self._held = b""

    async def drain(self) -> None:
        with contextlib.suppress(OSError):  # the reader finds out, and closes the link
            await self._sandbox.writer.drain()

    @property
    def backed_up(self) -> bool:
        return self._sandbox.writer.transport.get_write_buffer_size() > 0

    def changed(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait for `condition`, the end of the link or the time. Gives the condition."""
        deadline = time.monotonic() + seconds
        while not (condition() or self.closed) and (left := deadline - time.monotonic()) > 0:
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(left, self.changed)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()
        return bool(condition())

    def charge(self, since: float) -> None:
        """Count the time from `since` until now as spent on this sandbox."""
        now = time.monotonic()
        self._debt = max(0.0, self._debt - (now - self._debt_time) * _SHARE) + now - since
        self._debt_time = now

    def close(self, fault: str) -> None:
        if not self.closed:
            self.closed, self.fault = True, fault
            self._sandbox.writer.transport.abort()
            self.reading.cancel()
            self.changed()

    async def _read(self) -> None:
        frames = link.FrameReader()
        try:
            while data := await self._sandbox.read():
                since = time.monotonic()
                for channel, payload in frames.feed(data):
                    if waiting := self._receive(channel, payload):
                        self.charge(since)
                        await waiting
                        since = time.monotonic()
                self.charge(since)
                if self._debt > _BURST_SECONDS:
                    await asyncio.sleep((self._debt - _BURST_SECONDS) / _SHARE)
        except ProtocolError as error:
            self.fault = f"the sandbox sent {error}"
        except OSError:
            pass
        finally:
            self.closed = True
            self.changed()
