"""The soak's users, through a load balancer, while three gateways and both stores fail in turn."""

import contextlib
import itertools
import random
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.benchmarks import soak
from tests.benchmarks.measures import row, table
from tests.replicas.bed import Bed, Stores
from tests.replicas.servers import S3, Postgres

CELLS, FAULTS, CONVERSATIONS = 10_000, 30, 12
LEASE_SECONDS, TAKE_OVER_SECONDS = 8, 15
# By turns, a store is down for longer than a lease and for less.
OUTAGE_SECONDS = (LEASE_SECONDS + 2, 3)
TURNS = (
    ("SIGKILL", None),
    ("PostgreSQL", "stop"),
    ("SIGSTOP", None),
    ("S3", "stop"),
    ("SIGTERM", None),
    ("SIGKILL", None),
    ("PostgreSQL", "pause"),
    ("SIGSTOP", None),
    ("S3", "pause"),
    ("SIGTERM", None),
)
# The refusals after which the SDK sends a request again.
PASSING = (502, 503, 504)


class Trouble:
    """The fault of the moment. It lasts until every conversation has been served after its end."""

    def __init__(self):
        self.name, self.began = None, 0.0
        self.struck, self.over = threading.Event(), threading.Event()


class User(soak.User):
    def __init__(self, bed, number, trouble):
        self.trouble = trouble
        # For each cell that ran, when it was sent and when it was answered.
        self.served = []
        super().__init__(bed, number)

    def ask(self, method, path, **options):
        deadline = time.monotonic() + soak.HANG_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if (reply := self.http.request(method, path, **options)).is_success:
                    return reply
                assert reply.status_code in PASSING, reply.text
                assert self.trouble.name, f"refused while nothing was wrong: {reply.text}"
            time.sleep(0.2)
        raise TimeoutError(f"{path} hangs")

    def talk(self):
        trouble, weights = self.trouble, [kind[0] for kind in self.kinds]
        while not trouble.over.is_set():
            if not trouble.name:
                trouble.struck.wait(*self.random.choices(list(soak.PAUSES), soak.PAUSES.values()))
            elif self.first_served_after(trouble.began):
                time.sleep(self.random.uniform(0, 3))  # leaves cells for the later faults
            sent = time.monotonic()
            result = self.send(*self.random.choices(self.kinds, weights))
            if result["status"] == "unavailable":
                time.sleep(1)
            elif not soak.killed_gateway(result):
                self.served.append((sent, time.monotonic()))

    def first_served_after(self, moment):
        later = itertools.takewhile(lambda times: times[0] >= moment, reversed(self.served))
        return min((answered for _, answered in later), default=None)

    def judge(self, number, code, status, result):
        """Only a fault excuses a cell, and a graceful stop is no such fault."""
        name, file = self.trouble.name, self.file
        if soak.killed_gateway(result) and name not in ("SIGKILL", "SIGSTOP", "PostgreSQL"):
            return f"its gateway stopped, during {name or 'no fault'}"
        before = self.results[-2:][0]
        is_news = status == "ok" and before["variables"] != "lost"
        if name in ("SIGTERM", None) and is_news and "older saved state" in result["text"]:
            return f"work was lost, during {name or 'no fault'}"
        if result["status"] != "unavailable" or name not in ("PostgreSQL", "S3"):
            return super().judge(number, code, status, result)
        fault = super().judge(number, code, "unavailable", result)
        self.file = file  # what the store did not take is undone
        return fault


