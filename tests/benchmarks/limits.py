"""How long after a limit, or a death, the status comes."""

from tests.benchmarks.growth import start
from tests.benchmarks.measures import row, settle, table, timed
from tests.benchmarks.soak import STUBBORN
from tests.served import Served

# The code, its status, and when it reaches the limit.
ENDINGS = {
    "a timeout": ("time.sleep(99)", "timeout", 0.5),
    "a timeout that ignores the interrupt": (STUBBORN, "timeout", 0.5),
    "a death": ("os.kill(os.getpid(), 9)", "crashed", 0),
    "allocating 2 GiB": ("b'x' * (2 << 30)", "out_of_memory", 0),
}


def main(backends, new_folder):
    table("the slowest of 5, after", *ENDINGS)
    for backend in backends:
        with Served(backend, new_folder()) as server, server.client() as http:
            cells, slowest = f"{start(http)}/cells", []
            for code, status, limit in ENDINGS.values():
                delays = []
                for _ in range(5):
                    http.post(cells, json={"code": "import os, time"})
                    settle()
                    body = {"code": code, "timeout": limit or None}
                    seconds, reply = timed(http.post, cells, json=body)
                    assert reply.json()["status"] == status
                    delays.append(seconds - limit)
                slowest.append(f"{max(delays):.2f} s")
        row(backend, *slowest)
