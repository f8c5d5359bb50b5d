import os
import shutil

import pytest

import kernelgateway
from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.files import data_folder
from kernelgateway.record.record import Record
from tests.cli.commands import Shell
from tests.evidence.released import Released

OWN_FILES = ["sandboxes/plan.txt", "bundles/a.zip", "reserve", "notebooks/2026/a.ipynb", "job.py"]


def contents(folder):
    return {
        path: (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    for name in OWN_FILES:
        shell.write(name, "1")
    tmp_path.chmod(0o755)
    return shell


@pytest.mark.parametrize(
    "command",
    ["run job.py", "serve", "token create ana --role agent", "check --set-aside", "review"],
)
def test_a_command_leaves_a_folder_with_other_files_untouched(shell, tmp_path_factory, command):
    before = contents(shell.folder)
    out = ["--out", tmp_path_factory.mktemp("out")] if command.startswith("run") else []
    said = shell(*command.split(), *out, "--data-dir", ".", code=2).stderr
    assert "data folder" in said or "holds no record" in said
    assert contents(shell.folder) == before


def test_the_sdk_leaves_it_untouched_too(shell, monkeypatch):
    before = contents(shell.folder)
    monkeypatch.setenv("KERNELGATEWAY_DATA_DIR", str(shell.folder))
    for named in ({"data_dir": shell.folder}, {}):
        with pytest.raises(Conflict, match=r"neither empty nor a data folder: it holds 'bundles'"):
            kernelgateway.connect(backend="local", **named)
    assert contents(shell.folder) == before


@pytest.mark.parametrize("earlier", [None, "format-1", "format-2"])
async def test_a_folder_that_existed_before_becomes_private(tmp_path, earlier):
    (tmp_path / "lost+found").mkdir()
    if earlier:
        shutil.copytree(Released(earlier).folder / "data", tmp_path, dirs_exist_ok=True)
    tmp_path.chmod(0o755)
    await Record(tmp_path).close()
    assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_another_users_open_folder_takes_no_uploads(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(Unavailable, match="cannot be made private"):
        data_folder.check_private(tmp_path)
