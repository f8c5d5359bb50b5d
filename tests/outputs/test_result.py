import re
import tomllib
from pathlib import Path

import pytest

from kernelgateway.conversation.stops import stopped_cell
from kernelgateway.events import CellFinished, Scan, StoredFile
from kernelgateway.outputs.result import add_text, result_of
from kernelgateway.results import CellError
from kernelgateway.settings.gateway import Settings
from tests.outputs.cells import Cell, encoded, picture

PAGE = (Path(__file__).parents[2] / "docs" / "results.md").read_text(encoding="utf-8")
PARTIAL = [{"output_type": "stream", "name": "stdout", "text": "total so far: 1200\n"}]


def finished(status="ok", variables="kept", **fields):
    return CellFinished(cell="c", status=status, variables=variables, **fields)


def text_of(*arguments, **fields):
    packages = {"pandas": "3", "six": "1"}
    cell = finished(*arguments, **fields)
    add_text(cell, inputs=["一月.csv", "sales.csv"], packages=packages)
    return cell.text


def test_text_follows_the_order_of_the_output_and_adds_nothing_to_a_print():
    assert Cell().print("1\n").end().text == "1"
    assert Cell().end().text == "The cell ran and showed nothing."
    cell = Cell().print("careful\n", "stderr").print("Top:").display("table")
    cell.display({"image/png": encoded(picture()), "text/plain": "<Figure>"})
    cell.display({"application/json": {"é": 1}, "text/plain": "<JSON object>"})
    assert cell.display("42", "execute_result").end().text == (
        'Top:\ntable\n[Display 2: image/png] <Figure>\n{"é": 1}\n42\nstderr:\ncareful'
    )


@pytest.mark.parametrize("variables", ["kept", "lost", "replayed"])
@pytest.mark.parametrize(
    "status",
    ["timeout", "cpu_limit", "out_of_memory", "crashed", "interrupted", "error", "unavailable"],
)
def test_a_stopped_cell_says_so_before_its_output(status, variables):
    error = CellError(name="Stopped", message="It passed the limit of 7 units.")
    text = text_of(status, variables, stopped=status, error=error, outputs=PARTIAL)
    verdict, _, rest = text.partition("\n")
    assert verdict.startswith("The cell did not finish. It passed the limit of 7 units.")
    assert "partial and is no result" in verdict and "files were undone" in verdict
    assert {"kept": "survive", "lost": "are lost", "replayed": "rebuilt"}[variables] in verdict
    assert rest == "Partial output:\ntotal so far: 1200"


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("denied", "did not run"),
        ("pending_approval", "approval"),
        ("unavailable", "not at fault"),
        ("artifact_limit", "Narrow the request"),
    ],
)
def test_other_endings_give_their_reason(status, words):
    text = text_of(status, error=CellError(name="Refused", message="the reason"))
    assert words in text and "the reason." in text


def test_lost_variables_are_named_for_a_cell_that_went_well():
    assert text_of("ok", "lost", outputs=PARTIAL).startswith("Variables and imports from earlier")


def test_files_are_listed_and_a_withheld_one_is_no_artifact():
    shared = {"size": 1200, "sha256": "0" * 64, "scan": Scan(verdict="clean")}
    files = [
        StoredFile(name="a.csv", media_type="text/csv", **shared),
        StoredFile(name="b.exe", media_type="x/y", withheld="its type", **shared),
    ]
    assert [artifact.name for artifact in result_of(finished(files=files)).artifacts] == ["a.csv"]
    assert text_of(files=files, deleted=["old.txt"]) == (
        "Files saved in /outputs: a.csv (text/csv, 1,200 bytes)\nFiles deleted: old.txt"
    )


@pytest.mark.parametrize(
    ("name", "message", "hint"),
    [
        (
            "FileNotFoundError",
            "[Errno 2] No such file or directory: '一月.csv'",
            "as '/inputs/一月.csv'",
        ),
        ("FileNotFoundError", "sales.csv not found.", "as '/inputs/sales.csv'"),
        (
            "FileNotFoundError",
            "No such file or directory: '/inputs/Sale.csv'",
            "'/inputs/sales.csv'",
        ),
        ("ModuleNotFoundError", "No module named 'torch'", "include pandas."),
        ("OSError", "[Errno 30] Read-only file system: '/inputs/a'", "/outputs"),
        ("RuntimeError", "asyncio.run() cannot be called from a running event loop", "`await`"),
        ("UnicodeDecodeError", "'utf-8' codec can't decode byte 0xe9", "cp1252"),
    ],
)
def test_common_slips_get_a_hint(name, message, hint):
    text = text_of("error", error=CellError(name=name, message=message))
    assert text.startswith(f"{name}: {message}\nHint: ") and hint in text.partition("Hint")[2]


def test_an_error_is_named_once():
    error = CellError(name="ValueError", message="no", traceback="line 1\nValueError: no")
    assert text_of("error", error=error) == error.traceback


def test_the_manuals_examples_hold():
    settings, printed, shown, stopped = re.findall(r"```(?:toml|text)\n(.*?)```", PAGE, re.DOTALL)
    profile = Settings.model_validate(tomllib.loads(settings)).profiles["default"]
    assert Cell(redact=profile.redact).print(printed).end().text + "\n" == shown
    late = stopped_cell("c", "wall_seconds")
    text = text_of(late.status, stopped=late.stopped, error=late.error, outputs=PARTIAL)
    assert text + "\n" == stopped
