"""Copies the host's shell, and the commands that people expect beside it."""

import shutil
from pathlib import Path

from kernelgateway_image import elf, host, interpreter
from kernelgateway_image.originals import Originals

# Those that the host lacks, or has only as scripts, are left out. None of them uses a network.
_PROGRAMS = """sh bash awk base64 basename cat chmod cmp comm cp cut date df diff dirname du echo
    env expr false find fold grep gzip head id join ln ls md5sum mkdir mktemp mv nl od paste printf
    pwd readlink realpath rm rmdir sed seq sha256sum shuf sleep sort split stat tac tail tar tee
    test touch tr true uname uniq wc xargs yes"""
_SYSTEM_PATH = "/usr/bin:/bin"


def install(root: Path, originals: Originals) -> list[Path]:
    """Returns the programs. Where the host has one under several names, the others are links."""
    loader, folder = elf.loader(host.interpreter()), root / "usr/bin"
    copies: dict[tuple[int, int], Path] = {}
    for name in _PROGRAMS.split():
        found = shutil.which(name, path=_SYSTEM_PATH)
        if not found or elf.kind(source := Path(found)) != "program":
            continue
        status = source.stat()
        if (first := copies.setdefault((status.st_dev, status.st_ino), folder / name)).exists():
            (folder / name).symlink_to(first.name)
        else:
            originals.copy(source, first)
            interpreter.copy_libraries(root, elf.linked(loader, source), originals)
    if not (folder / "sh").exists():
        raise host.BuildError("allow_shell copies the host's /bin/sh, and this host has none")
    (folder / "python").symlink_to("python3")
    (root / "bin").symlink_to("usr/bin")
    return sorted(folder.iterdir())
