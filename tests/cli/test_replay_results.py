"""What `replay` saves and prints, without a sandbox."""

from types import SimpleNamespace

import pytest

from kernelgateway.cli.running import replay
from kernelgateway.cli.running.replay_report import Report
from kernelgateway.conversation.rerun.comparison import Comparison
from kernelgateway.conversation.rerun.loop import Compared
from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.errors import Unavailable
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder
from tests.evidence import sample as s


@pytest.mark.parametrize(("second", "failure"), [(None, Unavailable), ("unreadable", OSError)])
async def test_only_a_file_that_was_saved_is_recorded_as_downloaded(tmp_path, second, failure):
    (tmp_path / "stored").write_bytes(b"1")
    places = {s.sha(b"1"): tmp_path / "stored", s.sha(b"2"): second and tmp_path / second}
    downloads = []

    async def record_download(caller, artifact):
        downloads.append(artifact.name)

    async def notebook():
        yield " ".join(downloads).encode()

    conversation = SimpleNamespace(
        artifacts=lambda: [s.stored("a.csv", b"1"), s.stored("b.csv", b"2")],
        record_download=record_download,
        notebook=notebook,
        locate=places.get,
    )
    with pytest.raises(failure):
        await replay._save(conversation, None, OutFolder(tmp_path / "out"))
    saved = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert saved == {NOTEBOOK: b"a.csv", "a.csv": b"1"}


@pytest.mark.parametrize(
    ("first", "named"), [("same", "Cell 2"), ("skipped", "Cell 2 (cell 1 in the new notebook)")]
)
def test_the_first_new_failure_has_both_its_numbers_if_they_differ(capsys, first, named):
    cells = [RecordedCell(number, s.submitted(number)) for number in (1, 2)]
    report = Report(cells, None, None)
    for cell, verdict in zip(cells, (first, "different"), strict=True):
        again = None if verdict == "skipped" else s.finished(cell.number)
        report.add(Compared(cell, again, Comparison(verdict, "", new_failure=cell.number == 2)))
    report.conclude()
    assert f"{named} is the first new failure." in capsys.readouterr().out
