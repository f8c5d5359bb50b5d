"""What `replay` saves and prints, without a sandbox."""

from types import SimpleNamespace

import pytest

from kernelgateway.cli import replay
from kernelgateway.cli.folder import NOTEBOOK, Folder
from kernelgateway.errors import Unavailable
from tests.audit import sample as s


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
        reader=SimpleNamespace(notebook=notebook, locate=places.get),
    )
    with pytest.raises(failure):
        await replay._save(conversation, None, Folder(tmp_path / "out"), None)
    saved = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert saved == {NOTEBOOK: b"a.csv", "a.csv": b"1"}
