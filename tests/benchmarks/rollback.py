"""What a killed cell costs, against building its conversation's variables again."""

import time

import numpy as np
import pandas as pd

from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import median, milliseconds, row, settle, table, timed
from tests.served import Served
from tests.talks import WITHOUT_ROLLBACK

ROWS, COLUMNS = 2_500_000, 10  # 200 MB of 64-bit numbers
LOAD = "import os, pandas as pd; frame = pd.read_csv('/inputs/table.csv')"
LOOK = "print(frame.shape, frame.iat[-1, -1])"


def make_table():
    frame = pd.DataFrame(np.random.default_rng(1).integers(0, 1000, (ROWS, COLUMNS)))
    return frame.to_csv(index=False).encode(), f"{frame.shape} {frame.iat[-1, -1]}\n"


def kill_and_look(kernel, expected):
    kernel.run("frame = None; os.kill(os.getpid(), 9)")
    kernel.run(LOOK, expected)


def measure(server, csv, expected):
    with Kernel(server) as kernel, server.client() as client:
        client.put(
            f"/v1/conversations/{kernel.id}/inputs/table.csv", content=csv
        ).raise_for_status()
        rebuilds = [kernel.run(f"frame = None; {LOAD}", "") for _ in range(3)]
        settle()
        kills = []
        for _ in range(10):
            time.sleep(0.1)
            kills.append(timed(kill_and_look, kernel, expected)[0])
    return kills, rebuilds


def main(backends, new_folder):
    csv, expected = make_table()
    table("backend", "from a kill to the next cell's result", "reading the CSV again", "share")
    for backend in backends:
        if backend not in WITHOUT_ROLLBACK:
            with Served(backend, new_folder(), {"limits.memory_bytes": "1GiB"}) as server:
                kills, rebuilds = measure(server, csv, expected)
            share = median(kills) / median(rebuilds)
            row(backend, milliseconds(kills), f"{median(rebuilds):.2f} s", f"{share:.1%}")
