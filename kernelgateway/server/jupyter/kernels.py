"""A server's kernels. Each lives as long as its conversation stays in memory."""

import asyncio
import contextlib
from collections.abc import Callable

from kernelgateway.conversation.conversation import Conversation
from kernelgateway.reply_models import ConversationInfo
from kernelgateway.server.jupyter.kernel import Kernel
from kernelgateway.server.jupyter.messages import Json

DEFAULT_SPEC = "python3"
_CLOSING_SECONDS = 1


class Kernels:
    def __init__(self) -> None:
        self._kernels: dict[Conversation, Kernel] = {}

    def get(self, conversation: Conversation) -> Kernel | None:
        return self._kernels.get(conversation)

    async def open(self, conversation: Conversation) -> Kernel:
        if kernel := self.get(conversation):
            return kernel
        info, sandbox = await asyncio.gather(conversation.info(), conversation.last_sandbox())
        python = sandbox.image.python if sandbox else "3"
        kernel = self._kernels.setdefault(conversation, Kernel(info.cells, python))
        conversation.when_released.append(self._forget)
        return kernel

    def _forget(self, conversation: Conversation) -> None:
        if kernel := self._kernels.pop(conversation, None):
            kernel.close_if_ended(conversation)

    def models(self, infos: list[ConversationInfo]) -> list[Json]:
        known = {conversation.id: conversation for conversation in self._kernels}
        return [self.model(info, known.get(info.id)) for info in infos]

    def model(self, info: ConversationInfo, conversation: Conversation | None) -> Json:
        kernel = self.get(conversation) if conversation else None
        return {
            "id": info.id,
            "name": DEFAULT_SPEC if info.profile == "default" else info.profile,
            "last_activity": kernel.last_activity if kernel else info.created,
            "execution_state": "busy" if conversation and conversation.busy else "idle",
            "connections": len(kernel.clients) if kernel else 0,
        }

    async def close(self) -> None:
        """After the gateway has drained: send the last replies, then close every socket."""
        kernels = list(self._kernels.values())
        await _until(lambda: not any(kernel.working for kernel in kernels))
        clients = [client for kernel in kernels for client in kernel.clients]
        for client in clients:
            client.hang_up(1001, "The gateway is shutting down.")
        await _until(lambda: all(client.has_client_left() for client in clients))


async def _until(condition: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            while not condition():
                await asyncio.sleep(0.005)
