"""Summarises an upload in a worker, a fork of pid 1 whose memory no user code has touched.

A fork costs more than a small table's summary, so uploads that follow each other share a worker.
"""

import contextlib
import json
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelgateway_runtime import processes
from kernelgateway_supervisor import children
from kernelgateway_supervisor.meter import Meter
from kernelgateway_supervisor.preload import Preloaded

_SUMMARY_BYTES = 1 << 17
# A worker that has grown by more is not used again, or the next summary would lack that memory.
_REUSED_BYTES = 32 << 20
_END = b"\0"
_OUT_OF_MEMORY = "it needed more memory than the sandbox has left"
_REHEARSAL = Path("/tmp/rehearsal.csv")


class Summaries:
    def __init__(self, preloaded: Preloaded, meter: Meter) -> None:
        self._preloaded, self._meter = preloaded, meter
        self._worker: tuple[int, socket.socket] | None = None
        self._rehearsed = False
        # The worker has made a summary, and waits for another.
        self.lingers = False

    def prepare(self) -> None:
        """Fork the first upload's worker now. Only before any cell, since it writes to /tmp."""
        self.dismiss()
        self._worker, self._rehearsed = children.fork_worker(self._preloaded, _rehearse), True

    def dismiss(self) -> bool:
        """End the worker. Gives whether memory has run out."""
        if self._worker is None:
            return False
        (pid, connection), self._worker = self._worker, None
        self.lingers = False
        connection.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # it was reaped already
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        if self._rehearsed:
            self._rehearsed = False
            _REHEARSAL.unlink(missing_ok=True)
        # This sample also keeps the worker's CPU time out of the next cell's.
        return self._meter.sample(None) == "memory_bytes"

    def make(self, path: str, seconds: float) -> dict[str, Any]:
        self._worker = self._worker or children.fork_worker(self._preloaded, _summarize)
        pid, connection = self._worker
        with contextlib.suppress(OSError):  # a dead worker gives no text
            connection.sendall(json.dumps(path).encode() + b"\n")
        deadline = time.monotonic() + seconds
        text, problem = b"", None
        while not (problem or text.endswith(_END)):
            if self._meter.sample(None) == "memory_bytes":
                problem = _OUT_OF_MEMORY
            elif time.monotonic() > deadline:
                problem = f"it took more than {seconds:g} s"
            elif len(text) > _SUMMARY_BYTES:
                problem = "it was too long"
            elif select.select([connection], [], [], self._meter.interval)[0]:
                if not (piece := _receive(connection)):
                    break
                text += piece
        grown = processes.anonymous(pid) - processes.anonymous(os.getpid())
        self.lingers = text.endswith(_END) and grown < _REUSED_BYTES
        text = text.removesuffix(_END)
        if not self.lingers and self.dismiss() and not text.rpartition(b"\n")[2]:
            problem = _OUT_OF_MEMORY
        # A line about a large table's first rows comes first, in case the whole is too much.
        sample, _, whole = text.decode(errors="replace").rpartition("\n")
        if not problem and not whole:
            problem = "its worker crashed"
        return {"text": sample if problem else whole, "problem": problem}


def _receive(connection: socket.socket) -> bytes:
    try:
        return connection.recv(_SUMMARY_BYTES)
    except ConnectionError:  # the worker died before it had read the path
        return b""


def _summarize(descriptor: int) -> None:
    with open(descriptor, "rb", closefd=False) as paths, open(descriptor, "w") as reply:

        def send(summary: Any, end: str = "\n") -> None:
            print(json.dumps(summary), end=end, file=reply, flush=True)

        for path in paths:
            send(_summary(json.loads(path), send), _END.decode())


def _rehearse(descriptor: int) -> None:
    """A fork's page faults take most of its first summary's time, so it takes them now."""
    _REHEARSAL.write_text("day,name,count,price\n2020-01-31,a,1,1.5\n2020-02-01,b,2,2.5\n")
    _summary(str(_REHEARSAL))
    _summarize(descriptor)


def _summary(path: str, on_sample: Callable[[Any], None] | None = None) -> dict[str, Any] | None:
    try:
        from kernelgateway_ipython.tables import summarize

        return summarize(path, on_sample)
    except Exception as error:
        return {"error": str(error)[:1000] or type(error).__name__}
