"""A real, private clamd that knows one harmless signature."""

import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.components import missing

MARKER = b"kernelgateway harmless scanner test marker"
SIGNATURE = "Kernelgateway.Test.Marker"


@dataclass(frozen=True)
class Clamd:
    address: str
    tcp_address: str
    marker: bytes = MARKER
    signature: str = SIGNATURE
    file_bytes: int = 4 << 20
    stream_bytes: int = 8 << 20


@pytest.fixture(scope="session")
def clamd():
    program = shutil.which("clamd") or shutil.which("clamd", path="/usr/sbin")
    if not program:
        missing("clamd is not installed")
    # pytest's own folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="clamd-") as name, socket.socket() as reserved:
        # While this is bound and does not listen, clamd can take the port and nobody is given it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        folder = Path(name)
        daemon = Clamd(str(folder / "socket"), f"127.0.0.1:{port}")
        (folder / "test.ndb").write_text(f"{SIGNATURE}:0:*:{MARKER.hex()}\n")
        (folder / "clamd.conf").write_text(
            f"Foreground yes\nDatabaseDirectory {folder}\nTemporaryDirectory {folder}\n"
            f"LocalSocket {daemon.address}\nTCPAddr 127.0.0.1\nTCPSocket {port}\n"
            f"MaxFileSize {daemon.file_bytes}\nStreamMaxLength {daemon.stream_bytes}\n"
            "AlertExceedsMax yes\n"
        )
        log = folder / "log"
        with log.open("wb") as output:
            command = [program, "--config-file", folder / "clamd.conf"]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while not _answers(daemon.address):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield daemon
        finally:
            process.kill()
            process.wait()


def _answers(address):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        try:
            connection.connect(address)
            connection.sendall(b"zPING\0")
            return connection.recv(16) == b"PONG\0"
        except OSError:
            return False
