"""What a caller gets to read: errors, and JSON that is honest about what did not fit."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class TableError(ValueError):
    """The table cannot be read, or the operation cannot be done. The message names the cause."""


class NotATable(TableError):
    """The file is of another kind."""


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


def listed(items: Sequence[object], limit: int = 5, count: int = 0) -> str:
    """`count` is the length of the whole list, if `items` is only its start."""
    shown = [repr(clip(item)) if isinstance(item, str) else str(item) for item in items[:limit]]
    more = (count or len(items)) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def compact(value: object) -> str:
    """The gateway would spell out an unprintable character in a way that is not JSON."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    valid = text.encode(errors="replace").decode()
    if valid.isprintable():
        return valid
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in valid)


def fitted(report: dict[str, Any], limit: int) -> dict[str, Any]:
    """`report` in under `limit` bytes. The longest lists lose their ends; `left_out` counts."""
    report = dict(json.loads(compact(report)))
    # As ASCII, the longest spelling that a later step may give it, and with room for left_out.
    excess = len(json.dumps(report)) + 200 - limit
    left_out = Counter[str](report.pop("left_out", {}))
    sizes = {k: len(json.dumps(v)) for k, v in report.items() if v and isinstance(v, list)}
    while excess > 0 and any(sizes.values()):
        key = max(sizes, key=sizes.__getitem__)
        size = len(json.dumps(report[key].pop())) + len(", ")
        sizes[key], excess = sizes[key] - size, excess - size
        left_out[key] += 1
    return report | ({"left_out": dict(+left_out)} if +left_out else {})
