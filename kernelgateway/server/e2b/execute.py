"""`run_code`: one cell, whose output goes back as lines of JSON."""

import asyncio
import json
import math
import secrets

from pydantic import BaseModel

from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Conflict
from kernelgateway.results import CellResult
from kernelgateway.server.e2b.handler import E2BHandler, Gone, Json, NotSupported
from kernelgateway.server.e2b.lines import Lines, refusal_line
from kernelgateway.server.parsing import parse_body
from kernelgateway.server.refusals import refusal_for
from kernelgateway.server.rest import code_body_bytes
from kernelgateway.server.streaming import OPENING_SECONDS


class _Request(BaseModel):
    code: str
    language: str | None = None
    context_id: str | None = None
    env_vars: dict[str, str] | None = None


class Execute(E2BHandler):
    def choose_route(self) -> None:
        self.body_limit += code_body_bytes(self.state.settings)

    async def post(self) -> None:
        asked: _Request = parse_body(_Request, self.body)
        if (asked.language or "python").lower() not in ("python", "python3"):
            raise NotSupported(f"the language {(asked.language or '')[:80]!r}. It runs only Python")
        if asked.context_id not in (None, "default"):
            raise NotSupported("code contexts")
        conversation = await self.addressed()
        cell = Cell(
            asked.code,
            idempotency_key=f"e2b-{secrets.token_hex(8)}",
            environment=self.gateway.encrypt_environment(self.caller, asked.env_vars),
        )
        # The caps on a cell's output bound this queue. None marks its end.
        queue: asyncio.Queue[Json | None] = asyncio.Queue()
        running = asyncio.create_task(self._run(conversation, cell, Lines(queue.put_nowait)))
        running.add_done_callback(lambda _: queue.put_nowait(None))
        await asyncio.wait([running], timeout=OPENING_SECONDS)
        if running.done():
            running.result()  # a refusal that comes at once keeps its HTTP status
        self.set_header("Content-Type", "application/x-ndjson")
        self.set_header("X-Accel-Buffering", "no")
        if not running.done():
            self.flush()  # the JavaScript SDK's timeout for code starts with the headers
        try:
            while line := await queue.get():
                await self._send_line(line)
        finally:
            await asyncio.wait([running])
            error = running.exception()
        if isinstance(error, Gone):
            raise error  # the SDKs see the connection break, and ask whether the sandbox lives
        if error:
            self.log_exception(type(error), error, error.__traceback__)
            await self._send_line(refusal_line(refusal_for(error)))

    async def _send_line(self, line: Json) -> None:
        # ASCII, because one SDK decodes each chunk alone, and the other also splits at U+2028.
        await self.send(f"{json.dumps(line)}\n".encode())

    async def _run(self, conversation: Conversation, cell: Cell, lines: Lines) -> None:
        try:
            # The SDKs never send `run_code`'s timeout. They close the connection when it is over.
            with self.interrupting_on_hang_up(conversation, cell):
                result = await self._result(conversation, cell, lines)
        except Conflict:
            if conversation.ended:
                raise Gone from None
            raise
        if conversation.ended and result.status != "ok":
            raise Gone
        lines.finish(result, (await conversation.info()).cells)

    async def _result(self, conversation: Conversation, cell: Cell, lines: Lines) -> CellResult:
        """The SDKs cannot fetch a result later, so the request waits for an approver too."""
        result = await conversation.execute(self.caller, cell, lines.add_output)
        if result.status == "pending_approval":
            lines.add_remarks([result.text])
            result = await conversation.result(result.id, math.inf)
            finished = (await conversation.cell(result.id)).finished
            for output in finished.outputs if finished else []:
                lines.add_output({"msg_type": output["output_type"], "content": output})
        return result
