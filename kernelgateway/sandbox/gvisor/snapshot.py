"""A snapshot: a sandbox that has preloaded its libraries, saved before it was told anything.

Snapshots are entries of the image cache. An entry's name covers all that a restore depends on, so
after a change there is no such entry, and a new one is taken. Everything here blocks.
"""

import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import image
from kernelgateway.sandbox.folders import ImageFolder
from kernelgateway.sandbox.gvisor.runsc import FLAGS, Container, Runsc
from kernelgateway_runtime.link import SNAPSHOT_SIGNAL

_PRELOAD_SECONDS = 600
# No user code runs while a snapshot is taken, so these only stop a library that runs wild.
_PRELOAD_MEMORY_BYTES = 8 << 30
_PRELOAD_TASKS = 1024
# The lines of /proc/cpuinfo that name the processor and its features, on x86-64 and on ARM64.
_PROCESSOR = re.compile(r"^(?:vendor_id|cpu family|model|flags|Features|CPU \w+)\s*:.*", re.M)


class Snapshot:
    def __init__(self, runsc: Runsc, source: ImageFolder, configuration: dict[str, Any]) -> None:
        self.runsc = runsc
        self.source = source
        self.configuration = configuration
        facts = (
            configuration,
            # A restore opens the image's files again, and refuses any whose time has changed.
            source.stamp,
            (runsc.version, runsc.stamp, FLAGS),
            processor(),
        )
        self.name = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
        self._entry = image.cache_folder() / f"snapshot-{self.name}"
        # Whoever could change it would run code in every sandbox, and whoever could read it would
        # know their address layout.
        self.folder = self._entry / "private"
        self.size = 0

    @property
    def usable(self) -> bool:
        return self._is_private() and not self.runsc.replaced and not self.source.deleted

    def ensure(self, new_container: Callable[[], Container], report: image.Progress) -> None:
        def take(entry: Path) -> None:
            report("Taking gVisor's snapshot")
            self._take(new_container(), entry / self.folder.name)

        try:
            if self._entry.exists() and not self._is_private():
                self.discard()
            image.ensure_entry(self._entry, take, report)
            self.size = sum(file.stat().st_size for file in self.folder.iterdir())
        except OSError as error:
            message = f"gVisor's snapshot could not be taken: {error}"
            raise Unavailable("backend_unavailable", message) from error

    def discard(self) -> None:
        """Sandboxes that were restored from it no longer need it."""
        shutil.rmtree(self._entry, ignore_errors=True)

    def _is_private(self) -> bool:
        try:
            status = self.folder.lstat()
        except OSError:
            return False
        return (status.st_uid, status.st_mode) == (os.geteuid(), stat.S_IFDIR | 0o700)

    def _take(self, container: Container, folder: Path) -> None:
        folder.mkdir()
        folder.chmod(0o700)
        try:
            container.start(["run"], self.configuration, _PRELOAD_MEMORY_BYTES, _PRELOAD_TASKS)
            assert container.process.stdout
            with container.process.stdout:
                said = container.read(4096, _PRELOAD_SECONDS)
                if said != SNAPSHOT_SIGNAL:
                    raise OSError(_reason(said) or container.ending())
                container.checkpoint(folder)
        finally:
            container.remove()
        # The pages have no checksum, so a power cut must not leave a snapshot with holes.
        for path in folder.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def processor() -> tuple[list[str], int]:
    """Libraries choose their instructions as they load, and gVisor counts the cores at start."""
    lines = _PROCESSOR.findall(Path("/proc/cpuinfo").read_text())
    return sorted(set(lines)), len(os.sched_getaffinity(0))


def _reason(said: bytes) -> str | None:
    """From the `failed` event of a supervisor that could not preload."""
    try:
        return str(json.loads(said[said.index(b'{"event"') :])["reason"])
    except (ValueError, KeyError):
        return None
