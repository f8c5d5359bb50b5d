"""Joins one ZeroMQ socket of the gateway to its peer in the kernel, through the link."""

import asyncio
import contextlib
import functools
import os
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator

import zmq

from kernelgateway.relay.link import Link
from kernelgateway.relay.zmtp import Dropped, Filter
from kernelgateway.sandbox.backend import READ_BYTES
from kernelgateway_runtime.link import Channel, ProtocolError

_ACCEPT_SECONDS = 10
# `send_multipart` would do arithmetic on enums for each frame, which takes longer than sending it.
_MORE = int(zmq.SNDMORE)


@functools.cache
def _context() -> "zmq.Context[zmq.Socket[bytes]]":
    context = zmq.Context()
    context.max_sockets = context.socket_limit
    return context


@contextlib.contextmanager
def _new_address() -> Iterator[str]:
    if sys.platform == "linux":  # an abstract one, since a file would make the loop wait for a disk
        yield f"\0kernelgateway-{secrets.token_hex(16)}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/s"


def _is_ours(connection: socket.socket) -> bool:
    """Any process can connect to an abstract address. Elsewhere the folder is private."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(credentials[:4], sys.byteorder) == os.getpid()
    return True


class Tunnel:
    def __init__(
        self,
        link: Link,
        channel: Channel,
        max_bytes: int,
        on_message: Callable[[list[bytes]], None],
        on_dropped: Callable[[int], None],
    ) -> None:
        self._link = link
        self._channel = channel
        self._filter = Filter(max_bytes)
        self._on_message = on_message
        self._on_dropped = on_dropped
        self._loop = asyncio.get_running_loop()
        self._pipe: socket.socket | None = None
        self.socket = _context().socket(zmq.SUB if channel is Channel.IOPUB else zmq.DEALER)
        self.socket.linger = self.socket.sndtimeo = 0
        self.socket.reconnect_ivl = -1
        if channel is Channel.IOPUB:
            self.socket.subscribe(b"")

    async def connect(self) -> None:
        """The address exists only until our own socket has connected to it."""
        with _new_address() as address, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(1)
            listener.setblocking(False)
            self.socket.connect("ipc://" + address.replace("\0", "@"))
            async with asyncio.timeout(_ACCEPT_SECONDS):
                while self._pipe is None:
                    connection, _ = await self._loop.sock_accept(listener)
                    if _is_ours(connection):
                        self._pipe = connection
                    else:
                        connection.close()

    def listen(self) -> None:
        assert self._pipe
        self._loop.add_reader(self._pipe, self._to_kernel)
        self._loop.add_reader(self.socket.fileno(), self.poll)
        self.poll()

    def from_kernel(self, data: bytes) -> Awaitable[None] | None:
        """Gives something to wait for if libzmq cannot take it all at once."""
        passed = bytearray()
        for piece in self._filter.feed(data):
            if isinstance(piece, Dropped):
                self._on_dropped(piece.size)
            else:
                passed += piece
        if self._pipe is None or not passed:
            return None
        try:
            del passed[: self._pipe.send(passed)]
        except BlockingIOError:
            pass
        except OSError:
            raise ProtocolError("bytes that ZeroMQ refused") from None
        return self._loop.sock_sendall(self._pipe, passed) if passed else None

    def send(self, frames: list[bytes]) -> None:
        try:
            for frame in frames[:-1]:
                self.socket.send(frame, _MORE)
            self.socket.send(frames[-1])
        except zmq.Again:
            self._link.close("the kernel takes no more requests")
        self.poll()  # the socket signals only changes, and a send can swallow one

    def poll(self) -> None:
        """Take every waiting message."""
        since = time.monotonic()
        try:
            while not self._link.closed and self.socket.get(zmq.EVENTS) & 1:  # type: ignore[operator]
                self._on_message(self.socket.recv_multipart())
        except ProtocolError as error:
            self._link.close(f"the kernel sent {error}")
        self._link.charge(since)

    def _to_kernel(self) -> None:
        assert self._pipe
        try:
            data = self._pipe.recv(READ_BYTES)
        except OSError:
            data = b""
        if data:
            self._link.send(self._channel, data)
        else:
            self._loop.remove_reader(self._pipe)
            self._link.close("the kernel sent bytes that ZeroMQ refused")

    def close(self) -> None:
        if self._pipe:
            self._loop.remove_reader(self.socket.fileno())
            self._loop.remove_reader(self._pipe)
            self._loop.remove_writer(self._pipe)
            self._pipe.close()
            self._pipe = None
        self.socket.close()
