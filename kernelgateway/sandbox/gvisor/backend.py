"""Keeps a snapshot for each kind of profile, and restores sandboxes from it."""

import asyncio
import contextlib
import logging
import secrets
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.events import Enforced
from kernelgateway.sandbox import cgroups
from kernelgateway.sandbox.backend import Backend, Sandbox
from kernelgateway.sandbox.folders import ImageFolder
from kernelgateway.sandbox.gvisor import overhead
from kernelgateway.sandbox.gvisor.loop_pipe import LoopPipe
from kernelgateway.sandbox.gvisor.rest import rest_while_idle
from kernelgateway.sandbox.gvisor.runsc import (
    Container,
    Runsc,
    check_rights,
    delete_folder,
    refusal,
    specification,
)
from kernelgateway.sandbox.gvisor.snapshot import Snapshot
from kernelgateway.sandbox.host_memory import HostMemory
from kernelgateway.sandbox.image import Progress, Recipe
from kernelgateway.sandbox.obstacles import HOW_TO_GET_A_CGROUP
from kernelgateway.sandbox.on_host import HostSandbox
from kernelgateway.sandbox.rebuilds import Rebuilds
from kernelgateway.sandbox.shared_files import SharedCopies
from kernelgateway.settings import Profile
from kernelgateway_runtime.link import SNAPSHOT_SIGNAL

log = logging.getLogger(__name__)

_RESTORE_SECONDS = 120
# A new snapshot mends a damaged one. It does not mend a host that is short of something.
_RETAKE_SECONDS = 600


class _NotRestored(Unavailable):
    """runsc ended before the sandbox ran."""


class GvisorBackend(Backend):
    name = "gvisor"
    preloading = "snapshot"
    _parents: cgroups.Parents

    def __init__(self, program: str, folder: Path, progress: Progress | None) -> None:
        self._program = program
        self._folder = folder.absolute()
        self._progress = progress
        self._snapshots: dict[str, Snapshot] = {}
        self._taking: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._next_retake: dict[str, float] = defaultdict(float)
        self._rebuilds = Rebuilds()
        self._shared = SharedCopies(self._folder)
        self._scope = contextlib.ExitStack()

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    def _open(self) -> None:
        """What this host cannot do is refused here, before minutes are spent on the image."""
        Runsc.find(self._program)
        check_rights()
        if not (parents := cgroups.find_parents() or self._parents_in_new_scope()):
            self._scope.close()
            raise refusal(f"no cgroup can be made here. {HOW_TO_GET_A_CGROUP}")
        self._parents = parents
        self.host_memory = HostMemory(cgroups.own_memory_cgroup())
        cgroups.sweep(parents)
        for left in self._folder.glob("*"):
            delete_folder(left)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(0o700)

    def _parents_in_new_scope(self) -> cgroups.Parents | None:
        """For a gateway started from a login. `cat` keeps the scope alive until we exit."""
        if cgroups.login_scope() is None:
            return None
        keeper = subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, start_new_session=True)
        return cgroups.parents_in_new_scope(self._scope.enter_context(keeper).pid)

    async def prepare(self, profile: Profile) -> None:
        if profile.runtime not in (None, "runsc"):
            message = f"runtime = {profile.runtime!r} needs the docker or kubernetes backend."
            raise Unavailable("backend_unavailable", message)
        await asyncio.to_thread(self._shared.take, profile)
        await self._snapshot(profile)

    async def _snapshot(self, profile: Profile, damaged: Snapshot | None = None) -> Snapshot:
        key = _snapshot_key(profile)
        async with self._taking[key]:
            snapshot = self._snapshots.get(key)
            if snapshot and snapshot is damaged and time.monotonic() >= self._next_retake[key]:
                self._next_retake[key] = time.monotonic() + _RETAKE_SECONDS
                await asyncio.to_thread(snapshot.discard)
            if snapshot is None or not snapshot.usable:
                snapshot = self._snapshots[key] = await asyncio.to_thread(self._ensure, profile)
            return snapshot

    def _ensure(self, profile: Profile) -> Snapshot:
        runsc = Runsc.find(self._program)
        source = ImageFolder.ensure(profile, self._progress)
        # Relative to a sandbox's own folder, so that a snapshot suits any data folder.
        sources = {"/inputs": "inputs"}
        if shared := self._shared.of(profile):
            sources["/shared"] = f"../{shared.folder.relative_to(self._folder)}"
        arguments = ["snapshot", *profile.preload]
        configuration = specification(source.path, profile.limits, sources, arguments)
        snapshot = Snapshot(runsc, source, configuration)
        snapshot.ensure(
            lambda: self._container(runsc, secrets.token_hex(8)), self._progress or log.info
        )
        return snapshot

    def _container(self, runsc: Runsc, id: str) -> Container:
        return Container(runsc, self._folder / id, cgroups.Cgroup(self._parents, id, timed=True))

    async def start(self, profile: Profile) -> Sandbox:
        key = _snapshot_key(profile)
        if self._snapshots[key].source.deleted:
            raise self._rebuilds.start(key, lambda: self._snapshot(profile))
        snapshot = await self._snapshot(profile)
        try:
            return await self._restore(snapshot, profile)
        except _NotRestored as error:
            if (another := await self._snapshot(profile, damaged=snapshot)) is snapshot:
                raise
            log.warning("gVisor's snapshot was taken again. %s", error)
            return await self._restore(another, profile)

    async def _restore(self, snapshot: Snapshot, profile: Profile) -> Sandbox:
        limits, id = profile.limits, secrets.token_hex(8)
        # Up to half of the snapshot's pages are the supervisor's, which a fork of it may copy.
        memory = limits.memory_bytes + overhead.MEMORY_BYTES + snapshot.size * 3 // 2
        enforced = Enforced(
            backend=self.name,
            runtime="runsc",
            image_reference=profile.image or "built on this host",
            limits_by="cgroup and watchdog",
            memory_bytes=limits.memory_bytes,
            tasks=limits.tasks,
            shared=self._shared.hashes(profile),
            details={
                "runsc": snapshot.runsc.version,
                "snapshot": snapshot.name,
                "network": "none",
                "cgroup_memory_bytes": str(memory),
            },
        )
        container = self._container(snapshot.runsc, id)
        command = ["restore", "--image-path", str(snapshot.folder)]
        tasks = limits.tasks + overhead.tasks(limits)
        starting = asyncio.create_task(
            asyncio.to_thread(container.start, command, snapshot.configuration, memory, tasks)
        )
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(asyncio.to_thread, container.remove)
            undo.push_async_callback(asyncio.wait, [starting])  # no cancellation stops its thread
            try:
                await asyncio.shield(starting)
                reader, writer = await _wake(container, undo)
                await asyncio.to_thread(container.prepare_to_rest)
            except OSError as error:
                cause = str(error) or f"runsc did not restore it in {_RESTORE_SECONDS} s"
                raise Unavailable("backend_unavailable", _did_not_start(cause)) from error
            image, inputs, cgroup = snapshot.source, container.inputs, container.cgroup
            return _GvisorSandbox(
                id, enforced, reader, writer, image, inputs, cgroup, container, undo.pop_all()
            )

    async def close(self) -> None:
        self._rebuilds.cancel()
        await asyncio.to_thread(self._scope.close)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)


