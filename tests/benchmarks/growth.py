"""How costs grow with cells, conversations, neighbours and rows, on the `local` backend."""

import contextlib
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import (
    MIB,
    median,
    milliseconds,
    p99,
    pss,
    rise,
    row,
    settle,
    table,
    timed,
)
from tests.served import Served

NEIGHBOURS = {
    "spins": "while True: pass",
    "floods stdout": "while True: print('x' * 1000)",
    "floods displays": "while True: display(1)",
    "floods display updates": "h = display(0, display_id=True)\nwhile True: h.update(1)",
}
JOB = """
import pandas as pd
invoices = pd.read_csv('/inputs/invoices.csv')
invoices[invoices.duplicated('invoice')].to_csv('exceptions.csv', index=False)
print(len(invoices), invoices.cents.sum())
"""
COMMAND = [sys.executable, "-m", "kernelgateway"]


def prints(kernel, cells):
    return [kernel.run("print(1)", "1\n") for _ in range(cells)]


def compared(what, seconds, base, statistic=median):
    ratio = statistic(seconds) / statistic(base)
    row(
        what, milliseconds(seconds), milliseconds(base), f"{ratio:.2f}× at the {statistic.__name__}"
    )


def long_conversation(server):
    """The two take turns, so that a change in the machine's speed touches both."""
    for files in (0, 100):
        with Kernel(server) as old, Kernel(server) as young:
            old.run(f"for n in range({files}): open(f'{{n}}.txt', 'w').write('x' * 9999)", "")
            prints(old, 1980)
            settle()
            late, early = zip(*(prints(old, 1) + prints(young, 1) for _ in range(40)), strict=True)
        compared(f"cell 2,000 with {files} artifacts, against cell 20 with none", late, early)


def crowd(server, size=500):
    with contextlib.ExitStack() as stack:
        kernels = [stack.enter_context(Kernel(server))]
        settle()
        alone = prints(kernels[0], 2000)
        kernels += [stack.enter_context(Kernel(server)) for _ in range(size - 1)]
        for number, kernel in enumerate(kernels):
            kernel.run(f"import pandas; mine = {number}", "")
        settle()
        chosen = random.Random(0).choices(range(size), k=2000)
        among = [kernels[number].run("print(mine)", f"{number}\n") for number in chosen]
        what = f"among {size} live conversations ({pss(server):,.0f} MiB in all), against alone"
        compared(what, among, alone, p99)


def neighbours(server):
    with Kernel(server) as quiet, Kernel(server) as loud, ThreadPoolExecutor(1) as thread:
        for habit, code in NEIGHBOURS.items():
            settle()
            alone = prints(quiet, 500)
            noise = thread.submit(loud.run, code)
            beside = prints(quiet, 500)
            assert not noise.done()
            loud.interrupt()
            noise.result()
            compared(f"beside a neighbour that {habit}, against alone", beside, alone)


def start(http):
    return "/v1/conversations/" + http.post("/v1/conversations", json={}).json()["id"]


def rows(server, http):
    table(
        "rows", "upload with its summary", "the invoice job", "the sandbox's peak", "gateway's rise"
    )
    for count in (10_000, 100_000, 1_000_000):
        lines = (
            f"INV-{n - (n % 50 == 1)},2024-01-{n % 28 + 1:02},{n % 9973}\n" for n in range(count)
        )
        data, at = ("invoice,date,cents\n" + "".join(lines)).encode(), start(http)
        settle()
        with rise(server.process.pid) as risen:
            upload, added = timed(http.put, f"{at}/inputs/invoices.csv", content=data)
            job, result = timed(http.post, f"{at}/cells", json={"code": JOB})
        assert added.json()["summary"]["rows"] == count
        assert result.json()["stdout"] == f"{count} {sum(n % 9973 for n in range(count))}\n"
        peak = result.json()["usage"]["peak_memory_bytes"] / MIB
        row(
            f"{count:,}",
            f"{upload:.2f} s",
            f"{job:.2f} s",
            f"{peak:.0f} MiB",
            f"{risen[0]:.0f} MiB",
        )


def cells(server, http):
    table("cells", "notebook", "export", "gateway's rise", "`verify`", "its peak")
    for count in (100, 1000, 10_000):
        with Kernel(server) as kernel:
            prints(kernel, count)
        settle()
        with rise(server.process.pid) as risen:
            export, notebook = timed(http.get, f"/v1/conversations/{kernel.id}/notebook")
        path = server.folder / "long.ipynb"
        path.write_bytes(notebook.content)
        checking, peak = timed(peak_of, [*COMMAND, "verify", path, "--consistency-only"])
        size, more = f"{len(notebook.content) / MIB:.1f} MiB", f"{risen[0]:.0f} MiB"
        row(f"{count:,}", size, f"{export:.2f} s", more, f"{checking:.2f} s", f"{peak:.0f} MiB")


def peak_of(command):
    """Through a small parent, since a child's peak starts at the size of whoever forked it."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *command]).split()[-1]) / 1024


def floods(server, http):
    table("while", "the gateway's memory rises by")
    at = start(http)
    endless = {"code": NEIGHBOURS["floods stdout"], "timeout": 10}
    for what, send, options, status in (
        ("200 MiB are uploaded", http.put, {"content": (bytes(MIB) for _ in range(200))}, None),
        ("a cell prints 200 MB", http.post, {"json": {"code": "print('x' * 10**8 * 2)"}}, None),
        ("a cell prints for 10 s", http.post, {"json": endless}, "timeout"),
    ):
        with rise(server.process.pid) as risen:
            reply = send(f"{at}/cells" if "json" in options else f"{at}/inputs/big.bin", **options)
        ended = reply.raise_for_status().json().get("status")
        assert status in (None, ended)
        row(what + (f" (`{ended}`)" if ended else ""), f"{risen[0]:.1f} MiB")


def main(_, new_folder):
    table("a warm cell", "takes", "against", "ratio")
    for measure in (long_conversation, neighbours, crowd):
        with Served("local", new_folder()) as server:
            measure(server)
    for measure in (rows, cells, floods):
        with Served("local", new_folder()) as server, server.client() as http:
            measure(server, http)
    seconds = [timed(subprocess.check_output, [*COMMAND, "--help"])[0] for _ in range(20)]
    print(f"\n`kernelgateway --help`: {milliseconds(seconds)}")
