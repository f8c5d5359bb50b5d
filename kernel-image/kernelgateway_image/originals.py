"""The host's files that a stage has copied, so that it is built again when one is updated."""

import hashlib
import json
import shutil
from pathlib import Path

_LIST = "originals.json"


class Originals:
    def __init__(self) -> None:
        self._stamps: dict[str, list[int] | None] = {}

    def note(self, source: Path) -> None:
        """Call it before the copy, so that an update in between counts as a change."""
        self._stamps[str(source)] = _stamp(source)

    def copy(self, source: Path, target: Path) -> None:
        self.note(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

    def save(self, stage: Path) -> None:
        (stage / _LIST).write_text(json.dumps(self._stamps, sort_keys=True))


def have_changed(stage: Path) -> bool:
    return any(_stamp(Path(name)) != stamp for name, stamp in json.loads(_read(stage)).items())


def fingerprint(stage: Path) -> str:
    """Tells apart the builds of one stage from before and after an update."""
    return hashlib.sha256(_read(stage)).hexdigest()[:8]


def _read(stage: Path) -> bytes:
    try:
        return (stage / _LIST).read_bytes()
    except FileNotFoundError:
        return b"{}"


def _stamp(path: Path) -> list[int] | None:
    """In whole seconds, which is all that a container's layer keeps of a file's time."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, int(status.st_mtime)]
