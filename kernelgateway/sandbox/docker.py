"""The `docker` backend: a container for each sandbox, with its inputs in a read-only volume.

The engine is Docker, or Podman through its Docker API.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import sys
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import docker
from docker.errors import DockerException, ImageNotFound, NotFound

from kernelgateway.errors import Unavailable
from kernelgateway.events import Enforced
from kernelgateway.sandbox.backend import READ_BYTES, Backend, Loss, Sandbox
from kernelgateway.sandbox.docker_attach import attach
from kernelgateway.sandbox.docker_image import ensure_docker_image
from kernelgateway.sandbox.gvisor import overhead
from kernelgateway.sandbox.host_memory import HostMemory
from kernelgateway.sandbox.image import Progress, Recipe
from kernelgateway.sandbox.rebuilds import Rebuilds
from kernelgateway.sandbox.shared_files import SharedCopies, SharedFiles
from kernelgateway.settings import Limits, Profile
from kernelgateway_image import ENTRYPOINT, ENVIRONMENT, UID
from kernelgateway_runtime.limits import HIDDEN_BYTES, PLOTTING

log = logging.getLogger(__name__)
T = TypeVar("T")

OWNER_LABEL = "kernelgateway.owner"
# Podman sets these, the proxies from its own environment, where they can hold a password. Its API
# can only blank them, and the supervisor then removes them.
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
_PODMAN_BLANKS = dict.fromkeys(("TERM", "container", *_PROXIES, *map(str.upper, _PROXIES)), "")
_THREADS = 32
# A container's usual weight in the sharing of the processor.
_SHARES = 1024


def connect() -> docker.DockerClient:
    """Blocks."""
    try:
        with contextlib.closing(docker.from_env(timeout=5)) as probe:
            version = probe.api.api_version
        return docker.from_env(version=version, timeout=120, max_pool_size=_THREADS)
    except (DockerException, OSError) as error:
        message = f"No Docker engine answers. Start one, or set DOCKER_HOST. ({error})"
        raise Unavailable("backend_unavailable", message) from None


def has_usable_engine() -> bool:
    """Whether an engine answers and can enforce limits. Blocks."""
    try:
        with contextlib.closing(connect()) as client:
            _check_limits(client.info())
    except (Unavailable, DockerException, OSError):
        return False
    return True


def is_podman(version: dict[str, Any]) -> bool:
    return any(part["Name"] == "Podman Engine" for part in version.get("Components") or ())


def _check_limits(info: dict[str, Any]) -> None:
    for feature in ("MemoryLimit", "PidsLimit"):
        if not info.get(feature):
            message = f"The Docker engine cannot enforce limits: it reports no {feature}."
            raise Unavailable("backend_unavailable", message)


class _Engine:
    """Every docker-py call blocks, so they get threads of their own."""

    def __init__(self, client: docker.DockerClient, owner: str) -> None:
        self.client = client
        self.labels = {OWNER_LABEL: owner}
        self.api: Any = client.api
        # docker-py keeps idle connections for each URL, and most URLs name one container.
        self.api.headers["Connection"] = "close"
        self.threads = ThreadPoolExecutor(_THREADS, "docker")

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)
        except (DockerException, OSError) as error:
            cause = getattr(error, "explanation", None) or error
            raise Unavailable("backend_unavailable", f"Docker failed: {cause}") from error

    def create_writer(self, name: str, image: str, bind: str) -> None:
        """The engine writes to a volume only through a container, which need never be started."""
        host_config = self.api.create_host_config(binds=[bind], network_mode="none")
        self.api.create_container(
            image, name=name, labels=self.labels, host_config=host_config, use_config_proxy=False
        )

    def remove(self, containers: list[str], volumes: list[str]) -> None:
        for container in containers:
            with contextlib.suppress(NotFound):
                self.api.remove_container(container, force=True)
        for volume in volumes:
            with contextlib.suppress(NotFound):
                self.api.remove_volume(volume, force=True)

    def sweep(self) -> None:
        ours = {"label": [f"{name}={value}" for name, value in self.labels.items()]}
        # The engine may still be acting on a killed gateway's last requests.
        for last in (*[False] * 20, True):
            try:
                containers = [found["Id"] for found in self.api.containers(all=True, filters=ours)]
                volumes = [found["Name"] for found in self.api.volumes(ours)["Volumes"] or []]
                self.remove(containers, volumes)
                return
            except DockerException:
                if last:
                    raise
                time.sleep(0.5)


class DockerBackend(Backend):
    name = "docker"
    preloading = "container"

    def __init__(
        self, client: docker.DockerClient, owner: str, folder: Path, progress: Progress | None
    ) -> None:
        self._engine = _Engine(client, owner)
        self._shared = SharedCopies(folder)
        self._filling = threading.Lock()
        self._owner = owner
        self._progress = progress
        self._images: dict[Recipe, str] = {}
        self._rebuilds = Rebuilds()
        self._info: dict[str, Any] = {}
        self._podman = False

    async def open(self) -> None:
        self._info = await self._engine.run(self._engine.api.info)
        _check_limits(self._info)
        self._podman = is_podman(await self._engine.run(self._engine.api.version))
        # Docker Desktop's machine, or a remote one, has a memory of another size.
        if sys.platform == "linux" and self._info.get("MemTotal") == HostMemory().total_bytes:
            self.host_memory = HostMemory()
        await self._engine.run(self._engine.sweep)

    async def prepare(self, profile: Profile) -> None:
        if self._podman and profile.runtime not in (None, self._info["DefaultRuntime"]):
            message = (
                f"Podman's Docker API ignores runtime = {profile.runtime!r}. Use Docker, or make "
                "that Podman's default runtime in containers.conf."
            )
            raise Unavailable("backend_unavailable", message)
        if profile.runtime and profile.runtime not in self._info["Runtimes"]:
            known = ", ".join(self._info["Runtimes"])
            message = f"The Docker engine has no runtime {profile.runtime!r}. It has: {known}."
            raise Unavailable("backend_unavailable", message)
        await asyncio.to_thread(self._shared.take, profile)
        if profile.image is None:
            recipe, engine = Recipe.of(profile), self._engine
            self._images[recipe] = await engine.run(
                ensure_docker_image, engine.client, recipe, self._progress
            )

    async def start(self, profile: Profile) -> Sandbox:
        id = secrets.token_hex(8)
        image = profile.image or self._images[Recipe.of(profile)]
        runtime = profile.runtime or self._info["DefaultRuntime"]
        gvisor = "runsc" in runtime + self._info["Runtimes"][runtime].get("path", "")
        try:
            link, found = await self._engine.run(
                self._run, _name(id), image, profile, runtime, gvisor
            )
        except Unavailable as error:
            if isinstance(error.__cause__, ImageNotFound) and profile.image is None:
                raise self._rebuilds.start(image, lambda: self.prepare(profile)) from error
            raise
        enforced = Enforced(
            backend=self.name,
            # Podman calls every runtime "oci" here.
            runtime=runtime if self._podman else found["HostConfig"]["Runtime"],
            image_reference=found["Image"],
            limits_by="cgroup and watchdog" if gvisor else "cgroup",
            memory_bytes=found["HostConfig"]["Memory"] - _extra_memory(profile, gvisor),
            tasks=(found["HostConfig"]["PidsLimit"] or 0) - _extra_tasks(profile.limits, gvisor),
            shared=self._shared.hashes(profile),
            details={
                "engine": ("Podman " if self._podman else "") + self._info["ServerVersion"],
                "network": found["HostConfig"]["NetworkMode"],
                "cgroup_memory_bytes": str(found["HostConfig"]["Memory"]),
            },
        )
        streams = await asyncio.open_connection(sock=link)
        has_shares = bool(self._info.get("CPUShares")) and not self._podman
        sandbox = _DockerSandbox(id, enforced, *streams, self._engine, _name(id), has_shares)
        # Under gVisor the list would cost each container several times its start.
        sandbox.to_preload = [PLOTTING, *(() if gvisor else profile.preload)]
        return sandbox

    def _run(
        self, name: str, image: str, profile: Profile, runtime: str, gvisor: bool
    ) -> tuple[socket.socket, dict[str, Any]]:
        api, limits = self._engine.api, profile.limits
        memory = limits.memory_bytes + _extra_memory(profile, gvisor)
        binds = [f"{name}:/inputs:ro"]
        if shared := self._shared.of(profile):
            binds.append(f"{self._shared_volume(shared, image)}:/shared:ro")
        host_config = api.create_host_config(
            runtime=runtime,
            network_mode="none",
            ipc_mode="private" if profile.allow_processes else "none",
            shm_size=1 << 20 if profile.allow_processes else None,
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            init=False,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=limits.tasks + _extra_tasks(limits, gvisor),
            tmpfs=_tmpfs_mounts(limits, self._podman),
            binds=binds,
            log_config={"type": "none"},
        )
        with contextlib.ExitStack() as undo:
            undo.callback(self._engine.remove, [name], [name])
            api.create_volume(name, labels=self._engine.labels)
            # Not detached, so that the engine closes stdin when our connection goes.
            api.create_container(
                image,
                name=name,
                hostname="sandbox",
                user=f"{UID}:{UID}",
                entrypoint=ENTRYPOINT,
                environment=ENVIRONMENT | (_PODMAN_BLANKS if self._podman else {}),
                stdin_open=True,
                labels=self._engine.labels,
                host_config=host_config,
                use_config_proxy=False,
            )
            link = undo.enter_context(attach(api, name))
            api.start(name)
            found = api.inspect_container(name)
            undo.pop_all()
        return link, found

    def _shared_volume(self, shared: SharedFiles, image: str) -> str:
        """One for all sandboxes. It is filled again if it was pruned while none of them ran."""
        api, name = self._engine.api, _name(f"{self._owner}-{shared.folder.name}")
        with self._filling, contextlib.ExitStack() as undo:
            with contextlib.suppress(NotFound):
                api.inspect_volume(name)
                return name
            undo.callback(self._engine.remove, [name], [name])
            api.create_volume(name, labels=self._engine.labels)
            self._engine.create_writer(name, image, f"{name}:/shared:rw")
            for file in shared.hashes:
                api.put_archive(name, "/shared", _archive(file, shared.folder / file))
            self._engine.remove([name], [])
            undo.pop_all()
        return name

    async def close(self) -> None:
        self._rebuilds.cancel()
        await asyncio.to_thread(self._shared.delete)
        try:
            await self._engine.run(self._engine.sweep)
        except Unavailable as error:
            log.warning("Sandboxes may be left until the next start: %s", error)
        self._engine.threads.shutdown(wait=False)
        self._engine.client.close()


def _name(sandbox: str) -> str:
    return f"kernelgateway-{sandbox}"


def _tmpfs_mounts(limits: Limits, podman: bool) -> dict[str, str]:
    # Podman knows neither nr_inodes nor uid. Its U gives the mount to the container's user, and
    # the supervisor's watchdog counts the inodes.
    owned = "U" if podman else f"nr_inodes={limits.inodes},uid={UID},gid={UID}"
    sizes = {"/outputs": limits.outputs_bytes, "/tmp": limits.tmp_bytes}
    mounts = {
        path: f"size={size:d},nosuid,nodev,noexec,mode=700,{owned}" for path, size in sizes.items()
    }
    if podman:
        # It would make the first two writable in a read-only container. On RHEL it would put the
        # host's subscription key in the third.
        mounts |= dict.fromkeys(("/run", "/var/tmp", "/run/secrets"), "size=4k,ro")
    return mounts


def _extra_tasks(limits: Limits, gvisor: bool) -> int:
    return overhead.tasks(limits) if gvisor else 0


def _extra_memory(profile: Profile, gvisor: bool) -> int:
    """Room for gVisor itself, or else for the kernel's paused copy and the preloaded libraries."""
    if gvisor:
        return overhead.MEMORY_BYTES
    return profile.limits.rollback_bytes + (HIDDEN_BYTES if profile.pool else 0)


