"""What the image holds, and how Python behaves inside it."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.version import Version

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import image
from kernelgateway_image import (
    ENTRYPOINT,
    ENVIRONMENT,
    UID,
    elf,
    host,
    interpreter,
    top,
    tree,
    wheels,
)
from kernelgateway_image.originals import Originals
from tests.components import missing

PROJECT = Path(__file__).parents[2]
MANUAL = (PROJECT / "docs/image.md").read_text()

pytestmark = pytest.mark.skipif(not image.can_assemble(), reason="needs Linux with glibc")


def run_inside(rootfs, code, proc=False):
    """Runs code with the image as its read-only root, /tmp included."""
    unshare = ["unshare", "--map-root-user", "--mount", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        missing("user namespaces are not available")
    script = 'mount --bind -o ro "$0" "$0"'
    script += ' && mount --rbind /proc "$0/proc"' if proc else ""
    variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    enter = ["env", "-i", *variables, shutil.which("unshare"), f"--root={rootfs}"]
    command = [*unshare, "sh", "-c", f'{script} && exec "$@"', rootfs, *enter, *ENTRYPOINT[:3], "-"]
    done = subprocess.run(command, input=code, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.fixture(scope="module")
def rootfs():
    return image.ensure_image()


@pytest.fixture(scope="module")
def listing(rootfs):
    return tree.listing(rootfs)


@pytest.mark.slow
def test_the_digest_covers_every_file_but_the_manifest(rootfs, listing):
    covered = {path: entry for path, entry in listing.items() if path != top.MANIFEST}
    assert f"{host.SITE}/kernelgateway_supervisor/__init__.py" in covered
    assert image.read_manifest(rootfs).digest == tree.digest(covered)


def test_the_manifest_lists_the_locked_packages(rootfs):
    manifest = image.read_manifest(rootfs)
    locked = set(re.findall(r"(?m)^([\w-]+)==(\S+)", wheels.LOCK.read_text()))
    wanted = re.findall(r"(?m)^[\w-]+$", wheels.LOCK.with_suffix(".in").read_text())
    assert {(name, str(Version(text))) for name, text in manifest.packages.items()} <= locked
    assert set(manifest.packages) >= {"pandas", *wanted}
    assert manifest.python == sys.version.split()[0]
    assert manifest.programs == []


def test_no_package_is_under_the_agpl_and_each_states_its_licence(rootfs):
    licences = {}
    for package in distributions(path=[str(rootfs / host.SITE)]):
        fields = ("License-Expression", "License", "Classifier")
        values = [value for field in fields for value in package.metadata.get_all(field, [])]
        stated = [value for value in values if "::" not in value or value.startswith("License")]
        files = [file for file in package.files if re.match("LICEN[SC]E|COPYING", file.name)]
        # The start only: the texts of the GPL and the MPL mention the AGPL further down.
        texts = stated or [file.read_text() for file in files]
        licences[package.name] = " ".join(text[:200] for text in texts)
    assert "LGPL" in licences["fpdf2"]
    assert [name for name, text in licences.items() if not text] == []
    assert [name for name, text in licences.items() if re.search("(?i)agpl|affero", text)] == []


@pytest.mark.slow
def test_only_python_and_its_loader_are_programs(rootfs, listing):
    loader = f"usr/lib/{elf.loader(host.interpreter()).name}"
    executable = {path for path, entry in listing.items() if entry.startswith("-rwx")}
    assert executable == {"usr/bin/python3", loader}
    assert [path for path in tree.files(rootfs) if elf.kind(path) == "program"] == [
        rootfs / "usr/bin/python3"
    ]


def test_mount_points_are_empty(rootfs):
    for name in ("inputs", "outputs", "tmp", "proc", "dev", "sys", "run", ".host"):
        assert os.listdir(rootfs / name) == []


def test_python_works_with_no_proc_and_nothing_writable(rootfs):
    code = f"""
import ctypes.util, importlib.util, locale, marshal, pwd, sqlite3, ssl, zoneinfo
import ipykernel.kernelapp, pyseccomp, kernelgateway_ipython, kernelgateway_supervisor
assert pwd.getpwuid({UID})[::5] == ("sandbox", "/tmp")
assert locale.getencoding() == "UTF-8"
assert ctypes.util.find_library("absent") is None
pyseccomp.SyscallFilter(pyseccomp.ALLOW)
zoneinfo.ZoneInfo("Asia/Tokyo")
for module in (ssl, pyseccomp, kernelgateway_supervisor):
    compiled = open(importlib.util.cache_from_source(module.__file__), "rb").read()
    assert compiled[4] == 1, "not an unchecked hash"
    assert marshal.loads(compiled[16:]).co_filename.startswith("/usr/lib/python3")
absent = "pip", "ensurepip", "tkinter", "idlelib", "test", "sitecustomize", "kernelgateway"
print([name for name in absent if importlib.util.find_spec(name)])
"""
    assert run_inside(rootfs, code) == "[]"


@pytest.mark.slow
def test_libraries_work_in_one_thread_and_draw_other_scripts_with_no_process_or_warning(rootfs):
    code = """
