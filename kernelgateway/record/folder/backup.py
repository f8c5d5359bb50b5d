"""Copies a data folder as it was at one moment, also while a gateway uses it.

Stored files never change, but a purge may delete one. So they are copied first. Then the backup
opens a snapshot of the database, copies the few files that were added meanwhile, and copies the
snapshot. If a purge has deleted one of those files, it starts again with a newer snapshot.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from kernelgateway.errors import Conflict, Invalid, Unavailable
from kernelgateway.files import data_folder, disk
from kernelgateway.files.blobs import CHUNK_BYTES, check_file, path_in, stored_files
from kernelgateway.record import queries
from kernelgateway.record.checks import Findings, all_conversations, all_files
from kernelgateway.record.folder import inventory, reserve, sqlite

_MOST_SNAPSHOTS = 20
# At the top of a data folder, these belong to the running gateway and not to its data.
_NOT_COPIED = ("*.lock", "*-wal", "*-shm", ".draft-*", inventory.COMMITS, reserve.NAME)


def backup(folder: Path, target: Path) -> Findings:
    """Blocks. `target` appears only once it is whole, and is a data folder itself.

    The problems that it finds are those of the original. The copy has whatever could be read.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Conflict("backup_exists", f"{target} exists. Name a new or empty folder.")
    if target.resolve().is_relative_to(folder.resolve()):
        raise Invalid("bad_target", f"{target} is inside the data folder. Name a place outside it.")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".{target.name}-"))
    copied = Findings()
    try:
        for each in data_folder.with_embedded(folder):
            _copy_folder(each, draft / each.relative_to(folder), copied)
        with suppress(FileNotFoundError):
            target.rmdir()
        disk.rename(draft, target)
    except sqlite3.Error as error:
        raise Unavailable("backup_failed", f"No backup was made: {error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return copied


def _copy_folder(folder: Path, target: Path, copied: Findings) -> None:
    _make_folder(target)
    with inventory.reading(folder) as database:
        losses = inventory.losses(folder, database)
        if not losses.is_harmless:
            copied.problems += losses.lines()
        if sqlite.version(database):
            _copy_record(folder, target, database, copied)
    # After the record, so that every key that has signed in it is there.
    for path in (*folder.iterdir(), *folder.glob("public-keys/*.pem")):
        if path.name == inventory.DATABASE or any(map(path.match, _NOT_COPIED)):
            continue
        if path.suffix == ".db":
            with closing(sqlite.connect_to_read(path)) as database:
                _copy_database(database, target / path.name)
        elif path.is_file():
            _copy_file(path, target / path.relative_to(folder))


def _copy_record(
    folder: Path, target: Path, database: sqlite3.Connection, copied: Findings
) -> None:
    # Before the snapshot, so that no notebook is newer than the record beside it.
    notebooks = {
        path.relative_to(folder): _copy_file(path, target / path.relative_to(folder))
        for path in folder.glob("notebooks/*/*.ipynb")
    }
    copy_files = partial(_copy_stored_files, folder / "files", target / "files")
    copy_files(all_files(database))
    for _ in range(_MOST_SNAPSHOTS):
        with sqlite.snapshot(database):
            gone = copy_files(all_files(database))
            with inventory.reading(folder) as now:
                if not all(queries.uses_file(now, sha256) for sha256 in gone):
                    continue
            _copy_database(database, target / inventory.DATABASE)
            break
    else:
        message = "No backup was made: files were deleted faster than they could be copied."
        raise Unavailable("backup_failed", message)

    with closing(sqlite.connect(target / inventory.DATABASE)) as copy:
        inventory.add_empty_queues(copy)
        for path in list(stored_files(target / "files")):
            if not queries.uses_file(copy, path.name):
                path.unlink()
        copied.check_files(copy, lambda sha256: check_file(path_in(target / "files", sha256)))
        copied.conversations += len(all_conversations(copy))
        _settle_notebooks(folder, target, copy, notebooks)


def _settle_notebooks(
    folder: Path, target: Path, copy: sqlite3.Connection, notebooks: dict[Path, int | None]
) -> None:
    """Remove the notebooks that were purged meanwhile, and mark outdated ones for rewriting."""
    current = set()
    for path, written in notebooks.items():
        if not queries.exists(copy, path.stem):
            (target / path).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            if (folder / path).stat().st_mtime_ns == written:
                current.add(path.stem)
    stale = [(each,) for each in all_conversations(copy) if each not in current]
    copy.execute("BEGIN")
    copy.executemany("INSERT OR IGNORE INTO stale_notebooks VALUES (?)", stale)
    copy.execute("COMMIT")


def _copy_stored_files(source: Path, target: Path, hashes: Iterable[str]) -> list[str]:
    """Copy the files that `target` lacks. Gives the hashes that `source` lacks too."""
    return [
        sha256
        for sha256 in hashes
        if not path_in(target, sha256).exists()
        and _copy_file(path_in(source, sha256), path_in(target, sha256)) is None
    ]


def _copy_file(source: Path, target: Path) -> int | None:
    """Gives the time at which the source was written, or None if it is not there."""
    try:
        file = source.open("rb")
    except FileNotFoundError:
        return None
    with file:
        _make_folder(target.parent)
        with disk.draft(target.parent, iter(partial(file.read, CHUNK_BYTES), b"")) as written:
            disk.rename(written, target)
        return os.fstat(file.fileno()).st_mtime_ns


def _copy_database(database: sqlite3.Connection, target: Path) -> None:
    target.touch(mode=0o600)
    with closing(sqlite.connect(target)) as copy:
        database.backup(copy)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o700)
