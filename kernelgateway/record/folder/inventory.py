"""Whether a data folder's database still knows all that the folder holds.

A database that was deleted, emptied or put back to an earlier state looks sound in itself. Only
what lies beside it shows the loss: files and notebooks that it does not know, and the count of
commits, which is kept in a file of its own too.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.files.blobs import stored_files
from kernelgateway.files.data_folder import SET_ASIDE
from kernelgateway.record import queries, schema
from kernelgateway.record.folder import sqlite
from kernelgateway.record.folder.folder_blobs import marks_in
from kernelgateway.record.folder.lock import locked
from kernelgateway.wording.markdown import count, some

log = logging.getLogger(__name__)

DATABASE = "record.db"
COMMITS = "record.commits"


@dataclass(frozen=True)
class Losses:
    lost_commits: int
    notebooks: list[Path]
    files: list[Path]
    # Format 1 left unmarked, unrecorded files in normal use.
    is_harmless: bool

    def lines(self) -> list[str]:
        lines = []
        if self.lost_commits:
            lines.append(f"{DATABASE} has lost its last {count(self.lost_commits, 'commit')}.")
        for paths, noun in ((self.notebooks, "notebook"), (self.files, "stored file")):
            if paths:
                names = some([path.name for path in paths], 3)
                lines.append(f"{DATABASE} does not know {count(len(paths), noun)}: {names}.")
        return lines


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """The database as it is, in whichever version. A missing or empty one has no rows."""
    path = folder / DATABASE
    if path.exists() and path.stat().st_size:
        with closing(sqlite.connect_to_read(path)) as database:
            if sqlite.known_version(database, path, len(schema.STEPS)):
                add_empty_queues(database)
                yield database
                return
    with closing(sqlite.connect(Path(":memory:"))) as empty:
        empty.executescript(";".join(schema.STEPS))
        yield empty


def add_empty_queues(database: sqlite3.Connection) -> None:
    """Version 1 has no lists of what is left to delete. These last as long as the connection."""
    if sqlite.version(database) == 1:
        database.execute("CREATE TEMP VIEW being_purged (id) AS SELECT NULL WHERE 0")
        database.execute("CREATE TEMP VIEW files_to_delete (id, sha256) AS SELECT 0, '' WHERE 0")


def losses(folder: Path, database: sqlite3.Connection) -> Losses:
    """What the folder holds and the database does not know.

    It is correct beside a running gateway too, if `database` is in no transaction. That is because
    the checks below follow the order of the gateway's own writes.
    """
    counted = _counted_commits(folder)
    commits = dict(database.execute("SELECT * FROM folder").fetchone() or {}).get("commits", 0)

    unused = [p for p in stored_files(folder / "files") if not queries.uses_file(database, p.name)]
    held = marks_in(folder)

    def is_known(sha256: str) -> bool:
        return (
            sha256 in held
            or queries.uses_file(database, sha256)
            or sha256 in queries.files_to_delete(database).values()
        )

    lost_commits = max(0, counted - commits)
    notebooks = [
        path
        for path in folder.glob("notebooks/*/*.ipynb")
        if not queries.exists(database, path.stem) and path.exists()
    ]
    files = [path for path in unused if not is_known(path.name) and path.exists()]
    only_files = bool(files) and not notebooks and not lost_commits
    return Losses(lost_commits, notebooks, files, only_files and sqlite.version(database) == 1)


def refuse_after_a_loss(folder: Path) -> None:
    """Call it with the lock, before anything writes to the database."""
    with reading(folder) as database:
        found = losses(folder, database)
    if found.is_harmless:
        _set_aside(folder, found)
        log.warning("%s They are now in %s.", *found.lines(), folder / SET_ASIDE)
    elif lines := found.lines():
        raise Unavailable(
            "record_incomplete",
            f"The record in {folder} is incomplete, so the gateway does not start. "
            f"{' '.join(lines)} Nothing was deleted. Restore a backup, or accept the loss with "
            "`kernelgateway check --set-aside`.",
        )


def accept_losses(folder: Path) -> list[str]:
    """Lets a gateway start on what is left. Gives what was lost."""
    with locked(folder):
        try:
            with reading(folder) as database:
                found = losses(folder, database)
        except sqlite3.Error as error:
            message = f"{folder / DATABASE} cannot be read: {error}. Restore it, or move it away."
            raise Unavailable("record_unreadable", message) from error
        _set_aside(folder, found)
        if (folder / DATABASE).exists():
            sqlite.open_database(folder / DATABASE, *schema.STEPS).close()  # it may be empty
    return found.lines()


def _set_aside(folder: Path, found: Losses) -> None:
    """Moves what is unknown to where nothing deletes it."""
    for path in (*found.notebooks, *found.files):
        target = folder / SET_ASIDE / path.name
        target.parent.mkdir(mode=0o700, exist_ok=True)
        while target.exists():
            target = target.with_stem(f"{target.stem}_")
        path.rename(target)
    (folder / COMMITS).unlink(missing_ok=True)


class CommitCounter:
    """Counts commits in the database and in a file.

    The file is written after each commit. So if its count is higher, the database has lost some.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._count: int = database.execute("SELECT commits FROM folder").fetchone()[0]
        (folder / COMMITS).touch(mode=0o600)
        self._file = (folder / COMMITS).open("r+b", buffering=0)
        self._write()

    def before_commit(self, database: sqlite3.Connection) -> None:
        database.execute("UPDATE folder SET commits = ?", (self._count + 1,))

    def after_commit(self) -> None:
        self._count += 1
        self._write()

    def close(self) -> None:
        self._file.close()

    def _write(self) -> None:
        # It needs no flush, and may fail: a count that lags behind raises no alarm.
        with suppress(OSError):
            self._file.seek(0)
            self._file.write(b"%020d\n" % self._count)


def _counted_commits(folder: Path) -> int:
    try:
        return int((folder / COMMITS).read_bytes())
    except (FileNotFoundError, ValueError):
        return 0
