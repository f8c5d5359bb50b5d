"""Which object in the bucket holds which file, and when it may be deleted.

An object's name is never used again once its deletion has been decided. So a request to delete it
does no harm however late it arrives, as from a gateway that was paused.
"""

import errno
import secrets
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files.bucket_blobs import BucketBlobs
from kernelgateway.record import holds, queries
from kernelgateway.record.database import Connection, column, execute
from kernelgateway.record.holds import HeldBlobs, Holds
from kernelgateway.record.shared.postgres import Postgres
from kernelgateway.settings.replicas import Replicas

# The update changes nothing. It locks the row against a deletion.
_NAME = """
INSERT INTO objects VALUES (?, ?) ON CONFLICT (sha256) DO UPDATE SET name = objects.name
RETURNING name
"""
_FORGET_HOLDS = """
WITH ended AS (DELETE FROM holds WHERE until <= now() OR owner = ANY(?) RETURNING sha256)
INSERT INTO files_to_delete (sha256) SELECT DISTINCT sha256 FROM ended
WHERE NOT EXISTS (SELECT 1 FROM files WHERE files.sha256 = ended.sha256) RETURNING sha256
"""
_EXPIRE_HOLDS = "UPDATE holds SET until = '-infinity' WHERE starts_with(owner, ?) RETURNING sha256"


class Names:
    """Every method blocks."""

    def __init__(self, postgres: Postgres, hold_seconds: int | None = None) -> None:
        self._postgres, self._hold_seconds = postgres, hold_seconds

    def name_for_storing(self, sha256: str, holder: str) -> str:
        def change(database: Connection) -> str:
            unused = f"{sha256}.{secrets.token_hex(8)}"
            name: str = database.execute(_NAME, (sha256, unused)).fetchone()[0]
            database.execute(
                "INSERT INTO holds VALUES (DEFAULT, ?, ?, now() + make_interval(secs => ?))",
                (sha256, holder, self._hold_seconds or holds.HOLD_SECONDS),
            )
            return name

        return self._postgres.write(change)

    def name_of(self, sha256: str) -> str | None:
        rows = self._postgres.rows("SELECT name FROM objects WHERE sha256 = ?", sha256)
        return rows[0][0] if rows else None


class SharedBlobs(BucketBlobs, HeldBlobs):
    """Each hold is a row of `holds`, with its name as the `owner`."""

    def __init__(self, folder: Path, settings: Replicas, postgres: Postgres) -> None:
        super().__init__(folder, settings, Names(postgres))
        self.holds = Holds()
        self._postgres = postgres

    def expire_holds(self, conversation: str) -> set[str]:
        return set(self._postgres.write(column, _EXPIRE_HOLDS, f"{conversation}."))

    def delete_unused(
        self, hashes: Iterable[str], used: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, OSError]]:
        """`used` is asked again with the file's row locked."""
        with self.holds.forgetting_ended() as ended:
            released = self._postgres.write(column, _FORGET_HOLDS, list(ended))
        held = {
            sha256
            for sha256 in {*released, *hashes}
            if not used(sha256) and self._postgres.write(_give_up_name, sha256)
        }
        left = self._postgres.rows("SELECT name, sha256 FROM objects_to_delete")
        while left:
            name, sha256 = left[-1]
            try:
                self.cache.drop(sha256)
                self.bucket.delete(name)
            except Unavailable as refusal:
                error = OSError(errno.EIO, refusal.message.rstrip("."))
                return held, {sha256: error for _, sha256 in left}
            self._postgres.write(
                execute, "DELETE FROM objects_to_delete WHERE name = ?", left.pop()[0]
            )
        return held, {}

    def drop_deleted_from_cache(self) -> None:
        """For what other gateways have deleted. Blocks."""
        if cached := self.cache.hashes():
            query = "SELECT sha256 FROM objects WHERE sha256 = ANY(?)"
            for sha256 in set(cached) - {row[0] for row in self._postgres.rows(query, cached)}:
                self.cache.drop(sha256)

    def _adopt(self, source: Path, sha256: str, holder: str) -> None:
        super()._adopt(source, sha256, self.holds.begin(holder, sha256))


def lock_files_of(database: Connection, events: Sequence[Event]) -> None:
    """For an append. If its commit gets no answer, a deletion then waits for the outcome."""
    if hashes := [file.sha256 for event in events for file in files_of(event)]:
        database.execute("SELECT 1 FROM objects WHERE sha256 = ANY(?) FOR SHARE", (hashes,))


def _give_up_name(database: Connection, sha256: str) -> bool:
    """List the file's object for deletion, unless it is held or used. Gives whether it is held."""
    query = "SELECT name FROM objects WHERE sha256 = ? FOR UPDATE"
    if (row := database.execute(query, (sha256,)).fetchone()) is None:
        return False
    # In this order: a hold ends only after the commit that makes the file used.
    if database.execute("SELECT 1 FROM holds WHERE sha256 = ?", (sha256,)).fetchone():
        return True
    if not queries.uses_file(database, sha256):
        database.execute("DELETE FROM objects WHERE sha256 = ?", (sha256,))
        database.execute("INSERT INTO objects_to_delete VALUES (?, ?)", (row[0], sha256))
    return False
