"""The status and the error of a request that ended or was stopped, or of a cell that never ran."""

from kernelgateway.events import CellFinished
from kernelgateway.relay.exchange import Ending
from kernelgateway.relay.kernel import Request
from kernelgateway.results import CellError, Status
from kernelgateway.settings import Limits
from kernelgateway.wording.markdown import exact_size
from kernelgateway.wording.statuses import STOPS


def outcome(ending: Ending, request: Request, limits: Limits) -> tuple[Status, CellError | None]:
    """It finishes the request's output."""
    error = request.output.finish().error
    if ending.stopped:
        in_force = limits.model_copy(update={"wall_seconds": request.seconds})
        status, stop = _explain(ending.stopped, in_force, ending.detail)
        # Where the cell was when it was stopped.
        return status, stop.model_copy(update={"traceback": error.traceback if error else ""})
    if error is None and request.reply and request.reply.get("status") == "ok":
        return "ok", None
    return "error", error or CellError(name="Error", message="The kernel gave no reason.")


def _explain(stopped: str, limits: Limits, detail: str) -> tuple[Status, CellError]:
    status, name, sentence = STOPS[stopped]
    message = sentence.format(_amount(stopped, getattr(limits, stopped, 0)))
    if detail:
        message += f" {detail[0].upper()}{detail[1:].rstrip('.')}."
    return status, CellError(name=name, message=message)


def stopped_cell(cell: str, stopped: str, detail: str = "") -> CellFinished:
    """The result of a cell that was stopped by something other than a limit, with no output."""
    status, error = _explain(stopped, Limits(), detail)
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
