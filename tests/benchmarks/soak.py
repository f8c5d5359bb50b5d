"""Good and bad cells in many conversations, while the gateway is stopped again and again."""

import contextlib
import itertools
import json
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from kernelgateway.evidence.verify import verify
from tests import talks
from tests.benchmarks.measures import row, settle, table
from tests.served import Served, survivors

SEED, CONVERSATIONS, CELLS, STOPS = 1, 20, 20_000, 50
PROFILE = {
    "pool": 1,
    "limits.artifact_bytes": "1MiB",
    "limits.quiet_seconds": 0.2,
    "limits.idle_seconds": 2,
}
OTHER_PROFILES = {
    # Its kills fall back to the saved state.
    "no_rollback": PROFILE | {"limits.rollback_bytes": 0},
    "little_cpu": PROFILE | {"limits.cpu_seconds": 1},
}
PROFILE_OF_EACH = ("no_rollback", "default", "little_cpu", "default")
# How often a user thinks before a cell, and for how long: not at all, past a save, into a sleep.
PAUSES = {0: 970, 0.5: 25, 2.5: 5}
HANG_SECONDS = 300
STUBBORN = "while True:\n    try: time.sleep(1)\n    except BaseException: pass"
# No thread ends before the limit is reached, however slowly they start.
THREADS = """def swarm():
    stopped = threading.Event()
    try:
        while True: threading.Thread(target=stopped.wait, daemon=True).start()
    finally: stopped.set()
swarm()"""
# How often, the code, its timeout, and the one status that is true of it.
KINDS = [
    (800, "pass", None, "ok"),
    (20, "import pandas; pandas.DataFrame({'a': range(999)}).describe();", None, "ok"),
    (4, "print('x' * 5_000_000)", None, "ok"),
    (4, "unsaved = (each for each in 'ab')", None, "ok"),
    (20, "globals().pop('unsaved', None);", None, "ok"),
    (60, "1 / 0", None, "error"),
    (10, "input()", None, "error"),
    (15, "def broken(:", None, "error"),
    (15, "!ls", None, "denied"),
    (10, "time.sleep(99)", 0.5, "timeout"),
    (6, STUBBORN, 0.5, "timeout"),
    (20, "os.kill(os.getpid(), 9)", None, "crashed"),
    (10, "open('big.txt', 'w').write('x' * (2 << 20))", None, "artifact_limit"),
]
# Filling the memory, starting threads or importing pyplot can take a second of processor time on a
# busy machine. So only the conversations with little of it spin, and only the others get those.
WITH_LITTLE_CPU = [(4, "while True: pass", None, "cpu_limit")]
WITH_AMPLE_CPU = [
    (1, "import matplotlib.pyplot as plt; plt.plot([1, 2]);", None, "ok"),
    (4, "b'x' * (2 << 30)", None, "out_of_memory"),
    (1, THREADS, None, "error"),
]
# Each cell tells what it finds. Then it leaves its number in a name, in a list that two names
# share, and in a file, and tells that too.
PREAMBLE = """import json, os, threading, time
def state(): return [globals().get('n'), sum(globals().get('alias', [])), 'unsaved' in globals()]
file = os.path.exists('n.txt') and int(open('n.txt').read())
print(json.dumps([state(), file, open('/inputs/i').read()]))
n = {}; alias = trail = globals().get('trail', []); trail.append(n)
with open('n.txt', 'w') as out: out.write(str(n))
print('changed')
"""
EMPTY = (None, 0, False)


