import os

import pytest

from kernelgateway.errors import Invalid
from kernelgateway.rerun.out_folder import Folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_nothing_is_written_through_a_link(tmp_path):
    out, outside = tmp_path / "out", tmp_path / "outside"
    folder = Folder(out)
    outside.mkdir()
    (outside / "kept").write_text("old")
    (out / "folder").symlink_to(outside)
    (out / "soft").symlink_to(outside / "kept")
    (out / "dangling").symlink_to(outside / "new")
    os.link(outside / "kept", out / "hard")
    for name in ("folder/kept", "folder/more", "soft", "dangling", "hard"):
        folder.save(name, b"new")
    assert contents(outside) == {"kept": "old"}
    names = ("folder-2/kept", "folder-2/more", "soft-2", "dangling-2", "hard")
    assert contents(out) == dict.fromkeys(names, "new")


@pytest.mark.parametrize("name", ["../up", "a/../../up", "{}/up", "a\\..\\up", ""])
def test_a_name_that_leads_out_is_refused(tmp_path, name):
    with pytest.raises(Invalid):
        Folder(tmp_path / "out").save(name.format(tmp_path), b"")
    assert contents(tmp_path) == {}


def test_an_earlier_runs_file_is_replaced_but_not_this_runs_or_a_spared_one(tmp_path):
    earlier = Folder(tmp_path)
    for name in ("old.csv", "input.csv", "data/record.db", "file", "folder/inner"):
        earlier.save(name, b"old")
    folder = Folder(tmp_path, spared=[tmp_path / "input.csv", tmp_path / "data"])
    for name in ("old.csv", "old.csv", "input.csv", "data/record.db", "file/inner", "folder"):
        folder.save(name, b"new")
    old = ("input.csv", "data/record.db", "file", "folder/inner")
    new = ("old.csv", "old-2.csv", "input-2.csv", "data-2/record.db", "file-2/inner", "folder-2")
    assert contents(tmp_path) == dict.fromkeys(old, "old") | dict.fromkeys(new, "new")


def test_the_longest_name_still_has_room_for_a_number(tmp_path):
    folder, name = Folder(tmp_path), "😀" * 62 + "abc.csv"
    assert folder.save(name, b"1") != folder.save(name, b"2")
    assert sorted(contents(tmp_path).values()) == ["1", "2"]
