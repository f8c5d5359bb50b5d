"""Private files and databases that a crash leaves whole."""

import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import filelock

from kernelgateway.errors import Conflict

# As `open` makes a file, so the user's umask decides who may read it.
ORDINARY_MODE = 0o666


@contextmanager
def open_draft(folder: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A hidden file for the caller to write, `finish` and rename. Otherwise it is removed."""
    path = folder / f".draft-{secrets.token_hex(8)}"
    try:
        with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
    finally:
        path.unlink(missing_ok=True)


def finish(draft: IO[bytes]) -> Path:
    """Make a draft durable, and close it."""
    with draft:
        draft.flush()
        os.fsync(draft.fileno())
    return Path(draft.name)


@contextmanager
def draft(folder: Path, chunks: Iterable[bytes]) -> Iterator[Path]:
    """A finished, private draft of these chunks."""
    with open_draft(folder) as file:
        file.writelines(chunks)
        yield finish(file)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    _sync_folder(target.parent)


def remove(path: Path) -> None:
    """Delete a file durably, so that a power cut does not bring it back."""
    with suppress(FileNotFoundError):
        path.unlink()
        _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_whole(path: Path, content: bytes) -> None:
    with draft(path.parent, [content]) as written:
        rename(written, path)


def exclusive(lock: Path) -> AbstractContextManager[object]:
    """For a short step. It waits for other threads and other processes alike."""
    return filelock.FileLock(lock, mode=0o600).acquire(poll_interval=0.002)


def connect(path: Path) -> sqlite3.Connection:
    """Transactions are explicit. One thread at a time may use the connection."""
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    return database


def connect_to_read(path: Path) -> sqlite3.Connection:
    """For a database that a gateway may be using. Its folder is left as it was found."""
    if path.with_name(f"{path.name}-wal").exists():
        how = "mode=ro"  # closing a writable connection would merge the log into the database
    elif os.access(path.parent, os.W_OK):
        how = "mode=rw"  # a read-only connection could not remove the empty log that it makes
    else:
        how = "immutable=1"
    database = sqlite3.connect(f"{path.absolute().as_uri()}?{how}", isolation_level=None, uri=True)
    database.row_factory = sqlite3.Row
    return database


@contextmanager
def snapshot(database: sqlite3.Connection) -> Iterator[None]:
    """In this block, every statement sees the database as the first one saw it."""
    database.execute("BEGIN")
    try:
        yield
    finally:
        database.rollback()


def version(database: sqlite3.Connection) -> int:
    """The schema's version. It is 0 in an empty database."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def known_version(database: sqlite3.Connection, path: Path, newest: int) -> int:
    if (found := version(database)) > newest:
        raise Conflict(
            "newer_data_folder",
            f"{path} has schema version {found}, and this release knows versions up to "
            f"{newest}. Use a newer kernelgateway.",
        )
    return found


def open_database(path: Path, *steps: str) -> sqlite3.Connection:
    """A connection for durable writes, to a database that is made if it is missing.

    `steps[0]` is the SQL that makes version 1, `steps[1]` takes that to version 2, and so on. The
    steps that the database lacks run in one transaction, so a crash leaves it as it was.
    """
    newest = len(steps)
    if not path.exists():
        # Only a new file is touched: closing any descriptor of a file drops this process's locks on
        # it.
        path.touch(mode=0o600)
    database = connect(path)
    try:
        found = known_version(database, path, newest)
        for setting in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON"):
            database.execute(f"PRAGMA {setting}")
        if found < newest:
            script = ";\n".join(["BEGIN IMMEDIATE", *steps[found:]])
            try:
                database.executescript(f"{script};\nPRAGMA user_version={newest}; COMMIT")
            except sqlite3.OperationalError:
                database.rollback()
                if version(database) != newest:  # otherwise another process was quicker
                    raise
    except BaseException:
        database.close()
        raise
    return database
