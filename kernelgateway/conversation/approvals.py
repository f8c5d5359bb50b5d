"""Cells that wait for an approver. Their state is in the record alone, so it survives a restart."""

import hashlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from kernelgateway.audit.chain import Entry, timestamp
from kernelgateway.events import (
    ApprovalDecided,
    ApprovalRequested,
    CellFinished,
    CellSubmitted,
)
from kernelgateway.policy.check import Verdict
from kernelgateway.results import CellError, Notice

E = TypeVar("E")


@dataclass
class CellHistory:
    """How far one cell has come."""

    submitted: CellSubmitted
    requested: ApprovalRequested | None
    decided: ApprovalDecided | None
    finished: CellFinished | None

    @classmethod
    def of(cls, entries: list[Entry]) -> "CellHistory | None":
        def find(kind: type[E]) -> E | None:
            return next((entry.event for entry in entries if isinstance(entry.event, kind)), None)

        if (submitted := find(CellSubmitted)) is None:
            return None
        return cls(submitted, find(ApprovalRequested), find(ApprovalDecided), find(CellFinished))

    @property
    def waiting(self) -> bool:
        return bool(self.requested and not self.decided and not self.finished)

    @property
    def seconds_left(self) -> float:
        assert self.requested
        return (datetime.fromisoformat(self.requested.expires) - datetime.now(UTC)).total_seconds()


def request(submitted: CellSubmitted, seconds: float) -> ApprovalRequested:
    return ApprovalRequested(
        cell=submitted.cell,
        code_sha256=hashlib.sha256(submitted.code.encode()).hexdigest(),
        expires=timestamp(datetime.now(UTC) + timedelta(seconds=seconds)),
    )


def pending(submitted: CellSubmitted, requested: ApprovalRequested, approved: bool) -> CellFinished:
    """Stands in for the result until there is one. It is never recorded."""
    reasons = " ".join(found.message for found in submitted.findings if found.action == "approve")
    message = (
        "It is approved, and has not finished yet."
        if approved
        else f"{reasons} It has not run, and waits for an approver until {requested.expires}."
    )
    notice = Notice(
        code="pending_approval",
        message=f"{message} Do not send it again: fetch the result of cell {submitted.cell}.",
    )
    return CellFinished(
        cell=submitted.cell, status="pending_approval", variables="kept", notices=[notice]
    )


def in_a_rerun(verdict: Verdict, approved: bool) -> Verdict:
    """A cell that runs again never waits: later, it would miss its place and its replies."""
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
    return CellFinished(cell=decided.cell, status="denied", variables="kept", error=error)
