"""Which recorded cells must run again to rebuild the variables. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelgateway.conversation.rerun.steps import KernelLost, RecordedCell, RecoveryStep, Step
from kernelgateway.events import KernelRestarted


@dataclass
class Plan:
    cells: list[RecordedCell] = field(default_factory=list)
    # Whether the conversation went on without some variables, among these cells or after them.
    across_loss: bool = False
    # Cells that were stopped after they may have changed variables, and cells that ended in an
    # error while variables were missing. If those ran again, they might now succeed.
    skipped: list[RecordedCell] = field(default_factory=list)
    # Why no cell can run again, if the caller may be expecting a recovery.
    refusal: str | None = None


def plan(steps: Sequence[Step], *, has_kernel: bool) -> Plan:
    """Without a kernel, rebuild the last one. With a kernel, rebuild what was last lost."""
    # `earlier` has the previous kernel's cells. `whole` has the present kernel's up to a loss of
    # variables, and `after_loss` has the rest.
    earlier: list[RecordedCell] = []
    whole: list[RecordedCell] = []
    after_loss: list[RecordedCell] | None = None
    kernel = refusal = None
    just_failed = False
    for step in steps:
        if isinstance(step, KernelRestarted):
            if kernel is not None:
                refusal = "The kernel was restarted on request."
            earlier, whole, after_loss, kernel = [], [], None, None
        elif isinstance(step, RecoveryStep):
            refusal, just_failed = step.failure, step.failure is not None
            if step.failure is None:
                earlier, whole, after_loss, kernel = [], list(step.cells), None, step.kernel
        elif isinstance(step, KernelLost):
            after_loss = after_loss or []
            refusal = refusal if just_failed else None
        elif isinstance(step, RecordedCell) and step.started:
            if step.kernel != kernel and _can_rebuild(before := whole + (after_loss or [])):
                earlier, whole, after_loss = before, [], None
                refusal = refusal if just_failed else None
            kernel, just_failed = step.kernel, False
            (whole if after_loss is None else after_loss).append(step)

    present = whole + (after_loss or [])
    if not has_kernel:
        if _can_rebuild(present):
            return _plan(whole, after_loss)
        return _plan(earlier, None) if earlier else Plan(refusal=refusal)
    if not refusal and _still_missing(earlier, present):
        return _plan(earlier, present)
    if not refusal and after_loss is not None:
        return _plan(whole, after_loss)
    return Plan(refusal=refusal)


def _still_missing(earlier: list[RecordedCell], present: list[RecordedCell]) -> bool:
    def defined(cells: list[RecordedCell]) -> set[str]:
        return {name for cell in cells if cell.finished for name in cell.finished.defined or ()}

    unknown = any(c.repeatable and c.finished and c.finished.defined is None for c in earlier)
    return unknown or bool(defined(earlier) - defined(present))


def _can_rebuild(cells: list[RecordedCell]) -> bool:
    return any(cell.repeatable for cell in cells)


def _plan(before_loss: list[RecordedCell], after_loss: list[RecordedCell] | None) -> Plan:
    cells = [cell for cell in before_loss if cell.repeatable]
    cells += [c for c in after_loss or [] if c.finished and c.finished.status == "ok"]
    wanted = {cell.number for cell in cells}
    skipped = [
        cell
        for cell in (*before_loss, *(after_loss or []))
        if cell.number not in wanted and (cell.left_traces or cell.repeatable)
    ]
    return Plan(cells, after_loss is not None, skipped)
