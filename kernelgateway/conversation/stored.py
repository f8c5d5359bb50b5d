"""What can be read of a conversation without a sandbox or a turn, also after its end."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from kernelgateway import events
from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.workspace import inputs, previews
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Forbidden, NotFound, Refusal
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.files.blobs import DAMAGE
from kernelgateway.record.answers import History, Read
from kernelgateway.reply_models import ConversationInfo
from kernelgateway.results import Artifact, Input
from kernelgateway.wording.characters import spell_out_surrogates


class StoredConversation:
    """Whose it is, its record and its files. `Conversation` adds all that changes them."""

    def __init__(self, workspace: Workspace, history: History) -> None:
        self.id = workspace.owner.conversation
        self.tenant = history.started.tenant
        self.application = history.started.application
        self.starter = history.started.caller
        self.profile_name = history.started.profile
        self.model = history.started.model
        self.key = history.started.key
        self.user = history.started.user
        self.journal = workspace.journal
        self._services, self._record = workspace.services, workspace.services.record
        self._workspace = workspace

    async def info(self) -> ConversationInfo:
        if (info := await self._record.conversation(self.id)) is None:
            raise NotFound("conversation_not_found", "There is no such conversation.")
        return info

    async def log_read(self, caller: Caller, what: str) -> None:
        await self._record.log_read(self.id, caller.name, what)

    async def reads(self) -> list[Read]:
        return await self._record.reads(self.id)

    def notebook(self) -> AsyncIterator[bytes]:
        return self._record.notebook_chunks(self.id)

    async def write_bundle(self, target: IO[bytes]) -> None:
        await self._record.write_bundle(self.id, target)

    def file(self, file: Artifact) -> AsyncIterator[bytes]:
        """A stored file's bytes. If it is damaged, this raises before the last chunk."""
        return self._record.blobs.chunks(file.sha256, f"the file {file.name!r}")

    async def damaged_files(self) -> list[str]:
        """A message for each stored file that is missing or lacks the hash that was signed."""
        named = {
            file.sha256: described(file.kind, file.name)
            for entry in await self._record.entries_without_bulk(self.id)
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
        """Where a stored file is, if it is whole. Blocks. It is for a data folder: see `pinned`."""
        return self._record.blobs.locate(sha256)

    async def last_sandbox(self) -> events.SandboxStarted | None:
        entries = await self._record.entries(self.id, events.SandboxStarted)
        last = entries[-1].event if entries else None
        return last if isinstance(last, events.SandboxStarted) else None

    def inputs(self) -> list[Input]:
        return inputs.listed(self._workspace)

    def artifacts(self) -> list[Artifact]:
        files = sorted(self._workspace.current_files.values(), key=lambda file: file.name)
        return [Artifact(**file.model_dump()) for file in files if not file.withheld]

    def is_reviewed_by(self, caller: Caller) -> bool:
        """Whether the caller is a reviewer who did not start this conversation."""
        return Role.reviewer in caller.roles and caller.name != self.starter

    async def artifact(self, name: str, sha256: str | None = None) -> Artifact:
        """That version, or the newest, once its stored bytes have been checked."""
        if sha256 is None:
            file = self._workspace.current_files.get(name)
        else:
            file = await self._record.find_file(self.id, spell_out_surrogates(name), sha256)
        if file is None:
            raise NotFound("artifact_not_found", "This conversation has no such artifact.")
        if file.withheld:
            raise Forbidden("artifact_withheld", file.withheld)
        await self._record.blobs.checked_path(file.sha256, f"the artifact {name!r}")
        return Artifact(**file.model_dump())

    async def download(self, caller: Caller, artifact: Artifact) -> AsyncIterator[bytes]:
        """The artifact's bytes. The download is recorded just before the last chunk.

        So nobody gets a whole file unrecorded, and a broken download is not recorded as done.
        """
        sent = 0
        async for chunk in self.file(artifact):
            if sent + len(chunk) == artifact.size:
                await self.record_download(caller, artifact)
            elif not sent:
                await self.log_read(caller, f"the start of the artifact {artifact.name}")
            sent += len(chunk)
            yield chunk
        if not artifact.size:
            await self.record_download(caller, artifact)

    async def record_download(self, caller: Caller, artifact: Artifact) -> None:
        downloaded = events.ArtifactDownloaded(
            caller=caller.name,
            name=artifact.name,
            sha256=artifact.sha256,
            for_review=self.is_reviewed_by(caller),
        )
        await self.journal.write(downloaded)

    async def download_input(self, caller: Caller, name: str) -> Artifact:
        """Logs the read. An input's bytes are neither masked nor checked for their type."""
        if Role.reviewer not in caller.roles and caller.name != self.starter:
            message = "Only a reviewer, or the token that started it, may read its inputs."
            raise Forbidden("not_the_starter", message)
        if (added := self._workspace.uploads.get(name)) is None:
            raise NotFound("input_not_found", "This conversation has no such input.")
        await self.log_read(caller, f"input {name}")
        media_type = "application/octet-stream"
        return Artifact(name=name, size=added.size, sha256=added.sha256, media_type=media_type)

    async def look(self, caller: Caller, folder: str, name: str, sha256: str | None) -> Artifact:
        """A reviewer's look at a file in "inputs" or "outputs": a logged read, and no download."""
        if folder == "outputs":
            file = await self.artifact(name, sha256)
            await self.log_read(caller, f"artifact {name}")
            return file
        file = await self.download_input(caller, name)
        if sha256 not in (None, file.sha256):
            uploads = await self._record.entries(self.id, events.InputAdded)
            versions = (version for entry in uploads for version in files_of(entry.event))
            sizes = {version.sha256: version.size for version in versions if version.name == name}
            if sha256 not in sizes:
                raise NotFound("input_not_found", "No version of this input has that hash.")
            file = file.model_copy(update={"sha256": sha256, "size": sizes[sha256]})
        await self._record.blobs.checked_path(file.sha256, f"the input {name!r}")
        return file

    async def preview(self, file: Artifact, sheet: str | None) -> previews.Preview:
        """The first rows of a table. `file` comes from `look`, which has logged the read."""
        return await previews.preview(self._workspace, file, sheet)
