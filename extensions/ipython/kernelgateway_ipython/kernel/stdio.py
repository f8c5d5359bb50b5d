"""The standard streams: plain pipes to the supervisor, put back after every cell, and no stdin."""

import builtins
import contextlib
import ctypes
import getpass
import io
import os
import pdb
import sys
from typing import Any, NoReturn

from IPython.core.error import StdinNotImplementedError

_libc = ctypes.CDLL(None)
_LINE_BUFFERED = 1
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "line_buffering": True}


def _no_stdin(*_: Any, **__: Any) -> NoReturn:
    raise StdinNotImplementedError(
        "There is no stdin here, and nobody to answer a prompt. Put the value in the code."
    )


class _NoStdin(io.TextIOBase):
    read = readline = _no_stdin


class _Lasting(io.BufferedWriter):
    """Stays open, because a discarded wrapper or a `with` block would close it for good."""

    def close(self) -> None:
        self.flush()


def _open(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(_Lasting(raw), **_TEXT)


class Stdio:
    def __init__(self) -> None:
        self._spares = {1: os.dup(1), 2: os.dup(2)}
        self._streams = {1: _open(1), 2: _open(2)}
        builtins.input = getpass.getpass = sys.breakpointhook = _no_stdin
        pdb.set_trace = pdb.post_mortem = _no_stdin
        _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, 0)
        self.restore()

    def restore(self) -> None:
        flush()
        _libc.fflush(None)
        for descriptor, spare in self._spares.items():
            os.dup2(spare, descriptor)
            try:
                self._streams[descriptor].reconfigure(**_TEXT)
            except (ValueError, OSError):
                self._streams[descriptor] = _open(descriptor)
        sys.stdin = _NoStdin()
        sys.stdout = sys.__stdout__ = self._streams[1]  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = self._streams[2]  # type: ignore[misc]


def flush() -> None:
    for name in ("stdout", "stderr"):
        with contextlib.suppress(Exception):  # a cell can put anything there, or nothing
            getattr(sys, name).flush()
