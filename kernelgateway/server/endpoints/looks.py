"""Routes for a reviewer's look at a record's files. A look is logged as a read, not a download."""

from kernelgateway.conversation.workspace.previews import Preview
from kernelgateway.errors import NotFound
from kernelgateway.results import Artifact
from kernelgateway.server.models import DamageList, DownloadQuery, PreviewQuery
from kernelgateway.server.rest import Call


async def check_files(call: Call) -> DamageList:
    """Hash every stored file that the record names, and say which are damaged or missing."""
    return DamageList(damaged=await call.conversation.damaged_files())


async def look_at_file(call: Call, asked: DownloadQuery, name: str) -> None:
    """The bytes of inputs/NAME or outputs/NAME, as an attachment."""
    file = await _find(call, name, asked.sha256)
    await call.send_file(file, call.conversation.file(file))


async def preview_table(call: Call, asked: PreviewQuery, name: str) -> Preview:
    """The first rows or a page of inputs/NAME or outputs/NAME, made in a sandbox of its own."""
    return await call.conversation.preview(await _find(call, name, asked.sha256), asked.sheet)


async def _find(call: Call, path: str, sha256: str | None) -> Artifact:
    folder, _, name = path.partition("/")
    if folder not in ("inputs", "outputs"):
        raise NotFound("file_not_found", "A file's path starts with inputs/ or outputs/.")
    return await call.conversation.look(call.caller, folder, name, sha256 and sha256.lower())
