"""Routes to the record. A read is logged before any of it is sent."""

import asyncio
import tempfile

from pydantic import BaseModel

from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.files.names import download_headers
from kernelgateway.record.answers import LEAST_CHUNK_BYTES, Read
from kernelgateway.results import Artifact
from kernelgateway.server.call import Call

NOTEBOOK_TYPE = "application/x-ipynb+json"
BUNDLE_TYPE = "application/zip"


class ReadList(BaseModel):
    reads: list[Read]


async def get_notebook(call: Call) -> None:
    """The signed notebook, also after the end."""
    await call.conversation.log_read(call.caller, "notebook")
    chunks = call.conversation.notebook()
    chunk = await anext(chunks)
    # The size of a longer notebook is not known until it has been sent.
    _attach(call, "ipynb", NOTEBOOK_TYPE, len(chunk) if len(chunk) < LEAST_CHUNK_BYTES else None)
    while chunk:
        await call.send(chunk)
        chunk = await anext(chunks, b"")


async def get_bundle(call: Call) -> None:
    """The notebook, the inputs and the artifacts in one zip."""
    await call.conversation.log_read(call.caller, "bundle")
    folder = call.gateway.settings.data_dir
    # It has no name, so not even a kill leaves it behind.
    file = await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
    try:
        await call.conversation.write_bundle(file)
        _attach(call, "zip", BUNDLE_TYPE, file.tell())
        file.seek(0)
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            await call.send(chunk)
    finally:
        await asyncio.to_thread(file.close)


async def list_reads(call: Call) -> ReadList:
    """Who has read this record, oldest first."""
    await call.conversation.log_read(call.caller, "reads")
    return ReadList(reads=await call.conversation.reads())


async def purge_record(call: Call) -> None:
    """End the conversation, and delete its record with the files that nothing else uses."""
    await call.gateway.purge(call.caller, call.conversation.id)


async def log_if_reviewing(call: Call, what: str) -> None:
    if call.conversation.is_reviewed_by(call.caller):
        await call.conversation.log_read(call.caller, what)


def _attach(call: Call, ending: str, media_type: str, size: int | None) -> None:
    name = f"{call.conversation.id}.{ending}"
    headers = download_headers(
        Artifact(name=name, size=size or 0, sha256="", media_type=media_type)
    )
    for header in headers.keys() - {"ETag"}:
        call.set_header(header, headers[header])
    if size is None:
        call.clear_header("Content-Length")