import io, os, sys
events = []
sys.addaudithook(lambda event, _: event in ("subprocess.Popen", "os.fork") and events.append(event))
import pandas, pyarrow, matplotlib.pyplot as plt
print(len(os.listdir("/proc/self/task")), events)

import numpy.testing, openpyxl, plotly.express, pyarrow.compute, requests, seaborn, tqdm
import scipy.stats, sklearn.ensemble
noon = pandas.Series(pandas.to_datetime(["2024-07-01 12:00Z"])).dt.tz_convert("Europe/Berlin")
print(noon[0].hour, pyarrow.compute.hour(pyarrow.array(noon))[0])
for theme in (plt.rcdefaults, seaborn.set_theme):
    theme()
    plt.figure()
    plt.title("请求书 合計 한국어 ひらがな", fontweight="bold")
    plt.xlabel("请求书 合計 한국어 ひらがな बिक्री ยอดขาย বিক্রয় விற்பனை అమ్మకాలు")
    plt.savefig(io.BytesIO())
"""
    assert run_inside(rootfs, code, proc=True).splitlines() == ["1 []", "14 14"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("not a requirement!", "not a requirement!"),
        ("ipykernel==6.29.5", "ipykernel"),
        (f"six==1.17.0 --hash=sha256:{'0' * 64}", "(?i)hash mismatch"),
    ],
    ids=["absent", "malformed", "another ipykernel", "wrong hash"],
)
def test_bad_requirements_name_their_cause_and_leave_nothing(tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path))
    if text:
        (tmp_path / "mine.txt").write_text(text)
    with pytest.raises(Unavailable, match=cause):
        image.ensure_image(image.Recipe(tmp_path / "mine.txt"))
    assert list(tmp_path.glob("images/*/")) == []


def test_a_host_without_libseccomp_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreter, "_LOADED_BY_NAME", "libabsent.so.2")
    with pytest.raises(host.BuildError, match="install libseccomp2"):
        interpreter.install(tmp_path, Originals())


def test_a_library_that_the_host_lacks_is_named(rootfs, tmp_path, monkeypatch):
    module = next((rootfs / host.SITE).glob("kiwisolver/*.so")).read_bytes()
    tree.write(tmp_path / host.SITE / "module.so", module.replace(b"libstdc++", b"libabsent"))
    assert interpreter.add_libraries_of_wheels(tmp_path, Originals()) == ["libabsent.so.6"]
    monkeypatch.setattr(interpreter, "_ESSENTIAL", ("libabsent.so.6",))
    with pytest.raises(host.BuildError, match=r"no libabsent\.so\.6"):
        interpreter.add_libraries_of_wheels(tmp_path, Originals())


def test_a_folder_that_is_no_image_has_no_manifest(tmp_path):
    with pytest.raises(Unavailable, match="no readable manifest"):
        image.read_manifest(tmp_path)


def wheel_with_programs(folder):
    path = folder / "tools-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tools/__init__.py", "")
        wheel.write(shutil.which("sh"), "tools/shell")
        info = "tools-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: Tools\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ntool = tools:main\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.slow
def test_an_operators_image_has_no_programs_and_is_the_same_under_any_umask(tmp_path):
    requirements = tmp_path / "mine.txt"
    example = re.search(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1]
    requirements.write_text(f"{example}./{wheel_with_programs(tmp_path).name}\n")
    code = (
        "import pathlib, sys; from kernelgateway.sandbox.image import Recipe, ensure_image;"
        "print(ensure_image(Recipe(pathlib.Path(sys.argv[1]))))"
    )
    # Both builds get the same sources, even if the checkout is being edited.
    for name, content in top.read_sources().items():
        tree.write(tmp_path / name, content)
    roots = []
    for umask in (0o022, 0o077):
        env = {**os.environ, "KERNELGATEWAY_CACHE_DIR": str(tmp_path / f"cache {umask}")}
        env["PYTHONPATH"] = str(tmp_path)
        command = [sys.executable, "-c", code, requirements]
        roots.append(Path(subprocess.check_output(command, env=env, umask=umask, text=True)[:-1]))

    first, second = (json.loads((root / top.MANIFEST).read_text()) for root in roots)
    assert first == second
    assert {"tools", "tabulate", "ipykernel", "pyseccomp"} <= set(first["packages"])
    assert "pandas" not in first["packages"]
    assert all(path.lstat().st_mode & stat.S_IROTH for path in [roots[1], *tree.walk(roots[1])])
    assert sorted(os.listdir(roots[1] / host.SITE / "tools")) == ["__init__.py", "__pycache__"]
    assert not (roots[1] / host.SITE / "bin").exists()
    assert run_inside(roots[1], "import ipykernel, pyseccomp, tabulate; print('ok')") == "ok"
