"""Statistics, memory and tables."""

import contextlib
import math
import re
import statistics
import time
from pathlib import Path

import psutil

from kernelgateway.pool.preloading.preloader import QUIET_SECONDS

MIB = 1 << 20
median = statistics.median


def p99(values):
    """By nearest rank, so the largest of fewer than 100."""
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def milliseconds(seconds):
    return f"{median(seconds) * 1000:.1f} ms (p99 {p99(seconds) * 1000:.1f})"


def timed(work, *arguments, **keywords):
    begun = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - begun, result


def settle():
    """Wait until background work, such as the refill of a pool, is over. Gives whether it is."""
    for _ in range(60):
        # Longer than the pause that a full pool makes before it preloads.
        # The bound leaves room for idle gVisor sandboxes, each of which takes some 4% of a core.
        if psutil.cpu_percent(QUIET_SECONDS + 0.3) < 15:
            return True
    print("The machine is busy, so the next figure is not to be trusted.")
    return False


def pss(server):
    total = 0
    for process in server.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MIB


@contextlib.contextmanager
def rise(pid):
    """Afterwards the list holds how many MiB the process's peak was above its size before."""

    def read(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before, found = read("VmRSS"), []
    yield found
    found.append((read("VmHWM") - before) / 1024)


def table(*head):
    print()
    row(*head)
    row(*["---"] * len(head))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
