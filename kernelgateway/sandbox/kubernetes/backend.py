"""Starts a pod for each sandbox, and joins its supervisor through the sidecar."""

import asyncio
import contextlib
import logging
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.sandbox.backend import READ_BYTES, Backend, Loss, Sandbox
from kernelgateway.sandbox.kubernetes import manifest, network, status
from kernelgateway.sandbox.kubernetes.api import Api, Json, Refused
from kernelgateway.sandbox.kubernetes.command import Command
from kernelgateway.sandbox.kubernetes.pods import Pods
from kernelgateway.sandbox.shared_files import SharedCopies
from kernelgateway.settings import Profile
from kernelgateway.settings.kubernetes import Kubernetes
from kernelgateway_runtime.limits import PLOTTING

log = logging.getLogger(__name__)

# The kubelet takes a second or two to report what became of a pod.
_VERDICT_SECONDS = 10
_STALLED_SECONDS = 60
_PIECE_BYTES = 1 << 18


class KubernetesBackend(Backend):
    name = "kubernetes"
    preloading = "container"
    _pods: Pods

    def __init__(self, settings: Kubernetes, owner: str, folder: Path) -> None:
        self._shared = SharedCopies(folder)
        self._settings = settings
        self._owner = owner
        self._api: Api | None = None

    async def open(self) -> None:
        self._api = await Api.connect(self._settings.namespace)
        self._pods = Pods(self._api, self._owner)
        await self._pods.sweep()

    async def prepare(self, profile: Profile) -> None:
        if profile.image is None:
            message = "The kubernetes backend builds no image. Set `image` in every profile."
            raise Invalid("bad_settings", message)
        await asyncio.to_thread(self._shared.take, profile)

    async def start(self, profile: Profile) -> Sandbox:
        assert self._api
        settings, id = self._settings, secrets.token_hex(8)
        # The task limit counts by user, across the node. `min_uid` is the sidecars' user.
        uid = settings.max_uid - secrets.randbelow(settings.max_uid - settings.min_uid)
        wanted = manifest.pod(_name(id), self._owner, uid, profile, settings)
        try:
            pod = await self._pods.run(wanted, settings.start_seconds)
            enforced = manifest.enforced(pod, profile, await _observe_policies(self._api, pod))
            join = await Command.start(self._api, _name(id), "join")
        except BaseException:
            await self._pods.delete(_name(id))
            raise
        ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
        carrying = asyncio.create_task(_carry(join, *theirs))
        sandbox = _PodSandbox(id, enforced, *ours, self._api, self._pods, join, carrying)
        # A pod requests all of its memory, so it has no room for a profile's list.
        sandbox.to_preload = [PLOTTING]
        sandbox.warm_seconds = settings.deadline_seconds / 2
        if shared := self._shared.of(profile):  # after the join, which a pod waits for only briefly
            async with contextlib.AsyncExitStack() as undo:
                undo.push_async_callback(sandbox.remove)
                for name in shared.hashes:
                    await _place(self._api, id, f"/shared/{name}", shared.folder / name)
                enforced.shared = shared.hashes
                undo.pop_all()
        return sandbox

    def stop_starting(self) -> None:
        self._pods.stopping = True

    async def close(self) -> None:
        await asyncio.to_thread(self._shared.delete)
        if self._api:
            try:
                await self._pods.sweep()
            except Unavailable as error:
                log.warning("Pods may be left until the next start: %s", error)
            await self._api.close()


def _name(sandbox: str) -> str:
    return f"kernelgateway-{sandbox}"


async def _observe_policies(api: Api, pod: Json) -> dict[str, str]:
    try:
        policies = await api.request("GET", "networkpolicies")
    except Refused as error:
        if error.http_status != 403:
            raise
        return network.UNREADABLE
    return network.describe(policies["items"], pod["metadata"]["labels"])


async def _carry(join: Command, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Makes a plain socket of the stream, with back pressure both ways, until it is cancelled."""

    async def down() -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(READ_BYTES):
                await join.write(data)

    sending = asyncio.create_task(down())
    try:
        with contextlib.suppress(OSError):
            while (data := await join.read()) and not writer.is_closing():
                writer.write(data)
                await writer.drain()
    finally:
        sending.cancel()
        writer.close()
        await join.close()


@dataclass(eq=False)
class _PodSandbox(Sandbox):
    _api: Api
    _pods: Pods
    _join: Command
    _carrying: asyncio.Task[None]

    async def place_input(self, name: str, source: Path) -> None:
        await _place(self._api, self.id, f"/inputs/{name}", source)

    async def loss(self) -> Loss:
        await self._disconnect()
        failure = self._join.failure
        with contextlib.suppress(Unavailable):
            async for pod in self._pods.follow(_name(self.id), _VERDICT_SECONDS):
                if pod is None:
                    return Loss("unavailable", "the pod was deleted")
                if loss := status.disruption(pod) or status.ending(pod, failure):
                    return loss
                if self._join.cut:
                    break
        return Loss("unavailable", failure or "the link closed, and the cluster did not say why")

    async def remove(self) -> None:
        await self._disconnect()
        await self._pods.delete(_name(self.id))

    async def _disconnect(self) -> None:
        """Both containers end with the link, whether or not the API answers."""
        self.writer.transport.abort()
        self._carrying.cancel()
        await asyncio.wait([self._carrying])


async def _place(api: Api, sandbox: str, path: str, source: Path) -> None:
    place = await Command.start(api, _name(sandbox), "place")
    try:
        async with asyncio.timeout(_STALLED_SECONDS) as stall, asyncio.TaskGroup() as group:
            sending = group.create_task(_send_file(place, path, source, stall))
            await place.read()
            sending.cancel()
        failure = place.failure
    except TimeoutError:
        failure = f"nothing moved for {_STALLED_SECONDS} s"
    except ExceptionGroup as errors:
        failure = str(errors.exceptions[0])
    finally:
        await place.close()
    if failure:
        raise Unavailable("sandbox_failed", f"A file could not be placed: {failure}.")


async def _send_file(place: Command, path: str, source: Path, stall: asyncio.Timeout) -> None:
    with await asyncio.to_thread(source.open, "rb") as file:
        size = (await asyncio.to_thread(source.stat)).st_size
        await place.write(f"{size} {path}\n".encode())
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            await place.write(piece)
            stall.reschedule(asyncio.get_running_loop().time() + _STALLED_SECONDS)
