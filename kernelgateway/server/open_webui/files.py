"""Open WebUI's file panel: /inputs and /outputs, as the record has them. No sandbox is woken."""

import itertools
import posixpath
import time
import zipfile
from collections.abc import AsyncIterator, Container
from types import SimpleNamespace

from pydantic import BaseModel

from kernelgateway.errors import Invalid, NotFound, Refusal, TooLarge
from kernelgateway.results import Artifact
from kernelgateway.server.file_tree import FileTree, below
from kernelgateway.server.incoming import Receiver
from kernelgateway.server.open_webui.call import CHAT_HEADER, OpenWebUICall

_INPUTS, _OUTPUTS = "/inputs/", "/outputs/"
TREE = FileTree((_OUTPUTS,), {_INPUTS: ""}, "Only the files in /inputs and /outputs are shown.")
_TEXT_BYTES = 4 << 20


class _Selection(BaseModel):
    paths: list[str]


class Upload(OpenWebUICall, Receiver):
    """One file in a form. It goes to /inputs whichever folder is open, and replaces nothing."""

    async def before_body(self) -> None:
        self.expect_form((await self.open_conversation()).profile.limits.input_bytes)

    def input_name(self, given: str) -> str:
        if self.names:
            raise Invalid("invalid_form", "Upload one file in each request.")
        folder = _open_folder(self)
        inside = folder.removeprefix(_INPUTS) if folder.startswith(_INPUTS) else ""
        return _unused_name(inside + given, {file.name for file in self.conversation.inputs()})

    def too_large(self) -> Refusal:
        most = self.conversation.profile.limits.input_bytes
        message = f"An input may have {most:d} bytes (the profile's limits.input_bytes)."
        return TooLarge("input_too_large", message)


async def upload(call: Upload) -> dict[str, object]:
    if not (added := await call.add_files()):
        raise Invalid("invalid_form", "The form has no file.")
    return {"path": added[0].path, "size": added[0].size}


async def list_folder(call: OpenWebUICall) -> dict[str, object]:
    # The panel also opens beside a chat that has not begun, and so has no id yet.
    has_chat = bool(call.user) and CHAT_HEADER in call.request.headers
    history = await call.history() if has_chat else []
    sizes = TREE.sizes(await call.find(history[0].id) if history else None)
    entries = []
    for path in below(folder := _open_folder(call), sizes):
        size = sizes[path]
        kind = {"type": "directory"} if size is None else {"type": "file", "size": size}
        entries.append({"name": posixpath.basename(path), "writable": False, **kind})
    return {"entries": entries, "writable": has_chat and not folder.startswith(_OUTPUTS)}


async def view(call: OpenWebUICall) -> None:
    if call.get_query_argument("preview", None):  # the browser then draws the file itself
        raise NotFound("no_preview", "The gateway does not convert a file to PDF.")
    await call.send_file(*await _download(call))


async def read_text(call: OpenWebUICall) -> dict[str, str]:
    """Open WebUI shows no refusal of this request, so the reason takes the text's place."""
    file, chunks = await _download(call)
    text = f"[No preview of a file over {_TEXT_BYTES >> 20} MiB. Download it.]"
    if file.size <= _TEXT_BYTES:
        try:
            text = b"".join([chunk async for chunk in chunks]).decode("utf-8-sig")
        except UnicodeDecodeError:
            text = "[No preview of a file that is not UTF-8 text. Download it.]"
    return {"content": text}


async def send_archive(call: OpenWebUICall, asked: _Selection) -> None:
    """Files and folders as one zip, which is sent as it is made."""
    conversation = await call.latest_conversation()
    chosen = tuple(map(_as_folder, asked.paths))
    files = (path for path, size in TREE.sizes(conversation).items() if size is not None)
    paths = [path for path in files if f"{path}/".startswith(chosen)]
    if not paths:
        raise NotFound("file_not_found", "There are no files there.")
    call.set_header("Content-Type", "application/octet-stream")  # which Open WebUI streams
    call.set_header("Content-Disposition", 'attachment; filename="files.zip"')
    unsent = bytearray()

    def write(data: bytes) -> int:
        unsent.extend(data)
        return len(data)

    stream = SimpleNamespace(write=write, flush=lambda: None, close=lambda: None)
    with zipfile.ZipFile(stream, "w") as archive:
        for path in paths:
            file, chunks = await TREE.download(conversation, call.caller, path)
            entry = zipfile.ZipInfo(path.lstrip("/"), time.localtime()[:6])
            entry.file_size = file.size
            with archive.open(entry, "w") as member:
                async for chunk in chunks:
                    member.write(chunk)
                    await call.send(bytes(unsent))
                    unsent.clear()
    await call.send(bytes(unsent))


async def _download(call: OpenWebUICall) -> tuple[Artifact, AsyncIterator[bytes]]:
    path = TREE.absolute(call.get_query_argument("path", "", strip=False))
    return await TREE.download(await call.latest_conversation(), call.caller, path)


def _open_folder(call: OpenWebUICall) -> str:
    return _as_folder(call.get_query_argument("directory", "/", strip=False))


def _as_folder(path: str) -> str:
    return TREE.absolute(path).rstrip("/") + "/"


def _unused_name(name: str, taken: Container[str]) -> str:
    stem, ending = posixpath.splitext(name)
    numbered = (f"{stem} ({number}){ending}" for number in itertools.count(1))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
