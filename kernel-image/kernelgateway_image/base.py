"""The slow stage: the interpreter and the wheels. It changes with `key` and its originals."""

import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path

from kernelgateway_image import (
    ENVIRONMENT,
    UID,
    elf,
    fonts,
    host,
    interpreter,
    originals,
    tree,
    wheels,
)

_MOUNT_POINTS = ("inputs", "outputs", "tmp", "proc", "dev", "sys", "run", ".host")
_SETTINGS = {
    "passwd": f"sandbox:x:{UID}:{UID}:sandbox:/tmp:/nonexistent\n",
    "group": f"sandbox:x:{UID}:\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


def key(requirements: Path | None) -> str:
    """Stands for the interpreter, the requirements and the code of this stage."""
    python = host.interpreter()
    status = python.stat()
    facts = (python, sys.version, status.st_size, status.st_mtime_ns, ENVIRONMENT["MPLCONFIGDIR"])
    modules = (sys.modules[__name__], elf, fonts, host, interpreter, originals, tree, wheels)
    inputs = [wheels.LOCK, *(Path(str(module.__file__)) for module in modules)]
    inputs += requirement_files(requirements) if requirements else []
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs]
    return hashlib.sha256(repr((facts, _SETTINGS, hashes)).encode()).hexdigest()[:24]


def requirement_files(requirements: Path) -> list[Path]:
    """A requirements file, the files that it includes, and the local wheels that they name."""
    found = [requirements]
    for path in found:
        if path.suffix == ".whl":
            continue
        text = re.sub(r"(^|\s)#.*", "", path.read_text(encoding="utf-8", errors="replace"))
        included = re.findall(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", text)
        named = [path.parent / name for name in included]
        named += [found[0].parent / name for name in re.findall(r"(?:file://)?(\S+\.whl)", text)]
        for other in named:
            if other.is_file() and other.resolve() not in found:
                found.append(other.resolve())
    return found


def build(folder: Path, requirements: Path | None, progress: Callable[[str], None]) -> None:
    """Fills an empty folder with `rootfs`, and with `contents.json`, which describes it."""
    root = folder.resolve() / "rootfs"
    root.mkdir()
    progress(f"Copying Python {platform.python_version()}")
    copied = originals.Originals()
    interpreter.install(root, copied)
    progress("Installing the wheels")
    wheels.install(root, requirements)
    progress("Copying the libraries that they link")
    if absent := interpreter.add_libraries_of_wheels(root, copied):
        progress(f"This host has no {', '.join(absent)}: modules that link them will not import")
    _lay_out(root)
    progress("Building the font cache")
    fonts.prepare(root)
    progress("Byte-compiling")
    tree.byte_compile(root)

    progress("Taking the digest")
    tree.set_modes(root)
    allowed = interpreter.executables(root)
    for path in allowed:
        path.chmod(0o755)
    contents = {
        "python": platform.python_version(),
        "packages": wheels.versions(root),
        "programs": [
            f"/{path.relative_to(root)}"
            for path in tree.files(root)
            if path not in allowed and elf.kind(path) == "program"
        ],
        "listing": tree.listing(root),
    }
    copied.save(folder)
    (folder / "contents.json").write_text(json.dumps(contents))


def _lay_out(root: Path) -> None:
    for name in (*_MOUNT_POINTS, "etc/kernelgateway", "usr/share"):
        (root / name).mkdir(parents=True)
    for name, text in _SETTINGS.items():
        (root / "etc" / name).write_text(text)
    # Arrow and libc read time zones from here, and know nothing of the tzdata package.
    zones = os.path.relpath(f"/{host.SITE}/tzdata/zoneinfo", "/usr/share")
    (root / "usr/share/zoneinfo").symlink_to(zones)
