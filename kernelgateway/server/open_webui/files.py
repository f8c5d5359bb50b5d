"""Open WebUI's file panel: /inputs and /outputs, as the record has them. No sandbox is woken."""

import contextlib
import itertools
import posixpath
import time
import zipfile
from collections.abc import AsyncIterator, Container
from types import SimpleNamespace

from pydantic import BaseModel

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound, Refusal, TooLarge
from kernelgateway.files.room import Room
from kernelgateway.results import Artifact
from kernelgateway.server.forms import Form
from kernelgateway.server.incoming import IncomingFiles
from kernelgateway.server.open_webui.handler import CHAT_HEADER, OpenWebUIHandler
from kernelgateway.server.parsing import parse_body

_INPUTS, _OUTPUTS = "/inputs/", "/outputs/"
_TEXT_BYTES = 4 << 20


def absolute(path: str) -> str:
    """A relative path means what it does in a cell."""
    return "/" + posixpath.normpath(posixpath.join(_OUTPUTS, path)).lstrip("/")


def sizes_by_path(conversation: Conversation) -> dict[str, int]:
    inputs = {_INPUTS + file.name: file.size for file in conversation.inputs()}
    return inputs | {_OUTPUTS + file.name: file.size for file in conversation.artifacts()}


async def check_file(conversation: Conversation, path: str) -> None:
    """Raises unless the file can be had. For one that is withheld, the refusal says why."""
    if path not in sizes_by_path(conversation):
        with contextlib.suppress(NotFound):
            await conversation.artifact(path.removeprefix(_OUTPUTS))
        message = f"There is no file {path[:200]!r}. Only those in /inputs and /outputs are shown."
        raise NotFound("file_not_found", message)


async def _download(
    conversation: Conversation, caller: Caller, path: str
) -> tuple[Artifact, AsyncIterator[bytes]]:
    await check_file(conversation, path)
    if path.startswith(_INPUTS):
        file = await conversation.download_input(caller, path.removeprefix(_INPUTS))
        return file, conversation.file(file)
    file = await conversation.artifact(path.removeprefix(_OUTPUTS))
    return file, conversation.download(caller, file)


def _as_folder(path: str) -> str:
    return absolute(path).rstrip("/") + "/"


class StartFolder(OpenWebUIHandler):
    async def get(self) -> None:
        # With a `home` too, Open WebUI would give the model any AGENTS.md that a cell wrote there.
        await self.reply_json({"cwd": "/"})

    post = get  # the panel tells which folder is open, which changes nothing for a cell


class Listing(OpenWebUIHandler):
    async def get(self) -> None:
        folder = _as_folder(self.get_query_argument("directory", "/", strip=False))
        sizes = {_INPUTS: 0, _OUTPUTS: 0}
        # The panel also opens beside a chat that has not begun, and so has no id yet.
        has_chat = bool(self.user) and CHAT_HEADER in self.request.headers
        if has_chat and (history := await self.history()):
            sizes |= sizes_by_path(await self.find(history[0].id))
        entries = {}
        for path, size in sizes.items():
            name, slash, _ = path.removeprefix(folder).partition("/")
            if name and path.startswith(folder):
                kind = {"type": "directory"} if slash else {"type": "file", "size": size}
                entries[name] = {"name": name, "writable": False, **kind}
        takes_uploads = has_chat and not folder.startswith(_OUTPUTS)
        await self.reply_json({"entries": list(entries.values()), "writable": takes_uploads})


