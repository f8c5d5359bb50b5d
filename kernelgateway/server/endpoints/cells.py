"""Routes that run cells, and that decide on those which wait for an approver."""

import contextlib
import json
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgateway.access.tokens import Role
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Invalid, Refusal, Unavailable
from kernelgateway.policy.operations import Operation, code_for
from kernelgateway.reply_models import ApprovalOutcome, PendingApproval
from kernelgateway.results import CellResult, CheckedMessage
from kernelgateway.server.call import Call
from kernelgateway.server.endpoints.record import log_if_reviewing
from kernelgateway.server.endpoints.service import Done
from kernelgateway.server.parsing import Body, Label, Query, Sha256
from kernelgateway.server.refusals import error_json, retry_after
from kernelgateway.server.streaming import stream

EVENTS_TYPE = "text/event-stream"


class CellRequest(Body):
    code: str
    timeout: float | None = Field(
        None, gt=0, description="In seconds. It can only lower the profile's limit."
    )
    model: Label | None = Field(None, description="The model that wrote this cell.")
    recover: bool | None = Field(
        None, description="Bring lost variables back first. By default, as the profile says."
    )


class MessageRequest(Body):
    role: Literal["user", "assistant"]
    text: str = Field(description="Secrets are masked, as in a cell's output.")


class ApprovalRequest(Body):
    approve: bool
    code_sha256: Sha256 = Field(description="The hash of the code that the approver has read.")
    reason: Label = ""


class ResultQuery(Query):
    wait: float = Field(
        0, ge=0, le=3600, description="Seconds to wait for a cell that is pending or running."
    )


class InterruptQuery(Query):
    cell: str | None = Field(None, description="Stop only the cell with this id.")
    idempotency_key: str | None = Field(None, description="Or only the cell sent with this key.")


class ApprovalList(BaseModel):
    approvals: list[PendingApproval]


async def run_cell(call: Call, asked: CellRequest) -> CellResult | None:
    """Run code. The status is 200 however the cell ends."""
    return await _run(call, Cell(asked.code, asked.timeout, asked.model, _key(call), asked.recover))


async def run_operation(call: Call, asked: Operation) -> CellResult | None:
    """Run a fixed operation on an uploaded table, as a cell."""
    cell = Cell(code_for(asked), idempotency_key=_key(call), operation=asked)
    return await _run(call, cell)


async def add_message(call: Call, asked: MessageRequest) -> CheckedMessage:
    """Record the user's question or the model's answer, and check an answer's figures."""
    figures = await call.conversation.add_message(call.caller, asked.role, asked.text)
    return CheckedMessage(figures=figures)


async def get_cell(call: Call, asked: ResultQuery, cell: str) -> CellResult:
    """A cell's result, again."""
    result = await call.conversation.result(cell, asked.wait)
    await log_if_reviewing(call, f"cell {result.id}")
    return result


async def interrupt(call: Call, asked: InterruptQuery) -> Done:
    """Stop the named cell, or else the one that runs now. A cell that has not begun never will."""
    if asked.cell is None and asked.idempotency_key is None:
        call.conversation.interrupt()
    else:
        await call.conversation.interrupt_cell(asked.cell, idempotency_key=asked.idempotency_key)
    if Role.admin in call.caller.roles and call.caller.name != call.conversation.starter:
        # The cell is stopped, so the reply must not say otherwise.
        with contextlib.suppress(Unavailable):
            await call.conversation.log_read(call.caller, "interrupt")
    return Done()


async def restart(call: Call) -> Done:
    """Start a new kernel. Variables are lost; inputs and artifacts stay."""
    await call.conversation.restart(call.caller)
    return Done()


async def list_approvals(call: Call) -> ApprovalList:
    """The tenant's cells that wait for an approver."""
    return ApprovalList(approvals=await call.gateway.pending_approvals(call.caller))


async def get_approval(call: Call, cell: str) -> ApprovalOutcome:
    """What became of a cell that waited for an approver."""
    return await call.conversation.approval_outcome(cell)


async def decide_approval(call: Call, asked: ApprovalRequest, cell: str) -> Done:
    """Approve or reject someone else's cell. An approved cell then runs once."""
    await call.conversation.decide(
        call.caller, cell, asked.approve, asked.code_sha256, asked.reason
    )
    return Done()


async def _run(call: Call, cell: Cell) -> CellResult | None:
    if EVENTS_TYPE not in call.request.headers.get("Accept", "").lower():
        return await call.conversation.execute(call.caller, cell)

    async def work(send: Callable[[bytes], None]) -> None:
        result = await call.conversation.execute(
            call.caller, cell, lambda output: send(_event("output", output))
        )
        send(_event("result", result.model_dump()))

    await stream(call, EVENTS_TYPE, work, _error_event, keep_alive=b": keep-alive\n\n")
    return None


def _error_event(refusal: Refusal) -> bytes:
    """The status line and the headers have left, so the event holds what they would have said."""
    headers = {"status": refusal.status, "retry_after": retry_after(refusal)}
    return _event("error", json.loads(error_json(refusal)) | headers)


def _event(name: str, data: dict[str, Any]) -> bytes:
    # ASCII, because some clients also end a line at U+0085 and U+2028.
    return f"event: {name}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


def _key(call: Call) -> str | None:
    if (key := call.request.headers.get("Idempotency-Key")) == "":
        # An unset variable in a script would make every cell a repeat of the first.
        raise Invalid("invalid_request", "The Idempotency-Key header is empty.")
    return key
