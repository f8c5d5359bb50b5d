"""The gateway's record as a reviewer reads it: fetched over REST, and verified on this machine."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from kernelgateway.client import AsyncClient
from kernelgateway.client.errors import Unreachable
from kernelgateway.client.replies import ConversationInfo
from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.evidence.recorded_files import deleted_by, files_of
from kernelgateway.evidence.verify import VerificationError, Verified, read_notebook, verify
from kernelgateway_review.agreement import check_listing
from kernelgateway_review.remote import Remote

_PAGE = 100
_DAYS_SECONDS = 300
_KEPT_RECORDS = 4
# Any other 503 is about the gateway's state, and says nothing of the record.
_DAMAGE = ("record_altered", "record_unreadable", "file_damaged", "internal_error")
_FOLDERS = {"input": "inputs", "artifact": "outputs"}


@dataclass(frozen=True)
class File:
    size: int
    sha256: str
    recorded: datetime


@dataclass(frozen=True)
class Record:
    """`files` are by path, as in outputs/chart.png. They come from the verified events alone.

    `notebook` is empty if the gateway refused to give it. `approved_images` are the digests that
    the reviewer named.
    """

    info: ConversationInfo
    notebook: bytes
    verdict: Verified | VerificationError
    files: dict[str, File] = field(default_factory=dict)
    approved_images: Sequence[str] = ()


class Records:
    """`failed` has the ids of the conversations that did not verify when last opened."""

    def __init__(
        self, client: AsyncClient, keys: Sequence[bytes], images: Sequence[str] = ()
    ) -> None:
        self.client = client
        self.remote = Remote(client)
        self.failed: set[str] = set()
        self._keys = keys
        self._images = images
        self._days: set[date] = set()
        self._days_expire = 0.0
        self._opened: dict[str, Record] = {}

    async def newest(self) -> list[ConversationInfo]:
        return await self.client.conversations(limit=_PAGE)

    async def days(self) -> list[date]:
        """JupyterLab asks every few seconds, so the older days are remembered for a while."""
        if time.monotonic() > self._days_expire:
            self._days, self._days_expire = set(), time.monotonic() + _DAYS_SECONDS
        known, found, until = set(self._days), set(), None
        while page := await self.client.conversations(until=until, limit=_PAGE):
            found |= set(map(day_of, page))
            if len(page) < _PAGE or min(found) in known:
                break
            until = midnight(min(found))
        self._days = known | found
        return sorted(self._days)

    async def on(self, day: date) -> list[ConversationInfo]:
        since = midnight(day)
        return await self.client.conversations(since=since, until=since + timedelta(days=1))

    async def info(self, id: str) -> ConversationInfo:
        try:
            return await self.remote.info(id)
        except Unreachable:
            raise
        except (NotFound, Unavailable):
            # With its first event altered, a conversation cannot be loaded, but is still listed.
            for info in (await self.remote.page(search=id)).conversations:
                if info.id == id:
                    return info
            raise

    async def open(self, info: ConversationInfo, *, anew: bool = False) -> Record:
        """The gateway logs each fetch as a read, so a folder's refresh does not make one."""
        record = None if anew else self._opened.get(info.id)
        if record is None or record.info.events != info.events:
            record = await self._checked(info, record)
            self.failed.discard(info.id)
            if isinstance(record.verdict, VerificationError):
                self.failed.add(info.id)
        self._opened.pop(info.id, None)
        self._opened[info.id] = record
        if len(self._opened) > _KEPT_RECORDS:
            del self._opened[next(iter(self._opened))]
        return record

    @contextlib.asynccontextmanager
    async def fetch(self, record: Record, path: str) -> AsyncIterator[Path]:
        """A temporary copy of one of its files, which has the hash that was signed."""
        async with _temporary_file() as copy:
            await self.remote.file(record.info.id, path, record.files[path].sha256, copy)
            yield copy

    async def fork(self, id: str) -> str:
        """Starts a conversation with the same inputs, and gives its id."""
        try:
            parent = await self.client.attach(id)
        except NotFound as missing:
            message = (
                "The gateway no longer has this conversation or its inputs, so no cell can run."
            )
            raise NotFound(missing.code, message) from None
        return (await parent.fork(inputs_only=True, keep_model=False)).id

    async def _checked(self, info: ConversationInfo, earlier: Record | None) -> Record:
        notebook = b""
        try:
            async with _temporary_file() as saved:
                await self.remote.notebook(info.id, saved)
                notebook = await asyncio.to_thread(read_notebook, saved)
            verified = await asyncio.to_thread(verify, notebook, keys=self._keys)
            check_listing(info, verified)
            files = _files(verified)
            # Hashing every file again for each new event of a live conversation would be slow.
            if not (earlier and isinstance(earlier.verdict, Verified) and earlier.files == files):
                await self._check_stored_files(info.id)
        except Unreachable:
            raise
        except (NotFound, Unavailable) as refusal:
            if isinstance(refusal, Unavailable) and refusal.code not in _DAMAGE:
                raise
            reason = f"The gateway lists it, but cannot give it whole. {refusal.message}"
            return Record(info, notebook, VerificationError(reason))
        except VerificationError as error:
            return Record(info, notebook, error)
        return Record(info, notebook, verified, files, self._images)

    async def _check_stored_files(self, id: str) -> None:
        if damaged := await self.remote.damage(id):
            more = f" In all, {len(damaged):,} files are damaged or missing." if damaged[1:] else ""
            raise VerificationError(f"{damaged[0]}{more}")


def day_of(info: ConversationInfo) -> date:
    return info.created.astimezone(UTC).date()


def midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


def _files(verified: Verified) -> dict[str, File]:
    files: dict[str, File] = {}
    for entry in verified.entries:
        for name in deleted_by(entry.event):
            files.pop(f"outputs/{name}", None)
        for file in files_of(entry.event):
            if file.details and file.kind in _FOLDERS:
                path = f"{_FOLDERS[file.kind]}/{file.name}"
                files[path] = File(
                    file.details.size, file.sha256, datetime.fromisoformat(entry.time)
                )
                if file.withheld:
                    del files[path]
    return files


@contextlib.asynccontextmanager
async def _temporary_file() -> AsyncIterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="kernelgateway-review-")
    try:
        yield Path(folder.name, "file")
    finally:
        await asyncio.to_thread(folder.cleanup)
