"""What can cut a cell short, and the status and the words for each."""

from kernelgateway.events import CellFinished
from kernelgateway.results import CellError, Status
from kernelgateway.settings import Limits

# The keys are `cell_finished.stopped`: the name of a limit, or of another cause.
_STOPS: dict[str, tuple[Status, str, str]] = {
    "wall_seconds": ("timeout", "TimeoutError", "It reached the wall-clock limit of {}."),
    "cpu_seconds": ("cpu_limit", "CPULimitError", "It reached the CPU time limit of {}."),
    "memory_bytes": ("out_of_memory", "OutOfMemoryError", "It reached the memory limit of {}."),
    "tasks": ("error", "TaskLimitError", "It reached the task limit of {} threads and processes."),
    "outputs_bytes": ("artifact_limit", "StorageLimitError", "It filled /outputs, which holds {}."),
    "tmp_bytes": (
        "artifact_limit",
        "StorageLimitError",
        "It filled /tmp, which holds {}. /tmp was emptied.",
    ),
    "inodes": (
        "artifact_limit",
        "StorageLimitError",
        "It reached the inode limit of {} names. /tmp was emptied.",
    ),
    "artifact_bytes": ("artifact_limit", "ArtifactLimitError", "One file may have at most {}."),
    "artifacts_bytes": ("artifact_limit", "ArtifactLimitError", "All files may have at most {}."),
    "artifacts": ("artifact_limit", "ArtifactLimitError", "/outputs may hold at most {} files."),
    "interrupt": ("interrupted", "KeyboardInterrupt", "It was interrupted on request."),
    "crash": ("crashed", "KernelCrashed", "The kernel was lost while it ran."),
    "gateway": ("crashed", "GatewayStopped", "The gateway stopped before it had a result."),
    "unavailable": ("unavailable", "Unavailable", "The fault is the gateway's, not the code's."),
}


def explain(stopped: str, limits: Limits, detail: str = "") -> tuple[Status, CellError]:
    status, name, sentence = _STOPS[stopped]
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
        return f"{value / (1 << 20):g} MiB" if value % (1 << 20) == 0 else f"{value:.0f} bytes"
    return f"{value:.0f}"
