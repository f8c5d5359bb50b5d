"""Which folders a gateway may take as its data folder.

A gateway empties and deletes parts of that folder, so it must never be one with a user's files.
"""

import contextlib
import os
from pathlib import Path

from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.wording.markdown import some

# Each embedded gateway has a data folder of its own in this one: `embedded/1`, `embedded/2`, ...
EMBEDDED = "embedded"
# Copies of the inputs of live sandboxes.
SANDBOXES = "sandboxes"
# For files that the record's database does not know. Nothing reads or deletes them.
SET_ASIDE = "set-aside"
_MARK = ".kernelgateway"
# A folder is ours if it has any of these. Those of earlier releases have no mark.
_SIGNS = (_MARK, "record.commits", f"public-keys/{'[0-9a-f]' * 64}.pem")
# A folder that has only these counts as empty.
_HARMLESS = {"lost+found", ".DS_Store", "signing-key.pem", "gateway.lock"}
_HARMLESS |= {"tokens.db", "tokens.db-wal", "tokens.db-shm"}


def is_ours(folder: Path) -> bool:
    is_a_replicas = all((folder / name).is_file() for name in ("owner", "gateway.lock"))
    return is_a_replicas or any(any(folder.glob(sign)) for sign in _SIGNS)


def with_embedded(folder: Path) -> list[Path]:
    """The data folder, and those of embedded gateways below it."""
    if not (is_ours(folder) or (folder / "tokens.db").exists()):
        # A mistyped path must not pass for a sound folder, nor have its files set aside.
        raise NotFound("no_data_folder", f"There is no data folder {folder}.")
    return [folder, *_below(folder)]


def is_embedded(folder: Path) -> bool:
    above = folder.absolute().parent
    return above.name == EMBEDDED and is_ours(above.parent)


def others(folder: Path) -> list[Path]:
    """The other folders that form one record with this one: below, beside and above it."""
    top = folder = folder.absolute()
    while is_embedded(top):
        top = top.parent.parent
    return [each for each in (top, *_below(top)) if each != folder]


def _below(folder: Path) -> list[Path]:
    if not (folder / EMBEDDED).is_dir():
        return []
    inner = sorted(filter(Path.is_dir, (folder / EMBEDDED).iterdir()))
    return [each for one in inner for each in (one, *_below(one))]


def take(folder: Path) -> None:
    """Make the folder ours and private, or refuse it untouched. Blocks."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Listed first: a gateway that starts at the same time makes the mark before anything else.
        others = sorted({path.name for path in folder.iterdir()} - _HARMLESS)
        if others and not is_ours(folder):
            raise Conflict(
                "not_a_data_folder",
                f"{folder.absolute()} is neither empty nor a data folder: it holds "
                f"{some([repr(name) for name in others], 3)}. Nothing in it was changed. Name a "
                "new or empty folder.",
            )
        if folder.stat().st_mode & 0o077:
            with contextlib.suppress(PermissionError):  # see `check_private`
                folder.chmod(0o700)
        if not (folder / _MARK).exists():
            (folder / _MARK).touch(mode=0o600)
    except OSError as error:
        raise unusable(folder, error) from error


def check_private(folder: Path) -> None:
    """For a backend whose copies of the inputs have no protection but this folder's mode."""
    status = folder.stat()
    if status.st_mode & 0o011 and status.st_uid != os.geteuid():
        cause = "it belongs to another user, so it cannot be made private. Name a new folder in it"
        raise unusable(folder, cause)


def unusable(folder: Path, cause: object) -> Unavailable:
    return Unavailable("data_folder_unusable", f"Cannot open the data folder {folder}: {cause}.")
