"""One of the sidecar's commands, run by `exec`.

The stream is a WebSocket. The first byte of each message names its channel.
"""

import asyncio
import contextlib
import json
from typing import Self

import aiohttp

from kernelgateway.sandbox.kubernetes import manifest
from kernelgateway.sandbox.kubernetes.api import Api

# Version 5 adds only a way to close stdin alone. This one works with every server.
_PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _EXIT = (bytes([channel]) for channel in range(4))
_KEPT_BYTES = 2000
_CLOSE_SECONDS = 1


class Command:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._stderr = self._exit = b""
        # The stream ended without an exit status, so the fault lies between us and the pod.
        self.cut = False

    @classmethod
    async def start(cls, api: Api, pod: str, name: str) -> Self:
        query = [("command", word) for word in (*manifest.SIDECAR_COMMAND, name)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query.append(("container", manifest.SIDECAR))
        return cls(await api.websocket(f"pods/{pod}/exec", query, _PROTOCOL))

    @property
    def failure(self) -> str | None:
        """What went wrong, once `read` has come to the end."""
        if self.cut:
            return "the connection to the pod, through the Kubernetes API, was lost"
        try:
            status = json.loads(self._exit or b"{}")
        except ValueError:
            status = {"message": self._exit.decode(errors="replace")}
        said = self._stderr.decode(errors="replace").strip() or status.get("message")
        return f"the pod's sidecar failed: {said}" if "message" in status else None

    async def write(self, data: bytes) -> None:
        """A failure shows in `read`."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            await self._socket.send_bytes(_STDIN + data)

    async def read(self) -> bytes:
        """The next bytes of stdout, or none at the end."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
                channel, data = message.data[:1], bytes(message.data[1:])
                if data and channel == _STDOUT:
                    return data
                if channel == _STDERR:
                    self._stderr = (self._stderr + data)[-_KEPT_BYTES:]
                elif data and channel == _EXIT:
                    self._exit = data[:_KEPT_BYTES]
                    return b""
        self.cut = True
        return b""

    async def close(self) -> None:
        """The command's stdin ends."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._socket.close()
