"""A cell: what its caller asks for, and how far it has come. Nothing here does I/O.

Each event on the record moves a cell to its next phase, and no event leads out of `finished`.
So a cell starts at most once, and has at most one result.
"""

import enum
import math
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from kernelgateway.access.tokens import Caller
from kernelgateway.errors import Invalid, TooLarge
from kernelgateway.events import (
    ApprovalDecided,
    ApprovalRequested,
    CellFinished,
    CellStarted,
    CellSubmitted,
    Environment,
    Event,
)
from kernelgateway.policy.operations import Operation
from kernelgateway.policy.verdict import Verdict
from kernelgateway.results import Notice
from kernelgateway.settings import Limits
from kernelgateway.wording.characters import spell_out_surrogates

_MAX_LABEL = 256
_ESCAPED = Notice(code="code_escaped", message="Lone surrogates in the code were made escapes.")

# Gives the stored reply to the request with this hash, or None if the record has no more of them.
# From a request's hash to its reply, and to the file with a query's result.
RecordedReplies = Callable[[str], Awaitable[tuple[bytes, Path | None] | None]]


class Phase(enum.Enum):
    new = enum.auto()  # not on the record yet
    submitted = enum.auto()
    waiting = enum.auto()  # for an approver
    decided = enum.auto()
    running = enum.auto()
    finished = enum.auto()


TRANSITIONS: dict[Phase, dict[type[Event], Phase]] = {
    Phase.new: {CellSubmitted: Phase.submitted},
    Phase.submitted: {
        ApprovalRequested: Phase.waiting,
        CellStarted: Phase.running,
        CellFinished: Phase.finished,
    },
    Phase.waiting: {ApprovalDecided: Phase.decided, CellFinished: Phase.finished},
    Phase.decided: {CellStarted: Phase.running, CellFinished: Phase.finished},
    Phase.running: {CellFinished: Phase.finished},
    Phase.finished: {},
}
_MOVING_EVENTS = {kind for moves in TRANSITIONS.values() for kind in moves}


@dataclass(frozen=True)
class Rerun:
    """What a replayed cell takes from the record: its seed, the broker's replies and the clock."""

    seed: int | None
    # Without them, its calls are real ones.
    replies: RecordedReplies | None
    # As in `CellFinished.clock`. Without a reading, it has the present time.
    clock: Sequence[int] = ()
    # Whether the original cell's approval also covers this run.
    approved: bool = False


@dataclass(frozen=True)
class Cell:
    """What a caller asks to run."""

    code: str
    timeout: float | None = None
    model: str | None = None
    idempotency_key: str | None = None
    # Bring lost variables back first. None leaves that to the profile.
    recover: bool | None = None
    # Set when `code` was made by the gateway, for a fixed operation.
    operation: Operation | None = None
    rerun: Rerun | None = None
    environment: Environment | None = None

    def check(self, limits: Limits) -> None:
        check_code(self.code, limits)
        if self.timeout is not None and not (math.isfinite(self.timeout) and self.timeout > 0):
            raise Invalid("invalid_timeout", "The timeout must be a positive number of seconds.")
        check_label("model", self.model)
        check_label("idempotency key", self.idempotency_key)


@dataclass
class CellState:
    """One cell, from its arrival to its result.

    `submitted` holds the request, the policy's findings and the notices, so a cell that waits for
    an approver loses none of them, even across a restart.
    """

    submitted: CellSubmitted
    rerun: Rerun | None = None
    phase: Phase = Phase.new
    requested: ApprovalRequested | None = None
    decided: ApprovalDecided | None = None
    started: CellStarted | None = None
    finished: CellFinished | None = None
    # An interrupt has named this cell.
    interrupted: bool = False
    # About a recovery that ran for this cell. Its result begins with them.
    notices: list[Notice] = field(default_factory=list)

    @classmethod
    def new(cls, caller: Caller, asked: Cell, limits: Limits) -> "CellState":
        code, operation = spell_out_surrogates(asked.code), asked.operation
        submitted = CellSubmitted(
            cell=secrets.token_hex(8),
            caller=caller.name,
            may_call=caller.may_call,
            groups=list(caller.groups),
            model=asked.model,
            code=code,
            timeout=min(asked.timeout or limits.wall_seconds, limits.wall_seconds),
            idempotency_key=asked.idempotency_key,
            recover=asked.recover,
            environment=asked.environment,
            operation=operation.operation if operation else None,
            operation_json=operation.model_dump_json(exclude_defaults=True) if operation else None,
            notices=[] if code == asked.code else [_ESCAPED],
        )
        return cls(submitted, asked.rerun)

    @classmethod
    def from_record(cls, events: list[Event]) -> "CellState | None":
        """`events` are those that name the cell. None if it was never submitted."""
        if not events or not isinstance(events[0], CellSubmitted):
            return None
        cell = cls(events[0])
        cell.advance(event for event in events if type(event) in _MOVING_EVENTS)
        return cell

    @property
    def id(self) -> str:
        return self.submitted.cell

    @property
    def code_to_run(self) -> str:
        executed = self.submitted.executed
        return self.submitted.code if executed is None else executed

    @property
    def seconds_to_decide(self) -> float:
        """How long an approver still has. Infinite for a cell that waits for none."""
        if self.phase is not Phase.waiting or self.requested is None:
            return math.inf
        return (datetime.fromisoformat(self.requested.expires) - datetime.now(UTC)).total_seconds()

    def take_verdict(self, verdict: Verdict) -> None:
        submitted = self.submitted
        submitted.findings = verdict.findings
        submitted.executed = None if verdict.code == submitted.code else verdict.code
        submitted.notices = [*verdict.notices, *submitted.notices]

    def to_record(self, *events: Event) -> list[Event]:
        """The events to write: `events`, preceded by the submission if the cell is new.

        Raises if the cell's phase does not allow them.
        """
        whole = [self.submitted, *events] if self.phase is Phase.new else list(events)
        phase = self.phase
        for event in whole:
            phase = _next_phase(phase, event)
        return whole

    def advance(self, recorded: Iterable[Event]) -> None:
        for event in recorded:
            self.phase = _next_phase(self.phase, event)
            match event:
                case ApprovalRequested():
                    self.requested = event
                case ApprovalDecided():
                    self.decided = event
                case CellStarted():
                    self.started = event
                case CellFinished():
                    self.finished = event


def _next_phase(phase: Phase, event: Event) -> Phase:
    if (following := TRANSITIONS[phase].get(type(event))) is None:
        raise RuntimeError(f"{event.type} cannot happen to a cell that is {phase.name}")
    return following


def check_code(code: str, limits: Limits) -> None:
    if (size := len(code.encode(errors="surrogatepass"))) > limits.code_bytes:
        message = f"The code has {size} bytes, and the limit is {limits.code_bytes:d}."
        raise TooLarge("code_too_large", message)


def check_label(what: str, label: str | None) -> None:
    if label is not None and (len(label) > _MAX_LABEL or not label.isprintable()):
        message = f"The {what} must be printable text of at most {_MAX_LABEL} characters."
        raise Invalid("invalid_request", message)
