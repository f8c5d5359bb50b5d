"""The `local` backend: forks of a template, in Linux namespaces and a cgroup."""

import asyncio
import contextlib
import os
import secrets
import shutil
import signal
import socket
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.events import Enforced
from kernelgateway.sandbox import cgroups, file_pipe
from kernelgateway.sandbox.backend import Backend, Sandbox
from kernelgateway.sandbox.folders import ImageFolder
from kernelgateway.sandbox.host_memory import HostMemory
from kernelgateway.sandbox.image import Progress, Recipe
from kernelgateway.sandbox.obstacles import HOW_TO_GET_A_CGROUP
from kernelgateway.sandbox.on_host import HostSandbox
from kernelgateway.sandbox.rebuilds import Rebuilds
from kernelgateway.sandbox.shared_files import SharedCopies, SharedFiles
from kernelgateway.sandbox.template import Template, probe_host, readable, start_failure
from kernelgateway.settings import Limits, Profile
from kernelgateway_runtime.linux import signal_by_pidfd

_FORK_SECONDS = 30
_EXIT_SECONDS = 10
# Address space for thread stacks and allocators' arenas, which is reserved but not used.
_SPARE_ADDRESSES = 8 << 30

# An image, and the libraries that its template has preloaded.
_Key = tuple[str | Recipe, tuple[str, ...]]


@dataclass
class _Source:
    """An image, the template that runs in it, and the sandboxes that were forked from that."""

    image: ImageFolder
    template: Template
    parents: cgroups.Parents | None
    sandboxes: set["_LocalSandbox"] = field(default_factory=set)

    def kill_sandboxes(self) -> None:
        for sandbox in self.sandboxes:
            sandbox.kill()


class LocalBackend(Backend):
    name = "local"
    preloading = "template"

    def __init__(
        self, folder: Path, progress: Progress | None, *, require_cgroup: bool = False
    ) -> None:
        self._folder = folder
        self._progress = progress
        self._require_cgroup = require_cgroup
        self._parents: cgroups.Parents | None = None
        self._sources: dict[_Key, _Source] = {}
        self._launching: dict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._rebuilds = Rebuilds()
        self._shared = SharedCopies(folder)

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    def _open(self) -> None:
        """What this host cannot do is refused here, before minutes are spent on the image."""
        probe_host()
        self._parents = cgroups.find_parents()
        self.host_memory = HostMemory(cgroups.own_memory_cgroup())
        if self._require_cgroup and not (self._parents or cgroups.login_scope()):
            raise _no_cgroup()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._folder.chmod(0o711)  # the data folder above it keeps the host's users out
        if self._parents:
            cgroups.sweep(self._parents)

    async def prepare(self, profile: Profile) -> None:
        if profile.runtime:
            message = f"runtime = {profile.runtime!r} needs the docker or kubernetes backend."
            raise Unavailable("backend_unavailable", message)
        await asyncio.to_thread(self._shared.take, profile)
        await self._source(profile)

    async def preload(self, profile: Profile) -> None:
        """In a second template, so that the first serves meanwhile, and if the second fails."""
        await self._source(profile, profile.preload)

    async def _source(self, profile: Profile, libraries: tuple[str, ...] = ()) -> _Source:
        key = _image_key(profile), libraries
        async with self._launching[key]:
            source = self._sources.get(key)
            if source is None or source.image.deleted or not source.template.alive:
                if source:
                    await asyncio.to_thread(source.template.close)
                source = self._sources[key] = await self._launch(profile, libraries)
            return source

    async def _launch(self, profile: Profile, libraries: tuple[str, ...]) -> _Source:
        image = await asyncio.to_thread(ImageFolder.ensure, profile, self._progress)
        template = Template(image.path, self._folder, libraries)
        await template.ready()
        with contextlib.ExitStack() as undo:
            undo.callback(template.close)
            in_new_scope = cgroups.parents_in_new_scope
            parents = self._parents or await asyncio.to_thread(in_new_scope, template.pid)
            if self._require_cgroup and parents is None:
                raise _no_cgroup()
            undo.pop_all()
        return _Source(image, template, parents)

    def _preloaded(self, profile: Profile) -> _Source | None:
        """If its template has ended, or its image is gone, the pool will ask for another."""
        source = self._sources.get((_image_key(profile), profile.preload))
        if source and source.image.deleted:
            source.kill_sandboxes()
        return source if source and source.template.alive and not source.image.deleted else None

    async def start(self, profile: Profile) -> Sandbox:
        preloaded = self._preloaded(profile)
        key = _image_key(profile), ()
        if (last := self._sources.get(key)) and last.image.deleted:
            last.kill_sandboxes()
            raise self._rebuilds.start(key, lambda: self._source(profile))
        source = preloaded or await self._source(profile)
        limits, id = profile.limits, secrets.token_hex(8)
        enforced = Enforced(
            backend=self.name,
            runtime="namespaces",
            image_reference=profile.image or "built on this host",
            limits_by="cgroup" if source.parents else "watchdog",
            memory_bytes=limits.memory_bytes,
            tasks=limits.tasks,
            shared=self._shared.hashes(profile),
        )
        ours, theirs = socket.socketpair()
        inputs = self._folder / id
        cgroup = cgroups.Cgroup(source.parents, id) if source.parents else None
        streams = await asyncio.open_connection(sock=ours)
        sandbox = _LocalSandbox(id, enforced, *streams, source.image, inputs, cgroup, source)
        sandbox.to_preload = [] if preloaded else list(profile.preload)
        try:
            with theirs:
                await sandbox.launch(limits, self._shared.of(profile), theirs.fileno())
        except BaseException as error:
            await sandbox.remove()
            if isinstance(error, OSError):
                cause = str(error) or f"the template did not answer in {_FORK_SECONDS} s"
                raise start_failure(cause) from error
            raise
        return sandbox

    async def close(self) -> None:
        self._rebuilds.cancel()
        for source in list(self._sources.values()):
            await asyncio.to_thread(source.template.close)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)


