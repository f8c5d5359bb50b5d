"""The host's folders that the user named. A model chooses the paths, so each one is checked."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from kernelgateway.errors import Forbidden, Invalid, NotFound


class Folders:
    """Every method blocks."""

    def __init__(self, folders: Sequence[Path]) -> None:
        # A desktop client starts us without a shell, so a `~` arrives as it was written.
        self.roots = [Path(os.path.realpath(os.path.expanduser(folder))) for folder in folders]
        for root in self.roots:
            if not root.is_dir():
                raise Invalid("bad_settings", f"{root} is not a folder.")

    def find(self, path: str) -> Path:
        """The real path. A relative one is looked for in each folder in turn."""
        places = [self._inside(root, path) for root in self.roots]
        real = next((place for place in places if place and place.exists()), None)
        if real is None and None in places:
            raise self._outside(path)
        if real is None:
            raise NotFound("file_not_found", f"The shared folders have no file {path!r}.")
        return real

    def open(self, path: str) -> IO[bytes]:
        real = self.find(path)
        # Opening a named pipe would otherwise wait for a writer.
        more = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
        file = open(real, "rb", opener=lambda name, flags: os.open(name, flags | more))  # noqa: SIM115
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise Invalid("not_a_file", f"{path!r} is not a regular file.")
        return file

    def for_saving(self, folder: str, name: str) -> Path:
        """The real `folder`, if `name` may be made in it. A relative one is in the first."""
        real = self._inside(self.roots[0], folder)
        if real is None:
            raise self._outside(folder)
        if self._inside(real, f"./{name}") is None:
            raise self._outside(name)
        return real

    def _inside(self, base: Path, path: str) -> Path | None:
        """Hidden names hold keys, and settings that programs run, so they count as outside."""
        try:
            real = Path(os.path.realpath(base / os.path.expanduser(path)))
        except ValueError:  # a null character, or a lone surrogate
            return None
        below = [real.relative_to(root) for root in self.roots if real.is_relative_to(root)]
        visible = any(all(not part.startswith(".") for part in rest.parts) for rest in below)
        return real if visible else None

    def _outside(self, path: str) -> Forbidden:
        """The same words whether or not the path exists."""
        named = ", ".join(map(str, self.roots))
        message = f"{path!r} is hidden, or outside the folders that the user shared: {named}."
        return Forbidden("outside_folders", message)
