"""Kernels. Whatever its name, each is a recorded fork on the gateway, and never a process here."""

import contextlib
from typing import Any

from jupyter_server.gateway.managers import (
    GatewayKernelManager,
    GatewayKernelSpecManager,
    GatewayMappingKernelManager,
    GatewaySessionManager,
)
from tornado.web import HTTPError

from kernelgateway_review import refusals
from kernelgateway_review.copies import read_only
from kernelgateway_review.pages import KERNELSPEC
from kernelgateway_review.places import Place
from kernelgateway_review.records import Records


class Fork(GatewayKernelManager):
    def resolve_path(self, path: str) -> None:
        """JupyterLab asks for the files in a traceback. None of a sandbox's is on this machine."""


class Forks(GatewayMappingKernelManager):
    records: Records

    async def start_kernel(self, *, path: str | None = None, **_: Any) -> str:  # type: ignore[override]
        with refusals.shown():
            place = Place.of(path or "")
            if not (place.is_own and place.conversation):
                raise read_only()
            fork = await self.records.fork(place.conversation)
        # Given an id, Jupyter attaches to that kernel and starts none.
        return str(await super().start_kernel(kernel_id=fork))  # type: ignore[no-untyped-call]

    async def list_kernels(self, **_: Any) -> Any:
        """If this failed, JupyterLab would say that its own server has stopped."""
        if self._kernels:
            with contextlib.suppress(HTTPError, OSError):
                return await super().list_kernels()  # type: ignore[no-untyped-call]
        return [await self.kernel_model(id) for id in list(self._kernels)]  # type: ignore[no-untyped-call]


class Sessions(GatewaySessionManager):
    async def start_kernel_for_session(  # type: ignore[override]
        self, session_id: str, path: str, name: str | None, *_: Any, **__: Any
    ) -> str:
        """JupyterLab starts a session under a random path, in the folder of the notebook `name`."""
        notebook = f"{path.rpartition('/')[0]}/{name}" if name else path
        return str(await self.kernel_manager.start_kernel(path=notebook))


class OneKernelspec(GatewayKernelSpecManager):
    """A fork has its parent's profile, so there is nothing to choose."""

    async def list_kernel_specs(self) -> dict[str, Any]:
        name = KERNELSPEC["name"]
        spec = {"name": name, "spec": {**KERNELSPEC, "argv": [], "metadata": {}}, "resources": {}}
        return {"default": name, "kernelspecs": {name: spec}}
