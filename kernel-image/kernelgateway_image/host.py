"""The host's base interpreter, and how the build runs programs on the host."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

STDLIB = f"usr/lib/python{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"{STDLIB}/site-packages"

_STEP_SECONDS = 3600


class BuildError(Exception):
    """The image cannot be assembled. The message names the cause."""


def interpreter() -> Path:
    """The running interpreter's real program, outside any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def run(
    what: str, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str], stdin: str = ""
) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=env,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=_STEP_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"{what} took more than {_STEP_SECONDS} s") from None
    if done.returncode:
        raise BuildError(f"{what} failed with status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def loader_environment() -> dict[str, str]:
    """Some interpreters find their own libraries only through LD_LIBRARY_PATH."""
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


def run_python(what: str, code: str, cwd: Path, stdin: str = "", **env: str) -> str:
    """Runs code in the base interpreter, without the host's packages and settings."""
    command = [str(interpreter()), "-S", "-P", "-B", "-X", "utf8", "-W", "ignore", "-c", code]
    return run(what, command, cwd, {**loader_environment(), "PYTHONHASHSEED": "0", **env}, stdin)
