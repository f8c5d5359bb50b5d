"""Compares what a new sandbox observed about itself with its profile. No I/O."""

from pathlib import PurePosixPath

from kernelgateway.events import SandboxStarted
from kernelgateway.settings import Profile
from kernelgateway_runtime.shells import has_shell

# The runtime's own mounts. They hold devices and the kernel's views, not the host's files.
_SYSTEM = ("/dev", "/proc", "/sys")
# Under gVisor, a pod's tmpfs is the node's: it shows as 9p, with the size that the node gave it.
_TMPFS = ("tmpfs", "9p")
_PAGE_BYTES = 1 << 16


def mismatches(started: SandboxStarted, profile: Profile) -> list[str]:
    seen, enforced, limits = started.observed, started.enforced, profile.limits
    mounts = {mount.path: mount for mount in seen.mounts}
    sizes = {"/outputs": limits.outputs_bytes, "/tmp": limits.tmp_bytes}
    # A pod has an interface and routes, so only its system-call filter keeps it off the network.
    may_have_routes = enforced.backend == "kubernetes"
    faults = {
        "it runs as root": 0 in (seen.uid, seen.gid),
        "it has capabilities": seen.capabilities != 0,
        "it can gain privileges": not seen.no_new_privileges,
        "it has no system-call filter": not seen.seccomp,
        "it can open network sockets": not seen.sockets_denied,
        "it has a network route": bool(seen.routes) and not may_have_routes,
        "it can run programs": not seen.processes_denied and not profile.allow_processes,
        "its image has a shell, and the profile allows processes but no shell": (
            has_shell(started.image.programs)
            and profile.allow_processes
            and not profile.allow_shell
        ),
        "its memory limit is not the profile's": enforced.memory_bytes != limits.memory_bytes,
        "its task limit is not the profile's": enforced.tasks != limits.tasks,
    }
    for path in ("/", "/inputs", *(["/shared"] if profile.shared else [])):
        faults[f"{path} is not a read-only mount"] = not (path in mounts and mounts[path].read_only)
    for path, size in sizes.items():
        mount = mounts.get(path)
        faults[f"{path} is not a tmpfs of at most {size:d} bytes"] = not (
            mount and mount.type in _TMPFS and mount.size and mount.size < size + _PAGE_BYTES
        )
    for path, mount in mounts.items():
        expected = path in sizes or any(PurePosixPath(path).is_relative_to(s) for s in _SYSTEM)
        faults[f"{path} is writable"] = not (expected or mount.read_only)
    return [fault for fault, holds in faults.items() if holds]
