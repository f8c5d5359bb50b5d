"""Runs commands as a user would, in a folder of the test's own, and reads those of the manual."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from kernelgateway.cli import main

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [*sorted(DOCS.glob("guides/*.md")), DOCS / "image.md", DOCS / "replicas.md"]


def examples(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def documented(command=""):
    """The arguments of each example of a command, in the guides and the pages that have some."""
    text = "".join(page.read_text() for page in PAGES)
    lines = "".join(examples(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"kernelgateway {command}")]


class Shell:
    """Has a data folder of its own, no settings, and no Docker engine unless a test gives one."""

    def __init__(self, folder):
        self.folder = folder
        self.data_dir = folder / "share/kernelgateway"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("KERNELGATEWAY_") or name == "KERNELGATEWAY_CACHE_DIR"
        } | {
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            "KERNELGATEWAY_DATA_DIR": str(self.data_dir),
            "KERNELGATEWAY_PORT": "0",
        }

    def __call__(self, *arguments, code=0, stdin=None, **variables):
        """In this process, to spare the imports. Colours are kept, as on a terminal."""
        with (
            contextlib.chdir(self.folder),
            mock.patch.dict(os.environ, self.environment | variables, clear=True),
            # It would take over the logging of the whole test run.
            mock.patch("kernelgateway.cli.serving.serve.configure_logging"),
        ):
            done = CliRunner().invoke(
                main, list(map(str, arguments)), stdin, catch_exceptions=False, color=True
            )
        assert done.exit_code == code, done.output
        return done

    @contextlib.contextmanager
    def process(self, *arguments, prefix=(), **variables):
        with subprocess.Popen(
            [*prefix, sys.executable, "-m", "kernelgateway", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path
