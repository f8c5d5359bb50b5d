import os

import pytest

from kernelgateway.errors import Invalid
from kernelgateway.rerun.out_folder import OutFolder


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def saved(path, names, content, succeeded=True, spared=()):
    """One run. Gives the names of the stale files."""
    folder = OutFolder(path, spared)
    with folder.saving(succeeded=succeeded):
        for name in names:
            folder.save(name, content)
    return [str(stale.relative_to(path)) for stale in folder.stale]


def test_nothing_is_written_through_a_link(tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    saved(out, ["hard"], b"old")
    outside.mkdir()
    os.link(out / "hard", outside / "kept")
    (out / "folder").symlink_to(outside)
    (out / "soft").symlink_to(outside / "kept")
    (out / "dangling").symlink_to(outside / "new")
    saved(out, ["folder/kept", "folder/more", "soft", "dangling", "hard"], b"new")
    assert contents(outside) == {"kept": "old"}
    names = ("folder-2/kept", "folder-2/more", "soft-2", "dangling-2", "hard")
    assert contents(out) == dict.fromkeys(names, "new")


@pytest.mark.parametrize("name", ["../up", "a/../../up", "{}/up", "a\\..\\up", ""])
def test_a_name_that_leads_out_is_refused(tmp_path, name):
    with pytest.raises(Invalid):
        saved(tmp_path / "out", [name.format(tmp_path)], b"")
    assert contents(tmp_path) == {}


def test_an_earlier_runs_file_is_replaced_but_not_this_runs_or_a_spared_one(tmp_path):
    old = ("input.csv", "data/record.db", "file", "folder/inner")
    saved(tmp_path, ["old.csv", *old], b"old")
    names = ("old.csv", "old.csv", "input.csv", "data/record.db", "file/inner", "folder")
    saved(tmp_path, names, b"new", spared=[tmp_path / "input.csv", tmp_path / "data"])
    new = ("old.csv", "old-2.csv", "input-2.csv", "data-2/record.db", "file-2/inner", "folder-2")
    assert contents(tmp_path) == dict.fromkeys(old, "old") | dict.fromkeys(new, "new")


def test_a_file_that_the_user_made_or_edited_is_neither_replaced_nor_called_stale(tmp_path):
    saved(tmp_path, ["edited", "dropped"], b"old")
    for name in ("edited", "own"):
        (tmp_path / name).write_text("mine")
    for week in ("first", "second"):
        assert saved(tmp_path, ["edited", "own"], week.encode()) == ["dropped"]
        expected = {"edited": "mine", "own": "mine", "edited-2": week, "own-2": week}
        assert contents(tmp_path) == expected | {"dropped": "old"}


def test_the_longest_name_still_has_room_for_a_number(tmp_path):
    for content in (b"1", b"2"):
        saved(tmp_path, ["😀" * 62 + "abc.csv"], content, succeeded=False)
    assert sorted(contents(tmp_path).values()) == ["1", "2"]
