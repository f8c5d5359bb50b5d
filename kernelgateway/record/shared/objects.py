"""Which object in the bucket holds which file, and when it may be deleted.

An object's name is never used again once its deletion has been decided. So a request to delete it
does no harm however late it arrives, as from a gateway that was paused.
"""

import errno
import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files.bucket_blobs import BucketBlobs
from kernelgateway.record import holds, queries
from kernelgateway.record.database import Connection
from kernelgateway.record.shared.postgres import Postgres
from kernelgateway.settings.replicas import Replicas

# The update changes nothing. It locks the row against a deletion.
_NAME = """
INSERT INTO objects VALUES (?, ?) ON CONFLICT (sha256) DO UPDATE SET name = objects.name
RETURNING name
"""
_END_ONE_HOLD = """
DELETE FROM holds WHERE id = (
    SELECT id FROM holds WHERE sha256 = ? AND owner = ? ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
)
"""
_END_LAPSED_HOLDS = """
WITH lapsed AS (DELETE FROM holds WHERE until <= now() RETURNING sha256)
INSERT INTO files_to_delete (sha256) SELECT DISTINCT sha256 FROM lapsed RETURNING sha256
"""


class Names:
    """Every method blocks."""

    def __init__(self, postgres: Postgres, owner: str, hold_seconds: int | None = None) -> None:
        self._postgres, self._owner, self._hold_seconds = postgres, owner, hold_seconds

    def name_for_storing(self, sha256: str) -> str:
        """Also holds the file, safe from deletion, until an event names it."""

        def change(database: Connection) -> str:
            unused = f"{sha256}.{secrets.token_hex(8)}"
            name: str = database.execute(_NAME, (sha256, unused)).fetchone()[0]
            database.execute(
                "INSERT INTO holds VALUES (DEFAULT, ?, ?, now() + make_interval(secs => ?))",
                (sha256, self._owner, self._hold_seconds or holds.HOLD_SECONDS),
            )
            return name

        return self._postgres.write(change)

    def name_of(self, sha256: str) -> str | None:
        with self._postgres.connection() as database:
            query = "SELECT name FROM objects WHERE sha256 = ?"
            row = database.execute(query, (sha256,)).fetchone()
        return row[0] if row else None


class SharedBlobs(BucketBlobs):
    """Does for a bucket what `HeldBlobs` does for a folder. Its holds are in the database."""

    def __init__(self, folder: Path, settings: Replicas, postgres: Postgres, owner: str) -> None:
        super().__init__(folder, settings, Names(postgres, owner))
        self._postgres, self._owner = postgres, owner

    def end_holds(self, database: Connection, events: Iterable[Event]) -> None:
        """For the transaction that appends these events."""
        for sha256 in _hashes(events):
            database.execute(_END_ONE_HOLD, (sha256, self._owner))

    def release(self, events: Iterable[Event], *, recorded: bool = False) -> None:
        """End the holds on files that will not be recorded. If that fails, they run out."""

        def change(database: Connection, events: Sequence[Event]) -> None:
            self.end_holds(database, events)
            for sha256 in _hashes(events):
                database.execute("INSERT INTO files_to_delete (sha256) VALUES (?)", (sha256,))

        if not recorded:
            self._postgres.submit(partial(change, events=list(events)))

    def delete_unused(
        self, hashes: Iterable[str], used: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, OSError]]:
        """As `HeldBlobs.delete_unused`. `used` is asked again with the file's row locked."""
        lapsed = self._postgres.write(lambda db: db.execute(_END_LAPSED_HOLDS).fetchall())
        held = {
            sha256
            for sha256 in {*hashes, *(row[0] for row in lapsed)}
            if not used(sha256) and self._postgres.write(partial(_give_up_name, sha256=sha256))
        }
        with self._postgres.connection() as database:
            left = database.execute("SELECT name, sha256 FROM objects_to_delete").fetchall()
        while left:
            name, sha256 = left[-1]
            try:
                self.drop_cached(sha256)
                self.delete_object(name)
            except Unavailable as refusal:
                error = OSError(errno.EIO, refusal.message.rstrip("."))
                return held, {sha256: error for _, sha256 in left}
            self._postgres.write(partial(_object_deleted, name=left.pop()[0]))
        return held, {}

    def drop_deleted_from_cache(self) -> None:
        """For what other gateways have deleted. Blocks."""
        if cached := self.cached():
            query = "SELECT sha256 FROM objects WHERE sha256 = ANY(?)"
            with self._postgres.connection() as database:
                stored = {row[0] for row in database.execute(query, (cached,))}
            for sha256 in set(cached) - stored:
                self.drop_cached(sha256)


def _hashes(events: Iterable[Event]) -> list[str]:
    return [file.sha256 for event in events for file in files_of(event)]


def _give_up_name(database: Connection, sha256: str) -> bool:
    """List the file's object for deletion, unless it is held or used. Gives whether it is held."""
    query = "SELECT name FROM objects WHERE sha256 = ? FOR UPDATE"
    if (row := database.execute(query, (sha256,)).fetchone()) is None:
        return False
    # In this order: a hold ends in the commit that makes the file used.
    if database.execute("SELECT 1 FROM holds WHERE sha256 = ?", (sha256,)).fetchone():
        return True
    if not queries.uses_file(database, sha256):
        database.execute("DELETE FROM objects WHERE sha256 = ?", (sha256,))
        database.execute("INSERT INTO objects_to_delete VALUES (?, ?)", (row[0], sha256))
    return False


def _object_deleted(database: Connection, name: str) -> None:
    database.execute("DELETE FROM objects_to_delete WHERE name = ?", (name,))
