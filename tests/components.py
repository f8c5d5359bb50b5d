"""Real components that some tests need. CI starts them all, so there a missing one fails."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("REQUIRE_COMPONENTS"):
        pytest.fail(reason)
    pytest.skip(reason)


def run_on_a_small_disk(module, folder):
    """Runs the module as a program. Its argument is `folder`, which for it holds 48 MiB."""
    as_user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    private = ["unshare", "--mount", *as_user]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        missing("a small disk needs a mount namespace")
    script = 'mount -t tmpfs -o size=48m tmpfs "$1" && exec "$0" -m "$2" "$1"'
    command = [*private, "sh", "-c", script, sys.executable, folder, module]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
