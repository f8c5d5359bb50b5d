"""The real JupyterHub, started as the operator's guide says."""

import contextlib
import os
import subprocess
import sys

import httpx
import psutil

from tests import environments
from tests.server.calls import until

URL = "http://127.0.0.1:8000"


@contextlib.contextmanager
def jupyterhub(folder, config, commands):
    """Its ports are fixed, so use it in a network namespace. Its log is `folder`/log."""
    environments.command("configurable-http-proxy", "none.mjs", folder)
    programs = [os.path.dirname(sys.executable), folder / "node_modules/.bin", os.environ["PATH"]]
    (folder / "jupyterhub_config.py").write_text(config)

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()[-3000:]
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{URL}/hub/health", trust_env=False, verify=False).is_success

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            ["sh", "-ec", commands],
            cwd=folder,
            env={"PATH": os.pathsep.join(map(str, programs))},
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            until(is_up, 240)
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                shell = psutil.Process(process.pid)
                for started in [*shell.children(recursive=True), shell]:
                    started.kill()
