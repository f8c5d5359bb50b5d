"""Routes that carry files in and out. Neither way holds more than a chunk in memory."""

import asyncio
from collections import Counter

from tornado.iostream import StreamClosedError

from kernelgateway.conversation.inputs import too_large
from kernelgateway.errors import Invalid, Refusal, TooMany
from kernelgateway.files.blobs import Writer
from kernelgateway.files.names import artifact_name_problem, download_headers
from kernelgateway.results import Input
from kernelgateway.server.endpoints.record import log_if_reviewing
from kernelgateway.server.handler import Unsupported
from kernelgateway.server.models import ArtifactList, DownloadQuery, InputList
from kernelgateway.server.rest import Call


class Upload(Call):
    """Writes its body to disk as it comes, and discards it unless an endpoint takes it."""

    _writer: Writer | None = None

    async def before_body(self) -> None:
        self.conversation = await self.find(self.path_kwargs["id"])
        self.body_limit = self.conversation.room_for_input(self.path_kwargs["name"])
        if self.request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
            raise Unsupported("unsupported_form", "Send the file's own bytes, not a form.")
        if self.state.uploads[self.conversation.id] > (
            most := self.state.settings.max_queued_cells
        ):
            raise TooMany("queue_full", f"This conversation already has {most} uploads waiting.")
        self._writer = self.gateway.record.blobs.writer()
        self.state.uploads[self.conversation.id] += 1

    async def take_body(self, chunk: bytes) -> None:
        if self._writer:
            await self._writer.write(chunk)

    def too_large(self) -> Refusal:
        return too_large(self.body_limit)

    def take_file(self) -> Writer | None:
        writer, self._writer = self._writer, None
        if writer:
            self.state.uploads -= Counter([self.conversation.id])
        return writer

    def on_ended(self) -> None:
        if writer := self.take_file():
            discarding = asyncio.create_task(writer.discard())
            self.state.unanswered.add(discarding)
            discarding.add_done_callback(self.state.unanswered.discard)


async def add_input(call: Upload, name: str) -> Input:
    """Upload a file to /inputs. The same name again replaces it between cells."""
    if (writer := call.take_file()) is None:
        raise StreamClosedError
    return await call.conversation.add_input(call.caller, name, writer)


async def list_inputs(call: Call) -> InputList:
    """The files under /inputs, with their summaries."""
    await log_if_reviewing(call, "inputs")
    return InputList(inputs=call.conversation.inputs())


async def list_artifacts(call: Call) -> ArtifactList:
    """The files under /outputs."""
    await log_if_reviewing(call, "artifacts")
    return ArtifactList(artifacts=call.conversation.artifacts())


async def download_artifact(call: Call, asked: DownloadQuery, name: str) -> None:
    """An artifact's bytes, as an attachment. The download goes into the record."""
    if problem := artifact_name_problem(name):
        raise Invalid("invalid_name", f"{name[:80]!r} cannot name an artifact: {problem}.")
    sha256 = asked.sha256 and asked.sha256.lower()
    artifact = await call.conversation.download(call.caller, name, sha256)
    for header, value in download_headers(artifact).items():
        call.set_header(header, value)
    async for chunk in call.gateway.record.blobs.chunks(artifact.sha256):
        await call.send(chunk)
