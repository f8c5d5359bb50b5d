"""The files of a user's folder, under the names that they get as inputs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelgateway.errors import Invalid
from kernelgateway.files.names import check_input_name
from kernelgateway.wording.markdown import some

_NAMED = 5


@dataclass
class FolderFiles:
    files: dict[str, Path] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)

    @property
    def left_out(self) -> str | None:
        """What the user must be told, if anything."""
        if not self.hidden:
            return None
        return f"Hidden names were left out: {some([*map(repr, self.hidden)], _NAMED)}."


def files_in(folder: Path, name: str | None = None) -> FolderFiles:
    """Blocks. `name` is the folder's under /inputs: by default its own, and "" for /inputs itself.

    Hidden names hold keys and settings, and a link may lead anywhere, so neither is uploaded.
    """
    if name is None:
        name = os.path.basename(os.path.abspath(folder))
    found = FolderFiles()
    _walk(folder, name and f"{name.removesuffix('/')}/", found)
    if not found.files:
        message = f"The folder {folder} holds no file. {found.left_out or ''}"
        raise Invalid("empty_folder", message.strip())
    return found


def sizes_of(files: Mapping[str, Path]) -> dict[str, int]:
    return {name: path.stat().st_size for name, path in files.items()}


def _walk(folder: Path, prefix: str, found: FolderFiles) -> None:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.name.startswith("."):
            found.hidden.append(name)
            continue
        check_input_name(name)  # which also bounds the depth of this walk
        if path.is_symlink():
            message = f"{path} is a link. Move it out of the folder, or upload it by itself."
            raise Invalid("not_a_file", message)
        if path.is_dir():
            _walk(path, f"{name}/", found)
        elif path.is_file():
            found.files[name] = path
        else:
            raise Invalid("not_a_file", f"{path} is not a regular file.")
