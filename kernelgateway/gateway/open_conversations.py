"""The conversations that a gateway has in memory. Any other is loaded from the record.

There is at most one `Conversation` for an id. It stays while it `is_in_use`, and a little longer.
It leaves only through `release`, and a reference that someone has kept can then start no work. So
whoever keeps one for longer than a request adds itself to its `users` or its `connections`.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Iterator

from kernelgateway.background import Chore
from kernelgateway.conversation import stops
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.turns import State
from kernelgateway.conversation.variables.report import report
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellStarted, ConversationEnded
from kernelgateway.gateway.locks import Locks
from kernelgateway.outputs.result import add_text
from kernelgateway.record.answers import History
from kernelgateway.record.record import Record

log = logging.getLogger(__name__)

# Longer than any pause between finding a conversation and using it.
_UNUSED_SECONDS = 20
_RELEASING_SECONDS = 2


class OpenConversations:
    """For a gateway that has its record to itself. `Replica` is for one of several."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._conversations: dict[str, Conversation] = {}
        # By the monotonic clock: when each was last asked for, or seen in use.
        self._last_used: dict[str, float] = {}
        # One load at a time, or a slow one could bring back a state that has changed since.
        self._locks = Locks()

    def __iter__(self) -> Iterator[Conversation]:
        return iter(list(self._conversations.values()))

    def get(self, id: str) -> Conversation | None:
        if conversation := self._conversations.get(id):
            self._last_used[id] = time.monotonic()
        return conversation

    def release(self, id: str) -> None:
        if conversation := self._conversations.pop(id, None):
            del self._last_used[id]
            conversation.release()

    def release_unused(self, seconds: float = _UNUSED_SECONDS) -> None:
        """Those that nothing has used for that long."""
        now = time.monotonic()
        for conversation in self:
            if conversation.is_in_use or conversation.id in self._locks:
                self._last_used[conversation.id] = now
            elif now - self._last_used[conversation.id] >= seconds:
                self.release(conversation.id)

    def keep_releasing(self) -> asyncio.Task[None]:
        """Those that are unused, and those that something other than this gateway has purged."""

        async def release() -> None:
            self.release_unused()
            if recorded := [each.id for each in self if each.state is not State.starting]:
                for id in await self._services.record.purged_among(recorded):
                    self.release(id)

        return Chore("release conversations").repeat(release, _RELEASING_SECONDS)

    async def new(self, history: History) -> Conversation:
        """One that is not on the record yet."""
        return self._add(new_id(), history, State.starting)

    async def load(self, id: str) -> Conversation:
        async with self._locks.holding(id):
            if conversation := self.get(id):
                return conversation
            history = await self._services.record.history(id)
            # Another gateway's conversation is read anew each time, since it may change there.
            if history.is_elsewhere:
                return Conversation(self._services, id, history)
            return self._add(id, history)

    async def drain(self) -> None:
        """Refuse new work, give running cells `shutdown_seconds`, then interrupt them."""
        await self._stop_all(self._services.settings.shutdown_seconds)

    async def _stop_all(self, seconds: float) -> None:
        self._services.stopping = True
        conversations = list(self)
        stopping = asyncio.gather(*map(self._try_to_stop, conversations))
        await asyncio.wait([stopping], timeout=seconds)
        self._services.pool.stop_starting()
        while not stopping.done():
            for conversation in conversations:
                conversation.interrupt()
            await asyncio.wait([stopping], timeout=0.5)

    async def _try_to_stop(self, conversation: Conversation, *, if_unused: bool = False) -> None:
        """One that fails must not cut short the others' saves, nor be tried for ever."""
        with Chore(f"stop the conversation {conversation.id}").attempt():
            await self._stop(conversation, if_unused)
            return
        self.release(conversation.id)

    async def _stop(self, conversation: Conversation, if_unused: bool) -> None:
        await conversation.suspend()

    def _add(
        self, id: str, history: History, state: State = State.open, lease: str | None = None
    ) -> Conversation:
        conversation = Conversation(self._services, id, history, state, lease)
        self._conversations[id], self._last_used[id] = conversation, time.monotonic()
        return conversation


def new_id() -> str:
    """Jupyter's server routes only kernel ids that look like a UUID."""
    return str(uuid.uuid4())


async def clear_up_after_a_kill(record: Record) -> None:
    """For a record that one gateway has to itself, before that gateway loads anything."""
    left = [conversation for conversation, _ in await record.unfinished()]
    for conversation in dict.fromkeys([*left, *await record.incomplete_forks()]):
        with contextlib.suppress(Unavailable):  # a full disk must not keep the record unreadable
            await close_loose_ends(record, conversation)


async def close_loose_ends(record: Record, conversation: str, lease: str | None = None) -> None:
    """Give a result to each cell that was in flight when the conversation's gateway died.

    A fork or replay that was cut short is ended, since no caller has its id to end it.
    """
    for _, cell in await record.unfinished(conversation):
        entries, history = await record.cell(conversation, cell), await record.history(conversation)
        ran = any(isinstance(entry.event, CellStarted) for entry in entries)
        state = KernelState.of(history.kernel_events, history.cells)
        finished = stops.stopped_cell(cell, "gateway")
        finished.variables, finished.notices = report(
            state, finished, started=ran, has_kernel=False
        )
        add_text(finished, inputs=(), packages={}, started=ran)
        await record.append(conversation, finished, lease=lease)
    if conversation in await record.incomplete_forks():
        log.warning("An incomplete fork or replay is ended", extra={"conversation": conversation})
        await record.append(conversation, ConversationEnded(caller=None), lease=lease)
