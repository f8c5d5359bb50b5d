"""`check` and `backup`."""

import os
import shutil

import pytest

from kernelgateway.record.record import Record
from tests.cli.commands import documented
from tests.evidence import sample as s
from tests.evidence.test_format_1 import FIXTURES
from tests.record.test_durability import edit

INPUT = f"files/{s.sha(s.INVOICES)[:2]}/{s.sha(s.INVOICES)}"


@pytest.fixture(scope="module")
async def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    record = Record(folder)
    await s.record_everything(record)
    await record.close()
    return folder


@pytest.fixture
def folder(shell, recorded):
    return shutil.copytree(recorded, shell.data_dir)


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_manuals_commands_pass_and_change_nothing(shell, recorded):
    folder = shutil.copytree(recorded, shell.folder / "gateway")
    before = everything_in(folder)
    said = [shell(*command).stdout for command in documented("check") + documented("backup")]
    assert f"1 conversation with {len(s.everything())} events, and 3 stored files" in said[0]
    assert "Copied 1 conversation and 3 stored files" in said[1]
    assert everything_in(folder) == before


def test_a_folder_in_format_1_is_checked_and_copied_as_it_is(shell):
    folder = shutil.copytree(FIXTURES / "data", shell.data_dir)
    before = everything_in(folder)
    assert "has no signing key" in shell("check").stdout
    assert "back it up apart" in shell("backup", "copy").stdout
    assert "3 conversations" in shell("check", "--data-dir", "copy").stdout
    assert everything_in(folder) == before


def sql(statement):
    return lambda folder: edit(folder, statement)


def in_the_notebook(folder):
    [path] = folder.glob("notebooks/*/*")
    path.write_bytes(path.read_bytes().replace(b"Evidence", b"Invented"))


DAMAGE = {
    "cut file": (lambda f: os.truncate(f / INPUT, 9), "is damaged: the input 'invoices.csv' of"),
    "lost file": (lambda f: (f / INPUT).unlink(), "is missing: the input 'invoices.csv' of sample"),
    "event": (sql("UPDATE events SET body = replace(body, 'df', 'xx')"), "sample was altered"),
    "lost event": (sql("DELETE FROM events WHERE seq = 3"), "sample was altered"),
    "signature": (sql("UPDATE heads SET signature = zeroblob(64)"), "not one that this gateway"),
    "lost head": (sql("DELETE FROM heads"), "has no signed head"),
    "unlisted": (sql("DELETE FROM conversations"), "missing from the list"),
    "unlisted file": (sql("DELETE FROM files WHERE kind = 'input'"), "lacks the input"),
    "lost key": (lambda f: shutil.rmtree(f / "public-keys"), "not one that this gateway"),
    "notebook": (in_the_notebook, "does not verify"),
    "lost database": (lambda f: (f / "record.db").unlink(), "does not know 3 stored files"),
    "cut database": (lambda f: os.truncate(f / "record.db", 9000), "record.db cannot be read"),
    "tokens": (lambda f: (f / "tokens.db").write_bytes(b"junk" * 999), "tokens.db cannot be read"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_fails_the_check(shell, folder, name):
    damage, cause = DAMAGE[name]
    damage(folder)
    assert cause in shell("check", code=1).stdout


def test_embedded_gateways_folders_are_checked_and_copied_too(shell, folder, recorded):
    inner = shutil.copytree(recorded, folder / "embedded/1")
    assert "2 conversations" in shell("backup", "copy").stdout
    assert "embedded/1: 1 conversation" in shell("check", "--data-dir", "copy").stdout
    (inner / INPUT).unlink()
    shell("check", code=1)


def test_a_loss_can_be_accepted(shell, folder):
    (folder / "record.db").write_bytes(b"")
    assert "record.db does not know 1 notebook" in shell("check", "--set-aside").stdout
    assert len(list((folder / "set-aside").iterdir())) == 4


def test_a_mistyped_folder_is_refused(shell):
    for command in (["check"], ["backup", "copy"]):
        assert "no data folder" in shell(*command, "--data-dir", "typo", code=2).stderr
    assert not list(shell.folder.iterdir())


def test_a_backup_is_private_and_overwrites_nothing(shell, folder):
    assert "private signing key" in shell("backup", "copy").stdout
    copy = shell.folder / "copy"
    assert {path.stat().st_mode & 0o077 for path in (copy, *copy.rglob("*"))} == {0}
    assert "exists" in shell("backup", "copy", code=2).stderr
    assert "inside the data folder" in shell("backup", folder / "files/copy", code=2).stderr


def test_a_backup_of_a_damaged_folder_is_made_but_fails(shell, folder):
    os.truncate(folder / INPUT, 9)
    assert "is damaged: the input 'invoices.csv'" in shell("backup", "copy", code=1).stdout
    assert len(list(shell.folder.glob("copy/files/*/*"))) == 3


def test_a_backup_that_fails_leaves_nothing(shell, folder):
    (folder / "tokens.db").write_bytes(b"junk" * 999)
    assert "No backup was made" in shell("backup", "copies/copy", code=3).stderr
    assert not list((shell.folder / "copies").iterdir())
