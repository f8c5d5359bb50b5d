"""A cell's calls to the broker: counted, recorded before and after, and fed back in a replay.

A query's result is a stored file of its own. Its reply gives only the file's hash and size, and the
kernel then asks for one piece after the other, so no result is ever whole in the gateway's memory.
"""

import asyncio
import base64
import contextlib
import hashlib
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from kernelgateway import metrics
from kernelgateway.broker.reply import Asker, Reply
from kernelgateway.conversation.cell import RecordedReplies
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Unavailable
from kernelgateway.events import CallFinished, CallStarted, CellSubmitted, QueryResult
from kernelgateway.files.blobs import Writer
from kernelgateway.outputs.collector import Collector
from kernelgateway.pool.quotas import OverQuota
from kernelgateway.results import QueryLayout
from kernelgateway_runtime.link import MessageReader, message

_INLINE_BYTES = 64 << 10
_PIECE_BYTES = 1 << 20


class Calls:
    def __init__(
        self,
        workspace: Workspace,
        submitted: CellSubmitted,
        output: Collector,
        replies: RecordedReplies | None,
        is_recorded: bool,
    ) -> None:
        """Only a run whose replies come from the record may go unrecorded."""
        assert is_recorded or replies
        self._workspace, self._submitted, self._output = workspace, submitted, output
        self._broker, self._blobs = workspace.broker, workspace.services.record.blobs
        self._replies, self._is_recorded = replies, is_recorded
        self._asker = Asker(workspace.owner.conversation, workspace.owner.user, submitted.groups)
        self.queries: list[QueryLayout] = []
        self._count = 0
        self._result: BinaryIO | None = None

    async def answer(self, request: object, body: bytes) -> tuple[dict[str, Any], bytes]:
        unread = self._result if request == {"kind": "result"} else None
        if unread and (piece := await asyncio.to_thread(unread.read, _PIECE_BYTES)):
            return {}, piece
        self.close()
        self._count += 1
        refusal = None
        if self._count > (limit := self._broker.max_calls):
            refusal = f"A cell may make at most {limit} calls. Later ones are denied."
            self._output.notice("call_limit", refusal)
            if self._count > limit + 1:  # one denial in the record stands for them all
                return self._broker.refusal(refusal).header, b""

        asked = message({"request": request}, body)
        kind, target = self._broker.describe(request)
        started = CallStarted(
            cell=self._submitted.cell,
            kind=kind,
            target=target,
            query=self._broker.query_of(request),
            request_sha256=hashlib.sha256(asked).hexdigest(),
            request_bytes=len(asked),
        )
        try:
            if self._is_recorded:
                await self._workspace.journal.write(started)
            reply = await self._reply(request, body, started, refusal)
        except Unavailable as error:
            self.close()
            reply = self._broker.refusal(f"The call cannot be recorded. {error}")
        return reply.header, reply.body

    def close(self) -> None:
        if self._result:
            self._result.close()
            self._result = None

    async def _reply(
        self, request: object, body: bytes, started: CallStarted, refusal: str | None
    ) -> Reply:
        if not (self._submitted.may_call or self._replies or refusal):
            refusal = "Tools, sources and allowed URLs need a token with the role agent."
            self._output.notice("call_forbidden", refusal)
        with self._workspace.new_claim() as claim:
            async with self._blobs.writer() as writer:

                async def write(piece: bytes) -> None:
                    await writer.write(piece)
                    await claim.follow(writer.size)

                try:
                    if refusal:
                        reply = self._broker.refusal(refusal)
                    elif self._replies:
                        reply = await self._recorded(started, writer)
                    else:
                        reply = await self._broker.handle(request, body, self._asker, write)
                    if writer.size:
                        await claim.grow_to(writer.size)
                except OverQuota as error:
                    reply = self._broker.refusal(error.message)
                result = None
                if writer.size and reply.outcome in ("ok", "replayed"):
                    reply, result = await self._keep_result(reply, writer)
                    # A pivot makes names of values, and a replayed reply may be anyone's.
                    with contextlib.suppress(ValidationError):
                        layout = self._workspace.clean(reply.header.get("layout"))
                        self.queries.append(QueryLayout.model_validate(layout))
            if reply.outcome == "denied":
                metrics.DENIALS.labels("call").inc()
            if self._is_recorded:
                await self._finish(reply, result)
        return reply

    async def _recorded(self, started: CallStarted, writer: Writer) -> Reply:
        """The recorded reply. A query's result is copied into `writer`."""
        assert self._replies
        if found := await self._replies(started.request_sha256):
            stored, result = found
            if result and self._is_recorded:
                with await asyncio.to_thread(result.open, "rb") as file:
                    while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
                        await writer.write(piece)
            elif result:
                await self._open(result)
            return Reply("replayed", *next(MessageReader().feed(stored)))
        refusal = "This is a replay, and the record holds no reply to this call."
        self._output.notice("call_not_recorded", refusal)
        return self._broker.refusal(refusal)

    async def _keep_result(self, reply: Reply, writer: Writer) -> tuple[Reply, QueryResult]:
        sha256, size = await writer.finish(), writer.size
        await self._open(writer.path)
        await writer.keep(self._workspace.journal.conversation)
        result = QueryResult(sha256=sha256, size=size, rows=reply.header.get("rows", 0))
        return Reply(reply.outcome, reply.header | result.model_dump(), b"", reply.detail), result

    async def _open(self, path: Path) -> None:
        self._result = await asyncio.to_thread(lambda: path.open("rb"))

    async def _finish(self, reply: Reply, result: QueryResult | None) -> None:
        journal, whole = self._workspace.journal, message(reply.header, reply.body)
        small = len(whole) <= _INLINE_BYTES
        finished = CallFinished(
            cell=self._submitted.cell,
            outcome=reply.outcome,
            detail=reply.detail,
            reply_sha256=hashlib.sha256(whole).hexdigest()
            if small
            else await self._blobs.put(whole, journal.conversation),
            reply_bytes=len(whole),
            reply=base64.b64encode(whole).decode() if small else None,
            result=result,
        )
        await journal.write(finished)
