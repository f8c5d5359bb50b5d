"""Routes that carry files in and out. Neither way holds more than a chunk in memory."""

from kernelgateway.errors import Invalid, Refusal
from kernelgateway.files.names import artifact_name_problem
from kernelgateway.reply_models import ArtifactList, InputList
from kernelgateway.results import Input
from kernelgateway.server.endpoints.record import log_if_reviewing
from kernelgateway.server.incoming import IncomingFiles
from kernelgateway.server.models import DownloadQuery
from kernelgateway.server.refusals import Unsupported
from kernelgateway.server.rest import Call


class Upload(Call):
    """Writes its body to disk as it comes, and discards it unless an endpoint takes it."""

    incoming: IncomingFiles | None = None

    async def before_body(self) -> None:
        self.conversation = await self.find(self.path_kwargs["id"])
        self._room = self.conversation.room_for_input(self.path_kwargs["name"])
        self.body_limit = self._room.size
        if self.request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
            raise Unsupported("unsupported_form", "Send the file's own bytes, not a form.")
        self.incoming = IncomingFiles(self.state, self.conversation)
        self.incoming.begin_file()

    async def take_body(self, chunk: bytes) -> None:
        assert self.incoming
        await self.incoming.write(chunk)

    def too_large(self) -> Refusal:
        return self._room.too_large()

    def on_ended(self) -> None:
        if self.incoming:
            self.incoming.close()


async def add_input(call: Upload, name: str) -> Input:
    """Upload a file to /inputs. The same name again replaces it between cells."""
    assert call.incoming
    return await call.incoming.add_first(call.caller, name)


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
    artifact = await call.conversation.artifact(name, sha256)
    await call.send_file(artifact, call.conversation.download(call.caller, artifact))
