"""Runs `runsc`, gVisor's program. Everything here blocks."""

import contextlib
import io
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.cgroups import Cgroup
from kernelgateway.settings import Limits
from kernelgateway_image import ENTRYPOINT, ENVIRONMENT, UID
from kernelgateway_runtime.files import stamp
from kernelgateway_runtime.linux import open_pidfd, signal_by_pidfd, unmount

if sys.platform != "win32":
    import fcntl

# The oldest release that the backend is tested with. It is Debian 13's.
OLDEST = "20240729"
FLAGS = (
    # Relative, because it holds a socket, whose path may have only 107 bytes.
    "--root=state",
    "--network=none",
    "--overlay2=none",
    "--ignore-cgroups",
    # gVisor's kernel then runs as nobody, with no capability and no way to open a host's file.
    "--directfs=false",
)
_CONTAINER = "sandbox"
_CAP_SYS_ADMIN = 21
_ANSWER_SECONDS = 60
_ERROR_BYTES = 2000
# Joins the cgroup through each file before `--`, so that nothing of runsc is ever outside it.
_IN_CGROUP = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'
_HOW_TO_GET = (
    f"Install gVisor's release {OLDEST} or a later one (Debian 13 has it), and put it on PATH or "
    "name it in the setting `runsc`."
)


def refusal(cause: str) -> Unavailable:
    return Unavailable("backend_unavailable", f"This host cannot start a gVisor sandbox: {cause}")


def check_rights() -> None:
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    if os.geteuid() != 0:
        raise refusal(
            "runsc restores a snapshot only for root. Run the gateway as root, or use the docker "
            'backend with runtime = "runsc".'
        )
    if not capabilities or not int(capabilities[1], 16) >> _CAP_SYS_ADMIN & 1:
        raise refusal(
            "runsc needs CAP_SYS_ADMIN, and the gateway lacks it. Inside a container, use the "
            "docker or kubernetes backend, with gVisor as the runtime."
        )


@dataclass(frozen=True)
class Runsc:
    path: Path
    version: str
    stamp: tuple[int, ...] | None

    @classmethod
    def find(cls, name: str) -> "Runsc":
        if not (found := shutil.which(name)):
            raise refusal(f"there is no program {name}. {_HOW_TO_GET}")
        path = Path(found).absolute()
        before = stamp(path)
        try:
            said = _output([path, "--version"])
        except OSError as error:
            raise refusal(f"{path} does not run: {error}. {_HOW_TO_GET}") from None
        # gVisor's own builds say "release-20240729.0", and Debian's "0.0~20240729.0".
        if not (version := re.search(r"runsc version (\S*?(20\d{6})\S*)", said)):
            raise refusal(f"{path} names no release of gVisor: {said[:100]!r}. {_HOW_TO_GET}")
        if version[2] < OLDEST:
            raise refusal(f"{path} is release {version[2]}, which is too old. {_HOW_TO_GET}")
        return cls(path, version[1], before)

    @property
    def replaced(self) -> bool:
        return stamp(self.path) != self.stamp


