"""What one tenant's excess costs another, with default settings but for `max_sandboxes`."""

import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from kernelgateway.access.tokens import Tokens
from tests.benchmarks.measures import row, table, timed
from tests.served import Served
from tests.server.calls import conversation_on, run, until

SPINNERS = 19
WORK = "import time\nend = time.process_time() + 0.4\nwhile time.process_time() < end: pass"
# The large one never runs: it is interrupted while it is checked, or else it is a syntax error.
LARGE, MEDIUM = "x = 1\n" * 170_000 + "return", "x = 1\n" * 3000


def median_seconds(http, path, code):
    times = [timed(run, http, path, code) for _ in range(3)]
    assert all(result["status"] == "ok" for _, result in times)
    return f"{statistics.median(seconds for seconds, _ in times):.2f} s"


@contextlib.contextmanager
def sending(http, paths, code):
    """Each conversation gets the cell, and is interrupted when the block ends."""

    def running():
        return sum(c["state"] == "running" for c in http.get("/v1/ps").json()["conversations"])

    with ThreadPoolExecutor(len(paths)) as threads:
        sent = [threads.submit(run, http, path, code) for path in paths]
        until(lambda: running() == len(paths))
        time.sleep(0.5)
        yield
        assert not all(each.done() for each in sent)
        for path in paths:
            http.post(f"{path}/interrupt")


def measure(a, b, started):
    theirs = [started.enter_context(conversation_on(a)) for _ in range(SPINNERS)]
    ours = started.enter_context(conversation_on(b))
    alone = [median_seconds(b, ours, code) for code in (WORK, MEDIUM)]
    with sending(a, theirs, "while True: pass"):
        spinning = median_seconds(b, ours, WORK)
    with sending(a, theirs[:4], LARGE):
        checking = median_seconds(b, ours, MEDIUM)
    started.enter_context(conversation_on(b)), started.enter_context(conversation_on(b))
    seconds, _ = timed(started.enter_context, conversation_on(b))
    return alone[0], spinning, alone[1], checking, f"{seconds:.2f} s"


def main(backends, new_folder):
    columns = [
        "a 0.4 s cell",
        f"beside {SPINNERS} spinning",
        "an 18 KB cell",
        "beside four of 1 MB",
    ]
    table("backend", *columns, "a start when all sandboxes are in use")
    for backend in backends:
        profile = {"pool": 0, "preload": []}
        with (
            Served(backend, new_folder(), profile, max_sandboxes=SPINNERS + 3) as server,
            contextlib.closing(Tokens(server.data_dir)) as tokens,
            server.client() as a,
            server.client() as b,
            contextlib.ExitStack() as started,
        ):
            a.headers["Authorization"] = f"Bearer {tokens.create('a', 'a', ['agent', 'admin'])}"
            b.headers["Authorization"] = f"Bearer {tokens.create('b', 'b', ['agent'])}"
            row(backend, *measure(a, b, started))
