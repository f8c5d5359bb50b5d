"""What the gateway tells a supervisor to enforce."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SandboxLimits:
    allow_processes: bool
    cpu_seconds: float
    tasks: int
    inodes: int
    # Set where no cgroup kills the kernel alone: the supervisor then does, above this figure.
    watched_memory_bytes: int | None
    artifacts: int
    # A flood on stdout or stderr is relayed up to the head, and then only its tail.
    stream_head_bytes: int
    stream_tail_bytes: int
    message_bytes: int
    displays: int
    call_bytes: int
    has_tools: bool
