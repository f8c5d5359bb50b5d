"""Tells a cell that only ran at another time from one that did something else. No I/O.

A recovery needs the variables, not the output, so it forgives more than a replay does.
"""

import re

from kernelgateway.events import CellFinished
from kernelgateway.files.equivalence import STAMPED_SUFFIXES
from kernelgateway.rerun.comparison import shown

_CLOCK = re.compile(
    r"\b(time|time_ns|timeit|perf_counter|monotonic|process_time|now|utcnow|today|strftime|ctime"
    r"|asctime|tqdm|trange)\b"
)
_NAME = re.compile(r"[^\W\d]\w*")
_DAY_OR_MONTH = r"\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# What a library prints by itself, as in a statsmodels summary or a line of a log.
_STAMP = re.compile(
    rf"(\d{{4}}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d([.,]\d+)?|{_DAY_OR_MONTH}, \d\d \w\w\w \d{{4}}"
    r"| at 0x[0-9a-f]+"
)
_ANY_TIME = re.compile(
    rf"picture [0-9a-f]+| at 0x[0-9a-f]+|{_DAY_OR_MONTH}[a-z]*|\b[AP]M\b"
    r"|\s*\d[\d.,e+-]*(\s?[nµμum]?s\b)?"
)
# Formats that hold the time of writing, or a random id. A recovery keeps the recorded files, so it
# need not look inside.
_STAMPED_FILES = (*STAMPED_SUFFIXES, ".html", ".gz", ".tgz", ".tar", ".duckdb")


class Clock:
    """Serves one recovery. Every cell goes through `follow`, in order."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._reads = False

    def follow(self, code: str, again: CellFinished) -> None:
        """A cell depends on the clock if it reads it, or names a variable of a cell that did."""
        self._reads = bool(_CLOCK.search(code) or self._names.intersection(_NAME.findall(code)))
        if self._reads:
            self._names.update(again.defined or ())

    def explains(self, recorded: CellFinished, again: CellFinished) -> bool:
        """Whether the time can account for all that differs in the last cell's results."""
        return self._timeless(recorded) == self._timeless(again)

    def _timeless(self, finished: CellFinished) -> list[str]:
        pattern = _ANY_TIME if self._reads else _STAMP
        # Progress bars and logs go to stderr.
        parts = [f"{what}: {text}" for what, text in shown(finished).items() if what != "stderr"]
        for file in finished.files:
            stamped = self._reads or file.name.lower().endswith(_STAMPED_FILES)
            parts.append(file.name if stamped else f"{file.name} {file.sha256}")
        return [pattern.sub("#", part) for part in parts]
