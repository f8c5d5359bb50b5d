"""Logs as lines of JSON, which hold no code, output, file name or token."""

import contextlib
import json
import logging
import queue
import re
import sys
import time
import traceback
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from typing import Any, TextIO

_FACTS = (
    *("conversation", "cell", "status", "error", "method", "route", "seconds"),
    *("caller", "tenant", "address", "lines_dropped"),
)
_BACKLOG_LINES = 10_000
_FLUSH_SECONDS = 2


def configure_logging(level: int | str = logging.INFO, stream: TextIO | None = None) -> None:
    """Send this process's logs to `stream`, by default stderr. Libraries log from WARNING up."""
    logging.basicConfig(handlers=[_LogQueue(stream or sys.stderr)], level="WARNING", force=True)
    logging.getLogger("kernelgateway").setLevel(level.upper() if isinstance(level, str) else level)
    logging.captureWarnings(True)


class _LogQueue(QueueHandler):
    """A thread does the writing, so that a reader which stalls cannot stall the event loop."""

    def __init__(self, stream: TextIO) -> None:
        self._waiting = queue.Queue[logging.LogRecord]()
        super().__init__(self._waiting)
        self._dropped = 0
        self._writer = _JsonLines(self._waiting, stream)
        self._writer.start()

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        """The base class would fill in the message, with values that must not be logged."""
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= _BACKLOG_LINES:
            self._dropped += 1
        else:
            record.lines_dropped, self._dropped = self._dropped or None, 0
            super().enqueue(record)

    def close(self) -> None:
        """`logging` calls this at exit, which a reader that stalls must not hold up."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)
        self._writer.enqueue_sentinel()
        super().close()


class _JsonLines(QueueListener):
    """It has no `StreamHandler`, because `logging` would wait for that one's lock at exit."""

    def __init__(self, waiting: queue.Queue[logging.LogRecord], stream: TextIO) -> None:
        super().__init__(waiting)
        self._stream = stream

    def handle(self, record: logging.LogRecord) -> None:
        try:
            line = _line(record)
        except Exception:
            line = {"level": "error", "logger": record.name, "message": "A log call is malformed"}
        with contextlib.suppress(OSError, ValueError):
            self._stream.write(json.dumps(line, default=str) + "\n")
            self._stream.flush()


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
