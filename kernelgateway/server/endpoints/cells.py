"""Routes that run cells, and that decide on those which wait for an approver."""

import contextlib

from kernelgateway.access.tokens import Role
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.policy.operations import Operation, code_for
from kernelgateway.reply_models import ApprovalOutcome
from kernelgateway.results import CellResult, CheckedMessage
from kernelgateway.server import streaming
from kernelgateway.server.endpoints.record import log_if_reviewing
from kernelgateway.server.models import (
    ApprovalList,
    ApprovalRequest,
    CellRequest,
    Done,
    InterruptQuery,
    MessageRequest,
    ResultQuery,
)
from kernelgateway.server.rest import Call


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
        with contextlib.suppress(
            Unavailable
        ):  # the cell is stopped, so this must not say otherwise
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
    code_sha256 = asked.code_sha256.lower()
    await call.conversation.decide(call.caller, cell, asked.approve, code_sha256, asked.reason)
    return Done()


async def _run(call: Call, cell: Cell) -> CellResult | None:
    if streaming.MEDIA_TYPE in call.request.headers.get("Accept", "").lower():
        await streaming.stream_cell(call, cell)
        return None
    return await call.conversation.execute(call.caller, cell)


def _key(call: Call) -> str | None:
    if (key := call.request.headers.get("Idempotency-Key")) == "":
        # An unset variable in a script would make every cell a repeat of the first.
        raise Invalid("invalid_request", "The Idempotency-Key header is empty.")
    return key
