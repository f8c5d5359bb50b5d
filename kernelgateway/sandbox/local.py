"""The `local` backend: forks of a template, in Linux namespaces and a cgroup."""

import asyncio
import contextlib
import os
import secrets
import shutil
import signal
import socket
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.events import Enforced
from kernelgateway.sandbox import cgroups
from kernelgateway.sandbox.backend import Backend, Loss, Sandbox
from kernelgateway.sandbox.image import Progress, ensure_image
from kernelgateway.sandbox.template import Template, readable, refusal
from kernelgateway.settings import Limits, Profile

_FORK_SECONDS = 30
_EXIT_SECONDS = 10
# Address space for thread stacks and allocators' arenas, which is reserved but not used.
_SPARE_ADDRESSES = 8 << 30


class LocalBackend(Backend):
    name = "local"

    def __init__(self, folder: Path, progress: Progress | None) -> None:
        self._folder = folder
        self._progress = progress
        self._parents: cgroups.Parents | None = None
        self._templates: dict[str, tuple[Path, Template]] = {}
        self._launching = asyncio.Lock()

    async def open(self) -> None:
        await asyncio.to_thread(self._sweep)

    def _sweep(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._folder.chmod(0o711)  # the data folder above it keeps the host's users out
        if parents := cgroups.find_parents():
            self._parents = parents
            cgroups.sweep(parents)

    async def prepare(self, profile: Profile) -> None:
        if profile.runtime:
            message = f"runtime = {profile.runtime!r} needs the docker or kubernetes backend."
            raise Unavailable("backend_unavailable", message)
        await self._template(profile)

    async def _template(self, profile: Profile) -> Template:
        key = str(profile.image or profile.requirements)
        async with self._launching:
            rootfs, template = self._templates.get(key, (None, None))
            if template is None or not template.alive:
                if template:
                    template.close()
                rootfs = rootfs or await asyncio.to_thread(self._rootfs, profile)
                template = await asyncio.to_thread(Template, rootfs, self._folder)
                self._templates[key] = rootfs, template
            return template

    def _rootfs(self, profile: Profile) -> Path:
        if profile.image is None:
            return ensure_image(profile.requirements, self._progress)
        if not Path(profile.image, ".host").is_dir():
            message = f"For the local backend, image must be a built folder: {profile.image}"
            raise Unavailable("image_unavailable", message)
        return Path(profile.image)

    async def start(self, profile: Profile) -> Sandbox:
        template = await self._template(profile)
        limits, id = profile.limits, secrets.token_hex(8)
        enforced = Enforced(
            backend=self.name,
            runtime="namespaces",
            image_reference=profile.image or "built on this host",
            limits_by="cgroup" if self._parents else "watchdog",
            memory_bytes=limits.memory_bytes,
            tasks=limits.tasks,
        )
        ours, theirs = socket.socketpair()
        cgroup = cgroups.Cgroup(self._parents, id) if self._parents else None
        streams = await asyncio.open_connection(sock=ours)
        sandbox = _LocalSandbox(id, enforced, *streams, self._folder / id, cgroup)
        try:
            with theirs:
                await sandbox.launch(template, limits, theirs.fileno())
        except BaseException as error:
            await sandbox.remove()
            if isinstance(error, OSError):
                raise refusal(str(error) or "the template did not answer") from error
            raise
        return sandbox

    async def close(self) -> None:
        for _, template in self._templates.values():
            await asyncio.to_thread(template.close)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)


class _LocalSandbox(Sandbox):
    def __init__(
        self,
        id: str,
        enforced: Enforced,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        inputs: Path,
        cgroup: cgroups.Cgroup | None,
    ) -> None:
        super().__init__(id, enforced, reader, writer)
        self._inputs = inputs
        self._cgroup = cgroup
        self._pidfd: int | None = None
        if cgroup is None:
            self.watched_memory_bytes = enforced.memory_bytes

    async def launch(self, template: Template, limits: Limits, link: int) -> None:
        rlimits = {
            "RLIMIT_NPROC": limits.tasks,
            "RLIMIT_AS": limits.memory_bytes + _SPARE_ADDRESSES,
        }
        request = {
            "id": self.id,
            "outputs_bytes": limits.outputs_bytes,
            "tmp_bytes": limits.tmp_bytes,
            "inodes": limits.inodes,
            "rlimits": {} if self._cgroup else rlimits,
        }
        files = await asyncio.to_thread(self._make, limits)
        try:
            async with asyncio.timeout(_FORK_SECONDS):
                self._pidfd = await template.fork(request, link, files)
                if self._pidfd is None:
                    said = await self.read()
                    raise refusal(said.partition(b'"reason":')[2].decode().strip('"}'))
        finally:
            for descriptor in files:
                os.close(descriptor)

    def _make(self, limits: Limits) -> list[int]:
        self._inputs.mkdir()
        self._inputs.chmod(0o755)
        if self._cgroup is None:
            return []
        self._cgroup.create(limits.memory_bytes, limits.tasks)
        return self._cgroup.open_files()

    async def place_input(self, name: str, source: Path) -> None:
        def place() -> None:
            # A copy, because a shared inode would let two sandboxes talk through its locks.
            staged = self._inputs.with_suffix(".part")
            try:
                shutil.copyfile(source, staged)
                staged.chmod(0o444)
                for folder in reversed(Path(name).parents):
                    (self._inputs / folder).mkdir(exist_ok=True)
                    (self._inputs / folder).chmod(0o755)  # whatever the umask is
                staged.replace(self._inputs / name)
            except OSError as error:
                staged.unlink(missing_ok=True)
                message = f"The input could not be placed: {error.strerror}"
                raise Unavailable("input_unavailable", message) from error

        await asyncio.to_thread(place)

    async def loss(self) -> Loss:
        if self._cgroup is not None and await asyncio.to_thread(self._cgroup.memory_kills) > 0:
            return Loss("out_of_memory", "the sandbox was killed for its memory")
        return Loss("crashed", "the sandbox's first process ended")

    async def remove(self) -> None:
        self.writer.transport.abort()
        if self._pidfd is not None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
                await asyncio.wait_for(readable(self._pidfd), _EXIT_SECONDS)
            os.close(self._pidfd)
        await asyncio.to_thread(self._delete)

    def _delete(self) -> None:
        if self._cgroup:
            self._cgroup.remove()
        shutil.rmtree(self._inputs, ignore_errors=True)
