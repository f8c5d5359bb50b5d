"""Paths as the SDKs give them, and the inputs and artifacts behind them. No I/O.

    path                                    input            artifact
    a.csv, /home/user/a.csv                 home/user/a.csv  a.csv
    /outputs/a.csv, /mnt/data/a.csv         home/user/a.csv  a.csv
    /tmp/a.csv, ~/a.csv                     tmp/a.csv
    /inputs/a.csv                           a.csv

The kernel shows such inputs at their paths: see `kernelgateway_ipython.kernel.input_links`.
"""

import posixpath
from collections.abc import Iterable

from kernelgateway.errors import Invalid
from kernelgateway.files.names import HOME_INPUTS
from kernelgateway.results import Artifact, Input

_HOME = "/home/user"
_OUTPUTS = (f"{_HOME}/", "/outputs/", "/mnt/data/")
# Each folder, with how the names of the inputs that it shows begin.
_FOLDERS = {**dict.fromkeys(_OUTPUTS, HOME_INPUTS), "/tmp/": "tmp/", "/inputs/": ""}


def absolute(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        path = "/tmp" + path[1:]  # which is what it means to code in a sandbox
    return "/" + posixpath.normpath(posixpath.join(_HOME, path)).lstrip("/")


def input_name(path: str) -> str:
    for folder, prefix in _FOLDERS.items():
        if path.startswith(folder):
            return prefix + path.removeprefix(folder)
    folders = ", ".join(folder.rstrip("/") for folder in _FOLDERS)
    raise Invalid("invalid_path", f"{path[:200]!r} is not a file in one of: {folders}.")


def artifact_name(path: str) -> str | None:
    return next((path.removeprefix(f) for f in _OUTPUTS if path.startswith(f)), None)


def tree(inputs: Iterable[Input], artifacts: Iterable[Artifact]) -> dict[str, int | None]:
    """Every path that the record knows, with a file's size, or None for a folder."""
    files: dict[str, int | None] = {}
    for added in inputs:
        for folder, prefix in _FOLDERS.items():
            if added.name.startswith(prefix):
                files[folder + added.name.removeprefix(prefix)] = added.size
    files |= {folder + made.name: made.size for made in artifacts for folder in _OUTPUTS}
    for path in [*files, *_FOLDERS]:
        while (path := posixpath.dirname(path)) not in files:
            files[path] = None
    return files
