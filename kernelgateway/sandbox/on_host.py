"""What `local` and `gvisor` sandboxes share: an image, inputs and a cgroup on this host."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.sandbox.backend import Loss, Sandbox
from kernelgateway.sandbox.cgroups import Cgroup
from kernelgateway.sandbox.folders import ImageFolder, copy_input


@dataclass(eq=False)
class HostSandbox(Sandbox):
    _image: ImageFolder
    _inputs: Path
    _cgroup: Cgroup | None

    async def read(self) -> bytes:
        """Without its image a cell's imports fail, and the cell must not get the blame."""
        data = await super().read()
        return b"" if self._image.deleted else data

    async def place_input(self, name: str, source: Path) -> None:
        await asyncio.to_thread(copy_input, source, self._inputs, name)

    async def set_cpu_weight(self, weight: float) -> None:
        if self._cgroup:
            await asyncio.to_thread(self._cgroup.set_cpu_weight, weight)

    async def loss(self) -> Loss:
        if self._image.deleted:
            return Loss("unavailable", "the sandbox's image was deleted from the host")
        if self._cgroup and await asyncio.to_thread(self._cgroup.memory_kills) > 0:
            return Loss("out_of_memory", "the sandbox was killed for its memory")
        return Loss("crashed", "the sandbox's first process ended")
