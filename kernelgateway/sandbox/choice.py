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


def engine_may_answer() -> bool:
    """On Linux. False only when that is certain without docker-py, which is slow to import."""
    if not (host := os.environ.get("DOCKER_HOST")):
        folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
        if os.environ.get("DOCKER_CONTEXT") or os.path.exists(Path(folder, "contexts")):
            return True
        host = "unix:///var/run/docker.sock"
    return not host.startswith("unix:///") or os.path.exists(host.removeprefix("unix://"))


async def choose_backend(settings: Settings, owner: str, progress: Progress | None) -> Backend:
    """`owner` marks all that the backend makes as this data folder's."""
    folder = settings.data_dir / data_folder.SANDBOXES
    if settings.backend == "kubernetes":
        try:
            from kernelgateway.sandbox.kubernetes.backend import KubernetesBackend
        except ModuleNotFoundError as error:
            message = f"The kubernetes backend needs the `kubernetes` extra: {error}"
            raise Unavailable("backend_unavailable", message) from None
        return KubernetesBackend(settings.kubernetes, owner, folder)

    has_a_choice = settings.backend == "auto" and sys.platform == "linux"
    if engine_may_answer() if has_a_choice else settings.backend in ("auto", "docker"):
        from kernelgateway.sandbox.docker import DockerBackend, connect, usable_engine

        if client := await asyncio.to_thread(usable_engine if has_a_choice else connect):
            return DockerBackend(client, owner, folder, progress)

    if sys.platform != "linux":
        name = settings.backend
        message = f"The {name} backend needs Linux. Start a Docker engine and use that backend."
        raise Unavailable("backend_unavailable", message)
    if settings.backend == "gvisor":
        from kernelgateway.sandbox.gvisor.backend import GvisorBackend

        return GvisorBackend(settings.runsc, folder, progress)

    from kernelgateway.sandbox.local import LocalBackend

    data_folder.check_private(settings.data_dir)
    return LocalBackend(folder, progress, require_cgroup=settings.require_cgroup)