class Upload(OpenWebUIHandler):
    """One file in a form. It goes to /inputs whichever folder is open, and replaces nothing."""

    _incoming: IncomingFiles | None = None
    _room: Room | None = None
    _size = 0

    async def before_body(self) -> None:
        self._form = Form(self.request.headers.get("Content-Type", ""))
        self._conversation = await self.open_conversation()
        self._incoming = IncomingFiles(self.state, self._conversation)
        self.body_limit += self._conversation.profile.limits.input_bytes

    async def take_body(self, chunk: bytes) -> None:
        assert self._incoming
        for piece in self._form.feed(chunk):
            if isinstance(piece, str):
                self._room = self._room_for(piece)
                self._incoming.begin_file()
            elif self._room:
                self._size += len(piece)
                self._room.check(self._size)
                await self._incoming.write(piece)

    def _room_for(self, name: str) -> Room:
        if self._room:
            raise Invalid("invalid_form", "Upload one file in each request.")
        folder = _as_folder(self.get_query_argument("directory", "/", strip=False))
        inside = folder.removeprefix(_INPUTS) if folder.startswith(_INPUTS) else ""
        taken = {file.name for file in self._conversation.inputs()}
        return self._conversation.room_for_input(_unused_name(inside + name, taken))

    def too_large(self) -> Refusal:
        most = self._conversation.profile.limits.input_bytes
        message = f"An input may have {most:d} bytes (the profile's limits.input_bytes)."
        return TooLarge("input_too_large", message)

    def on_ended(self) -> None:
        if self._incoming:
            self._incoming.close()

    async def post(self) -> None:
        if not (self._incoming and self._room and self._form.complete):
            raise Invalid("invalid_form", "The form has no whole file, so nothing was added.")
        added = await self._incoming.add_first(self.caller, self._room.name)
        await self.reply_json({"path": added.path, "size": added.size})


def _unused_name(name: str, taken: Container[str]) -> str:
    stem, ending = posixpath.splitext(name)
    numbered = (f"{stem} ({number}){ending}" for number in itertools.count(1))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


class View(OpenWebUIHandler):
    async def download(self) -> tuple[Artifact, AsyncIterator[bytes]]:
        path = absolute(self.get_query_argument("path", "", strip=False))
        return await _download(await self.latest_conversation(), self.caller, path)

    async def get(self) -> None:
        if self.get_query_argument("preview", None):  # the browser then draws the file itself
            raise NotFound("no_preview", "The gateway does not convert a file to PDF.")
        await self.send_file(*await self.download())


class Text(View):
    """Open WebUI shows no refusal of this request, so the reason takes the text's place."""

    async def get(self) -> None:
        file, chunks = await self.download()
        text = f"[No preview of a file over {_TEXT_BYTES >> 20} MiB. Download it.]"
        if file.size <= _TEXT_BYTES:
            try:
                text = b"".join([chunk async for chunk in chunks]).decode("utf-8-sig")
            except UnicodeDecodeError:
                text = "[No preview of a file that is not UTF-8 text. Download it.]"
        await self.reply_json({"content": text})


class _Selection(BaseModel):
    paths: list[str]


class Archive(OpenWebUIHandler):
    """Files and folders as one zip, which is sent as it is made."""

    async def post(self) -> None:
        asked: _Selection = parse_body(_Selection, self.body)
        conversation = await self.latest_conversation()
        chosen = tuple(map(_as_folder, asked.paths))
        paths = [path for path in sizes_by_path(conversation) if f"{path}/".startswith(chosen)]
        if not paths:
            raise NotFound("file_not_found", "There are no files there.")
        self.set_header("Content-Type", "application/octet-stream")  # which Open WebUI streams
        self.set_header("Content-Disposition", 'attachment; filename="files.zip"')
        unsent = bytearray()

        def write(data: bytes) -> int:
            unsent.extend(data)
            return len(data)

        stream = SimpleNamespace(write=write, flush=lambda: None, close=lambda: None)
        with zipfile.ZipFile(stream, "w") as archive:
            for path in paths:
                file, chunks = await _download(conversation, self.caller, path)
                entry = zipfile.ZipInfo(path.lstrip("/"), time.localtime()[:6])
                entry.file_size = file.size
                with archive.open(entry, "w") as member:
                    async for chunk in chunks:
                        member.write(chunk)
                        await self.send(bytes(unsent))
                        unsent.clear()
        await self.send(bytes(unsent))
