"""Whether a fork of this process would miss a thread. Only the thread that forks is copied."""

import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# A thread that was joined takes a moment more to end.
_ENDING_SECONDS = 0.05

# Arrow starts its two pools again after a fork, so their idle workers are no loss. Only its C++
# interface says how many there are. If a later Arrow renames these symbols, its workers count like
# any other thread.
_ARROW_POOLS = (
    "_ZN5arrow8internal16GetCpuThreadPoolEv",
    "_ZN5arrow2io8internal15GetIOThreadPoolEv",
)
_ARROW_WORKERS = "_ZN5arrow8internal10ThreadPool17GetActualCapacityEv"
_ARROW_TASKS = "_ZN5arrow8internal10ThreadPool11GetNumTasksEv"


class Threads:
    """Made when the process has only its main thread and ZeroMQ's."""

    def __init__(self) -> None:
        self._own = _count()
        self._lasting = 0

    def are_expendable(self) -> bool:
        if len(sys._current_frames()) > 1:
            return False
        deadline = time.monotonic() + _ENDING_SECONDS
        while (others := self._others()) > self._lasting and time.monotonic() < deadline:
            time.sleep(0.001)
        self._lasting = others
        return not others

    def _others(self) -> int:
        others = _count() - self._own
        if others and "pyarrow.lib" in sys.modules:
            others -= _arrow_counter()()
        return others


def start_no_signal_thread(pyarrow: Any) -> None:
    pyarrow.enable_signal_handlers(False)


def _count() -> int:
    return os.stat("/proc/self/task").st_nlink - 2


@functools.cache
def _arrow_counter() -> Callable[[], int]:
    """Gives a function that counts the workers of Arrow's idle pools."""
    try:
        arrow = ctypes.CDLL(sys.modules["pyarrow.lib"].__file__)
        pools = [ctypes.CFUNCTYPE(ctypes.c_void_p)((name, arrow))() for name in _ARROW_POOLS]
        method = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
        workers, tasks = method((_ARROW_WORKERS, arrow)), method((_ARROW_TASKS, arrow))
    except (OSError, AttributeError):
        return lambda: 0
    return lambda: sum(workers(pool) for pool in pools if not tasks(pool))