def _snapshot_key(profile: Profile) -> str:
    """Profiles that agree on these share a snapshot."""
    image = profile.image or Recipe.of(profile)
    sizes = profile.limits.outputs_bytes, profile.limits.tmp_bytes
    return str((image, profile.preload, profile.shared, sizes))


async def _wake(
    container: Container, undo: contextlib.AsyncExitStack
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Gives the link, once the supervisor has woken from the snapshot."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    assert container.process.stdout
    reading, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), LoopPipe(container.process.stdout)
    )
    undo.callback(reading.close)
    writing, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), LoopPipe(container.stdin)
    )
    undo.callback(lambda: None if writing.is_closing() else writing.abort())
    if not writing.is_closing():
        writing.write(SNAPSHOT_SIGNAL)
    async with asyncio.timeout(_RESTORE_SECONDS):
        answer = await reader.read(len(SNAPSHOT_SIGNAL))
    if answer != SNAPSHOT_SIGNAL:
        cause = await asyncio.to_thread(container.ending)
        raise _NotRestored("backend_unavailable", _did_not_start(cause))
    return reader, asyncio.StreamWriter(writing, protocol, None, loop)


def _did_not_start(cause: str) -> str:
    return f"A gVisor sandbox did not start: {cause.rstrip('.')}."


@dataclass(eq=False)
class _GvisorSandbox(HostSandbox):
    _container: Container
    _undo: contextlib.AsyncExitStack
    _resting: asyncio.Task[None] | None = None

    def cpu_seconds(self) -> float | None:
        return self._container.cgroup.cpu_seconds()

    def rest_when_idle(self, is_busy: Callable[[], bool]) -> None:
        if self._resting:
            self._resting.cancel()
        self._resting = asyncio.create_task(rest_while_idle(self._container, is_busy))

    def kill(self) -> None:
        self._container.cgroup.kill()

    async def remove(self) -> None:
        if self._resting:
            self._resting.cancel()
        await self._undo.aclose()
