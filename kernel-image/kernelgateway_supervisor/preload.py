"""All the work that can be done once, before any fork.

It comes in stages. The first is the kernel and pandas, and is all that a sandbox needs. Later ones
add matplotlib and then the profile's list, which a cell does not see until it imports them.
"""

import contextlib
import gc
import importlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelgateway_runtime import processes
from kernelgateway_supervisor.compact import compact
from kernelgateway_supervisor.holes import fill_holes
from kernelgateway_supervisor.syscalls import Filters, compile_filters

if TYPE_CHECKING:
    from kernelgateway_ipython.kernel.kernel import SandboxKernel


@dataclass
class Preloaded:
    kernel: "SandboxKernel"
    filters: Filters
    image: dict[str, Any]
    # The memory that the later stages took.
    hidden_bytes: int = 0

    def add(self, libraries: Sequence[str]) -> None:
        """A later stage, for the kernels that are forked from now on. After an error, exit."""
        from kernelgateway_ipython.libraries import machine
        from kernelgateway_ipython.preloading import stages

        before = processes.anonymous(os.getpid())
        with _one_stage():
            stages.load(self.kernel.shell, libraries)
        fill_holes()
        compact()
        self.hidden_bytes += max(0, processes.anonymous(os.getpid()) - before)
        machine.hidden_bytes = self.hidden_bytes


def preload() -> Preloaded:
    """The first stage."""
    with _one_stage():
        from kernelgateway_ipython.kernel.kernel import make_kernel

        # Also where no later stage follows, so that `sys.modules` is the same either way.
        importlib.import_module("kernelgateway_ipython.preloading.stages")
        image = json.loads(Path("/etc/kernelgateway/image.json").read_text())
        return Preloaded(make_kernel(), compile_filters(), image)


@contextlib.contextmanager
def _one_stage() -> Iterator[None]:
    # A collection now would only leave holes that forks then fill, copying the pages.
    gc.disable()
    descriptors = len(os.listdir("/proc/self/fd"))
    yield
    if len(os.listdir("/proc/self/task")) > 1:
        raise RuntimeError("a preloaded library started a thread, so forking is not safe")
    if len(os.listdir("/proc/self/fd")) > descriptors:
        raise RuntimeError("a preloaded library keeps a file open, so forking is not safe")
    gc.freeze()
    gc.enable()
