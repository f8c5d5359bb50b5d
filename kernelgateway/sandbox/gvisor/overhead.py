"""What gVisor itself takes from a sandbox's cgroup, on this backend and under Docker.

At a cgroup's limit the whole sandbox dies. So the supervisor enforces the profile, and the cgroup
gets a higher limit as a backstop.
"""

from kernelgateway.settings import Limits

MEMORY_BYTES = 256 << 20


def tasks(limits: Limits) -> int:
    """Each task inside needs several threads on the host."""
    return 256 + 8 * limits.tasks
