"""Routes that carry files in and out. Neither way holds more than a chunk in memory."""

from pydantic import BaseModel, Field

from kernelgateway.conversation.workspace.previews import Preview
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.files.names import artifact_name_problem
from kernelgateway.reply_models import ArtifactList, InputList
from kernelgateway.results import Artifact, Input
from kernelgateway.server.call import Call
from kernelgateway.server.endpoints.record import log_if_reviewing
from kernelgateway.server.incoming import Receiver
from kernelgateway.server.parsing import Query, Sha256
from kernelgateway.server.refusals import Unsupported


class DownloadQuery(Query):
    sha256: Sha256 | None = Field(None, description="This version. By default, the newest.")


class PreviewQuery(DownloadQuery):
    sheet: str | None = Field(
        None, max_length=255, description="Or a page's number. By default, the first with a table."
    )


class DamageList(BaseModel):
    damaged: list[str] = Field(description="A message for each file. Empty when all are whole.")


class Upload(Receiver):
    async def before_body(self) -> None:
        await self.find(self.path_kwargs["id"])
        if self.has_form():
            raise Unsupported("unsupported_form", "Send the file's own bytes, not a form.")
        await self.expect_file(self.path_kwargs["name"])


async def add_input(call: Upload, name: str) -> Input:
    """Upload a file to /inputs. The same name again replaces it between cells."""
    [added] = await call.add_files()
    return added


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
    artifact = await call.conversation.artifact(name, asked.sha256)
    await call.send_file(artifact, call.conversation.download(call.caller, artifact))


async def check_files(call: Call) -> DamageList:
    """Hash every stored file that the record names, and say which are damaged or missing."""
    return DamageList(damaged=await call.conversation.damaged_files())


async def look_at_file(call: Call, asked: DownloadQuery, name: str) -> None:
    """The bytes of inputs/NAME or outputs/NAME, as an attachment."""
    file = await _look(call, name, asked.sha256)
    await call.send_file(file, call.conversation.file(file))


async def preview_table(call: Call, asked: PreviewQuery, name: str) -> Preview:
    """The first rows or a page of inputs/NAME or outputs/NAME, made in a sandbox of its own."""
    return await call.conversation.preview(await _look(call, name, asked.sha256), asked.sheet)


async def _look(call: Call, path: str, sha256: str | None) -> Artifact:
    """A reviewer's look is logged as a read, not as a download."""
    folder, _, name = path.partition("/")
    if folder not in ("inputs", "outputs"):
        raise NotFound("file_not_found", "A file's path starts with inputs/ or outputs/.")
    return await call.conversation.look(call.caller, folder, name, sha256)
