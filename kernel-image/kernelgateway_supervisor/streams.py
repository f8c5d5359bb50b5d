"""The kernel's stdout and stderr. They are drained here, where no GIL can hold them up."""

import os
from collections.abc import Callable

from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_runtime.link import MAX_PAYLOAD, Channel


class Stream:
    """A pipe that outlives kernels. Of a flood, only the head and the tail cross the link."""

    def __init__(
        self, channel: Channel, limits: SandboxLimits, send: Callable[[Channel, bytes], None]
    ):
        self.channel = channel
        self.readable, self.writable = os.pipe()
        os.set_blocking(self.readable, False)
        self._limits = limits
        self._send = send
        self._seen = 0
        self._tail = bytearray()

    def drain(self) -> bool:
        """Take what one full pipe can hold. Tells whether there was anything."""
        try:
            data = os.read(self.readable, 4 * MAX_PAYLOAD)
        except BlockingIOError:
            return False
        room = max(0, self._limits.stream_head_bytes - self._seen)
        self._seen += len(data)
        self._send(self.channel, data[:room])
        self._tail += data[room:]
        del self._tail[: -self._limits.stream_tail_bytes]
        return True

    def finish(self) -> tuple[int, bytes]:
        """End a cell: the number of bytes skipped, and the tail that follows them."""
        while self.drain():
            pass
        skipped = max(0, self._seen - self._limits.stream_head_bytes - len(self._tail))
        tail = bytes(self._tail)
        self._seen = 0
        self._tail.clear()
        return skipped, tail
