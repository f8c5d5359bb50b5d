"""Which conversation an MCP session acts on: one of its own, or the one that its key names."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kernelgateway.client import (
    AsyncClient,
    AsyncConversation,
    ConversationInfo,
    Input,
    Refusal,
    Result,
)

log = logging.getLogger(__name__)
T = TypeVar("T")

_NEW = (
    "This conversation is new: it has no variables or files from earlier connections. To keep "
    "them, the application must give a conversation key (X-Conversation-Key, or --key)."
)
_REPLACED = (
    "This chat's conversation was ended, and this is a new one without its variables and files."
)


class Once(Generic[T]):
    """Calls share one task, which outlives a caller that is cancelled. A refusal is not kept."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self.task: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self.task is None or (self.task.done() and self.task.exception()):
            self.task = asyncio.create_task(self._work())
        return await asyncio.shield(self.task)


@dataclass
class Chat:
    """The conversation starts at the first call, so a client that only lists costs no sandbox."""

    client: AsyncClient
    profile: str
    key: str | None
    user: str | None

    def __post_init__(self) -> None:
        self._opening = Once(self._open)
        self._current: AsyncConversation | None = None
        self._has_run_code = False
        self._was_left = False
        self._notices: list[str] = []

    async def conversation(self) -> AsyncConversation:
        # Between two calls, the application may end a keyed conversation and start the next.
        if self.key is not None and self._opening.task and self._opening.task.done():
            self.forget()
        return await self._opening()

    def forget(self) -> None:
        """The next call asks the gateway for a conversation again."""
        self._opening.task = None

    async def leave(self) -> None:
        """Ends the conversation at the model's wish, so the next one needs no explanation."""
        await self.close()
        self.forget()
        self._current, self._was_left = None, True

    async def inputs(self) -> list[Input]:
        """What the application has uploaded under the key. This starts no conversation."""
        if self.key is None:
            return []
        for info in await self._with_the_key(status="open"):
            return await (await self.client.attach(info.id)).inputs()
        return []

    async def _with_the_key(self, status: str | None = None) -> list[ConversationInfo]:
        found = await self.client.conversations(
            own_application=True, key=self.key, user=self.user, status=status
        )
        # As a filter, None matches every user. Someone who signed in finds only their own.
        return [info for info in found if info.user == self.user or info.user_verified]

    async def note_result(self, result: Result) -> None:
        """If a first cell misses a name or a file, say why this conversation is new.

        Many frameworks connect anew for each call or turn, which shows only when code fails.
        """
        missed = result.error and result.error.name in ("NameError", "FileNotFoundError")
        is_first, self._has_run_code = not self._has_run_code, True
        if not (missed and is_first) or self._was_left or _REPLACED in self._notices:
            return
        if self.key is None:
            self._notices.append(_NEW)
        elif await self._follows_an_ended_one():
            self._notices.append(_REPLACED)

    async def _follows_an_ended_one(self) -> bool:
        """Whether the key had another conversation, and the present one has run only one cell."""
        try:
            own = await self._with_the_key()
        except Refusal:
            return False
        return len(own) > 1 and any(not info.ended and info.cells == 1 for info in own)

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    async def close(self) -> None:
        """Ends the conversation, unless it has a key."""
        try:
            if self._opening.task:
                await asyncio.wait([self._opening.task])
            if self._current:
                await self._current.close()
        except Refusal as refusal:
            log.warning("No conversation was ended: %s", refusal)

    async def _open(self) -> AsyncConversation:
        found = await self.client.start(
            profile=self.profile, metadata={"via": "mcp"}, key=self.key, user=self.user
        )
        # One object for one conversation, since that object keeps its cells in order.
        if self._current is None or self._current.id != found.id:
            if self._current and self.key is not None:
                self._notices.append(_REPLACED)
            self._current, self._has_run_code = found, False
            folder = self.client.data_dir
            log.info("Conversation %s%s", found.id, f" is recorded in {folder}" if folder else "")
        return self._current