class Truth:
    """What a user's variables must be, going only by what its results have said."""

    def __init__(self):
        # None while a result has said `lost`, until a cell shows what is left.
        self.possible = {EMPTY}
        self.last, self.told = EMPTY, ""

    def judge(self, result, number, code, found, changed):
        said, text = result["variables"], result["text"]
        self.told += " ".join(notice["message"] for notice in result["notices"])
        stopped = "did not finish" in text
        if found is None:
            stopped_on_its_first_lines = stopped and said != "rolled_back"
            # A new gateway says `lost` of a cell in flight, but its next result must be true.
            if (said == "lost" or stopped_on_its_first_lines) and not killed_gateway(result):
                self.possible = None
            return None

        if said != "lost" and self.possible is not None and found not in self.possible:
            return f"a false `{said}`: found {found}, and expected {self.possible}"
        if said == "lost" and not stopped and found == self.last != EMPTY and not self.told:
            return "a false `lost`"
        for name, was, now in zip(("n", "alias", "unsaved"), self.last, found, strict=True):
            if was and not now and not re.search(rf"\b{name}\b[^.]*\(cell \d+\)", self.told):
                return f"`{name}` was lost, and no notice named it"

        has_generator = (found[2] and "pop('unsaved'" not in code) or code.startswith("unsaved =")
        after = number, found[1] + number, has_generator
        self.last, self.told = found, ""
        if said == "rolled_back" or "as before this cell" in text:
            self.possible = {found}
        elif changed and not (said == "lost" and stopped):
            self.possible, self.last = {after}, after
        else:
            self.possible, self.told = None, " ".join(n["message"] for n in result["notices"])
        return None


def killed_gateway(result):
    return (result["error"] or {}).get("name") == "GatewayStopped"


class User:
    def __init__(self, server, number):
        self.http, self.random = server.client(), random.Random(f"{SEED} {number}")
        profile = PROFILE_OF_EACH[number % len(PROFILE_OF_EACH)]
        self.kinds = KINDS + (WITH_LITTLE_CPU if profile == "little_cpu" else WITH_AMPLE_CPU)
        started = self.ask("POST", "/v1/conversations", json={"profile": profile}).json()
        self.at = f"/v1/conversations/{started['id']}"
        self.ask("PUT", f"{self.at}/inputs/i", content=self.at)
        self.results, self.faults = [], []
        self.truth, self.file = Truth(), False

    def ask(self, method, path, **options):
        deadline = time.monotonic() + HANG_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                if (reply := self.http.request(method, path, **options)).is_success:
                    return reply
                assert reply.json()["error"]["code"] in ("starting", "shutting_down"), reply.text
            time.sleep(0.2)
        raise TimeoutError(f"{path} hangs")

    def talk(self, cells):
        kinds = self.random.choices(self.kinds, [kind[0] for kind in self.kinds], k=cells)
        pauses = self.random.choices(list(PAUSES), PAUSES.values(), k=cells)
        for kind, pause in zip(kinds, pauses, strict=True):
            time.sleep(pause)
            self.send(kind)

    def send(self, kind):
        number, (_, code, timeout, status) = len(self.results) + 1, kind
        body = {"code": PREAMBLE.format(number) + code, "timeout": timeout}
        key = {"Idempotency-Key": str(number)}
        result = self.ask("POST", f"{self.at}/cells", json=body, headers=key).json()
        self.results.append(result)
        if fault := self.judge(number, code, status, result):
            self.faults.append(f"{self.at} {number}, {code!r}: {fault}: {result['text'][:500]}")
            print(self.faults[-1], file=sys.stderr)
            self.truth.possible, self.truth.last = None, EMPTY
        return result

    def judge(self, number, code, status, result):
        lines, found, file = result["stdout"].split("\n"), None, self.file
        if len(lines) > 1:
            found, *surroundings = json.loads(lines[0])
            found = tuple(found)
            if "did not finish" not in result["text"]:
                self.file = number
            if surroundings != [file, self.at]:
                return f"expected the file of cell {file}"
        if fault := self.truth.judge(result, number, code, found, "changed" in lines[1:2]):
            return fault
        if result["status"] != ("crashed" if killed_gateway(result) else status):
            return f"expected {status}"
        return None

    def missing(self, key):
        self.ask("DELETE", self.at)
        notebook = self.ask("GET", f"{self.at}/notebook").content
        entries = verify(notebook, keys=[key]).entries
        recorded = {e.event.cell: e.event for e in entries if e.event.type == "cell_finished"}
        # While the database is down, a result cannot be recorded, and says so. Its cell may then be
        # recorded with either of two statuses, or not at all.
        acknowledged = [result for result in self.results if result["status"] != "unavailable"]
        for result in self.results:
            if result["status"] == "unavailable" and (event := recorded.pop(result["id"], None)):
                assert event.status in ("unavailable", "crashed"), event
        shown = [cell["id"] for cell in json.loads(notebook)["cells"] if cell["id"] in recorded]
        assert shown == [result["id"] for result in acknowledged], "a cell ran twice, or is missing"
        starts = Counter(e.event.cell for e in entries if e.event.type == "cell_started")
        assert set(starts.values()) == {1}, "a cell ran twice"
        return sum(recorded[result["id"]].text != result["text"] for result in acknowledged)


