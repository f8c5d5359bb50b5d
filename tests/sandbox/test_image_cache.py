"""The cache under concurrent and interrupted builds. Its entries are small here, to be quick."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import image
from kernelgateway_image import base, elf, host, interpreter, top

pytestmark = pytest.mark.skipif(not image.can_assemble(), reason="needs Linux with glibc")

# Ensures entries in turn. Each build, and the exit, waits for a line or the end of stdin.
USER = """
import pathlib, sys
from kernelgateway.sandbox.image import ensure_entry
def build(folder):
    (folder / "first").touch()
    print("building")
    sys.stdin.readline()
    (folder / "second").touch()
for entry in sys.argv[1:]:
    ensure_entry(pathlib.Path(entry), build, print)
print("ready")
sys.stdin.readline()
"""


@pytest.fixture
def start_user():
    with ExitStack() as stack:

        def start(*entries):
            command = [sys.executable, "-u", "-c", USER, *entries]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, bufsize=1, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def test_a_second_build_waits_and_takes_over_when_the_first_is_killed(tmp_path, start_user):
    entry = tmp_path / "base-a"
    first = start_user(entry)
    assert first.stdout.readline() == "building\n"
    second, third = start_user(entry), start_user(entry)
    for waiting in (second, third):
        assert waiting.stdout.readline().startswith("Waiting for another build")
    assert not entry.exists()

    first.kill()
    for waiting in (second, third):
        waiting.stdin.close()
    assert sorted([second.stdout.read(), third.stdout.read()]) == ["building\nready\n", "ready\n"]
    assert sorted(os.listdir(entry)) == ["first", "second"]
    assert sorted(os.listdir(tmp_path)) == ["base-a", "base.lock"]


def test_old_entries_go_unless_a_live_process_uses_them(tmp_path, start_user):
    old = [tmp_path / f"top-{number:02}" for number in range(20)]
    for entry in old:
        entry.mkdir()
    user = start_user(old[0])
    assert user.stdout.readline() == "ready\n"
    for age, entry in enumerate(old):
        os.utime(entry, (age, age))

    image.ensure_entry(tmp_path / "top-new", lambda folder: None, print)
    recent = old[1 - image.KEPT["top"] :]
    assert sorted(tmp_path.glob("*-*")) == [old[0], *recent, tmp_path / "top-new"]

    user.communicate()
    image.ensure_entry(tmp_path / "top-newer", lambda folder: None, print)
    assert not old[0].exists()


def test_a_changed_supervisor_gives_a_new_top_and_digest_on_the_same_base(tmp_path, monkeypatch):
    built = image.ensure_stages()
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / built.base.name).symlink_to(built.base)
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path))
    changed = top.read_sources() | {"kernelgateway_supervisor/added.py": b"x = 1\n"}
    monkeypatch.setattr(top, "read_sources", lambda: changed)

    steps = []
    rootfs = image.ensure_image(progress=steps.append)
    descriptors = len(os.listdir("/proc/self/fd"))
    assert image.ensure_image(progress=steps.append) == rootfs
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert steps == ["Adding the supervisor"]
    assert (rootfs / host.SITE / "kernelgateway_supervisor/added.py").exists()
    assert image.read_manifest(rootfs).digest != image.read_manifest(built.top / "rootfs").digest


def test_the_base_knows_the_original_of_every_library_that_it_copied():
    built = image.ensure_stages().base
    noted = {os.path.basename(path) for path in json.loads((built / "originals.json").read_text())}
    libraries = {path.name for path in built.glob("rootfs/usr/lib/*") if path.is_file()}
    assert {"libc.so.6", "libstdc++.so.6"} <= libraries <= noted
    assert any(name.startswith(("libssl.so", "_ssl.")) for name in noted)


def test_an_update_of_a_library_on_the_host_reaches_the_image(tmp_path, monkeypatch):
    def build_small_base(folder, requirements, progress):
        progress("base")
        copied = base.originals.Originals()
        interpreter.copy_libraries(folder / "rootfs", {"libc.so.6": library}, copied)
        copied.save(folder)
        (folder / "contents.json").write_text('{"listing": {}}')

    python, library = host.interpreter(), tmp_path / "libc.so.6"
    shutil.copy2(elf.linked(elf.loader(python), python)["libc.so.6"], library)
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(base, "build", build_small_base)
    monkeypatch.setattr(top, "read_sources", lambda: {"supervisor.py": b""})
    steps = []
    old = image.ensure_image(progress=steps.append)
    assert image.ensure_image(progress=steps.append) == old and steps.count("base") == 1

    before = library.read_bytes()
    library.write_bytes(before[:-4] + b"safe")
    new = image.ensure_image(progress=steps.append)
    assert (new / "usr/lib/libc.so.6").read_bytes().endswith(b"safe")
    assert (old / "usr/lib/libc.so.6").read_bytes() == before  # a running gateway still has it
    assert image.ensure_image(progress=steps.append) == new and steps.count("base") == 2


def test_an_entry_whose_files_were_deleted_is_built_again(tmp_path):
    file = tmp_path / "top-a/needed"
    for _ in range(2):
        image.ensure_entry(file.parent, lambda folder: (folder / "needed").touch(), print, "needed")
        file.unlink()  # fails if it was not built
    assert sorted(os.listdir(tmp_path)) == ["top-a", "top.lock"]


@pytest.mark.parametrize("name", ["mine.txt", "more.txt", "pins.txt", "own-1-py3-none-any.whl"])
def test_the_key_follows_every_file_that_the_requirements_name(tmp_path, name):
    (tmp_path / "mine.txt").write_text("-r more.txt  # shared\n./own-1-py3-none-any.whl\n")
    (tmp_path / "more.txt").write_text("--constraint=pins.txt\n-r mine.txt\n")
    (tmp_path / "pins.txt").touch()
    (tmp_path / "own-1-py3-none-any.whl").touch()
    before = base.key(tmp_path / "mine.txt")
    with (tmp_path / name).open("a") as file:
        file.write("six\n")
    assert base.key(tmp_path / "mine.txt") != before


def test_a_cache_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path / "a-file"))
    with pytest.raises(Unavailable, match="a-file"):
        image.ensure_image()
