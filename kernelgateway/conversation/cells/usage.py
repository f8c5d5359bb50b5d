"""Checks what a kernel says that a cell read and changed, before it goes on the record."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError

from kernelgateway.events import Rows, Used
from kernelgateway.relay.kernel import claimed_count

_MOST_STATEMENTS = 1 << 30
_TEXT_BYTES = 1200
CLOCK_READINGS = 100


def used(claim: object, names: Callable[[object], list[str]]) -> Used | None:
    """`names` gives the clean strings of a claimed list."""
    if not isinstance(claim, dict):
        return None
    return Used(
        read=names(claim.get("read")),
        only_code=names(claim.get("only_code")),
        changed=names(claim.get("changed")),
        files_read=names(claim.get("files_read")),
        files_written=names(claim.get("files_written")),
        statements=min(claimed_count(claim.get("statements")), _MOST_STATEMENTS),
        complete=claim.get("complete") is True,
    )


def rows(claim: object, clean: Callable[[object, int], object]) -> Rows | None:
    """`clean` bounds a value, masks it, and cuts its strings to so many bytes."""
    try:
        return None if claim is None else Rows.model_validate(clean(claim, _TEXT_BYTES))
    except ValidationError:
        return Rows(complete=False)


def opened(
    inputs: Iterable[str], seen: set[str], report: dict[str, Any], saw_all: bool
) -> list[str]:
    """The inputs that a cell opened. The kernel's report counts only without `saw_all`."""
    claimed = report.get("opened")
    if not saw_all and isinstance(claimed, list):
        seen = seen | {name for name in claimed if isinstance(name, str)}
    return [name for name in inputs if name in seen]


def clock(claim: object) -> list[int]:
    readings = claim[:CLOCK_READINGS] if isinstance(claim, list) else []
    return [each for each in readings if type(each) is int and 0 <= each < 2**53]
