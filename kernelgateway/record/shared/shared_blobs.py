"""Stored files in an S3 bucket: which object holds which file, and when it may be deleted.

The local folder is only a cache. A copy there serves reads, but never proves that the bucket has
the file: every upload is sent, which also repairs a damaged object.

An object's name is never used again once its deletion has been decided. So a request to delete it
does no harm however late it arrives, as from a gateway that was paused.
"""

import errno
import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.recorded_files import files_of
from kernelgateway.files.blobs import CHUNK_BYTES, check_file, damaged, missing
from kernelgateway.record import holds, queries
from kernelgateway.record.database import Connection, column, execute
from kernelgateway.record.holds import HeldBlobs
from kernelgateway.record.shared.bucket import CONNECTIONS, Bucket, NoSuchObject
from kernelgateway.record.shared.cache import Cache
from kernelgateway.record.shared.postgres import Postgres
from kernelgateway.settings.replicas import Replicas

_BETWEEN_BLOCKS_SECONDS = 10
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


class SharedBlobs(HeldBlobs):
    """Each hold is a row of `holds`, with its name as the `owner`."""

    def __init__(self, folder: Path, settings: Replicas, postgres: Postgres) -> None:
        """`folder` must hold nothing else, since copies in it are deleted to make room."""
        self.bucket = Bucket(settings)
        super().__init__(folder)
        self.cache, self._postgres = Cache(folder, settings.cache_bytes), postgres
        # Threads of its own, so that a silent store holds up nothing else.
        self._threads: ThreadPoolExecutor = ThreadPoolExecutor(CONNECTIONS, "files")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.bucket.close()

    def upkeep(self) -> None:
        """Trim the cache, and find out whether a store that failed works again. Blocks."""
        self.cache.trim()
        if self.bucket.problem:
            with suppress(Unavailable):
                self.bucket.probe()

    def name_for_storing(self, sha256: str, holder: str, seconds: int) -> str:
        """Called before each upload. For that long, no purge deletes the object."""

        def change(database: Connection) -> str:
            unused = f"{sha256}.{secrets.token_hex(8)}"
            name: str = database.execute(_NAME, (sha256, unused)).fetchone()[0]
            database.execute(
                "INSERT INTO holds VALUES (DEFAULT, ?, ?, now() + make_interval(secs => ?))",
                (sha256, holder, seconds),
            )
            return name

        return self._postgres.write(change)

    def name_of(self, sha256: str) -> str | None:
        rows = self._postgres.rows("SELECT name FROM objects WHERE sha256 = ?", sha256)
        return rows[0][0] if rows else None

    async def local_path(self, sha256: str, what: str = "a file") -> Path:
        return await self.checked_path(sha256, what)

    def pinned(self, *hashes: str) -> AbstractContextManager[None]:
        return self.cache.pinned(*hashes)

    def blocks(self, sha256: str, what: str = "a file") -> Iterator[bytes]:
        """A reader may never come back, so between two blocks the copy is only spared a while."""
        blocks, is_checked = super().blocks(sha256, what), False
        while True:
            with self.pinned(sha256):
                if not (is_checked and self.path(sha256).exists()):
                    self._checked(sha256, what)
                block, is_checked = next(blocks, None), True
                if block and len(block) == CHUNK_BYTES:
                    self.cache.spare(sha256, _BETWEEN_BLOCKS_SECONDS)
            if block is None:
                return
            yield block

    def check_stored(self, sha256: str, what: str = "a file") -> None:
        for _ in self._download(sha256, what):
            pass

    def _exists(self, sha256: str) -> bool:
        name = self.name_of(sha256)
        return name is not None and self.bucket.has(name)

    def _checked(self, sha256: str, what: str) -> Path:
        path = self.path(sha256)
        with suppress(NotFound, Unavailable):  # a missing or damaged copy is fetched
            check_file(path)
            return path
        partial = self._incoming / secrets.token_hex(16)
        try:
            with partial.open("xb") as file:
                file.writelines(self._download(sha256, what))
            self.cache.add(partial, sha256)
        finally:
            partial.unlink(missing_ok=True)
        return path

    def _download(self, sha256: str, what: str) -> Iterator[bytes]:
        """Raises after the last chunk if the hash is wrong."""
        if (name := self.name_of(sha256)) is None:
            raise missing(sha256, what)
        found = hashlib.sha256()
        try:
            for chunk in self.bucket.get(name):
                found.update(chunk)
                yield chunk
        except NoSuchObject:
            raise missing(sha256, what) from None
        if found.hexdigest() != sha256:
            raise damaged(sha256, what)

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
        name = self.name_for_storing(sha256, self.holds.begin(holder, sha256), holds.HOLD_SECONDS)
        self.bucket.put(name, source, sha256)
        self.cache.add(source, sha256)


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
