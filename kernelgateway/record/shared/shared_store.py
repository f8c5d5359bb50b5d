"""Opens PostgreSQL and S3 as a record's store."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.events import Event
from kernelgateway.evidence.chain import digest
from kernelgateway.evidence.keys import Keys
from kernelgateway.files import disk
from kernelgateway.record.database import Connection
from kernelgateway.record.folder import inventory
from kernelgateway.record.shared import leases
from kernelgateway.record.shared.postgres import open_postgres, unavailable
from kernelgateway.record.shared.shared_blobs import SharedBlobs, lock_files_of
from kernelgateway.record.store import OwnStore, T
from kernelgateway.settings.replicas import Replicas

log = logging.getLogger(__name__)

_CACHE_SWEEP_SECONDS = 5
_WRITING_THREADS = 4


class SharedStore(OwnStore):
    """The data folder, which the caller has locked, holds only a cache of files."""

    blobs: SharedBlobs

    def __init__(
        self, data_dir: Path, signing_key: Path, settings: Replicas, opened: ExitStack
    ) -> None:
        if (data_dir / inventory.DATABASE).exists():
            log.warning("With [replicas], the record in %s is not used.", data_dir)
        self.keys = Keys.shared(signing_key, settings.public_keys)
        self.owner, self.stopping = _owner(data_dir / "owner"), threading.Event()
        postgres = opened.enter_context(closing(open_postgres(settings)))
        self.readers = self._postgres = postgres
        self._writers = [
            opened.enter_context(ThreadPoolExecutor(1, "record-writer"))
            for _ in range(_WRITING_THREADS)
        ]
        self._refuse_a_strange_key()
        self.blobs = SharedBlobs(data_dir / "cache", settings, postgres)
        opened.callback(self.blobs.close)
        self.blobs.sweep()
        self.blobs.bucket.probe()
        self.leases = leases.Leases(postgres, self.owner, settings.lease_seconds)
        opened.callback(self.leases.close)
        self._next_sweep = 0.0

    @property
    def problem(self) -> Unavailable | None:
        return unavailable() if self._postgres.failure else self.blobs.bucket.problem

    def submit(
        self, change: Callable[[Connection], T], *, vital: bool = False, about: str = ""
    ) -> Future[T]:
        return self._writers[hash(about) % _WRITING_THREADS].submit(self._postgres.write, change)

    def before_append(
        self, database: Connection, conversation: str, events: Sequence[Event], lease: str | None
    ) -> None:
        leases.check(database, conversation, events, lease)
        lock_files_of(database, events)

    def upkeep(self) -> None:
        self.blobs.upkeep()
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _CACHE_SWEEP_SECONDS
            self.blobs.drop_deleted_from_cache()

    def _refuse_a_strange_key(self) -> None:
        """Otherwise this gateway would report the others' conversations as altered."""
        rows = self._postgres.rows("SELECT key FROM heads ORDER BY updated DESC LIMIT 1")
        if rows and (used := digest(rows[0][0])) not in self.keys.fingerprints:
            raise Invalid(
                "bad_signing_key",
                f"The newest record in the database is signed with another key, {used}. Give all "
                "gateways one signing_key, and list earlier public keys in replicas.public_keys.",
            )


def _owner(path: Path) -> str:
    if not path.exists():
        disk.write_whole(path, secrets.token_hex(16).encode())
    return path.read_text()