class Run:
    def __init__(self, bed):
        self.bed, self.trouble, self.random = bed, Trouble(), random.Random(soak.SEED)
        self.users = [User(bed, number, self.trouble) for number in range(CONVERSATIONS)]
        self.waits, self.talking = defaultdict(list), []
        self.outages = defaultdict(lambda: itertools.cycle(OUTAGE_SECONDS))

    @property
    def results(self):
        return [result for user in self.users for result in user.results]

    def go(self, cells, faults):
        begun = time.monotonic()
        with ThreadPoolExecutor(CONVERSATIONS) as threads:
            self.talking = [threads.submit(user.talk) for user in self.users]
            try:
                for number, (name, how) in zip(range(1, faults + 1), itertools.cycle(TURNS)):
                    time.sleep(1)  # so that the fault meets cells in flight
                    self.until_there_are(cells * number // (faults + 1))
                    waited = self.strike(name, how)
                    wrong = sum(len(user.faults) for user in self.users)
                    progress = f"{time.monotonic() - begun:.0f} s, {len(self.results)} cells"
                    print(f"{progress}, {name}: {waited:.1f} s, {wrong} wrong", file=sys.stderr)
                self.until_there_are(cells)
            finally:
                self.trouble.over.set()
                self.bed.mend()
        for task in self.talking:
            task.result()

    def strike(self, name, how):
        """Gives the seconds to service: from a gateway's fault, or from a store's return."""
        trouble, stores = self.trouble, self.bed.stores
        trouble.name, trouble.began = name, time.monotonic()
        trouble.struck.set()
        if how:
            with (stores.s3 if name == "S3" else stores.postgres).down(how):
                time.sleep(next(self.outages[name, how]))
            trouble.began = time.monotonic()
        else:
            gateway = self.random.choice(self.bed.gateways)
            {"SIGKILL": gateway.kill, "SIGSTOP": gateway.pause, "SIGTERM": gateway.stop}[name]()
            if name == "SIGSTOP":
                # Requests that the balancer has given to it wait there until it wakes.
                time.sleep(LEASE_SECONDS + 3)
                gateway.resume()
        waited = self.served_after(trouble.began) - trouble.began
        self.waits[name].append(waited)
        self.bed.mend()
        self.served_after(time.monotonic())
        trouble.struck.clear()
        trouble.name = None
        return waited

    def served_after(self, moment):
        """When every conversation had run a cell that was sent after `moment`."""
        self.until(lambda: all(user.first_served_after(moment) for user in self.users))
        return max(user.first_served_after(moment) for user in self.users)

    def until_there_are(self, cells):
        self.until(lambda: sum(len(user.results) for user in self.users) >= cells)

    def until(self, condition):
        deadline = time.monotonic() + soak.HANG_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"Service did not resume.\n{self.bed.logs()}"
            for task in self.talking:
                if task.done():
                    task.result()
            time.sleep(0.05)


def main(backends, new_folder, cells=CELLS, faults=FAULTS):
    """On the first of the backends."""
    begun, backend = time.monotonic(), backends[0]
    settings = soak.other_profiles(backend) | {"replicas.lease_seconds": LEASE_SECONDS}
    # Without pools nothing is preloaded, which each restarted gateway would spend long on.
    settings |= {f"profiles.{name}.pool": 0 for name in soak.OTHER_PROFILES}
    with Postgres() as postgres, S3() as s3:
        stores = Stores(postgres, s3, new_folder())
        with Bed(stores, new_folder(), 3, backend, soak.PROFILE | {"pool": 0}, **settings) as bed:
            run = Run(bed)
            run.go(cells, faults)
            key = run.users[0].ask("GET", "/v1/signing-key").content
            missing = sum(user.missing(key) for user in run.users)
    wrong = [fault for user in run.users for fault in user.faults]
    counts = [soak.counted(r[field] for r in run.results) for field in ("status", "variables")]
    table("backend", "time", "cells", "statuses", "variables", "wrong", "missing")
    row(
        backend, f"{time.monotonic() - begun:.0f} s", len(run.results), *counts, len(wrong), missing
    )
    table("fault", "times", "longest wait until every conversation has run a new cell")
    for name, waits in run.waits.items():
        row(name, len(waits), f"{max(waits):.1f} s")
    print(*wrong, sep="\n")
    if wrong or missing or max(run.waits["SIGKILL"], default=0) > TAKE_OVER_SECONDS:
        raise SystemExit("The soak failed.")
