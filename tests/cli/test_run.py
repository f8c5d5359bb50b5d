import asyncio
import codecs
import csv
import hashlib
import json
import os
import re
import signal
from decimal import Decimal

import pytest

from kernelgateway.cli import options
from kernelgateway.cli.running.run_arguments import read_script
from kernelgateway.evidence.verify import verify
from kernelgateway.record.record import Record
from kernelgateway.rerun.out_folder import OutFolder
from kernelgateway.results import CellResult
from kernelgateway.settings import Profile
from tests.cli.commands import DOCS, documented, examples


def events(notebook, kind, keys=()):
    verified = verify(notebook.read_bytes(), keys=keys)
    assert verified.ended
    return [entry.event for entry in verified.entries if entry.event.type == kind]


@pytest.mark.parametrize(("backend", "given"), [("local", "shell"), ("docker", "docker_shell")])
def test_the_manuals_script_prints_its_total_and_its_files_are_in_the_notebook(
    request, backend, given
):
    shell = request.getfixturevalue(given)
    shell.write("total.py", examples((DOCS / "guides/analyst.md").read_text(), "python")[0])
    shell.write("demo-output/invoices.csv", "quantity,unit_price\n3,1.50\n-1,0.25\n")
    (command,) = documented("run")
    done = shell(*command)

    out = shell.folder / "results"
    assert Decimal(done.stdout) == Decimal("4.25")
    assert sorted(os.listdir(out)) == ["chart-1.png", "credit-notes.csv", "notebook.ipynb"]
    assert all(f"Saved results/{name}\n" in done.stderr for name in os.listdir(out))
    assert (out / "chart-1.png").read_bytes().startswith(b"\x89PNG")
    notes = (out / "credit-notes.csv").read_text()
    assert list(csv.reader(notes.splitlines()))[1:] == [["-1", "0.25"]]
    (download,) = events(out / "notebook.ipynb", "artifact_downloaded")
    assert download.sha256 == hashlib.sha256(notes.encode()).hexdigest()
    assert events(out / "notebook.ipynb", "sandbox_started")[0].enforced.backend == backend


def test_a_folder_of_inputs_keeps_its_shape_and_is_not_overwritten(shell):
    for name in ("2024/jan.csv", "2024/q2/apr.csv", "2024/.env"):
        shell.write(name, "the user's")
    script = "import glob, os; print(sorted(glob.glob('/inputs/**/*.csv', recursive=True)))\n"
    shell.write("job.py", script + "size = open('jan.csv', 'w').write('new')")
    done = shell("run", "job.py", "--input", "2024/", "--out", "2024")
    assert done.stdout == "['/inputs/2024/jan.csv', '/inputs/2024/q2/apr.csv']\n"
    assert "left out: '2024/.env'" in done.stderr
    assert (shell.folder / "2024/jan.csv").read_text() == "the user's"


def test_a_failing_script_keeps_its_output_and_cannot_replace_the_notebook_or_itself(shell):
    source = """
if __name__ == "__main__":
    print("one \\x1b[2J\\u202e[bold]")
    display("two")
    print("three")
for name in ("notebook.ipynb", "script.py"):
    open(name, "w").write("{}")
1 / 0
"""
    script = shell.write("script.py", codecs.BOM_UTF8 + source.replace("\n", "\r\n").encode())
    before = script.read_bytes()
    done = shell("run", "script.py", "--out", ".", code=1)
    assert done.stdout == "one \\u202e[bold]\n'two'\nthree\n"
    assert done.stderr.count("ZeroDivisionError") == 1
    assert "Saved notebook-2.ipynb (the name notebook.ipynb was taken)" in done.stderr
    assert script.read_bytes() == before
    assert (shell.folder / "script-2.py").read_text() == "{}"
    assert events(shell.folder / "notebook.ipynb", "cell_submitted")[0].code == source


