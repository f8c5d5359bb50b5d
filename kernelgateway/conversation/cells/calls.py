"""A cell's calls to the broker: counted, recorded before and after, and fed back in a replay."""

import base64
import hashlib
from typing import Any, Literal

from kernelgateway import metrics
from kernelgateway.broker.broker import Broker
from kernelgateway.conversation.cell import RecordedReplies
from kernelgateway.conversation.journal import Journal
from kernelgateway.errors import Unavailable
from kernelgateway.events import CallFinished, CallStarted
from kernelgateway.files.blobs import Blobs
from kernelgateway.outputs.collector import Collector
from kernelgateway_runtime.link import MessageReader, message

_INLINE_BYTES = 64 << 10


class Calls:
    def __init__(
        self,
        cell: str,
        broker: Broker,
        journal: Journal | None,
        blobs: Blobs,
        output: Collector,
        recorded: RecordedReplies | None,
        may_call: bool,
    ) -> None:
        """With `recorded`, replies come from the record. Only then may `journal` be None."""
        assert journal or recorded
        self._cell = cell
        self._broker = broker
        self._journal = journal
        self._blobs = blobs
        self._output = output
        self._recorded = recorded
        self._may_call = may_call
        self._count = 0

    async def answer(self, request: object, body: bytes) -> tuple[dict[str, Any], bytes]:
        self._count += 1
        refusal = None
        if self._count > (limit := self._broker.max_calls):
            refusal = f"A cell may make at most {limit} calls. Later ones are denied."
            self._output.notice("call_limit", refusal)
            if self._count > limit + 1:  # one denial in the record stands for them all
                return self._broker.refusal(refusal).header, b""

        asked = message({"request": request}, body)
        digest = hashlib.sha256(asked).hexdigest()
        kind, target = self._broker.describe(request)
        started = CallStarted(
            cell=self._cell,
            kind=kind,
            target=target,
            request_sha256=digest,
            request_bytes=len(asked),
        )
        try:
            if self._journal:
                await self._journal.write(started)
            return await self._reply(request, body, digest, refusal)
        except Unavailable as error:
            return self._broker.refusal(f"The call cannot be recorded. {error}").header, b""

    async def _reply(
        self, request: object, body: bytes, digest: str, refusal: str | None
    ) -> tuple[dict[str, Any], bytes]:
        if self._recorded and not refusal:
            if (stored := await self._recorded(digest)) is not None:
                await self._finish("replayed", {}, stored)
                return next(MessageReader().feed(stored))
            refusal = "This is a replay, and the record holds no reply to this call."
            self._output.notice("call_not_recorded", refusal)
        elif not (self._may_call or refusal):
            refusal = "Tools and allowed URLs need a token with the role agent."
            self._output.notice("call_forbidden", refusal)
        reply = (
            self._broker.refusal(refusal) if refusal else await self._broker.handle(request, body)
        )
        if reply.outcome == "denied":
            metrics.DENIALS.labels("call").inc()
        await self._finish(reply.outcome, reply.detail, message(reply.header, reply.body))
        return reply.header, reply.body

    async def _finish(
        self,
        outcome: Literal["ok", "denied", "failed", "replayed"],
        detail: dict[str, Any],
        reply: bytes,
    ) -> None:
        if self._journal is None:
            return
        small = len(reply) <= _INLINE_BYTES
        finished = CallFinished(
            cell=self._cell,
            outcome=outcome,
            detail=detail,
            reply_sha256=hashlib.sha256(reply).hexdigest()
            if small
            else await self._blobs.put(reply, self._journal.conversation),
            reply_bytes=len(reply),
            reply=base64.b64encode(reply).decode() if small else None,
        )
        await self._journal.write(finished)
