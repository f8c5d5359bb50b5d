"""Stored files in an S3 bucket, which several gateways share.

The local folder is only a cache. A copy there serves reads, but never proves that the bucket has
the file: every upload is sent, which also repairs a damaged object.
"""

import hashlib
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.files.blobs import CHUNK_BYTES, Blobs, check_file, damaged, missing
from kernelgateway.files.bucket import CONNECTIONS, Bucket, NoSuchObject
from kernelgateway.files.cache import Cache
from kernelgateway.settings.replicas import Replicas

_BETWEEN_BLOCKS_SECONDS = 10


class Names(Protocol):
    """Which object holds the file with a hash. Both methods block, and may raise `Unavailable`."""

    def name_for_storing(self, sha256: str, holder: str) -> str:
        """Called before each upload. No purge may delete that object while it is held."""

    def name_of(self, sha256: str) -> str | None:
        """None if no such file is stored."""


class BucketBlobs(Blobs):
    """`folder` must hold nothing else, since copies in it are deleted to make room."""

    def __init__(self, folder: Path, settings: Replicas, names: Names) -> None:
        self.bucket = Bucket(settings)
        super().__init__(folder)
        self._names = names
        self.cache = Cache(folder, settings.cache_bytes)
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
        name = self._names.name_of(sha256)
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
        if (name := self._names.name_of(sha256)) is None:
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

    def _adopt(self, source: Path, sha256: str, holder: str) -> None:
        self.bucket.put(self._names.name_for_storing(sha256, holder), source, sha256)
        self.cache.add(source, sha256)
