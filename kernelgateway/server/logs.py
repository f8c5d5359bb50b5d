"""Logs as lines of JSON, which hold no code, output, file name or token."""

import atexit
import contextlib
import json
import logging
import queue
import re
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any, TextIO

_FACTS = (
    *("conversation", "cell", "status", "error", "method", "route", "seconds"),
    *("caller", "tenant", "address"),
)
_BACKLOG_LINES = 10_000
_BATCH_LINES = 50
_FLUSH_SECONDS = 2
# A line waits this long, so that writing it does not delay the reply that it tells of.
_GATHER_SECONDS = 0.05


def configure_logging(level: int | str = logging.INFO, stream: TextIO | None = None) -> None:
    """Send this process's logs to `stream`, by default stderr. Libraries log from WARNING up."""
    logging.basicConfig(handlers=[_JsonLines(stream or sys.stderr)], level="WARNING", force=True)
    logging.getLogger("kernelgateway").setLevel(level.upper() if isinstance(level, str) else level)
    logging.captureWarnings(True)


class _JsonLines(logging.Handler):
    """A thread does the writing, so that a reader which stalls cannot stall the event loop."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        # Each with the number that were dropped before it.
        self._records: queue.SimpleQueue[tuple[logging.LogRecord, int] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._taken = self._written = self._dropped = 0
        self._thread = threading.Thread(target=self._write, name="logs", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def emit(self, record: logging.LogRecord) -> None:
        if self._taken - self._written >= _BACKLOG_LINES:
            self._dropped += 1
        else:
            self._records.put((record, self._dropped))
            self._taken, self._dropped = self._taken + 1, 0

    def close(self) -> None:
        self._records.put(None)
        self._closing.set()
        self._thread.join(_FLUSH_SECONDS)
        super().close()

    def _write(self) -> None:
        while True:
            gathered = [self._records.get()]
            if self._records.qsize() < _BATCH_LINES:
                self._closing.wait(_GATHER_SECONDS)
            while len(gathered) < _BATCH_LINES and not self._records.empty():
                gathered.append(self._records.get())
            with contextlib.suppress(OSError, ValueError):
                self._stream.write("".join(_text(*each) for each in gathered if each))
                self._stream.flush()
            self._written += len(gathered)
            if None in gathered:
                return


def _text(record: logging.LogRecord, dropped: int) -> str:
    try:
        line = _line(record)
    except Exception:
        line = {"level": "error", "logger": record.name, "message": "A log call is malformed"}
    if dropped:
        line["lines_dropped"] = dropped
    return json.dumps(line, default=str) + "\n"


def _message(record: logging.LogRecord) -> str:
    """What goes into a library's message, a warning or an exception may be a client's text."""
    if record.name.partition(".")[0] == "kernelgateway":
        return record.getMessage()
    if record.name == "py.warnings":
        place_and_kind = re.match(r".*?:\d+: \w+", record.getMessage())
        return place_and_kind[0] if place_and_kind else "A warning"
    return str(record.msg).partition("\n")[0]


def _line(record: logging.LogRecord) -> dict[str, Any]:
    line = {
        "time": datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": _message(record),
        **{name: fact for name in _FACTS if (fact := getattr(record, name, None)) is not None},
    }
    if record.exc_info and record.exc_info[0]:
        kind, _, trace = record.exc_info
        frames = [
            f"{frame.f_code.co_filename}:{number} in {frame.f_code.co_name}"
            for frame, number in traceback.walk_tb(trace)
        ]
        return {**line, "exception": kind.__qualname__, "traceback": frames}
    return line