def soak(server, cells, stops):
    users = [User(server, number) for number in range(CONVERSATIONS)]
    moments = sorted(random.Random(SEED).sample(range(cells // 100, cells * 9 // 10), stops))
    orphans, begun = [], time.monotonic()
    with ThreadPoolExecutor(CONVERSATIONS) as threads:
        talking = [threads.submit(user.talk, cells // CONVERSATIONS) for user in users]
        for moment, stop in zip(moments, itertools.cycle([server.kill, server.stop])):
            while sum(len(user.results) for user in users) < moment:
                for task in talking:
                    if task.done():
                        task.result()
                time.sleep(0.05)
            running = server.processes()
            stop()
            orphans += survivors(running)
            server.start()
            wrong = sum(len(user.faults) for user in users)
            progress = f"{time.monotonic() - begun:.0f} s, {moment} cells, {stop.__name__}"
            print(f"{progress}, {wrong} wrong so far", file=sys.stderr)
        for task in talking:
            task.result()
    key = users[0].ask("GET", "/v1/signing-key").content
    missing = sum(user.missing(key) for user in users)
    for user in users:
        user.http.close()
    return users, missing, orphans


def sockets_and_pipes(server):
    """Database connections are pooled, so their number depends on the busiest moment."""
    settle()
    process = server.processes()[0]
    return talks.descriptors(process.pid) - len(process.open_files())


def other_profiles(backend):
    runtime = {"runtime": "runsc"} if backend == "runsc" else {}
    settings = {
        f"profiles.{profile}.{name}": value
        for profile, values in OTHER_PROFILES.items()
        for name, value in (values | runtime).items()
    }
    if backend == "runsc":
        # In Docker, gVisor counts a wait for a core as CPU time, and ten conversations share one.
        settings["profiles.little_cpu.limits.cpu_seconds"] = 10
    return settings


def main(backends, new_folder, cells=CELLS, stops=STOPS):
    head = "time", "statuses", "variables", "wrong", "missing", "descriptors", "left over"
    table("backend", *head)
    failed = False
    for backend in backends:
        begun = time.monotonic()
        with Served(backend, new_folder(), PROFILE, **other_profiles(backend)) as server:
            fresh = sockets_and_pipes(server)
            users, missing, left = soak(server, cells, stops)
            after, running = sockets_and_pipes(server), server.processes()
        left += survivors(running) + server.leftovers()
        faults = [fault for user in users for fault in user.faults]
        results = [result for user in users for result in user.results]
        counts = [counted(result[field] for result in results) for field in ("status", "variables")]
        seconds = f"{time.monotonic() - begun:.0f} s"
        row(backend, seconds, *counts, len(faults), missing, f"{fresh} → {after}", len(left))
        print(*faults, *left, sep="\n", end="")
        failed |= bool(faults or missing or left or after > fresh)
    if failed:
        raise SystemExit("The soak failed.")


def counted(values):
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())