def _image_key(profile: Profile) -> str | Recipe:
    return profile.image or Recipe.of(profile)


def _no_cgroup() -> Unavailable:
    message = f"require_cgroup is set, and no cgroup can be made here. {HOW_TO_GET_A_CGROUP}"
    return Unavailable("backend_unavailable", message)


@dataclass(eq=False)
class _LocalSandbox(HostSandbox):
    _source: _Source
    _pidfd: int | None = None

    async def launch(self, limits: Limits, shared: SharedFiles | None, link: int) -> None:
        rlimits = {
            "RLIMIT_NPROC": limits.tasks,
            "RLIMIT_AS": limits.memory_bytes + _SPARE_ADDRESSES,
        }
        request = {
            "id": self.id,
            "shared": shared and str(shared.folder.relative_to(self._inputs.parent)),
            "outputs_bytes": limits.outputs_bytes,
            "tmp_bytes": limits.tmp_bytes,
            "inodes": limits.inodes,
            "rlimits": {} if self._cgroup else rlimits,
        }
        files = await asyncio.to_thread(self._make, limits)
        try:
            async with asyncio.timeout(_FORK_SECONDS):
                self._pidfd = await self._source.template.fork(request, link, files)
            self._source.sandboxes.add(self)
        finally:
            for descriptor in files:
                os.close(descriptor)

    def _make(self, limits: Limits) -> list[int]:
        self._inputs.mkdir()
        self._inputs.chmod(0o755)
        if self._cgroup is None:
            return []
        self._cgroup.create(limits.memory_bytes + limits.rollback_bytes, limits.tasks)
        return self._cgroup.open_files()

    @contextlib.contextmanager
    def offer(self, sources: list[Path]) -> Iterator[str | None]:
        name = f".{secrets.token_hex(16)}"
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(file_pipe.offered(sources, self._inputs / name))
                path = f"/inputs/{name}"
            except OSError:  # such as a file system without named pipes
                path = None
            yield path

    def kill(self) -> None:
        if self._pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal_by_pidfd(self._pidfd, signal.SIGKILL)

    async def remove(self) -> None:
        self.writer.transport.abort()
        self._source.sandboxes.discard(self)
        if self._image.deleted:
            self._source.kill_sandboxes()
        self.kill()
        if self._pidfd is not None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    await readable(self._pidfd)
            os.close(self._pidfd)
        await asyncio.to_thread(self._delete)

    def _delete(self) -> None:
        if self._cgroup:
            self._cgroup.remove()
        shutil.rmtree(self._inputs, ignore_errors=True)
