"""The words for how a cell ended, and for what became of its variables.

The text for a model, Jupyter's replies and the notebook all take them from here.
"""

from collections.abc import Collection, Iterator

from kernelgateway.results import Status, Variables

# Each completes the sentence "The cell …".
ENDINGS: dict[Status, str] = {
    "ok": "finished",
    "error": "raised an error",
    "denied": "was denied",
    "timeout": "ran out of time",
    "cpu_limit": "ran out of CPU time",
    "out_of_memory": "ran out of memory",
    "crashed": "crashed",
    "interrupted": "was interrupted",
    "artifact_limit": "wrote more than the limit on files",
    "pending_approval": "waits for approval",
    "unavailable": "failed through a fault of the gateway",
}
VARIABLES: dict[Variables, str] = {
    "lost": "Variables and imports from earlier cells are lost. Earlier files remain.",
    "replayed": "Variables were lost, and rebuilt by running earlier cells again.",
    "rolled_back": "The cell was rolled back: variables and imports are as they were before it.",
    "restored": "Variables and imports were restored from a saved state.",
}
# The notices that name variables. A model reads them first, with the verdict.
VARIABLE_NOTICES = ALL_LOST, PARTLY_LOST, NOT_YET_RESTORED, NOT_REBUILT, SETTINGS_LOST = (
    "variables_lost",
    "variables_partly_lost",
    "variables_not_yet_restored",
    "variables_not_rebuilt",
    "settings_lost",
)
# Why a killed cell could not be rolled back. Each completes the sentence "… because".
ROLLBACK_OBSTACLES = {
    "threads": "other threads were alive when it began",
    "processes": "other processes were alive when it began",
    "memory": "it changed or replaced so much data that the earlier version did not fit beside it",
    "shared": "an open file, a pipe or shared memory could not be put back as it was",
    "tmp": "a large file in /tmp could not be put back as it was",
    "disturbed": "the paused copy of the kernel was killed or woken",
    "no_copy": "the kernel could not be copied before it began",
    "unsupported": "this sandbox keeps no paused copy of its kernel",
}
# What can cut a cell short: the status, the error's name, and its message with room for the limit.
# The keys are the values of `cell_finished.stopped`.
STOPS: dict[str, tuple[Status, str, str]] = {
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
    "stored_bytes": ("artifact_limit", "StorageQuotaError", "Its files are over a quota."),
    "interrupt": ("interrupted", "KeyboardInterrupt", "It was interrupted on request."),
    "crash": ("crashed", "KernelCrashed", "The kernel was lost while it ran."),
    "gateway": ("crashed", "GatewayStopped", "The gateway stopped before it had a result."),
    "unavailable": ("unavailable", "Unavailable", "The fault is the gateway's, not the code's."),
}

# Statuses that only a stop can give.
_STOPPED = ("timeout", "cpu_limit", "out_of_memory", "crashed", "interrupted")
_OTHER_VERDICTS: dict[Status, str] = {
    "denied": "The cell was denied and did not run.",
    "pending_approval": "The cell has not run: it waits for a person's approval.",
    "unavailable": "The service could not run this cell to its end; the code is not at fault.",
    "artifact_limit": "The cell's files are over a limit, so all its changes to files were undone.",
}
_ADVICE: dict[Status, str] = {
    "timeout": "Do less in one cell, or find a faster way.",
    "cpu_limit": "Do less in one cell, or find a faster way.",
    "out_of_memory": "Read fewer columns, use smaller types, or work in chunks.",
    "artifact_limit": "Narrow the request, so that it makes fewer or smaller files. To deliver "
    "many files, build them in /tmp and save only their zip in /outputs.",
}


def has_own_words(notices: Collection[str]) -> bool:
    """Whether one of these notices explains the loss, so "all are lost" must not be said."""
    return PARTLY_LOST in notices or NOT_YET_RESTORED in notices


def verdict(
    status: Status,
    variables: Variables,
    *,
    reason: str = "",
    stopped: bool = False,
    started: bool = True,
    undone: bool = False,
    notices: Collection[str] = (),
) -> Iterator[str]:
    """The sentences that a model reads first. A cell that simply ran to its end gets none.

    `reason` is the gateway's own explanation. `started` says whether the cell reached its kernel,
    and `undone` whether its changes to variables are gone. `notices` are the result's codes.
    """
    stopped = stopped or status in _STOPPED
    cut_short = stopped and started
    if stopped:
        yield "The cell did not finish." if started else "The cell did not run."
    elif status in _OTHER_VERDICTS:
        yield _OTHER_VERDICTS[status]
    if reason:
        yield reason if reason.endswith((".", "?", "!")) else f"{reason}."
    if cut_short:
        yield "Its output is partial and is no result. Its changes to files were undone."

    if variables == "lost" and has_own_words(notices):
        pass
    elif variables == "lost" and (stopped or status in _OTHER_VERDICTS):
        yield "All variables and imports are lost: define them again. Earlier files remain."
    elif variables in VARIABLES:
        yield VARIABLES[variables]
        if variables == "restored" and cut_short:
            yield "They are as before this cell." if undone else "The cell may have changed some."
    elif cut_short:
        yield "Variables survive, though the cell may have changed some before it stopped."
    if status in _ADVICE:
        yield _ADVICE[status]
