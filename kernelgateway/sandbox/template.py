"""The gateway's end of a template: the preloaded process that `local` sandboxes are forks of."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kernelgateway_supervisor
from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import obstacles
from kernelgateway_image import ENVIRONMENT, UID, host

_START_SECONDS = 300
_ERROR_BYTES = 2000
_LAUNCH = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from kernelgateway_supervisor.launcher import main; main()"
)


def _launcher(*arguments: Path | str) -> list[str]:
    packages = Path(kernelgateway_supervisor.__file__).parent.parent
    return [sys.executable, "-I", "-S", "-c", _LAUNCH, *map(str, (packages, UID, *arguments))]


def probe_host() -> None:
    """Refuses a host that forbids sandboxes, with the remedy. It needs no image. Blocks."""
    try:
        done = subprocess.run(
            _launcher(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=ENVIRONMENT | host.loader_environment(),
            timeout=_START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise start_failure(f"a test of namespaces took over {_START_SECONDS} s") from None
    if done.returncode:
        said = done.stderr[-_ERROR_BYTES:].decode(errors="replace")
        raise obstacles.refusal(said or f"a test of namespaces ended with code {done.returncode}")


def start_failure(cause: str) -> Unavailable:
    message = f"A local sandbox did not start: {cause.strip().rstrip('.')}."
    return Unavailable("backend_unavailable", message)


class Template:
    def __init__(self, rootfs: Path, inputs: Path, libraries: Sequence[str] = ()) -> None:
        """Starts the process, which can fork once it is `ready`."""
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._said = ""
        with theirs:
            self._process = subprocess.Popen(
                _launcher(rootfs.resolve(), inputs.resolve(), *libraries),
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=ENVIRONMENT | host.loader_environment(),
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._requests.setblocking(False)

    async def ready(self) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                await readable(self._requests.fileno())
        except asyncio.CancelledError:
            self.close()
            raise
        except TimeoutError:
            await asyncio.to_thread(self.close)
            cause = f"the template was not ready in {_START_SECONDS} s. {self._said}"
            raise start_failure(cause) from None
        if not self._requests.recv(16):
            raise await asyncio.to_thread(self._ended)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def fork(self, request: dict[str, Any], link: int, cgroup: Sequence[int]) -> int:
        """Gives a pidfd of the sandbox's pid 1, once the sandbox is built."""
        answer, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        pidfds: list[int] = []
        with answer, contextlib.ExitStack() as undo:
            with theirs, contextlib.suppress(ConnectionError):  # then the answer is empty
                descriptors = [link, theirs.fileno(), *cgroup]
                socket.send_fds(self._requests, [json.dumps(request).encode()], descriptors)
            while True:
                await readable(answer.fileno())
                packet, received, _, _ = socket.recv_fds(answer, _ERROR_BYTES, 1)
                if not packet:
                    break
                if not received:
                    raise start_failure(packet.decode(errors="replace"))
                pidfds += received
                undo.callback(os.close, received[0])
            if not pidfds:
                raise await asyncio.to_thread(self._ended)
            undo.pop_all()
        return pidfds[0]

    def _ended(self) -> Unavailable:
        """For a template that has stopped answering: its exit code and its last output. Blocks."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.close()
        code = self._process.returncode
        return start_failure(f"the template ended with code {code}. {self._said}")

    def close(self) -> None:
        """Blocks."""
        self._requests.close()
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(ValueError), self._log as log:  # it is closed already
            log.seek(max(0, log.seek(0, os.SEEK_END) - _ERROR_BYTES))
            self._said = log.read().decode(errors="replace")


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
