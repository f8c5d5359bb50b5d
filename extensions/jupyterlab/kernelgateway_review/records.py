"""The gateway's record as a reviewer reads it: fetched over REST, and verified on this machine."""

import asyncio
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from kernelgateway.client import AsyncClient
from kernelgateway.client.errors import Unreachable
from kernelgateway.client.replies import ConversationInfo
from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.events import CellFinished, CellSubmitted
from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.recorded_files import deleted_by, files_of
from kernelgateway.evidence.verify import VerificationError, Verified, read_notebook, verify
from kernelgateway.evidence.wording.timeline import Timeline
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
    """One version of `path`, such as outputs/chart.png. `cell` made it, unless it was uploaded.

    `number` counts the record's versions, and `seq` is the last event that stored this one.
    """

    path: str
    size: int
    sha256: str
    recorded: datetime
    number: int
    seq: int
    cell: int | None
    is_latest: bool = False

    @property
    def place(self) -> str:
        return self.path if self.is_latest else _earlier(self.path, self.sha256)


@dataclass(frozen=True)
class Record:
    """`files` come from the verified events alone, and are by their place in the folder.

    `notebook` is empty if the gateway refused to give it. `approved_images` are the digests that
    the reviewer named.
    """

    info: ConversationInfo
    notebook: bytes
    verdict: Verified | VerificationError
    files: dict[str, File] = field(default_factory=dict)
    approved_images: Sequence[str] = ()

    @property
    def verified(self) -> Verified:
        if isinstance(self.verdict, VerificationError):
            raise Conflict("not_verified", f"The record does not verify. {self.verdict}")
        return self.verdict

    @functools.cached_property
    def timeline(self) -> Timeline:
        return Timeline(
            Link(seq=entry.seq, time=entry.time, hash=entry.hash, event=entry.event.model_dump())
            for entry in self.verified.entries
        )

    def cell(self, number: int) -> Cell:
        return list(self.timeline.cells.values())[number - 1]

    def file_at(self, place: str) -> File | None:
        """Raises if the record does not verify, which would otherwise look like a missing file."""
        return self.files.get(place) if self.verified else None

    def version(self, path: str, sha256: str) -> File | None:
        latest = self.files.get(path)
        is_latest = latest and latest.sha256 == sha256
        return latest if is_latest else self.files.get(_earlier(path, sha256))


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
            async with self.remote.export(info.id, "notebook") as saved:
                notebook = await asyncio.to_thread(read_notebook, Path(saved.name))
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


def _earlier(path: str, sha256: str) -> str:
    return f"earlier/{sha256}/{path}"


def _files(verified: Verified) -> dict[str, File]:
    """Every version that is not withheld."""
    cells: dict[str, int] = {}
    versions: dict[tuple[str, str], File] = {}
    latest: dict[str, str] = {}  # each path's hash
    for entry in verified.entries:
        if isinstance(event := entry.event, CellSubmitted):
            cells.setdefault(event.cell, len(cells) + 1)
        for name in deleted_by(event):
            latest.pop(f"outputs/{name}", None)
        for file in (each for each in files_of(event) if each.kind in _FOLDERS):
            path, time = f"{_FOLDERS[file.kind]}/{file.name}", datetime.fromisoformat(entry.time)
            latest[path] = file.sha256
            if not file.withheld:
                same = versions.get((path, file.sha256))
                number = same.number if same else len(versions) + 1
                cell = cells.get(event.cell) if isinstance(event, CellFinished) else None
                version = File(path, file.size, file.sha256, time, number, entry.seq, cell)
                versions[path, file.sha256] = version
    files = (replace(f, is_latest=latest.get(f.path) == f.sha256) for f in versions.values())
    return {file.place: file for file in files}
