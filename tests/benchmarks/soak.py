"""Good and bad cells in many conversations, while the gateway is killed again and again."""

import contextlib
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from kernelgateway.audit.verify import verify
from tests import talks
from tests.benchmarks.measures import row, settle, table
from tests.served import Served, survivors

SEED, CONVERSATIONS, CELLS, KILLS = 1, 20, 5000, 20
PROFILE = {"limits.cpu_seconds": 2, "limits.artifact_bytes": "1MiB"}
HANG_SECONDS = 300
STUBBORN = "while True:\n    try: time.sleep(1)\n    except BaseException: pass"
THREADS = "while True: threading.Thread(target=time.sleep, args=(99,), daemon=True).start()"
# How often, the code, its timeout, and the one status that is true of it.
KINDS = [
    (700, "pass", None, "ok"),
    (60, "import pandas; pandas.DataFrame({'a': range(999)}).describe()", None, "ok"),
    (20, "print('x' * 5_000_000)", None, "ok"),
    (5, "import matplotlib.pyplot as plt; plt.plot([1, 2])", None, "ok"),
    (80, "1 / 0", None, "error"),
    (20, "input()", None, "error"),
    (20, "def broken(:", None, "error"),
    (20, "!ls", None, "denied"),
    (20, "time.sleep(99)", 0.5, "timeout"),
    (10, STUBBORN, 0.5, "timeout"),
    (5, "while True: pass", None, "cpu_limit"),
    (5, "b'x' * (2 << 30)", None, "out_of_memory"),
    (5, THREADS, None, "error"),
    (15, "os.kill(os.getpid(), 9)", None, "crashed"),
    (15, "open('big.txt', 'w').write('x' * (2 << 20))", None, "artifact_limit"),
]
# Each cell tells what it finds, and then leaves its own number in a variable and in a file.
PREAMBLE = """import os, threading, time
print('n' in globals(), os.path.exists('n.txt') and open('n.txt').read(), open('/inputs/i').read())
n = open('n.txt', 'w').write('{}')
"""


class User:
    def __init__(self, server, number):
        self.http, self.random = server.client(), random.Random(f"{SEED} {number}")
        self.at = "/v1/conversations/" + self.ask("POST", "/v1/conversations", json={}).json()["id"]
        self.ask("PUT", f"{self.at}/inputs/i", content=self.at)
        self.results, self.faults, self.late = [], [], []
        self.has_variables, self.file = False, False

    def ask(self, method, path, **options):
        deadline = time.monotonic() + HANG_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                if (reply := self.http.request(method, path, **options)).is_success:
                    return reply
                assert reply.json()["error"]["code"] == "starting", reply.text
            time.sleep(0.2)
        raise TimeoutError(f"{path} hangs")

    def talk(self):
        weights = [kind[0] for kind in KINDS]
        for number, kind in enumerate(
            self.random.choices(KINDS, weights, k=CELLS // CONVERSATIONS)
        ):
            _, code, timeout, status = kind
            body = {"code": PREAMBLE.format(number) + code, "timeout": timeout}
            key = {"Idempotency-Key": str(number)}
            result = self.ask("POST", f"{self.at}/cells", json=body, headers=key).json()
            self.results.append(result)
            if fault := self.judge(number, status, result):
                self.faults.append(f"{self.at}, {code!r}: {fault}: {result['text'][:500]}")

    def judge(self, number, status, result):
        killed = (result["error"] or {}).get("name") == "GatewayStopped"
        stopped, lost = "did not finish" in result["text"], result["variables"] == "lost"
        found, had, file = result["stdout"].split(), self.has_variables, self.file
        if found and not stopped:
            self.has_variables, self.file = True, number
        elif lost:
            self.has_variables = False
        if result["status"] != ("crashed" if killed else status):
            return f"expected {status}"
        if found and found[1:3] != [str(file), self.at]:
            return f"expected the file of cell {file}"
        if found and had and not lost and found[0] != "True":
            return "variables were lost in silence"
        if found and lost and not stopped and found[0] != "False":
            return "variables were not lost"
        return None

    def missing(self, key):
        self.ask("DELETE", self.at)
        notebook = self.ask("GET", f"{self.at}/notebook").content
        entries = verify(notebook, keys=[key]).entries
        recorded = {e.event.cell: e.event.text for e in entries if e.event.type == "cell_finished"}
        shown = [cell["id"] for cell in json.loads(notebook)["cells"] if cell["id"] in recorded]
        assert shown == [result["id"] for result in self.results], "a cell ran twice, or is missing"
        return sum(recorded[result["id"]] != result["text"] for result in self.results)


def soak(server):
    users = [User(server, number) for number in range(CONVERSATIONS)]
    moments = sorted(random.Random(SEED).sample(range(50, CELLS - 500), KILLS))
    orphans = []
    with ThreadPoolExecutor(CONVERSATIONS) as threads:
        talking = [threads.submit(user.talk) for user in users]
        for moment in moments:
            while sum(len(user.results) for user in users) < moment:
                for task in talking:
                    if task.done():
                        task.result()
                time.sleep(0.05)
            running = server.processes()
            server.kill()
            orphans += survivors(running)
            server.start()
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


def main(backends, new_folder):
    table("backend", "time", "statuses", "wrong", "missing", "descriptors", "left over")
    failed = False
    for backend in backends:
        begun = time.monotonic()
        with Served(backend, new_folder(), PROFILE) as server:
            fresh = sockets_and_pipes(server)
            users, missing, left = soak(server)
            after, running = sockets_and_pipes(server), server.processes()
        left += survivors(running) + server.leftovers()
        faults = [fault for user in users for fault in user.faults]
        statuses = Counter(result["status"] for user in users for result in user.results)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        seconds = f"{time.monotonic() - begun:.0f} s"
        row(backend, seconds, counts, len(faults), missing, f"{fresh} → {after}", len(left))
        print(*faults, *left, sep="\n", end="")
        failed |= bool(faults or missing or left or after > fresh)
    if failed:
        raise SystemExit("The soak failed.")