def specification(
    rootfs: Path, limits: Limits, read_only: dict[str, str], arguments: Sequence[str]
) -> dict[str, Any]:
    """The OCI configuration. All of it is in a snapshot, so a restore cannot change it."""

    def tmpfs(path: str, size: int) -> dict[str, Any]:
        options = [f"size={size:d}", "mode=700", f"uid={UID}", f"gid={UID}", "noexec"]
        return {"destination": path, "type": "tmpfs", "source": "tmpfs", "options": options}

    def bind(path: str, source: str) -> dict[str, Any]:
        options = ["bind", "ro", "noexec"]
        return {"destination": path, "type": "bind", "source": source, "options": options}

    return {
        "ociVersion": "1.0.0",
        "hostname": "sandbox",
        "root": {"path": str(rootfs), "readonly": True},
        "process": {
            "args": [*ENTRYPOINT, *arguments],
            "cwd": "/",
            "env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
            "user": {"uid": UID, "gid": UID},
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "mounts": [
            tmpfs("/outputs", limits.outputs_bytes),
            tmpfs("/tmp", limits.tmp_bytes),
            tmpfs("/dev/shm", 1 << 20),  # for the semaphores of multiprocessing
            *(bind(path, source) for path, source in read_only.items()),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
        },
    }


class Container:
    """One gVisor sandbox on the host: its folder, its cgroup, and the runsc that waits for it.

    Its stdin and stdout are pipes, because gVisor cannot take a snapshot with a host's socket.
    """

    process: "subprocess.Popen[bytes]"
    _gvisor: int  # a pidfd of gVisor's kernel

    def __init__(self, runsc: Runsc, folder: Path, cgroup: Cgroup) -> None:
        self._runsc = runsc
        self._folder = folder
        self.inputs = folder / "inputs"
        self.cgroup = cgroup
        self._undo = contextlib.ExitStack()

    def start(
        self, command: Sequence[str], configuration: dict[str, Any], memory_bytes: int, tasks: int
    ) -> None:
        """Call `remove` afterwards, even if this fails."""
        self._folder.mkdir(0o700)
        self._undo.callback(delete_folder, self._folder)
        self.inputs.mkdir()
        self.inputs.chmod(0o755)
        (self._folder / "config.json").write_text(json.dumps(configuration))
        self._undo.callback(self.cgroup.remove)
        self.cgroup.create(memory_bytes, tasks)
        joining = ["/bin/sh", "-c", _IN_CGROUP, "sh", *map(str, self.cgroup.member_files()), "--"]
        readable, writable = os.pipe()
        self._stdin, self.stdin = io.FileIO(readable), io.FileIO(writable, "w")
        self._undo.callback(self._stdin.close)
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*joining, self._runsc.path, *FLAGS, *command, _CONTAINER],
                bufsize=0,
                cwd=self._folder,
                env={},
                stdin=self._stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._undo.callback(self.process.wait)
        self._undo.callback(self.process.kill)

    def prepare_to_rest(self) -> None:
        """Has Linux send SIGCONT to gVisor's kernel at each write to its stdin, and at the close.

        So a resting sandbox still exits when the gateway is killed.
        """
        pid = next((pid for pid in self.cgroup.processes() if _is_gvisors_kernel(pid)), None)
        if pid is None:
            raise OSError("gVisor's kernel has ended")
        self._gvisor = open_pidfd(pid)
        self._undo.callback(os.close, self._gvisor)
        fcntl.fcntl(self._stdin, fcntl.F_SETOWN, pid)
        fcntl.fcntl(self._stdin, fcntl.F_SETSIG, signal.SIGCONT)
        flags = fcntl.fcntl(self._stdin, fcntl.F_GETFL)
        fcntl.fcntl(self._stdin, fcntl.F_SETFL, flags | os.O_ASYNC)
        self._stdin.close()  # the sandbox's copy keeps these settings

    def set_resting(self, rests: bool) -> None:
        """gVisor's kernel wakes 2,500 times a second even when idle. This does not block."""
        with contextlib.suppress(ProcessLookupError):
            signal_by_pidfd(self._gvisor, signal.SIGSTOP if rests else signal.SIGCONT)

    def read(self, size: int, seconds: float) -> bytes:
        """What the sandbox writes next, which is nothing if it has ended."""
        assert self.process.stdout
        output = select.poll()
        output.register(self.process.stdout, select.POLLIN)
        if not output.poll(seconds * 1000):
            raise TimeoutError(f"it did not answer in {seconds:g} s")
        return self.process.stdout.read(size)

    def checkpoint(self, snapshot: Path) -> None:
        options = ["--compression=none", "--exclude-committed-zero-pages"]
        options += ["--image-path", str(snapshot)]
        _output([self._runsc.path, *FLAGS, "checkpoint", *options, _CONTAINER], self._folder)

    def ending(self) -> str:
        """For a sandbox that has closed its stdout: runsc's exit code and its last output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        said = ""
        with contextlib.suppress(OSError), (self._folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _ERROR_BYTES))
            said = log.read(_ERROR_BYTES).decode(errors="replace").strip()
        return f"runsc ended with code {self.process.returncode}" + (f": {said}" if said else "")

    def remove(self) -> None:
        """Whoever uses the pipes closes them."""
        self._undo.close()


def delete_folder(folder: Path) -> None:
    """A sandbox's. From release 20260810 on, runsc leaves a network namespace mounted in it."""
    with contextlib.suppress(OSError):
        while True:  # it may be mounted more than once
            unmount(str(folder / "state/null-netns"))
    shutil.rmtree(folder, ignore_errors=True)


def _is_gvisors_kernel(pid: int) -> bool:
    """The processes that run the sandbox's code are its children, and have no command line."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox\0")
    return False


def _output(command: Sequence[str | Path], folder: Path | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"runsc did not answer in {_ANSWER_SECONDS} s") from None
    if done.returncode:
        said = done.stderr[-_ERROR_BYTES:].decode(errors="replace").strip()
        raise OSError(f"runsc ended with code {done.returncode}: {said}")
    return done.stdout.decode(errors="replace")
