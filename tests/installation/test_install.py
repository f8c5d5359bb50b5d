"""The project, installed without extras into a new environment, and used outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.cli.commands import Shell
from tests.components import missing

PROJECT = Path(__file__).parents[2]

# Every file that a build reads, on a host that assembles the image and on one that cannot.
BUILD_CONTEXT = """
import sys, kernelgateway_image, kernelgateway_review
from kernelgateway.sandbox.docker_image import build_context
assert kernelgateway_image.__file__.startswith(sys.prefix)
print(*build_context(None)[0], sep="\\n")
"""


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, PROJECT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of its own, so that the working tree is tested rather than its last commit."""
    if not shutil.which("git"):
        missing("git is not installed")
    git = ["git", f"--git-dir={folder}", f"--work-tree={PROJECT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    for step in (["add", "."], ["commit", "--quiet", "--no-gpg-sign", "--no-verify", "-m", "All"]):
        subprocess.run([*git, *step], cwd=PROJECT, check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_the_demo_and_has_all_that_an_image_build_needs(tmp_path, source):
    scripts = tmp_path / "environment/bin"
    uv("venv", "--python", sys.executable, scripts.parent)
    locked = ("--constraints", PROJECT / "tests/requirements/dev.txt")
    uv("pip", "install", "--python", scripts / "python", *locked, source(tmp_path / "source"))

    def run(program, *arguments):
        environment = Shell(tmp_path).environment | {"PYTHONPATH": ""}
        command = [scripts / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert "ok  Python's csv and decimal give" in run("kernelgateway", "demo")
    left = {path.name for path in (tmp_path / "demo-output").iterdir()}
    assert {"exceptions.csv", "net-by-month.png", "notebook.ipynb"} <= left

    folders = [
        PROJECT / "kernel-image/kernelgateway_image",
        PROJECT / "kernel-image/kernelgateway_runtime",
        PROJECT / "kernel-image/kernelgateway_supervisor",
        PROJECT / "extensions/ipython/kernelgateway_ipython",
    ]
    needed = {PROJECT / "kernel-image/Dockerfile", folders[0] / "requirements.txt"}
    needed.update(path for folder in folders for path in folder.rglob("*.py"))
    assert {PROJECT / name for name in run("python", "-c", BUILD_CONTEXT).split()} == needed
