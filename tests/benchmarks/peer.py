"""Jupyter Kernel Gateway with its default settings: no sandbox and no record."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import sysconfig
import time

import psutil

from kernelgateway.sandbox.image import ensure_image
from kernelgateway_image.host import SITE


class Peer:
    backend = "peer"

    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        environment = dict.fromkeys(("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(self.folder))
        environment |= {"KG_PORT": str(self.port), "KG_AUTH_TOKEN": self.token}
        # Its kernels take the libraries that this environment lacks from the sandbox's image.
        environment["PYTHONPATH"] = f"{sysconfig.get_path('purelib')}:{ensure_image() / SITE}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "kernel_gateway"],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while self.process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.1)
        raise RuntimeError("Jupyter Kernel Gateway did not start")

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def processes(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]
