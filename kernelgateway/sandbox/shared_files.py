"""The copy of a profile's `shared` folder that its sandboxes see at /shared.

It is taken once, as the gateway starts, so the hashes on the record stay true whatever happens to
the folder itself.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from kernelgateway.errors import Invalid
from kernelgateway.settings import Profile


@dataclass(frozen=True)
class SharedFiles:
    folder: Path
    # Each file's SHA-256, by its path within the folder.
    hashes: dict[str, str]


class SharedCopies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "shared"
        self._copies: dict[Path | None, SharedFiles] = {}

    def of(self, profile: Profile) -> SharedFiles | None:
        """After `take`."""
        return self._copies.get(profile.shared)

    def hashes(self, profile: Profile) -> dict[str, str]:
        return files.hashes if (files := self.of(profile)) else {}

    def take(self, profile: Profile) -> None:
        """Profiles that name the same folder share its copy. Blocks."""
        if profile.shared is None or self.of(profile):
            return
        if not self._copies:
            self.delete()  # a killed gateway's
        copy = self._folder / str(len(self._copies))
        try:
            names = _names_within_limits(profile.shared, profile)
            copy.mkdir(parents=True)
            hashes = {name: _copy(profile.shared / name, copy / name) for name in names}
            for folder, _, _ in os.walk(self._folder):
                os.chmod(folder, 0o755)  # whatever the umask is
        except (OSError, ValueError) as error:
            message = f"The shared folder {profile.shared} cannot be used: {error}"
            raise Invalid("bad_settings", message) from None
        self._copies[profile.shared] = SharedFiles(copy, hashes)

    def delete(self) -> None:
        """Blocks."""
        shutil.rmtree(self._folder, ignore_errors=True)


def _names_within_limits(source: Path, profile: Profile) -> list[str]:
    names, size, limits = [], 0, profile.limits
    for path in _files(source):
        name = path.relative_to(source).as_posix()
        if not (path.is_file() and name.isprintable()):
            raise ValueError(f"{name!r} is not a regular file with a printable name")
        names.append(name)
        size += path.stat().st_size
        if len(names) > limits.inputs or size > limits.inputs_bytes:
            raise ValueError("it is over the profile's limit `inputs` or `inputs_bytes`")
    return sorted(names)


def _files(source: Path) -> Iterator[Path]:
    """Links are followed, as a mounted ConfigMap needs. Names such as .env and .git are skipped."""

    def fail(error: OSError) -> NoReturn:
        raise error

    for folder, folders, files in os.walk(source, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        yield from (Path(folder, name) for name in files if name[0] != ".")


def _copy(source: Path, target: Path) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o644)
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
