"""The gateway's record as a reviewer reads it: fetched over REST, and verified on this machine."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from kernelgateway.audit.bundle import open_bundle
from kernelgateway.audit.verify import VerificationError, Verified, verify
from kernelgateway.client import AsyncClient
from kernelgateway.client.replies import ConversationInfo
from kernelgateway.events import CellFinished, InputAdded, StoredFile

File = InputAdded | StoredFile

_PAGE = 100
_DAYS_SECONDS = 300
_KEPT_RECORDS = 4


@dataclass(frozen=True)
class Record:
    """`files` are by path, as in outputs/chart.png. They come from the verified events alone."""

    info: ConversationInfo
    notebook: bytes
    verdict: Verified | VerificationError
    files: dict[str, File]


class Records:
    def __init__(self, client: AsyncClient, keys: Sequence[bytes]) -> None:
        self._client = client
        self._keys = keys
        self._days: set[date] = set()
        self._days_expire = 0.0
        self._opened: dict[str, Record] = {}

    async def newest(self) -> list[ConversationInfo]:
        return await self._client.conversations(limit=_PAGE)

    async def days(self) -> list[date]:
        """JupyterLab asks every few seconds, so the older days are remembered for a while."""
        if time.monotonic() > self._days_expire:
            self._days, self._days_expire = set(), time.monotonic() + _DAYS_SECONDS
        known, found, until = set(self._days), set(), None
        while page := await self._client.conversations(until=until, limit=_PAGE):
            found |= set(map(day_of, page))
            if len(page) < _PAGE or min(found) in known:
                break
            until = _midnight(min(found))
        self._days = known | found
        return sorted(self._days)

    async def on(self, day: date) -> list[ConversationInfo]:
        since = _midnight(day)
        return await self._client.conversations(since=since, until=since + timedelta(days=1))

    async def info(self, id: str) -> ConversationInfo:
        return await (await self._client.attach(id)).info()

    async def open(self, info: ConversationInfo, *, anew: bool = False) -> Record:
        """The gateway logs each fetch as a read, so a folder's refresh does not make one."""
        record = self._opened.pop(info.id, None)
        if anew or not record or (record.info.cells, record.info.ended) != (info.cells, info.ended):
            async with _scratch() as folder:
                saved = await (await self._client.attach(info.id)).notebook(folder / "notebook")
                record = await asyncio.to_thread(self._verified, info, saved)
        self._opened[info.id] = record
        if len(self._opened) > _KEPT_RECORDS:
            del self._opened[next(iter(self._opened))]
        return record

    @contextlib.asynccontextmanager
    async def fetch(self, id: str, file: File) -> AsyncIterator[Path]:
        """A temporary copy, which has the hash that the signed record gives."""
        conversation = await self._client.attach(id)
        async with _scratch() as folder:
            if isinstance(file, StoredFile):
                yield await conversation.download(file, folder)
            else:  # only a bundle has an input's bytes
                bundle = await conversation.bundle(folder / "bundle")
                yield await asyncio.to_thread(_extract, bundle, file.sha256, folder / "input")

    async def fork(self, id: str) -> str:
        """Starts a conversation with the same inputs, and gives its id."""
        return (await (await self._client.attach(id)).fork(inputs_only=True)).id

    def _verified(self, info: ConversationInfo, saved: Path) -> Record:
        notebook = saved.read_bytes()
        try:
            verified = verify(notebook, keys=self._keys)
            if verified.conversation != info.id:
                raise VerificationError("It is the notebook of another conversation.")
        except VerificationError as error:
            return Record(info, notebook, error, {})
        return Record(info, notebook, verified, _files(verified))


def day_of(info: ConversationInfo) -> date:
    return info.created.astimezone(UTC).date()


def _midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


def _files(verified: Verified) -> dict[str, File]:
    files: dict[str, File] = {}
    for event in (entry.event for entry in verified.entries):
        if isinstance(event, InputAdded):
            files[f"inputs/{event.name}"] = event
            if event.replaces:
                files.pop(f"outputs/{event.replaces}", None)
        elif isinstance(event, CellFinished):
            for name in [*event.deleted, *(file.name for file in event.files)]:
                files.pop(f"outputs/{name}", None)
            files |= {f"outputs/{file.name}": file for file in event.files if not file.withheld}
    return files


def _extract(bundle: Path, sha256: str, target: Path) -> Path:
    with open_bundle(bundle) as opened:
        return opened.extract(sha256, target)


@contextlib.asynccontextmanager
async def _scratch() -> AsyncIterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="kernelgateway-review-")
    try:
        yield Path(folder.name)
    finally:
        await asyncio.to_thread(folder.cleanup)
