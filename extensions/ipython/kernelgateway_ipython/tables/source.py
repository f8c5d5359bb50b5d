"""What each file format gives to the one reader above it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernelgateway_ipython.tables.cells import Batch

MAX_COLUMNS = 4096
Range = tuple[Sequence[int], Sequence[int]]  # the row and column of two corners, from 0


class TableError(ValueError):
    """The table cannot be read, or the operation cannot be done. The message names the cause."""


@dataclass(frozen=True)
class Options:
    """What the caller knows about a file. The rest is detected."""

    sheet: str | None = None
    table: int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    totals_rows: str | None = None
    hidden: str | None = None
    merged_numbers: str | None = None


@dataclass
class Source:
    format: str
    batches: Iterable[Batch] = ()
    names: list[str] | None = None  # where the format has them; may grow during the first reading
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)  # the notes that programs act on, as codes
    doubts: list[str] = field(default_factory=list)  # about which table is meant
    encoding_doubt: str | None = None
    spaced: bool = False  # a space follows each delimiter
    irregular: bool = False  # pandas would read the file in another way
    fractional: set[int] = field(default_factory=set)  # the columns that are stored as floats
    sheets: list[str] = field(default_factory=list)
    merged: list[Range] = field(default_factory=list)
    merged_numbers: dict[int, int] = field(default_factory=dict)  # by column, the first line
    hidden_lines: list[int] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)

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


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise TableError(f"the table has more than {MAX_COLUMNS} columns")


def clip(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(items: Sequence[object], limit: int = 5, count: int = 0) -> str:
    """`count` is the length of the whole list, if `items` is only its start."""
    shown = [repr(clip(item)) if isinstance(item, str) else str(item) for item in items[:limit]]
    more = (count or len(items)) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
