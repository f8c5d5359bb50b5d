"""What sets format 2 apart from format 1, and the way from one to the other."""

import ast
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.evidence import format_1, wording
from kernelgateway.evidence.verify import VerificationError, verify
from kernelgateway.evidence.wording import notes
from kernelgateway.record import schema
from kernelgateway.record.record import Record
from tests.evidence import sample as s
from tests.evidence.test_format_1 import FIXTURES, KEY, kept
from tests.evidence.test_verify import IN_THE_CONTENT, changed, signed_part
from tests.record.test_durability import edit


async def test_new_wording_leaves_earlier_notebooks_valid_and_as_they_were(record, monkeypatch):
    before = await s.record_everything(record)
    await record.append("open", s.started(), *s.ran(1))
    monkeypatch.setattr(notes.Notes, "under", lambda *_: "Said in other words.")
    assert await record.notebook("sample") == before
    reworded = await record.notebook("open")
    assert b"Said in other words." in reworded
    for notebook, key in [(before, record.public_key_pem), (reworded, record.public_key_pem)]:
        assert verify(notebook, keys=[key]).trusted
    assert verify(kept("sample"), keys=[KEY]).trusted


async def test_an_edit_of_the_saved_sheet_is_not_served(record, folder):
    before = await s.record_everything(record)
    for parts in ("replace(parts, 'Evidence', 'Invented')", "'junk'"):
        edit(folder, f"UPDATE outlines SET parts = {parts}")
        assert await record.notebook("sample") == before


async def test_a_stored_head_cannot_be_passed_off_as_format_1(record, folder):
    await s.record_everything(record)
    edit(folder, "UPDATE heads SET format = 1")
    with pytest.raises(Unavailable, match="altered"):
        await record.notebook("sample")


async def test_not_even_a_signed_outline_can_leave_out_a_cell(record, monkeypatch):
    whole = wording.outline
    monkeypatch.setattr(wording, "outline", lambda *about: whole(*about)[:1])
    await record.append("c", s.started(), *s.ran(1))
    with pytest.raises(VerificationError, match="each recorded cell once"):
        verify(await record.notebook("c"), keys=[])


@pytest.mark.parametrize("name", ["code", "output", "image", "removed cell", "sheet", "added cell"])
def test_a_change_to_format_1_is_still_caught(name):
    change, cause = IN_THE_CONTENT[name]
    with pytest.raises(VerificationError, match=cause):
        verify(changed(kept("sample"), change), keys=[KEY])


def test_format_1_cannot_be_passed_off_as_format_2_to_change_its_sheet():
    def upgraded(document):
        document["cells"][0]["source"] = "Yes"
        outline = [
            {"id": c["id"], "sha256": None if "outputs" in c else s.sha(c["source"].encode())}
            for c in document["cells"]
        ]
        signed_part(document).update(format=2, outline=outline)

    with pytest.raises(VerificationError, match="signature does not match"):
        verify(changed(kept("sample"), upgraded), keys=[KEY])


def test_format_1_uses_no_wording_that_may_change():
    allowed = tuple(f"kernelgateway.evidence.{name}" for name in ("format_1", "chain", "notebook"))
    used = {
        node.module
        for path in Path(format_1.__file__).parent.glob("[a-z]*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kernelgateway")
    }
    assert used and all(module.startswith(allowed) for module in used)


def tables(folder):
    with closing(sqlite3.connect(folder / "record.db")) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: [column[1] for column in database.execute(f"PRAGMA table_info({name})")]
            for (name,) in names
        }


async def test_a_migrated_folder_has_the_tables_of_a_new_one(record, folder, tmp_path):
    old = shutil.copytree(FIXTURES / "data", tmp_path / "old")
    migrated = Record(old)
    assert json.loads(await migrated.notebook("sample")) == json.loads(kept("sample"))
    await migrated.close()
    assert tables(old) == tables(folder)
    assert edit(old, "PRAGMA user_version") == [(len(schema.STEPS),)]


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    old = shutil.copytree(FIXTURES / "data", tmp_path / "old")
    before = tables(old)
    monkeypatch.setattr(schema, "STEPS", (schema.STEPS[0], schema.STEPS[1] + "; SELECT nothing()"))
    with pytest.raises(Unavailable):
        Record(old)
    assert (tables(old), edit(old, "PRAGMA user_version")) == (before, [(1,)])


def test_a_purge_reaches_every_table_of_a_conversation(record, folder):
    found = {name for name, columns in tables(folder).items() if "conversation" in columns}
    assert found - {"reads", "events"} == set(schema.OF_A_CONVERSATION)
