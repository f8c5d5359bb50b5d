"""The same measures of the peer and of each backend."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks import analyses
from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import median, milliseconds, pss, row, settle, table, timed
from tests.benchmarks.peer import Peer
from tests.served import Served

PANDAS = "import pandas as pd; print(pd.DataFrame({'a': [1, 2, 3]}).a.sum())"


def new_conversation(server):
    """Seconds to its first result. It is deleted afterwards."""
    begun = time.perf_counter()
    with Kernel(server) as kernel:
        kernel.run(PANDAS, "6\n")
        return time.perf_counter() - begun


def arrivals(server):
    with ThreadPoolExecutor(30) as users:
        arrived = []
        for _ in range(30):
            arrived.append(users.submit(new_conversation, server))
            time.sleep(1)
    return [arrival.result() for arrival in arrived]


def warm(server, cells=200, gap=0.0):
    """The paused copy is made after a reply, so only a cell that follows at once waits for it."""
    with Kernel(server) as kernel:
        kernel.run("pass")
        settle()
        seconds = []
        for _ in range(cells + 20):
            time.sleep(gap)
            seconds.append(kernel.run("print(1)", "1\n"))
        return seconds[20:]


def paced(server):
    return warm(server, cells=40, gap=0.1)


def burst(server):
    with ThreadPoolExecutor(2) as users:
        return [timed(lambda: list(users.map(new_conversation, [server] * 30)))[0]]


def idle_memory(server, conversations=20):
    before = pss(server)
    with contextlib.ExitStack() as stack:
        for _ in range(conversations):
            kernel = stack.enter_context(Kernel(server))
            kernel.run("import pandas, matplotlib.pyplot", "")
        settle()
        return [(pss(server) - before) / conversations]


# The servers take turns in each round, so that a change in the machine's speed touches them all.
MEASURES = {
    **{
        name: (partial(analyses.run, analysis), 3, lambda seconds: f"{median(seconds):.2f} s")
        for name, analysis in analyses.ANALYSES.items()
    },
    "new conversation to a first pandas result": (arrivals, 1, milliseconds),
    "warm `print(1)`, 100 ms after the last reply": (paced, 5, milliseconds),
    "warm `print(1)`, back to back": (warm, 10, milliseconds),
    "30 new conversations, two at a time": (burst, 1, lambda seconds: f"{seconds[0]:.2f} s"),
    "memory for each idle conversation": (idle_memory, 1, lambda sizes: f"{sizes[0]:.1f} MiB"),
}


def main(backends, new_folder):
    table("measure", "peer", *backends)
    with contextlib.ExitStack() as stack:
        servers = [Peer(new_folder()), *(Served(name, new_folder()) for name in backends)]
        for server in servers:
            new_conversation(stack.enter_context(server))
        for name, (measure, rounds, show) in MEASURES.items():
            figures = {server: [] for server in servers}
            for server in servers * rounds:
                settle()
                figures[server] += measure(server)
            peer, *ours = figures.values()
            row(name, show(peer), *(f"{show(f)}, {median(peer) / median(f):.2f}×" for f in ours))
