"""`kernelgateway serve` as a process of its own, which a test or a benchmark may kill."""

import contextlib
import json
import os
import secrets
import sqlite3
import subprocess
import sys
import time
from typing import ClassVar

import httpx
import psutil

from tests import talks


class Served:
    environment: ClassVar = {}
    # A command that the gateway's own is appended to.
    launcher = ()

    def __init__(self, backend, folder, profile=None, **settings):
        """`profile` holds settings of the default profile, by dotted name."""
        self.backend, self.folder, self.token = backend, folder, secrets.token_hex(16)
        self.data_dir = folder / "data"
        self.port = 0
        self.pids = []
        own = {"runtime": "runsc"} if backend == "runsc" else {}
        settings |= {f"profiles.default.{k}": v for k, v in (own | (profile or {})).items()}
        settings["backend"] = "docker" if backend == "runsc" else backend
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        (folder / "gateway.toml").write_text("".join(lines))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Each later start takes the same port and data folder."""
        flags = ["--port", self.port, "--data-dir", self.data_dir, "--config", "gateway.toml"]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.launcher, sys.executable, "-m", "kernelgateway", "serve", *map(str, flags)],
                cwd=self.folder,
                env=os.environ | self.environment | {"KERNELGATEWAY_TOKEN": self.token},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.pids.append(self.process.pid)
        said = next((line for line in self.process.stdout if line.startswith("Serving at")), None)
        assert said, (self.folder / "log").read_text()
        self.url = said.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=300)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def client(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        options = {"timeout": 120, "trust_env": False, "verify": False}
        return httpx.Client(base_url=self.url, headers=headers, **options)

    @property
    def owner(self):
        with contextlib.closing(sqlite3.connect(self.data_dir / "record.db")) as database:
            return database.execute("SELECT owner FROM folder").fetchone()[0]

    def processes(self):
        """The gateway and all that runs for it, with each container's shim."""
        roots = [psutil.Process(self.process.pid)]
        if self.backend in ("docker", "runsc"):
            ours = {"label": f"{talks.OWNER_LABEL}={self.owner}"}
            with talks.engine() as engine:
                for container in engine.containers.list(filters=ours, ignore_removed=True):
                    with contextlib.suppress(psutil.Error):
                        if pid := container.attrs["State"]["Pid"]:
                            roots.append(psutil.Process(pid).parent())
        return [found for root in roots for found in (root, *root.children(recursive=True))]

    def leftovers(self):
        """What any of its runs has left on the host."""
        left = [found for pid in self.pids for found in talks.cgroups_of(pid)]
        left += self.data_dir.glob("sandboxes/*")
        return left + (
            talks.engine_holds(self.owner) if self.backend in ("docker", "runsc") else []
        )


def survivors(processes, seconds=60):
    """Those that still run after that time."""

    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (processes := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes
