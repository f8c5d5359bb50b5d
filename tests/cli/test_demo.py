import csv
import hashlib
import re
import shlex
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import click

from kernelgateway.cli.running import demo_job
from kernelgateway.evidence.verify import verify
from tests.cli.commands import documented


def test_the_demo_repairs_an_error_survives_a_runaway_cell_and_leaves_the_right_answers(after_demo):
    shell, printed = after_demo
    out = shell.folder / "demo-output"
    invoices = list(csv.DictReader((out / "invoices.csv").read_text().splitlines()))
    total = sum(Fraction(row["quantity"]) * Fraction(row["unit_price"]) for row in invoices)
    uses = Counter(row["invoice_no"] for row in invoices)
    repeated = [row for row in invoices if uses[row["invoice_no"]] > 1]
    exceptions = list(csv.DictReader((out / "exceptions.csv").read_text().splitlines()))

    assert len(invoices) == 10_000
    assert Fraction(re.search(r"Net amount: ([\d.]+)", printed)[1]) == total
    assert repeated
    assert sorted(map(repr, exceptions)) == sorted(map(repr, repeated))
    assert (out / "net-by-month.png").read_bytes().startswith(b"\x89PNG")
    entries = verify((out / "notebook.ipynb").read_bytes(), keys=[]).entries
    ends = [entry.event for entry in entries if entry.event.type == "cell_finished"]
    assert [end.status for end in ends] == ["error", "ok", "out_of_memory", *["ok"] * 4]
    assert [end.variables for end in ends[2:4]] == ["rolled_back", "kept"]
    assert "The cell was rolled back" in printed
    assert ends[0].error.name == "KeyError"
    assert any("image/png" in output.get("data", {}) for output in ends[4].outputs)
    assert not shell.data_dir.exists()


def test_the_demo_catches_dropped_rows_and_an_invented_figure(after_demo):
    shell, printed = after_demo
    unmatched = (shell.folder / "demo-output/invoices.csv").read_text().count("Willow Books")
    assert f"{unmatched:,} of the left table's 10,000 rows had no match" in printed
    assert "12.4%: not_found" in printed and "10,000: computed" in printed


def test_the_invoices_are_the_same_every_time(after_demo):
    assert (after_demo[0].folder / "demo-output/invoices.csv").read_bytes() == (
        demo_job.make_invoices()
    )


def test_the_commands_that_it_suggests_work(after_demo):
    shell, printed = after_demo
    lines = click.unstyle(printed).splitlines()[-4:]
    check, trace, replay, review = (
        shlex.split(line.rpartition("kernelgateway ")[2]) for line in lines
    )
    assert [check] == documented("verify")
    sha256 = hashlib.sha256((shell.folder / "demo-output/exceptions.csv").read_bytes()).hexdigest()
    verified = shell(*check).stdout
    assert "signed by the trusted key" in verified
    assert f"the recorded artifact 'exceptions.csv' (SHA-256 {sha256})" in verified
    assert "is computed by cell 2." in shell(*trace).stdout
    assert "Saved replay-" in shell(*replay).stdout
    assert review[:4] == ["review", "--data-dir", "demo-output/data", "--key"]
    shell(*review, "--help")


def test_a_wrong_total_fails_the_demo(shell, monkeypatch):
    total = "print(100 // 10); print(f'Net amount: {7 / 3:.2f}')"
    files = "open('exceptions.csv', 'w').close(); open('net-by-month.png', 'w').close()"
    wrong = replace(demo_job.TURNS[1], code=f"{total}; {files}")
    monkeypatch.setattr(demo_job, "TURNS", [wrong])
    monkeypatch.setattr(demo_job, "ROWS", 10)
    assert "FAIL  Python's csv and decimal give" in shell("demo", code=1).stdout
