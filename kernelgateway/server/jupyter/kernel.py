"""A conversation as Jupyter's clients see it: requests in, and messages to its sockets.

Every request gets `busy`, a reply and `idle`. Those that can run code wait in one queue, and the
rest are answered at once, without a sandbox.
"""

import asyncio
import contextlib
import logging
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.turns import State
from kernelgateway.errors import Refusal, TooMany, Unavailable
from kernelgateway.evidence.chain import timestamp
from kernelgateway.results import CellResult
from kernelgateway.server.jupyter import messages, replies
from kernelgateway.server.jupyter.channels import Client
from kernelgateway.server.jupyter.completeness import is_complete
from kernelgateway.server.jupyter.fitting import Fitter, echo
from kernelgateway.server.jupyter.messages import UNASKED, Json, Request

log = logging.getLogger(__name__)

# "Run all" sends a whole notebook at once, so this queue is longer than a conversation's.
_QUEUED_REQUESTS = 1000
_QUEUED_BYTES = 16 << 20
_APPROVAL_SECONDS = 24 * 3600
_RUNS_CODE = ("execute_request", "complete_request", "inspect_request")


@dataclass
class _Waiting:
    client: Client
    request: Request
    aborted: str | None = None


class Kernel:
    """It reaches its conversation through its clients, so that it keeps no idle one in memory."""

    def __init__(self, cells: int, python: str) -> None:
        self.clients: list[Client] = []
        self.last_activity = timestamp()
        self._count = cells
        self._python = python
        self._session = secrets.token_hex(16)
        self._queue: deque[_Waiting] = deque()
        self._queued_bytes = 0
        self._worker: asyncio.Task[None] | None = None
        self._running: Request | None = None
        self._awaited_cell: str | None = None  # its request waits for an approver

    @property
    def working(self) -> bool:
        return self._worker is not None

    async def receive(self, client: Client, frame: str | bytes) -> None:
        self.last_activity = timestamp()
        try:
            request = messages.parse(frame)
        except Refusal as refused:
            client.deliver(self._frame(UNASKED, "iopub", "error", replies.refusal(refused)))
            return
        full = len(self._queue) >= _QUEUED_REQUESTS or self._queued_bytes >= _QUEUED_BYTES
        if request.kind in _RUNS_CODE and not full:
            self._queue.append(_Waiting(client, request))
            self._queued_bytes += request.size
            client.conversation.users.add(self)
            self._worker = self._worker or asyncio.create_task(self._work())
        elif await self._admits(client, request):
            with self._answering(client, request):
                await self._answer_now(client, request)
            if self._running:
                self._publish(self._running, "status", {"execution_state": "busy"})
            self.close_if_ended(client.conversation)

    def abort_waiting(self, reason: str, client: Client | None = None) -> None:
        for waiting in self._queue:
            if waiting.request.kind == "execute_request" and client in (None, waiting.client):
                waiting.aborted = reason

    async def interrupt(self, conversation: Conversation) -> None:
        conversation.interrupt()
        if self._awaited_cell:
            await conversation.interrupt_cell(self._awaited_cell)

    async def restart(self, conversation: Conversation, caller: Caller) -> None:
        self.abort_waiting("the kernel was restarted")
        if self._awaited_cell:
            await conversation.interrupt_cell(self._awaited_cell)
        await conversation.restart(caller)

    def close_if_ended(self, conversation: Conversation) -> None:
        """The worker answers what is in the queue first, and then comes here itself."""
        if self._worker:
            return
        if conversation.state is State.released:
            for client in list(self.clients):
                client.hang_up(1012, "The conversation has moved. Connect again.")
        elif conversation.ended:
            self._publish(UNASKED, "status", {"execution_state": "dead"})
            for client in list(self.clients):
                client.hang_up(1000, "The conversation has ended.")

    async def _admits(self, client: Client, request: Request) -> bool:
        """Whether `client`'s token is still valid. Checks all sockets, since all get output."""
        try:
            revoked = [each for each in {client, *self.clients} if not await each.check_token()]
        except Unavailable as refused:
            with self._answering(client, request):
                self._fail(client, request, replies.refusal(refused))
            return False
        return client not in revoked

    async def _work(self) -> None:
        while self._queue:
            waiting = self._queue.popleft()
            client, request = waiting.client, waiting.request
            self._queued_bytes -= request.size
            if not await self._admits(client, request):
                continue
            self._running = request
            with self._answering(client, request):
                if waiting.aborted:
                    error = replies.failure("Aborted", f"The cell did not run: {waiting.aborted}.")
                    self._fail(client, request, error, "aborted")
                elif request.kind == "execute_request":
                    await self._execute(client, request)
                else:
                    await self._inspect(client, request)
            self.last_activity = timestamp()
        self._worker = self._running = None
        client.conversation.users.discard(self)
        self.close_if_ended(client.conversation)

    @contextlib.contextmanager
    def _answering(self, client: Client, request: Request) -> Iterator[None]:
        self._publish(request, "status", {"execution_state": "busy"})
        try:
            yield
        except Refusal as refused:
            self._fail(client, request, replies.refusal(refused))
        except Exception:
            log.exception("A request failed", extra={"conversation": client.conversation.id})
            fault = Unavailable("internal_error", "The gateway failed. Its log has the cause.")
            self._fail(client, request, replies.refusal(fault))
        self._publish(request, "status", {"execution_state": "idle"})
        client.send_now()

    async def _answer_now(self, client: Client, request: Request) -> None:
        match request.kind:
            case "kernel_info_request":
                self._reply(client, request, replies.kernel_info(self._python))
            case "interrupt_request":
                await self.interrupt(client.conversation)
                self._reply(client, request, {"status": "ok"})
            case "shutdown_request":
                if restart := request.read(messages.Shutdown).restart:
                    await self.restart(client.conversation, client.caller)
                else:
                    await client.conversation.end(client.caller)
                self._reply(client, request, {"status": "ok", "restart": restart})
            case "is_complete_request":
                code = request.read(messages.Inspect).code
                self._reply(client, request, await asyncio.to_thread(is_complete, code))
            case "comm_info_request":
                self._reply(client, request, {"status": "ok", "comms": {}})
            case "comm_open" | "comm_msg":
                closed = {"comm_id": request.read(messages.Comm).comm_id, "data": {}}
                self._publish(request, "comm_close", closed)
            case "debug_request":
                self._reply(client, request, replies.debugging(request.read(messages.Debug)))
            case kind if kind in _RUNS_CODE:
                raise TooMany("queue_full", "Too many requests are waiting for this kernel.")
            case kind:
                self._fail(client, request, replies.unsupported(ascii(kind)))

    async def _execute(self, client: Client, request: Request) -> None:
        asked, fitter = request.read(messages.Execute), Fitter()

        def show(event: Json) -> None:
            kind, content = event["msg_type"], event["content"]
            if kind == "execute_result":
                if asked.silent:
                    return
                content = content | counted
            for part in fitter.output(kind, content):
                self._publish(request, kind, part)

        # Silent cells count too, so that the numbers are those of the notebook.
        self._count += 1
        counted = {"execution_count": self._count}
        if not asked.silent:
            self._publish(request, "execute_input", {"code": echo(asked.code), **counted})
        failed = True
        try:
            result = await client.conversation.execute(client.caller, Cell(asked.code), show)
            if result.status == "pending_approval" and asked.wait_for_approval:
                result = await self._await_approval(client.conversation, result.id, show)
            failed = result.status != "ok"
        except Refusal:
            self._count -= 1
            raise
        finally:
            if failed and asked.stop_on_error and not asked.silent:
                self.abort_waiting("an earlier cell failed", client)

        error, stderr, metadata = replies.ending(result, client.conversation.id, fitter)
        if error:
            self._fail(client, request, error, metadata=metadata)
            return
        show({"msg_type": "stream", "content": {"name": "stderr", "text": stderr}})
        refused = replies.expressions(asked.user_expressions)
        reply = {"status": "ok", **counted, "payload": [], "user_expressions": refused}
        self._reply(client, request, reply, metadata)

    async def _await_approval(
        self, conversation: Conversation, cell: str, show: Callable[[Json], None]
    ) -> CellResult:
        """An approved cell runs without a listener, so its output comes from the record."""
        self._awaited_cell = cell
        try:
            text = replies.waiting((await conversation.cell(cell)).submitted.findings)
            show({"msg_type": "stream", "content": {"name": "stderr", "text": text}})
            result = await conversation.result(cell, _APPROVAL_SECONDS)
        finally:
            self._awaited_cell = None
        show({"msg_type": "clear_output", "content": {"wait": False}})
        finished = (await conversation.cell(cell)).finished
        for output in finished.outputs if finished else []:
            content = dict(output)
            if (kind := content.pop("output_type")) != "error":
                show({"msg_type": kind, "content": content})
        return result

    async def _inspect(self, client: Client, request: Request) -> None:
        asked = request.read(messages.Inspect)
        kind: Literal["complete", "inspect"]
        kind = "complete" if request.kind == "complete_request" else "inspect"
        cursor = len(asked.code) if asked.cursor_pos is None else asked.cursor_pos
        status, reply = await client.conversation.inspect(
            client.caller, kind, asked.code, cursor, asked.detail_level
        )
        if status != "ok":
            raise Refusal(status, f"The request ended with the status {status}.")
        completing = kind == "complete"
        checked = replies.completion(reply, asked.code) if completing else replies.inspection(reply)
        if checked is None:
            raise Refusal("invalid_reply", "The sandbox's reply was malformed, and was dropped.")
        self._reply(client, request, {"status": "ok", **checked})

    def _fail(
        self,
        client: Client,
        request: Request,
        error: Json,
        status: str = "error",
        metadata: Json | None = None,
    ) -> None:
        """Agent clients never read a reply, so a cell's failure is published as well."""
        content = {"status": status, **error}
        if request.kind == "execute_request":
            self._publish(request, "error", error)
            content["execution_count"] = self._count if metadata else None
        self._reply(client, request, content, metadata)

    def _reply(
        self, client: Client, request: Request, content: Json, metadata: Json | None = None
    ) -> None:
        if not request.kind.endswith("_request"):
            return
        if client not in self.clients and client.session:
            client = next((c for c in self.clients if c.session == client.session), client)
        kind = f"{request.kind.removesuffix('_request')}_reply"
        client.deliver(self._frame(request, request.channel, kind, content, metadata))

    def _publish(self, request: Request, kind: str, content: Json) -> None:
        frame = self._frame(request, "iopub", kind, content)
        for client in list(self.clients):
            client.deliver(frame)

    def _frame(
        self, request: Request, channel: str, kind: str, content: Json, metadata: Json | None = None
    ) -> str:
        return messages.encode(self._session, request, channel, kind, content, metadata)
