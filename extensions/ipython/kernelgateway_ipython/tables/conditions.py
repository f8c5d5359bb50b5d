"""The tests of the `filter` operation."""

import operator
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from kernelgateway_ipython.tables import values
from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.layout import tidy
from kernelgateway_ipython.tables.source import Cell, TableError, clip

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXPECTED = {
    "number": "numbers, such as 1234.5",
    "date": "dates, such as 2024-01-31",
    "boolean": "true and false",
}


def comparable(value: Any) -> Any:
    """A value that is equal to all its other spellings. A time without a zone counts as UTC."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def _operand(column: Column, kind: str, given: Any) -> Any:
    text = tidy(values.as_text(given))
    found: Any = text
    if kind == "number":
        found = values.number(text, ".", frozenset({""})) if "," not in text else None
    elif kind == "date":
        ways = {values.moment(text, order) for order in values.ORDERS} - {None}
        found = comparable(ways.pop()) if len(ways) == 1 else None
    elif kind == "boolean":
        found = {"true": True, "false": False}.get(text.lower())
    if found is None:
        raise TableError(
            f"column {clip(column.name)!r} is compared with {_EXPECTED[kind]}, not {clip(text)!r}"
        )
    return found


def _like(value: Any, operand: Any) -> Any:
    """Compared with a day, a time is its day, so that <= 2024-01-31 takes all of that day."""
    if type(operand) is date and isinstance(value, datetime):
        return value.date()
    if isinstance(operand, datetime) and type(value) is date:
        return datetime.combine(value, time())
    return comparable(value)


def condition(
    column: Column, test: str, given: Any
) -> Callable[[Sequence[Cell]], list[bool | None]]:
    """A function that tests cells. It gives None for one that it cannot parse."""
    if test in ("empty", "not_empty"):
        return lambda cells: [(v is None) == (test == "empty") for v in column.read(cells, "text")]
    if test == "contains":
        part = tidy(values.as_text(given)).casefold()
        return lambda cells: [part in tidy(values.as_text(cell)).casefold() for cell in cells]
    many = given if test == "in" else [given]
    kind = "text" if column.kind == "empty" else column.kind
    if (
        kind == "text"
        and all(type(each) in (int, Decimal) for each in many)
        and test in _COMPARISONS
    ):
        kind = "number"
    operands = [_operand(column, kind, each) for each in many]
    wanted, samples = set(operands), list({type(each): each for each in operands}.values())

    def verdict(value: Cell | None) -> bool | None:
        if value is None:
            return test == "!="
        if isinstance(value, str) and kind != "text":
            return None
        if test in _COMPARISONS:
            return bool(_COMPARISONS[test](_like(value, operands[0]), operands[0]))
        return any(_like(value, sample) in wanted for sample in samples) != (test == "!=")

    return lambda cells: list(map(verdict, column.read(cells, kind)))
