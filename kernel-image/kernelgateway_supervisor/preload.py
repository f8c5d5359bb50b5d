"""All the work that can be done once, before any fork."""

import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelgateway_supervisor.syscalls import Filters, compile_filters

if TYPE_CHECKING:
    from kernelgateway_ipython.kernel import SandboxKernel


@dataclass(frozen=True)
class Preloaded:
    kernel: "SandboxKernel"
    filters: Filters
    image: dict[str, Any]


def preload() -> Preloaded:
    # A collection now would only leave holes that forks then fill, copying the pages.
    gc.disable()
    descriptors = len(os.listdir("/proc/self/fd"))
    from kernelgateway_ipython.kernel import make_kernel

    image = json.loads(Path("/etc/kernelgateway/image.json").read_text())
    preloaded = Preloaded(make_kernel(), compile_filters(), image)
    if len(os.listdir("/proc/self/task")) > 1:
        raise RuntimeError("a preloaded library started a thread, so forking is not safe")
    if len(os.listdir("/proc/self/fd")) > descriptors:
        raise RuntimeError("a preloaded library keeps a file open, so forking is not safe")
    gc.freeze()
    gc.enable()
    return preloaded
