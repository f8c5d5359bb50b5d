"""What the gateway tells a supervisor to enforce."""

from dataclasses import dataclass

# The second stage of preloading, which comes before any profile's list.
PLOTTING = "matplotlib.pyplot"
# The most that the later stages may take in a container, whose cgroup has this much room for them.
HIDDEN_BYTES = 192 << 20


@dataclass(frozen=True)
class SandboxLimits:
    allow_processes: bool
    cpu_seconds: float
    tasks: int
    inodes: int
    memory_bytes: int
    # How far the paused copy may take the sandbox beyond `memory_bytes`. With 0 there is no copy.
    rollback_bytes: int
    # Where no cgroup kills the kernel alone, all that is resident counts as the cell's memory.
    watchdog_only: bool
    # The preloaded libraries belong to a template, and not to this sandbox's cgroup.
    from_template: bool
    artifacts: int
    # A flood on stdout or stderr is relayed up to the head, and then only its tail.
    stream_head_bytes: int
    stream_tail_bytes: int
    message_bytes: int
    displays: int
    call_bytes: int
    has_tools: bool
    has_sources: bool
    # The most text that a cell can print, or give as its value, without a cut.
    shown_bytes: int
