import contextlib
import io
import random
import zipfile

import pytest

from kernelgateway.errors import Invalid, NotFound, Unavailable
from kernelgateway.evidence.bundle import is_bundle, open_bundle
from kernelgateway.record.record import Record
from tests.evidence import sample as s
from tests.talks import bundled

NOTEBOOK = ("notebook.ipynb", b"{}")
FILE = (f"files/{s.sha(b'x')}", b"x")


def zipped(path, *members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


async def test_a_bundle_holds_the_notebook_and_its_files(record, tmp_path):
    notebook = await s.record_everything(record)
    path = await bundled(record, "sample", tmp_path / "b.zip")
    assert is_bundle(path)
    with open_bundle(path) as bundle:
        bundle.check()
        assert bundle.notebook == notebook
        assert bundle.hashes == set(map(s.sha, (s.INVOICES, s.EXCEPTIONS, s.REPLY)))
        assert bundle.extract(s.sha(s.INVOICES), tmp_path / "in").read_bytes() == s.INVOICES
        with pytest.raises(NotFound):
            bundle.extract("../record.db", tmp_path / "out")


async def test_withheld_bytes_stay_out_under_any_name(record, tmp_path):
    await record.blobs.put(b"virus", "c")
    files = [s.stored("a", b"virus", withheld="infected"), s.stored("b", b"virus")]
    await record.append("c", s.started(), *s.ran(1, files=files))
    with open_bundle(await bundled(record, "c", tmp_path / "b.zip")) as bundle:
        assert not bundle.hashes


async def test_a_lost_file_fails_the_bundle(record):
    await record.append("c", s.started(), s.uploaded())
    with pytest.raises(Unavailable, match=s.sha(s.INVOICES)):
        await record.write_bundle("c", io.BytesIO())


async def test_a_bundle_that_an_earlier_release_left_in_the_folder_is_deleted(tmp_path):
    await Record(tmp_path / "data").close()
    (left := tmp_path / "data/bundles").mkdir()
    (left / "a.zip").write_bytes(b"private")
    await Record(tmp_path / "data").close()
    assert not left.exists()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([NOTEBOOK, ("../escape", b"")], "which no bundle has"),
        ([NOTEBOOK, NOTEBOOK], "twice"),
        ([FILE], "has no notebook"),
        ([NOTEBOOK, (FILE[0], bytes(24 << 20))], "would unpack"),
    ],
    ids=["path", "twice", "no notebook", "bomb"],
)
def test_a_malformed_bundle_is_refused(tmp_path, members, cause):
    with pytest.raises(Invalid, match=cause):
        open_bundle(zipped(tmp_path / "b.zip", *members)).__enter__()


def test_compression_that_cannot_be_read_in_steps_is_refused(tmp_path):
    with pytest.raises(Invalid, match="neither stored nor deflated"):
        open_bundle(zipped(tmp_path / "b.zip", NOTEBOOK, compression=zipfile.ZIP_BZIP2)).__enter__()


def test_a_file_with_the_wrong_hash_is_not_extracted(tmp_path):
    path = zipped(tmp_path / "b.zip", NOTEBOOK, (FILE[0], b"y"))
    with open_bundle(path) as bundle, pytest.raises(Invalid, match="does not have that hash"):
        bundle.extract(s.sha(b"x"), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_damage_anywhere_gives_a_refusal_or_the_right_bytes(tmp_path):
    path = zipped(tmp_path / "b.zip", NOTEBOOK, FILE)
    whole, chance = path.read_bytes(), random.Random(1)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        with contextlib.suppress(Invalid), open_bundle(path) as bundle:
            bundle.check()
            assert bundle.notebook == b"{}"
