"""What each file format gives to the one reader above it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

MAX_COLUMNS = 4096
CHUNK_ROWS = 2048
CHUNK_CELLS = 1 << 17

# An empty cell is "". A cell that is not text had its type in the file, and is never ambiguous.
Cell = str | bool | int | Decimal | date
Row = Sequence[Cell]
Chunk = tuple[list[int], list[Row]]  # the line on which each row starts, and the rows


class TableError(ValueError):
    """The table cannot be read, or the operation cannot be done. The message names the cause."""


@dataclass(frozen=True)
class Options:
    """What the caller knows about a file. The rest is detected."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    totals_rows: str | None = None


@dataclass
class Source:
    format: str
    chunks: Callable[[], Iterator[Chunk]]  # each call reads the file again
    names: list[str] | None = None  # where the format has them; may grow during the first reading
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)  # the notes that programs act on, as codes
    encoding_doubt: str | None = None
    hides_errors: bool = False  # a cell such as #N/A arrives as an empty one
    spaced: bool = False  # a space follows each delimiter
    irregular: bool = False  # pandas would split the file in another way

    @property
    def is_sheet(self) -> bool:
        return "sheet" in self.facts


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Libraries raise every kind of error for a damaged file. Those in Rust may also panic."""
    try:
        yield
    except (TableError, MemoryError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise TableError(f"not a readable {what} file: {clip(str(error), 200)}") from None


def clip(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(items: Sequence[object], limit: int = 5) -> str:
    shown = ", ".join(
        repr(clip(item)) if isinstance(item, str) else str(item) for item in items[:limit]
    )
    return shown + (f" and {len(items) - limit} more" if len(items) > limit else "")
