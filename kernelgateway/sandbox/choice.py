"""Picks the backend that the settings ask for. Only that one is imported."""

import asyncio
import os
import sys
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.files import data_folder
from kernelgateway.sandbox.backend import Backend
from kernelgateway.sandbox.image import Progress
from kernelgateway.settings import Settings


def _engine_may_answer() -> bool:
    """On Linux. False only when that is certain without docker-py, which is slow to import."""
    if not (host := os.environ.get("DOCKER_HOST")):
        folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
        if os.environ.get("DOCKER_CONTEXT") or os.path.exists(Path(folder, "contexts")):
            return True
        host = "unix:///var/run/docker.sock"
    return not host.startswith("unix:///") or os.path.exists(host.removeprefix("unix://"))


def backend_name(settings: Settings) -> str:
    """What the setting comes to on this host. Blocks, if it is `auto`."""
    if settings.backend != "auto":
        return settings.backend
    if sys.platform == "linux" and _engine_may_answer():
        from kernelgateway.sandbox.docker import has_usable_engine

        return "docker" if has_usable_engine() else "local"
    return "local" if sys.platform == "linux" else "docker"


async def choose_backend(settings: Settings, owner: str, progress: Progress | None) -> Backend:
    """`owner` marks all that the backend makes as this data folder's."""
    folder = settings.data_dir / data_folder.SANDBOXES
    name = await asyncio.to_thread(backend_name, settings)
    if name == "kubernetes":
        try:
            from kernelgateway.sandbox.kubernetes.backend import KubernetesBackend
        except ModuleNotFoundError as error:
            message = f"The kubernetes backend needs the `kubernetes` extra: {error}"
            raise Unavailable("backend_unavailable", message) from None
        return KubernetesBackend(settings.kubernetes, owner, folder)

    if name == "docker":
        from kernelgateway.sandbox.docker import DockerBackend, connect

        return DockerBackend(await asyncio.to_thread(connect), owner, folder, progress)

    if sys.platform != "linux":
        message = f"The {name} backend needs Linux. Start a Docker engine and use that backend."
        raise Unavailable("backend_unavailable", message)
    if name == "gvisor":
        from kernelgateway.sandbox.gvisor.backend import GvisorBackend

        return GvisorBackend(settings.runsc, folder, progress)

    from kernelgateway.sandbox.local import LocalBackend

    data_folder.check_private(settings.data_dir)
    return LocalBackend(folder, progress, require_cgroup=settings.require_cgroup)
