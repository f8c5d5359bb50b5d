"""The gateway's end of a template: the preloaded process that `local` sandboxes are forks of."""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kernelgateway_supervisor
from kernelgateway.errors import Unavailable
from kernelgateway_image import ENVIRONMENT, UID

_START_SECONDS = 120
_LAUNCH = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from kernelgateway_supervisor.launcher import main; main()"
)
# A setting, the value at which it forbids what we need, and the remedy.
_OBSTACLES = (
    ("user.max_user_namespaces", "0", "sysctl user.max_user_namespaces=15000"),
    ("kernel.unprivileged_userns_clone", "0", "sysctl kernel.unprivileged_userns_clone=1"),
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "an AppArmor profile that allows `userns` for this Python",
    ),
)


def refusal(cause: str) -> Unavailable:
    """Names the host's setting that stands in the way, where one does."""
    advice = "Inside a container, use the docker or kubernetes backend."
    for setting, forbidding, remedy in _OBSTACLES:
        path = Path("/proc/sys", *setting.split("."))
        if path.exists() and path.read_text().strip() == forbidding:
            advice = f"{setting} is {forbidding}. Use the docker backend, or {remedy}."
    message = f"This host cannot start a local sandbox: {cause.strip().rstrip('.')}. {advice}"
    return Unavailable("backend_unavailable", message)


class Template:
    def __init__(self, rootfs: Path, inputs: Path) -> None:
        """Starts the process and waits until it has preloaded. Blocks."""
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        packages = Path(kernelgateway_supervisor.__file__).parent.parent
        arguments = map(str, (packages, rootfs.resolve(), inputs.resolve(), UID))
        with tempfile.TemporaryFile() as log:
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _LAUNCH, *arguments],
                    stdin=theirs.fileno(),
                    stdout=log,
                    stderr=log,
                    env=ENVIRONMENT,
                    start_new_session=True,
                )
            self._requests.settimeout(_START_SECONDS)
            try:
                ready = self._requests.recv(16)
            except OSError:
                ready = b""
            if not ready:
                self.close()
                log.seek(0)
                raise refusal(log.read()[-2000:].decode(errors="replace") or "no answer")
        self._requests.setblocking(False)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def fork(self, request: dict[str, Any], link: int, cgroup: Sequence[int]) -> int | None:
        """Gives a pidfd of the sandbox's pid 1, or None if the link has a failure to tell."""
        answer, theirs = socket.socketpair()
        with answer:
            with theirs:
                descriptors = [link, theirs.fileno(), *cgroup]
                socket.send_fds(self._requests, [json.dumps(request).encode()], descriptors)
            await readable(answer.fileno())
            return next(iter(socket.recv_fds(answer, 1, 1)[1]), None)

    def close(self) -> None:
        """Blocks."""
        self._requests.close()
        self._process.kill()
        self._process.wait()


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
