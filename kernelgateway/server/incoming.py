"""The files of one request, on their way from its body to a conversation."""

import asyncio
from collections import Counter, deque

from tornado.iostream import StreamClosedError

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import TooMany
from kernelgateway.files.blobs import Writer
from kernelgateway.results import Input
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
