"""The conversations that a gateway has in memory. Any other is loaded from the record."""

import asyncio
import contextlib
import logging
import uuid
import weakref
from collections.abc import Iterator

from kernelgateway.conversation import stops
from kernelgateway.conversation.conversation import Conversation, State
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.variables import variables
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellStarted, ConversationEnded
from kernelgateway.outputs.result import add_text
from kernelgateway.record.record import History, Record

log = logging.getLogger(__name__)


class Held:
    """For a gateway that has its record to itself. `Replica` is for one of several."""

    def __init__(self, services: Services) -> None:
        self._services = services
        # Weak references: its idle timer keeps a conversation with a sandbox in memory.
        self._conversations: weakref.WeakValueDictionary[str, Conversation]
        self._conversations = weakref.WeakValueDictionary()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def __iter__(self) -> Iterator[Conversation]:
        return iter(list(self._conversations.values()))

    def get(self, id: str) -> Conversation | None:
        return self._conversations.get(id)

    def forget(self, id: str) -> None:
        self._conversations.pop(id, None)

    async def new(self, history: History) -> Conversation:
        """One that is not on the record yet."""
        return self._add(new_id(), history, State.starting)

    async def load(self, id: str) -> Conversation:
        async with self._lock(id):
            return self.get(id) or self._add(id, await self._services.record.history(id))

    async def drain(self) -> None:
        """Refuse new work, give running cells `shutdown_seconds`, then interrupt them."""
        await self._stop_all(self._services.settings.shutdown_seconds)

    async def _stop_all(self, seconds: float) -> None:
        self._services.stopping = True
        conversations = list(self)
        stopping = asyncio.gather(*map(self._stop, conversations))
        await asyncio.wait([stopping], timeout=seconds)
        self._services.pool.stop_starting()
        while not stopping.done():
            for conversation in conversations:
                conversation.interrupt()
            await asyncio.wait([stopping], timeout=0.5)

    async def _stop(self, conversation: Conversation) -> None:
        await conversation.suspend()

    def _add(
        self, id: str, history: History, state: State = State.open, lease: str | None = None
    ) -> Conversation:
        conversation = Conversation(self._services, id, history, state, lease)
        self._conversations[id] = conversation
        return conversation

    def _lock(self, id: str) -> asyncio.Lock:
        """One load at a time, or a slow one could bring back a state that has changed since."""
        return self._locks.setdefault(id, asyncio.Lock())


def new_id() -> str:
    """Jupyter's server routes only kernel ids that look like a UUID."""
    return str(uuid.uuid4())


async def clear_up_after_a_kill(record: Record) -> None:
    """For a record that one gateway has to itself, before that gateway loads anything."""
    left = [conversation for conversation, _ in await record.unfinished()]
    for conversation in dict.fromkeys([*left, *await record.half_made()]):
        with contextlib.suppress(Unavailable):  # a full disk must not keep the record unreadable
            await close_loose_ends(record, conversation)


async def close_loose_ends(record: Record, conversation: str, lease: str | None = None) -> None:
    """Give a result to each cell that was in flight when the conversation's gateway died.

    A fork or replay that was cut short is ended, since no caller has its id to end it.
    """
    for _, cell in await record.unfinished(conversation):
        entries = await record.cell(conversation, cell)
        ran = any(isinstance(entry.event, CellStarted) for entry in entries)
        finished = stops.stopped_cell(cell, "gateway")
        told = await variables.after_a_killed_gateway(record, conversation)
        finished.variables, finished.notices = told
        add_text(finished, inputs=(), packages={}, started=ran)
        await record.append(conversation, finished, lease=lease)
    if conversation in await record.half_made():
        log.warning("A half-made fork or replay is ended", extra={"conversation": conversation})
        await record.append(conversation, ConversationEnded(caller=None), lease=lease)
