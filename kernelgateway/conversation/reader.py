"""Reads one conversation's record for a front end, which must check the caller's role first."""

from collections.abc import AsyncIterator
from pathlib import Path

from kernelgateway.access.tokens import Caller
from kernelgateway.errors import Refusal
from kernelgateway.events import SandboxStarted
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.files.blobs import DAMAGE
from kernelgateway.record.record import Read, Record
from kernelgateway.results import Artifact


class Reader:
    def __init__(self, record: Record, conversation: str) -> None:
        self._record = record
        self._conversation = conversation

    async def log_read(self, caller: Caller, what: str) -> None:
        await self._record.log_read(self._conversation, caller.name, what)

    async def reads(self) -> list[Read]:
        return await self._record.reads(self._conversation)

    def notebook(self) -> AsyncIterator[bytes]:
        return self._record.notebook_chunks(self._conversation)

    async def bundle(self) -> Path:
        """A temporary zip of the notebook and its files. The caller deletes it."""
        return await self._record.bundle(self._conversation)

    def file(self, file: Artifact) -> AsyncIterator[bytes]:
        """A stored file's bytes. If it is damaged, this raises before the last chunk."""
        return self._record.blobs.chunks(file.sha256, f"the file {file.name!r}")

    async def damaged_files(self) -> list[str]:
        """A message for each stored file that is missing or lacks the hash that was signed."""
        named = {
            file.sha256: described(file.kind, file.name)
            for entry in await self._record.entries_without_bulk(self._conversation)
            for file in files_of(entry.event)
            if file.kind in EXPORTED and not file.withheld
        }
        damaged = []
        for sha256, what in named.items():
            try:
                await self._record.blobs.check(sha256, what)
            except Refusal as refusal:
                if refusal.code not in (*DAMAGE, "storage_failed"):
                    raise  # an outage says nothing about the file
                damaged.append(refusal.message)
        return damaged

    def locate(self, sha256: str) -> Path | None:
        """Where a stored file is, if it is whole. Blocks."""
        return self._record.blobs.locate(sha256)

    async def last_sandbox(self) -> SandboxStarted | None:
        entries = await self._record.entries(self._conversation, SandboxStarted)
        last = entries[-1].event if entries else None
        return last if isinstance(last, SandboxStarted) else None