def test_a_failed_run_replaces_nothing_and_stale_files_are_named(shell):
    def week(code, exit_code=0):
        shell.write("job.py", f"import pathlib; write = pathlib.Path.write_text\n{code}")
        said = shell("run", "job.py", "--out", "out", code=exit_code).stderr
        files = {path.name: path.read_text() for path in (shell.folder / "out").glob("*.txt")}
        return re.findall(r"Stale out/(\S+)", said), files

    report = "write(pathlib.Path('report.txt'), '{}');".format
    shell.write("out/notes.txt", "mine")
    mine = {"notes.txt": "mine", "notes-2.txt": "new"}
    first = report("good") + "write(pathlib.Path('notes.txt'), 'new');"
    assert week(first) == ([], mine | {"report.txt": "good"})
    stale, files = week(report("half") + "1 / 0", 1)
    assert stale == ["notebook.ipynb", "notes-2.txt", "report.txt"]
    assert files == mine | {"report.txt": "good", "report-2.txt": "half"}
    stale, files = week(report("better"))
    assert stale == ["notebook-2.ipynb", "notes-2.txt", "report-2.txt"]
    assert files["report.txt"] == "better"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("print('row\\n' * 500_000)", "The output is not whole."),
        ("open('tool.sh', 'w').write('#!/bin/sh');", "is not delivered."),
    ],
    ids=["cut", "withheld"],
)
def test_a_run_whose_output_or_files_are_not_whole_fails(shell, code, cause):
    earlier = OutFolder(shell.folder / "out")
    with earlier.saving(succeeded=True):
        report = earlier.save("report.txt", b"good")
    shell.write("job.py", f"open('report.txt', 'w').write('new'); {code}")
    assert cause in shell("run", "job.py", "--out", "out", code=1).stderr
    assert report.read_text() == "good"


def test_json_gives_the_result_under_a_profile_and_beside_a_running_gateway(shell):
    shell.write("slow.py", "import time; print('\u00e9', flush=True); time.sleep(30)")
    shell.write("gateway.toml", "profiles.small.limits.tasks = 16")
    arguments = ("--json", "--timeout", "2", "--config", "gateway.toml", "--profile", "small")
    serving = Record(shell.data_dir)
    try:
        done = shell("run", "slow.py", "--out", "out", *arguments, code=1)
    finally:
        asyncio.run(serving.close())
    printed = json.loads(done.stdout.encode("ascii"))
    result = CellResult.model_validate(printed)
    assert (result.status, result.stdout) == ("timeout", "\u00e9\n")
    assert printed["saved"] == {"notebook": "out/notebook.ipynb", "artifacts": {}, "charts": []}
    assert "is in use, so the record goes to" in done.stderr
    assert list(shell.data_dir.glob(f"embedded/1/notebooks/*/{printed['conversation']}.ipynb"))
    notebook = shell.folder / "out/notebook.ipynb"
    (started,) = events(notebook, "conversation_started", [serving.public_key_pem])
    assert (started.profile, started.limits["tasks"]) == ("small", 16)


def test_output_comes_as_it_is_printed_and_neither_ctrl_c_nor_a_closed_pipe_loses_the_notebook(
    shell,
):
    source = "import time\ntry: print('waiting'); time.sleep(50)\nfinally: print('to nobody')"
    shell.write("wait.py", source)
    with shell.process("run", "wait.py", "--out", "out") as process:
        assert process.stdout.readline() == "waiting\n"
        process.stdout.close()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
        said = process.stderr.read()
    assert said.endswith("The script's status is interrupted.\nSaved out/notebook.ipynb\n")
    (end,) = events(shell.folder / "out/notebook.ipynb", "cell_finished")
    assert (end.status, end.outputs[0]["text"]) == ("interrupted", "waiting\nto nobody\n")


@pytest.mark.slow
def test_a_script_that_needs_approval_does_not_run_and_unsaved_files_are_named(shell):
    shell.write("script.py", "open('made.txt', 'w').write(eval('\"x\"'));")
    assert "Add --out DIR to save: made.txt" in shell("run", "script.py").stderr
    shell.write("gateway.toml", "profiles.default.policy.rules.eval = 'approve'")
    said = shell("run", "script.py", "--config", "gateway.toml", code=1).stderr
    assert "so it has not run" in said
    assert "made.txt" not in said
    assert sorted(os.listdir(shell.folder)) == ["gateway.toml", "script.py", "share"]


@pytest.mark.parametrize(
    ("first", "encoding"),
    [("", "utf-8"), ("", "utf-8-sig"), ("", "utf-16"), ("# coding: latin-1\n", "latin-1")],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_reads_the_same_from_any_editor(shell, first, encoding, newline):
    source = f"{first}%time x = 1\nprint('café')\n"
    path = shell.write("script.py", source.replace("\n", newline).encode(encoding))
    assert read_script(path) == source


@pytest.mark.parametrize(
    ("limits", "timeout", "expected"),
    [
        ({}, None, (60, 50)),
        ({}, 5, (5, 50)),
        ({}, 300, (300, 300)),
        ({"cpu_seconds": 9}, 300, (300, 9)),
    ],
)
def test_a_timeout_raises_the_cpu_limit_unless_the_settings_give_one(limits, timeout, expected):
    changed = options.with_timeout(Profile(limits=limits), timeout).limits
    assert (changed.wall_seconds, changed.cpu_seconds) == expected
