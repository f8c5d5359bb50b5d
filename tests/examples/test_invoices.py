import csv
import os
import re
import runpy
import secrets
import subprocess
import sys
import threading
from collections import Counter
from decimal import Decimal
from pathlib import Path

import kernelgateway
from kernelgateway import client
from kernelgateway.evidence.verify import verify
from tests.client.proxy import listening

DOCS = Path(__file__).parents[2] / "docs"
LINES = list(csv.reader((DOCS / "examples/invoices.csv").read_text().splitlines()))[1:]
NET = sum(int(line[2]) * Decimal(line[3]) for line in LINES)
TWINS = [line for line in LINES if LINES.count(line) > 1]

# The text that a cell finds in its environment, its objects and its files, as an artifact.
DUMP = """
import gc, glob, os
found = [repr(dict(os.environ))]
near = gc.get_referents(*gc.get_objects(), globals())
found += [repr(held) for held in near + gc.get_referents(*near) if type(held) in (str, bytes)]
for pattern in ("/proc/self/environ", "/proc/self/cmdline", "/tmp/*", "/inputs/*", "/outputs/*"):
    found += [repr(open(p, "rb").read()) for p in glob.glob(pattern) if os.path.isfile(p)]
open("dump.txt", "w").write("\\n".join(set(found)))
"""


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_command(line):
    name, *arguments = line.split()
    command = [Path(sys.executable).with_name(name), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def saved_twins():
    return list(csv.reader(Path("out/duplicates.csv").read_text().splitlines()))[1:]


def test_the_invoice_job_takes_eight_lines(remote, example):
    source = Path("invoice_job.py").read_text()
    assert source == blocks("sdk.md", "python")[0]
    assert len([line for line in source.splitlines() if line]) <= 8
    assert f"Net amount: {NET}." in example("invoice_job.py")
    assert saved_twins() == TWINS
    key = remote.http.get("/v1/signing-key").content
    verify(Path("out/audit.ipynb").read_bytes(), keys=[key], files=[Path("out/duplicates.csv")])


def test_fixed_operations_alone_give_the_same_figures(no_gateway, example):
    invoices = Counter(line[0] for line in LINES)
    threads = set(threading.enumerate())
    extra = len(LINES) - len(set(map(tuple, LINES)))
    assert example("invoice_operations.py").splitlines() == [
        f"Rows: {len(LINES)}, of which unreadable: 0",
        f"Net amount: {NET}",
        f"Quantity: {sum(int(line[2]) for line in LINES)}",
        f"Invoices: {len(invoices)}, on more than one row: {sum(n > 1 for n in invoices.values())}",
        f"Rows with an identical twin: {len(TWINS)}, extra: {extra}",
    ]
    assert len(saved_twins()) == len(TWINS)
    # The embedded gateway left the data folder itself for a `serve`, and no thread behind.
    assert [path.parent for path in no_gateway.rglob("record.db")] == [no_gateway / "embedded/1"]
    left = set(threading.enumerate()) - threads
    assert [thread for thread in left if thread.name.startswith("kernelgateway")] == []


def test_a_brokered_rate_keeps_its_key_secret_and_replays_without_its_server(
    no_gateway, example, monkeypatch
):
    monkeypatch.setenv("RATES_KEY", key := secrets.token_hex(16))
    close, dumps = kernelgateway.Conversation.__exit__, []

    def search_the_sandbox_first(conversation, *error):
        dumps.append(conversation.read(conversation.run(DUMP).artifacts[0]))
        close(conversation, *error)

    monkeypatch.setattr(kernelgateway.Conversation, "__exit__", search_the_sandbox_first)
    with listening(runpy.run_path("rate_server.py")["Rates"]) as url:
        settings = Path("exchange_rate.toml")
        settings.write_text(settings.read_text().replace("http://127.0.0.1:8901", url))
        printed = example("invoice_in_euros.py")
    assert set(blocks("examples/README.md", "text")[0].splitlines()) <= set(printed.splitlines())
    assert f"euros: {NET * Decimal('1.1625'):.2f}" in printed

    assert b"1.1625" in dumps[0]  # the search does reach the provider's reply
    kept = [path for path in (*no_gateway.rglob("*"), *Path("out").iterdir()) if path.is_file()]
    for content in (dumps[0], printed.encode(), *map(Path.read_bytes, kept)):
        assert key.encode() not in content

    monkeypatch.delenv("RATES_KEY")
    run_command(blocks("examples/README.md", "sh")[0].splitlines()[-1])
    [notebook] = Path("out/replay").glob("*.ipynb")
    assert f"euros: {NET * Decimal('1.1625'):.2f}" in notebook.read_text()


def test_the_sdk_page_and_the_guides_run(remote, example, monkeypatch):
    monkeypatch.setenv("APPROVER_TOKEN", remote.make_token("page-approver", ["approver"]))
    code = blocks("guides/agent-developer.md", "python")
    # The first block of each of these pages has a test of its own.
    code += blocks("sdk.md", "python")[1:] + blocks("guides/analyst.md", "python")[1:]
    Path("page.py").write_text("\n".join(code))
    assert example("page.py") == "0\n1\n2\n"
    assert os.listdir("out") == ["note.txt"]


def test_the_documented_tree_of_errors_is_the_real_one():
    branch, documented = [Exception], set()
    for indent, name, status in re.findall(r"(?m)^( *)(\w+) *(\d*)", blocks("sdk.md", "text")[0]):
        kind, depth = getattr(client, name), len(indent) // 4
        assert kind.__bases__ == (branch[depth],)
        assert kind.status == int(status or kind.status)
        branch[depth + 1 :] = [kind]
        documented.add(kind)
    exported = (getattr(client, name) for name in client.__all__)
    assert documented == {k for k in exported if isinstance(k, type) and issubclass(k, Exception)}
