"""What waking costs, and what sleeping conversations cost, on the `local` backend."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.benchmarks.measures import MIB, median, row, settle, table, timed
from tests.served import Served

ROUNDS, SLEEPERS = 7, 10_000
TABLES = {
    "numbers": "{f'c{n}': rng.random(1_250_000) for n in range(10)}",
    "numbers, dates and text": (
        "{'id': np.arange(2_000_000), 'amount': rng.random(2_000_000),"
        " 'day': pd.to_datetime(rng.integers(0, 20_000, 2_000_000), unit='D'),"
        " 'customer': [f'customer {n:09}' for n in rng.integers(0, 9999, 2_000_000)]}"
    ),
}
MAKE = "import numpy as np, pandas as pd; rng = np.random.default_rng(0); df = pd.DataFrame({})"
READ = (
    "import pandas as pd, time; begun = time.perf_counter()\n"
    "df = pd.read_pickle('/tmp/df'); time.perf_counter() - begun"
)


class Chat:
    def __init__(self, http):
        self._http = http
        self._at = "/v1/conversations/" + http.post("/v1/conversations", json={}).json()["id"]

    def run(self, code, variables="kept"):
        result = self._http.post(f"{self._at}/cells", json={"code": code}).json()
        assert (result.get("status"), result.get("variables")) == ("ok", variables), result
        return result["value"]


def sandboxes(server):
    return len(list(server.data_dir.glob("sandboxes/*")))


def until_all_sleep(server, pool):
    deadline = time.monotonic() + 300
    while sandboxes(server) > pool and time.monotonic() < deadline:
        time.sleep(0.1)


def waking(folder):
    """There is no pool, so each round pays for a new sandbox."""
    profile = {"pool": 0, "limits.idle_seconds": 1, "limits.tmp_bytes": "200MiB"}
    table("100 MB DataFrame", "waking", "`read_pickle`", "a new sandbox", "must be under")
    with Served("local", folder, profile) as server, server.client() as http:
        for name, columns in TABLES.items():
            chat, wakes, reads, starts = Chat(http), [], [], []
            chat.run(MAKE.format(columns))
            total = chat.run("df.iloc[:, 1].sum()")
            for _ in range(ROUNDS):
                until_all_sleep(server, 0)
                wakes.append(timed(chat.run, "1", "restored")[0])
                assert chat.run("df.iloc[:, 1].sum()") == total
                chat.run("df.to_pickle('/tmp/df'); del df")
                reads.append(float(chat.run(READ)))
                until_all_sleep(server, 0)
                starts.append(timed(lambda: Chat(http).run("1"))[0])
            wake, read, start = (1000 * median(each) for each in (wakes, reads, starts))
            row(name, *(f"{each:.0f} ms" for each in (wake, read, start, 3 * read + start)))


def sleepers(folder, count):
    """What the template has preloaded is not the gateway's memory, and would double the time."""
    profile = {"pool": 4, "preload": [], "limits.idle_seconds": 0.05}
    table("sleeping conversations", "the gateway's memory", "sandboxes", "of them in the pool")
    with Served("local", folder, profile) as server, server.client() as http:

        def begin(number):
            chat = Chat(http)
            chat.run(f"mine = {number}")
            return chat

        with ThreadPoolExecutor(2) as threads:
            chats = list(threads.map(begin, range(count)))
        until_all_sleep(server, profile["pool"])
        settle()
        memory = psutil.Process(server.process.pid).memory_info().rss / MIB
        row(f"{count:,}", f"{memory:.0f} MiB", sandboxes(server), profile["pool"])
        for number in range(0, count, max(1, count // 20)):
            assert chats[number].run("mine", "restored") == str(number)


def main(backends, new_folder, conversations=SLEEPERS):
    waking(new_folder())
    sleepers(new_folder(), conversations)
