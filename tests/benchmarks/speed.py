"""The same measures of the peer and of each backend."""

import contextlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

from tests.benchmarks import analyses
from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import median, milliseconds, pss, row, settle, table, timed
from tests.benchmarks.peer import Peer
from tests.served import Served

PANDAS = "import pandas as pd; print(pd.DataFrame({'a': [1, 2, 3]}).a.sum())"
ROUNDS = 5
# A measure is discarded if a round of the peer is further than this from its median.
STEADY = 0.25


def new_conversation(server):
    """Seconds to its first result. It is deleted afterwards."""
    begun = time.perf_counter()
    with Kernel(server) as kernel:
        kernel.run(PANDAS, "6\n")
        return time.perf_counter() - begun


def arrivals(server, count=6):
    """One each second, and more than the pool holds."""
    with ThreadPoolExecutor(count) as users:
        arrived = []
        for _ in range(count):
            arrived.append(users.submit(new_conversation, server))
            time.sleep(1)
    return [arrival.result() for arrival in arrived]


def warm(cells, gap, server):
    """The paused copy is made after a reply, so only a cell that follows at once waits for it."""
    with Kernel(server) as kernel:
        kernel.run("pass")
        settle()
        seconds = []
        for _ in range(cells + 5):
            time.sleep(gap)
            seconds.append(kernel.run("print(1)", "1\n"))
        return seconds[5:]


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


def in_seconds(seconds):
    return f"{median(seconds):.2f} s"


def in_mebibytes(sizes):
    return f"{median(sizes):.1f} MiB"


class Measure(NamedTuple):
    title: str
    # Gives one round's figures for a server.
    take: Callable
    show: Callable
    rounds: int = ROUNDS


MEASURES = {
    "analyses": [
        Measure(title, partial(analyses.run, analysis), in_seconds)
        for title, analysis in analyses.ANALYSES.items()
    ],
    "first": [Measure("new conversation to a first pandas result", arrivals, milliseconds)],
    "burst": [Measure("30 new conversations, two at a time", burst, in_seconds)],
    # Memory does not depend on the machine's speed.
    "memory": [Measure("memory for each idle conversation", idle_memory, in_mebibytes, rounds=1)],
    "cells": [
        Measure("`print(1)`, 100 ms after the last reply", partial(warm, 15, 0.1), milliseconds),
        Measure("`print(1)`, back to back", partial(warm, 60, 0), milliseconds),
    ],
}


def compare(servers, measure):
    """Prints a row, and gives whether it counts. The first server is the peer.

    The servers take turns in each round, so that a change in the machine's speed touches all.
    """
    rounds = {server: [] for server in servers}
    was_quiet = True
    for server in servers * measure.rounds:
        was_quiet &= settle()
        rounds[server].append(measure.take(server))
    peer, *ours = rounds.values()
    if fault := unsteadiness(peer) or (not was_quiet and "the machine was busy"):
        row(measure.title, f"discarded: {fault}")
        return False
    shown = [measure.show([*chain(*figures)]) for figures in rounds.values()]
    ratios = [median(median(a) / median(b) for a, b in zip(peer, f, strict=True)) for f in ours]
    row(measure.title, shown[0], *map("{}, {:.2f}×".format, shown[1:], ratios))
    return True


def unsteadiness(rounds):
    medians = [median(figures) for figures in rounds]
    if any(abs(each / median(medians) - 1) > STEADY for each in medians):
        return f"the peer's rounds were {', '.join(f'{each:.3g}' for each in medians)}"
    return None


def main(backends, new_folder, only):
    chosen = [measure for name in only or MEASURES for measure in MEASURES[name]]
    with contextlib.ExitStack() as stack:
        servers = [Peer(new_folder()), *(Served(name, new_folder()) for name in backends)]
        for server in servers:  # unmeasured, so that no round reads the libraries from disk
            analyses.run(analyses.SALES, stack.enter_context(server))
        table("measure", "peer", *(f"`{name}`" for name in backends))
        counted = [compare(servers, measure) for measure in chosen]
    if not all(counted):
        sys.exit("Run the discarded measures again, with --only.")
