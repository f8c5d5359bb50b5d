"""The status and the error of a cell that was stopped, or that never ran."""

from kernelgateway.events import CellFinished
from kernelgateway.results import CellError, Status
from kernelgateway.settings import Limits
from kernelgateway.wording.markdown import exact_size
from kernelgateway.wording.statuses import STOPS


def explain(stopped: str, limits: Limits, detail: str = "") -> tuple[Status, CellError]:
    status, name, sentence = STOPS[stopped]
    message = sentence.format(_amount(stopped, getattr(limits, stopped, 0)))
    if detail:
        message += f" {detail[0].upper()}{detail[1:].rstrip('.')}."
    return status, CellError(name=name, message=message)


def stopped_cell(cell: str, stopped: str, detail: str = "") -> CellFinished:
    """The result of a cell that was stopped by something other than a limit, with no output."""
    status, error = explain(stopped, Limits(), detail)
    return CellFinished(cell=cell, status=status, stopped=stopped, error=error)


def not_run(cell: str, cause: str) -> CellFinished:
    """The result of a cell that the gateway could not start. `cause` is a sentence."""
    error = CellError(name="Unavailable", message=f"The cell did not run. {cause}")
    return CellFinished(cell=cell, status="unavailable", error=error)


def _amount(limit: str, value: float) -> str:
    if limit.endswith("_seconds"):
        return f"{value:g} s"
    if limit.endswith("_bytes"):
        return exact_size(value)
    return f"{value:.0f}"
