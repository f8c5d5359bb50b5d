import contextlib
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass

import httpx
import pytest


@dataclass
class Review:
    process: subprocess.Popen
    url: str
    origin: str
    token: str
    http: httpx.Client

    def stop(self):
        """Gives the exit code, as after Ctrl-C."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(timeout=60)


@contextlib.contextmanager
def _reviewing(*arguments, **variables):
    command = [
        sys.executable,
        "-m",
        "kernelgateway",
        "review",
        "--no-browser",
        *map(str, arguments),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as process:
        try:
            found = re.search(r"(http://[^/]+)\S+token=(\w+)", process.stdout.readline())
            assert found, "review did not start"
            url, origin, token = found[0], *found.groups()
            headers = {"Authorization": f"token {token}"}
            with httpx.Client(
                base_url=origin, headers=headers, timeout=60, trust_env=False, verify=False
            ) as http:
                yield Review(process, url, origin, token, http)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def reviewing():
    """Runs the real command for the length of a `with` block."""
    return _reviewing
