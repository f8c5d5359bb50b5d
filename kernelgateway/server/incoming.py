"""The files of one request, on their way from its body to a conversation."""

import asyncio
from collections import Counter, deque

from tornado.iostream import StreamClosedError

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, Refusal, TooMany
from kernelgateway.files.blobs import Writer
from kernelgateway.files.room import Room
from kernelgateway.results import Input
from kernelgateway.server.call import Call
from kernelgateway.server.forms import Form
from kernelgateway.server.state import ServerState


class IncomingFiles:
    """Counts as one of the conversation's uploads until `close`, which discards what is left."""

    def __init__(self, state: ServerState, conversation: Conversation) -> None:
        if state.uploads[conversation.id] > (most := state.settings.max_queued_cells):
            raise TooMany("queue_full", f"This conversation already has {most} uploads waiting.")
        self._claim, self._size = conversation.claim_for_upload(), 0
        state.uploads[conversation.id] += 1
        self._state = state
        self._conversation = conversation
        self._is_open = True
        self._writers: deque[Writer] = deque()

    def begin_file(self) -> Writer:
        if not self._is_open:
            raise StreamClosedError
        self._writers.append(self._state.gateway.new_upload())
        return self._writers[-1]

    async def write(self, chunk: bytes) -> None:
        """Add to the latest file."""
        if self._writers:
            await self._writers[-1].write(chunk)
            self._size += len(chunk)
        if self._writers:  # the client may have gone meanwhile
            await self._claim.follow(self._size)

    async def add_first(self, caller: Caller, name: str) -> Input:
        """Call it once all files have come. Raises if the client has gone.

        The file takes its part of the claim along, so it counts while it waits for its turn.
        """
        if self._writers:
            await self._claim.grow_to(self._size)
        if not self._writers:
            raise StreamClosedError
        writer = self._writers.popleft()
        self._size -= writer.size
        claim = self._claim.split_off(writer.size)
        if not self._writers:
            self.close()
        return await self._conversation.add_input(caller, name, writer, claim)

    def close(self) -> None:
        self._claim.release()
        if self._is_open:
            self._state.uploads -= Counter([self._conversation.id])
            self._is_open = False
        while self._writers:
            discarding = asyncio.create_task(self._writers.pop().discard())
            self._state.unanswered.add(discarding)
            discarding.add_done_callback(self._state.unanswered.discard)


class Receiver(Call):
    """Writes its body to disk as it comes, and discards it unless the endpoint calls `add_files`.

    In `before_body`, a subclass finds the conversation and calls `expect_file` or `expect_form`.
    """

    _incoming: IncomingFiles | None = None
    _form: Form | None = None
    # Those of the file that is arriving.
    _writer: Writer | None = None
    _room: Room

    def has_form(self) -> bool:
        content_type = self.request.headers.get("Content-Type", "")
        return content_type.lower().startswith("multipart/form-data")

    def input_name(self, given: str) -> str:
        """Called as each file begins. `names` has those of the files before it."""
        return given

    async def expect_file(self, given: str) -> None:
        self._open()
        await self._begin_file(given)
        self.body_limit = self._room.size

    def expect_form(self, file_bytes: int) -> None:
        self._form = Form(self.request.headers.get("Content-Type", ""))
        self._open()
        self.body_limit += file_bytes

    async def add_files(self) -> list[Input]:
        assert self._incoming
        if self._form and not self._form.complete:
            raise Invalid("invalid_form", "The form ends too soon, so nothing was added.")
        return [await self._incoming.add_first(self.caller, name) for name in self.names]

    async def take_body(self, chunk: bytes) -> None:
        for piece in self._form.feed(chunk) if self._form else [chunk]:
            if isinstance(piece, str):
                await self._begin_file(piece)
            elif self._incoming and self._writer:
                self._room.check(self._writer.size + len(piece))
                await self._incoming.write(piece)

    def too_large(self) -> Refusal:
        return self._room.too_large() if self._writer else super().too_large()

    def on_ended(self) -> None:
        if self._incoming:
            self._incoming.close()

    def _open(self) -> None:
        self.names: list[str] = []
        self._incoming = IncomingFiles(self.state, self.conversation)

    async def _begin_file(self, given: str) -> None:
        assert self._incoming
        self._room = self.conversation.room_for_input(self.input_name(given))
        if self._writer:
            await self._writer.finish()  # or each file of a form would hold a descriptor
        self._writer = self._incoming.begin_file()
        self.names.append(self._room.name)
