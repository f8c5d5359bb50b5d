"""Reading and writing files. Neither way holds more than a chunk in memory."""

import contextlib
import posixpath
from collections.abc import AsyncIterator

from kernelgateway.errors import Conflict, Invalid, NotFound, Refusal, TooLarge
from kernelgateway.files.blobs import Writer
from kernelgateway.results import Artifact
from kernelgateway.server.e2b import paths
from kernelgateway.server.e2b.files import no_such_file
from kernelgateway.server.e2b.handler import E2BHandler
from kernelgateway.server.forms import Form
from kernelgateway.server.incoming import IncomingFiles


class Contents(E2BHandler):
    """A write's body is one file's bytes, or a form. Nothing is added until all of it has come."""

    _incoming: IncomingFiles | None = None
    _form: Form | None = None
    _latest: Writer | None = None

    async def before_body(self) -> None:
        self._conversation = conversation = await self.addressed()
        self._path = self.get_query_argument("path", "", strip=False)
        self._tree = paths.tree(conversation.inputs(), conversation.artifacts())
        if self.request.method != "POST":
            return
        self._incoming = IncomingFiles(self.state, conversation)
        self._destinations: list[str] = []
        content_type = self.request.headers.get("Content-Type", "")
        if content_type.lower().startswith("multipart/form-data"):
            self._form = Form(content_type)
            self.body_limit += conversation.profile.limits.inputs_bytes
        else:
            await self._begin_file(self._path)
            self.body_limit = self._room.size

    async def take_body(self, chunk: bytes) -> None:
        assert self._incoming
        for piece in self._form.feed(chunk) if self._form else [chunk]:
            if isinstance(piece, str):
                await self._begin_file(self._path or piece)
            elif self._latest:
                self._room.check(self._latest.size + len(piece))
                await self._incoming.write(piece)

    def too_large(self) -> Refusal:
        return self._room.too_large() if self._latest else super().too_large()

    def on_ended(self) -> None:
        if self._incoming:
            self._incoming.close()

    async def post(self) -> None:
        assert self._incoming
        if self._form and not self._form.complete:
            raise Invalid("invalid_form", "The form ends too soon, so nothing was written.")
        for path in self._destinations:
            await self._incoming.add_first(self.caller, paths.input_name(path))
        await self.reply_json(
            [{"name": posixpath.basename(p), "path": p, "type": "file"} for p in self._destinations]
        )

    async def get(self) -> None:
        await self.send_file(*await self._download(paths.absolute(self._path)))

    async def _download(self, path: str) -> tuple[Artifact, AsyncIterator[bytes]]:
        # First, because an artifact that is withheld is not in the tree, and its refusal says why.
        if (name := paths.artifact_name(path)) is not None:
            with contextlib.suppress(NotFound):
                file = await self._conversation.artifact(name)
                return file, self._conversation.download(self.caller, file)
        if path not in self._tree:
            raise no_such_file(path)
        self._check_no_folder(path)
        file = await self._conversation.download_input(self.caller, paths.input_name(path))
        return file, self._conversation.file(file)

    async def _begin_file(self, given: str) -> None:
        assert self._incoming
        path = parent = paths.absolute(given)
        self._check_no_folder(path)
        while (parent := posixpath.dirname(parent)) not in self._tree:
            pass
        if self._tree[parent] is not None:
            raise Conflict("name_conflict", f"{parent[:200]!r} is a file, not a folder.")
        if len(self._destinations) >= (most := self._conversation.profile.limits.inputs):
            raise TooLarge("too_many_inputs", f"A conversation may have {most} inputs.")
        self._room = self._conversation.room_for_input(paths.input_name(path))
        if self._latest:
            await self._latest.finish()  # or each file of a form would hold a descriptor
        self._latest = self._incoming.begin_file()
        self._destinations.append(path)

    def _check_no_folder(self, path: str) -> None:
        if path in self._tree and self._tree[path] is None:
            raise Invalid("not_a_file", f"{path[:200]!r} is a folder, not a file.")
