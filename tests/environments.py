"""The environments that `make test-frameworks` installs: one for each agent framework."""

import os
from pathlib import Path

from tests.components import missing

ROOT = Path(__file__).parent.parent


def command(name, script, folder):
    """The arguments that run `script`, a .py or .mjs file in `folder`, in that environment."""
    environment = ROOT / ".venv-frameworks" / name
    if not (environment / "ready").exists():
        missing(f"The environment {name} is not installed: run `make test-frameworks`.")
    if script.endswith(".py"):
        return [str(environment / "bin/python"), str(folder / script)]
    # Node looks for a module's packages beside it.
    if not (folder / "node_modules").exists():
        (folder / "node_modules").symlink_to(environment / "node_modules")
    return ["node", str(folder / script)]


def variables(**more):
    """Environment variables with our SDK on the path, and none of the user's keys or proxies."""
    return {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), **more}
