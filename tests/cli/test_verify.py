import json
import shutil
import zipfile

import pytest

from kernelgateway.evidence.keys import Keys
from kernelgateway.record.record import Record
from tests.evidence import sample
from tests.talks import bundled


@pytest.fixture(scope="module")
async def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    record = Record(folder / "data")
    (folder / "ended.ipynb").write_bytes(await sample.record_everything(record))
    await bundled(record, "sample", folder / "bundle.zip")
    held_back = sample.stored("tool.exe", b"MZ", withheld="Its type is not allowed.")
    await record.blobs.put(b"MZ", "c")
    await record.append("open", sample.started(), *sample.ran(1, files=[held_back]))
    await bundled(record, "open", folder / "open.zip")
    await record.close()
    (folder / "key.pem").write_bytes(record.public_key_pem)
    (folder / "other.pem").write_bytes(Keys(tmp_path_factory.mktemp("other"), None).public_pem)
    return folder


@pytest.fixture(autouse=True)
def copied(shell, exported):
    shutil.copytree(exported, shell.folder, dirs_exist_ok=True)
    shell.environment["KERNELGATEWAY_DATA_DIR"] = "data"


@pytest.mark.parametrize("name", ["ended.ipynb", "bundle.zip"])
def test_only_a_trusted_key_shows_more_than_consistency(shell, name):
    assert "trusted key" in shell("verify", name).stdout
    shell.environment["KERNELGATEWAY_DATA_DIR"] = "another"
    assert "anyone could have made it" in shell("verify", name, code=1).stdout
    assert "consistency only" in shell("verify", name, "--consistency-only").stdout
    assert "trusted key" in shell("verify", name, "--data-dir", "data").stdout
    assert not (shell.folder / "another").exists()
    said = shell("verify", name, "--key", "other.pem", "--key", "key.pem").stdout
    assert "trusted key" in said
    assert "consistency only" not in said
    assert "The conversation has ended." in said
    assert "not trusted" in shell("verify", name, "--key", "other.pem", code=1).stdout


def test_an_open_conversation_is_shown_as_such_and_a_withheld_file_is_not_missed(shell):
    assert "has not ended" in shell("verify", "open.zip").stdout


def test_a_download_is_checked_by_its_content(shell):
    shell.write("renamed\x1b[2J.csv", sample.EXCEPTIONS)
    said = shell("verify", "ended.ipynb", "--file", "renamed\x1b[2J.csv").stdout
    assert "'renamed\\x1b[2J.csv' is the recorded artifact 'exceptions.csv'" in said
    shell.write("exceptions.csv", sample.EXCEPTIONS + b"\n")
    said = shell("verify", "ended.ipynb", "--file", "exceptions.csv", code=1).stdout
    assert "'exceptions.csv' is not a recorded file" in said


def test_the_first_edit_is_named(shell):
    notebook = json.loads((shell.folder / "ended.ipynb").read_bytes())
    first, second, *_ = (cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    first["source"] = second["source"] = "pass"
    shell.write("edited.ipynb", json.dumps(notebook))
    said = shell("verify", "edited.ipynb", code=1).stdout
    assert f"Not verified. In cell '{first['id']}', 'source' differs" in said
    assert second["id"] not in said


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x1b[2J", b"{}", b"[" * 100_000, b"PK\x03\x04"], ids=range(5)
)
def test_another_kind_of_file_does_not_verify(shell, content):
    shell.write("other", content)
    assert "Not verified." in shell("verify", "other", code=1).stdout


@pytest.mark.parametrize(
    ("named_for", "content", "cause"),
    [
        (sample.INVOICES, None, "lacks the input 'invoices.csv'"),
        (sample.EXCEPTIONS, None, "lacks the artifact 'exceptions.csv'"),
        (sample.REPLY, None, "lacks a broker's reply"),
        (sample.INVOICES, b"changed", "does not have that hash"),
        (b"more", b"more", "was added to the bundle"),
    ],
    ids=["no input", "no artifact", "no reply", "changed", "added"],
)
def test_a_bundle_must_have_just_the_recorded_files(shell, named_for, content, cause):
    with zipfile.ZipFile(shell.folder / "bundle.zip") as bundle:
        members = {name: bundle.read(name) for name in bundle.namelist()}
    members[f"files/{sample.sha(named_for)}"] = content
    with zipfile.ZipFile(shell.folder / "edited.zip", "w") as edited:
        for name in filter(members.get, members):
            edited.writestr(name, members[name])
    assert cause in shell("verify", "edited.zip", code=1).stdout
