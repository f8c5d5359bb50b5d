"""The same measures of the peer and of each backend."""

import compileall
import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import kernelgateway
from tests.benchmarks import analyses
from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import median, milliseconds, pss, row, settle, table, timed
from tests.benchmarks.peer import Peer
from tests.served import Served

PANDAS = "import pandas as pd; print(pd.DataFrame({'a': [1, 2, 3]}).a.sum())"
EMBEDDED = f"""
import sys, kernelgateway
with kernelgateway.connect(backend=sys.argv[1], data_dir=sys.argv[2]) as conversation:
    print(conversation.run({PANDAS!r}).stdout, end="", flush=True)
"""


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


def embedded_start(backend, folder):
    """Seconds from the start of a new Python to its first result."""
    # As `pip install` does. In a checkout, Python may be set to keep no bytecode.
    compileall.compile_dir(Path(kernelgateway.__file__).parent, quiet=1)
    command = [sys.executable, "-c", EMBEDDED, backend, folder]
    begun = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        assert script.stdout.readline() == "6\n"
        return time.perf_counter() - begun


def in_seconds(seconds):
    return f"{median(seconds):.2f} s"


def in_mebibytes(sizes):
    return f"{median(sizes):.1f} MiB"


# Each has its rounds in a whole run, and in a quick one.
ANALYSES = {
    name: (partial(analyses.run, analysis), (5, 1 if place else 3), in_seconds)
    for place, (name, analysis) in enumerate(analyses.ANALYSES.items())
}
MEASURES = {
    "new conversation to a first pandas result": (arrivals, (1, 1), milliseconds),
    "30 new conversations, two at a time": (burst, (1, 1), in_seconds),
    "memory for each idle conversation": (idle_memory, (1, 1), in_mebibytes),
    "warm `print(1)`, 100 ms after the last reply": (paced, (5, 1), milliseconds),
    "warm `print(1)`, back to back": (warm, (10, 1), milliseconds),
}


def compare(servers, measures, quick):
    """The servers take turns in each round, so that a change in the machine's speed touches all."""
    for name, (measure, rounds, show) in measures.items():
        figures = {server: [] for server in servers}
        for server in servers * rounds[quick]:
            settle()
            figures[server] += measure(server)
        peer, *ours = figures.values()
        row(name, show(peer), *(f"{show(f)}, {median(peer) / median(f):.2f}×" for f in ours))


def main(backends, new_folder, quick):
    with contextlib.ExitStack() as stack:
        servers = [Peer(new_folder()), *(Served(name, new_folder()) for name in backends)]
        for server in servers:
            new_conversation(stack.enter_context(server))
        for analysis in analyses.ANALYSES.values():
            analyses.content(analysis.file)
        for first_column, measures in (("analysis", ANALYSES), ("measure", MEASURES)):
            table(first_column, "peer", *(f"`{name}`" for name in backends))
            compare(servers, measures, quick)
    table("an embedded `connect()` on", "to its first pandas result")
    for backend in backends:
        if backend != "runsc":  # that is a profile's runtime, and no backend
            starts = [embedded_start(backend, new_folder()) for _ in range(3 if quick else 9)]
            row(f"`{backend}`", in_seconds(starts))
