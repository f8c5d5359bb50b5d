"""Whole-tree steps that both stages take: byte-compile, set modes, list and digest."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgateway_image import host

# Maps each path in the image to its mode and its content's hash, or its link's target.
Listing = dict[str, str]

# What marshal writes can depend on what the process compiled before. So the split is fixed, and
# does not follow the host's number of cores.
_SHARDS = 4
_COMPILE = """
import gc, json, py_compile, sys
gc.disable()
for path in json.load(sys.stdin):
    try:
        py_compile.compile(path, dfile="/" + path, doraise=True,
                           invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    except py_compile.PyCompileError:
        pass  # Wheels carry templates and Python 2 files that nothing imports.
"""


def walk(folder: Path) -> Iterator[Path]:
    """Everything under a folder, in a fixed order, parents first. Links are not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = folder / entry.name
        yield path
        if entry.is_dir(follow_symlinks=False):
            yield from walk(path)


def files(folder: Path) -> list[Path]:
    return [path for path in walk(folder) if stat.S_ISREG(path.lstat().st_mode)]


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def byte_compile(root: Path, **environment: str) -> None:
    sources = [str(path.relative_to(root)) for path in files(root) if path.suffix == ".py"]

    def compile_shard(shard: int) -> None:
        paths = json.dumps(sources[shard::_SHARDS])
        host.run_python("Byte-compiling", _COMPILE, root, paths, **environment)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_shard, range(_SHARDS)))


def set_modes(root: Path) -> None:
    """Makes everything readable by all, and no file executable."""
    for path in (root, *walk(root)):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)


def listing(root: Path) -> Listing:
    entries = {}
    for path in walk(root):
        mode, content = path.lstat().st_mode, ""
        if stat.S_ISLNK(mode):
            content = os.readlink(path)
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        entries[str(path.relative_to(root))] = f"{stat.filemode(mode)} {content}"
    return entries


def digest(entries: Listing) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
