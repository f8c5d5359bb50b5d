"""What a notebook full of pictures costs the gateway, on the `local` backend."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.growth import start
from tests.benchmarks.measures import MIB, rise, row, table, timed
from tests.served import Served

CELLS = 40
MOST_MIB = 100
# Noise does not compress, so each picture is 2.7 MB as a PNG.
PICTURES = """
import io, os, IPython.display, PIL.Image
for _ in range(2):
    noise, png = PIL.Image.frombytes('RGB', (950, 950), os.urandom(950 * 950 * 3)), io.BytesIO()
    noise.save(png, 'PNG', compress_level=0)
    display(IPython.display.Image(png.getvalue()))
"""


def fetch(server, at):
    with server.client() as http, http.stream("GET", f"{at}/notebook") as reply:
        return sum(map(len, reply.raise_for_status().iter_bytes()))


def main(_, new_folder):
    with Served("local", new_folder(), {"pool": 0}) as server, server.client() as http:
        at = start(http)
        for _ in range(CELLS):
            result = http.post(f"{at}/cells", json={"code": PICTURES}).json()
            assert (result["status"], result["notices"]) == ("ok", []), result["text"]

        def exports(readers):
            with ThreadPoolExecutor(readers) as threads:
                return list(threads.map(fetch, [server] * readers, [at] * readers))

        def fork():
            http.post(f"{at}/fork", json={"inputs_only": True}).raise_for_status()

        size = fetch(server, at)
        assert size > CELLS * 2 * 2_700_000
        table(
            f"with {CELLS} cells of two pictures ({size / MIB:.0f} MiB)", "takes", "gateway's rise"
        )
        rises = []
        for what, work in {
            "one export of the notebook": lambda: exports(1),
            "three at once": lambda: exports(3),
            "a fork with `inputs_only`": fork,
        }.items():
            # A new process, since memory that an earlier step has freed would hide the rise.
            server.stop()
            server.start()
            with rise(server.process.pid) as risen:
                seconds, _ = timed(work)
            row(what, f"{seconds:.1f} s", f"{risen[0]:.0f} MiB")
            rises += risen

        def notebook_reads():
            reads = http.get(f"{at}/reads").json()["reads"]
            return sum(read["what"] == "notebook" for read in reads)

        other, before = start(http), notebook_reads()
        with ThreadPoolExecutor(1) as thread:
            exporting = thread.submit(exports, 6)
            while notebook_reads() < before + 6:
                time.sleep(0.01)
            seconds, ended = timed(http.delete, other)
            assert ended.status_code == 204 and not exporting.done()
        row("ending another conversation during six exports", f"{seconds:.2f} s", "")
        assert max(rises) < MOST_MIB
