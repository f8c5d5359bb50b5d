"""Picks the backend that the settings ask for. Only that one is imported."""

import asyncio
import sys

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.backend import Backend
from kernelgateway.sandbox.image import Progress
from kernelgateway.settings import Settings


async def choose_backend(settings: Settings, owner: str, progress: Progress | None) -> Backend:
    """`owner` marks all that the backend makes as this data folder's."""
    if settings.backend == "kubernetes":
        try:
            from kernelgateway.sandbox.kubernetes.backend import KubernetesBackend
        except ModuleNotFoundError as error:
            message = f"The kubernetes backend needs the `kubernetes` extra: {error}"
            raise Unavailable("backend_unavailable", message) from None
        return KubernetesBackend(settings.kubernetes, owner)

    if settings.backend in ("auto", "docker"):
        from kernelgateway.sandbox.docker import DockerBackend, connect, usable_engine

        has_a_choice = settings.backend == "auto" and sys.platform == "linux"
        if client := await asyncio.to_thread(usable_engine if has_a_choice else connect):
            return DockerBackend(client, owner, progress)

    if sys.platform != "linux":
        name = settings.backend
        message = f"The {name} backend needs Linux. Start a Docker engine and use that backend."
        raise Unavailable("backend_unavailable", message)
    folder = settings.data_dir / "sandboxes"
    if settings.backend == "gvisor":
        from kernelgateway.sandbox.gvisor.backend import GvisorBackend

        return GvisorBackend(settings.runsc, folder, progress)

    from kernelgateway.sandbox.local import LocalBackend

    return LocalBackend(folder, progress, require_cgroup=settings.require_cgroup)