@dataclass(eq=False)
class _DockerSandbox(Sandbox):
    _engine: _Engine
    _name: str
    _has_shares: bool
    _placers: list[str] = field(default_factory=list)
    _left_in_frame: int = 0

    async def read(self) -> bytes:
        """The engine puts eight bytes before each piece of stdout; the last four are its size."""
        while not self._left_in_frame:
            try:
                self._left_in_frame = int.from_bytes((await self.reader.readexactly(8))[4:])
            except asyncio.IncompleteReadError:
                return b""
        data = await self.reader.read(min(self._left_in_frame, READ_BYTES))
        self._left_in_frame -= len(data)
        return data

    async def set_cpu_weight(self, weight: float) -> None:
        if self._has_shares:
            shares = max(2, round(weight * _SHARES))  # the engine takes no less
            update = self._engine.api.update_container
            await self._engine.run(lambda: update(self._name, cpu_shares=shares))

    async def place_input(self, name: str, source: Path) -> None:
        await self._engine.run(self._place, name, source)

    def _place(self, name: str, source: Path) -> None:
        api, placer = self._engine.api, f"{self._name}-inputs"
        if not self._placers:
            image, bind = self.enforced.image_reference, f"{self._name}:/inputs:rw"
            self._engine.create_writer(placer, image, bind)
            self._placers.append(placer)
        api.put_archive(placer, "/inputs", _archive(name, source))

    async def loss(self) -> Loss:
        def state() -> dict[str, Any]:
            with contextlib.suppress(OSError):  # a timeout: the exit reason comes with the exit
                self._engine.api.wait(self._name, timeout=1)
            found: dict[str, Any] = self._engine.api.inspect_container(self._name)["State"]
            return found

        try:
            ended = await self._engine.run(state)
        except Unavailable as error:
            gone = isinstance(error.__cause__, NotFound)
            return Loss("crashed" if gone else "unavailable", error.message)
        if ended["OOMKilled"]:
            return Loss("out_of_memory", "the container was killed for its memory")
        return Loss("crashed", f"the container ended with code {ended['ExitCode']}")

    async def remove(self) -> None:
        self.writer.transport.abort()
        await self._engine.run(self._engine.remove, [self._name, *self._placers], [self._name])


def _archive(name: str, source: Path) -> Iterator[bytes]:
    # Engines differ in the mode that they give to a folder which the archive only implies.
    for path in reversed(PurePosixPath(name).parents[:-1]):
        folder = tarfile.TarInfo(str(path))
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        yield folder.tobuf(encoding="utf-8")
    member = tarfile.TarInfo(name)
    member.size, member.mode = source.stat().st_size, 0o644
    yield member.tobuf(encoding="utf-8")
    with source.open("rb") as file:
        while piece := file.read(1 << 18):
            yield piece
    yield bytes(-member.size % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)
