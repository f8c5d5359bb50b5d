"""Shows inputs at the paths where E2B's SDKs wrote them.

The input `home/user/a.csv` is linked as /outputs/a.csv, and `tmp/a.csv` as /tmp/a.csv. Links exist
only while a cell runs, so the supervisor never takes one for an artifact.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import Any

from kernelgateway_ipython.libraries.replacing import replaces

_PLACES = {"/inputs/home/user": "/outputs", "/inputs/tmp": "/tmp"}
# Each link's path, with the input that it leads to.
_links: dict[str, str] = {}
# The same for the paths where an artifact stands in the link's place.
_covered: dict[str, str] = {}


@contextlib.contextmanager
def linked() -> Iterator[None]:
    try:
        for folder, place in _PLACES.items():
            for parent, _, names in os.walk(folder) if os.access(folder, os.F_OK) else ():
                for name in names:
                    target = f"{parent}/{name}"
                    _link(place + target.removeprefix(folder), target)
        yield
    finally:
        while _covered:
            path, target = _covered.popitem()
            if not os.path.lexists(path):
                _tell(f"{path} will be back in the next cell, as it was uploaded to {target}.")
        while _links:
            path, target = _links.popitem()
            if os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.unlink(path)
            elif not os.path.exists(path):
                _tell(f"{path} will be back in the next cell: {target} cannot be deleted.")
            elif not path.startswith("/outputs/"):
                _tell(f"{path} will be {target} again in the next cell. Save yours in /outputs.")


def followed(path: str) -> str:
    """The input that an absolute path leads to, or else that path."""
    return _links.get(_location(path), path) if _links else path


def copy_on_write(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. A link in /outputs becomes a real file before code changes or moves it."""
    if not _links or event not in ("open", "os.rename") or isinstance(arguments[0], int):
        return
    flags = arguments[2] if event == "open" else os.O_RDWR
    if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_EXCL:
        path = _location(os.fsdecode(arguments[0]))
        if path.startswith("/outputs/") and path in _links and os.path.islink(path):
            os.unlink(path)
            if not flags & os.O_TRUNC:
                shutil.copyfile(_links[path], path)


def archive_the_data(tarfile: Any) -> None:
    """A tar archive would hold the link, which leads nowhere outside the sandbox."""

    @replaces(tarfile.TarFile, "gettarinfo")
    def gettarinfo(self: Any, name: Any = None, arcname: Any = None, fileobj: Any = None) -> Any:
        if _links and name is not None and fileobj is None and os.path.islink(name):
            arcname = os.fspath(name) if arcname is None else arcname
            name = followed(os.path.abspath(os.fsdecode(name)))
        return gettarinfo.__wrapped__(self, name, arcname, fileobj)


def _link(path: str, target: str) -> None:
    try:
        if os.path.lexists(path):
            # An artifact is newer than the input, because an upload removes the older artifact.
            if path.startswith("/outputs/") and stat.S_ISREG(os.lstat(path).st_mode):
                _covered[path] = target
                return
            os.unlink(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)
        _links[path] = target
    except OSError as error:
        _tell(f"{target} cannot be shown at {path}: {error.strerror}.")


def _location(path: str) -> str:
    """Resolves the folders, such as /home/user, and leaves the last name as it is."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _tell(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # the cell may have closed it
        print(f"Notice: {message}", file=sys.stderr)
