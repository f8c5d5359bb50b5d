"""The events and results of a cell that needs an approver."""

import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from kernelgateway.conversation.cell import CellState, Phase
from kernelgateway.errors import Conflict, Forbidden
from kernelgateway.events import ApprovalDecided, ApprovalRequested, CellFinished
from kernelgateway.evidence.chain import timestamp
from kernelgateway.policy.verdict import Verdict
from kernelgateway.reply_models import ApprovalOutcome
from kernelgateway.results import CellError, Notice


def request(cell: CellState, seconds: float) -> ApprovalRequested:
    return ApprovalRequested(
        cell=cell.id,
        code_sha256=hashlib.sha256(cell.submitted.code.encode()).hexdigest(),
        expires=timestamp(datetime.now(UTC) + timedelta(seconds=seconds)),
    )


def outcome(cell: CellState) -> ApprovalOutcome:
    decided = cell.decided
    if cell.requested is None:
        message = "This cell does not wait for an approval."
    elif cell.phase is Phase.waiting:
        message = "This cell waits for an approver."
    elif decided is None:
        message = "This cell was withdrawn, and did not run."
    elif decided.decision == "expired":
        message = "Nobody decided on this cell in time, so it did not run."
    else:
        why = f": {decided.reason}" if decided.reason else "."
        message = f"This cell was {decided.decision} by {decided.caller}{why}"
    return ApprovalOutcome(decision=decided.decision if decided else None, message=message)


def check_decision(cell: CellState, approver: str, code_sha256: str) -> None:
    if cell.phase is not Phase.waiting or cell.requested is None:
        raise Conflict("not_pending", outcome(cell).message)
    if cell.submitted.caller == approver:
        raise Forbidden("own_request", "Nobody can decide on their own cell.")
    if cell.requested.code_sha256 != code_sha256:
        raise Conflict("other_code", "code_sha256 is not the hash of this cell's code.")


def pending(cell: CellState) -> CellFinished:
    """Stands in for the result until there is one. It is never recorded."""
    assert cell.requested
    message = "It is approved, and has not finished yet."
    if cell.phase is Phase.waiting:
        reasons = " ".join(f.message for f in cell.submitted.findings if f.action == "approve")
        until = cell.requested.expires
        message = f"{reasons} It has not run, and waits for an approver until {until}."
    notice = Notice(
        code="pending_approval",
        message=f"{message} Do not send it again: fetch the result of cell {cell.id}.",
    )
    return CellFinished(cell=cell.id, status="pending_approval", notices=[notice])


def in_a_rerun(verdict: Verdict, approved: bool) -> Verdict:
    """A replayed cell never waits for an approver, or the cells behind it would overtake it."""
    if approved:
        notice = Notice(code="approved_before", message="It ran on its original's approval.")
        return replace(verdict, action="run", notices=[*verdict.notices, notice])
    message = "It needs an approval, and no trusted record shows that its original had one."
    return replace(verdict, action="deny", error=CellError(name="ApprovalNeeded", message=message))


def refused(decided: ApprovalDecided) -> CellFinished:
    if decided.decision == "rejected":
        error = CellError(
            name="ApprovalRejected", message=f"An approver rejected it. {decided.reason}".strip()
        )
    else:
        error = CellError(name="ApprovalExpired", message="Nobody approved it in time.")
    return CellFinished(cell=decided.cell, status="denied", error=error)
