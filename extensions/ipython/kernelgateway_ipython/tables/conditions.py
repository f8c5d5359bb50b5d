"""How values are compared, and the tests of the `filter` operation."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from kernelgateway_ipython.tables import values
from kernelgateway_ipython.tables.columns import Column
from kernelgateway_ipython.tables.layout import tidy
from kernelgateway_ipython.tables.source import Cell, TableError, clip

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_INCIDENTAL = re.compile(r"""[\s'"‘’“”]|\.(?!\d)""")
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


def _loose(text: str) -> str:
    """Without what varies when people type one name: case, width, spaces, quotes and points."""
    return _INCIDENTAL.sub("", unicodedata.normalize("NFKC", text).casefold())


def lookalikes(column: Column, texts: Iterable[object]) -> list[str]:
    """A note on texts that are compared as different, though a person might not tell them apart."""
    first: dict[str, str] = {}
    pairs = [
        f"{clip(other)!r} and {clip(text)!r}"
        for text in dict.fromkeys(texts)
        if isinstance(text, str) and (other := first.setdefault(_loose(text), text)) != text
    ]
    more = f"; and {len(pairs) - 3} more" if len(pairs) > 3 else ""
    shown = f"In column {clip(column.name)!r}, these count as different: {'; '.join(pairs[:3])}"
    return [f"{shown}{more}."] if pairs else []


def _operand(column: Column, kind: str, given: Any) -> Any:
    text = tidy(values.as_text(given))
    found: Any = text
    if kind == "number":
        found = values.number(text, ".", frozenset({""})) if "," not in text else None
    elif kind == "date":
        ways = {values.moment(text, order) for order in values.ORDERS} - {None}
        found = comparable(ways.pop()) if len(ways) == 1 else None
    elif kind == "boolean":
        found = values.BOOLEANS.get(text.lower())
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


class Condition:
    def __init__(self, column: Column, test: str, given: Any) -> None:
        self.column = column
        self._test = test
        many = given if test == "in" else [] if given is None else [given]
        self._kind = column.kind
        if column.kind == "empty" or test in ("empty", "not_empty", "contains"):
            self._kind = "text"
        if self._kind == "text" and test in _COMPARISONS and type(given) in (int, Decimal):
            self._kind = "number"
        self._operands = [_operand(column, self._kind, each) for each in many]
        self._wanted = set(self._operands)
        self._samples = list({type(each): each for each in self._operands}.values())
        is_exact = self._kind == "text" and test in ("=", "!=", "in")
        self._loose = set(map(_loose, self._operands)) if is_exact else set()
        self._near: dict[str, None] = {}

    def verdicts(self, cells: Sequence[Cell]) -> list[bool | None]:
        """None stands for a cell that does not parse."""
        read = self.column.read(cells, self._kind)
        if self._kind == "date":  # equal moments in two zones hash alike, but differ in their day
            return list(map(self._verdict, read))
        distinct = dict.fromkeys(read)
        if self._loose:
            texts = (tidy(value) for value in distinct if isinstance(value, str))
            self._near |= {text: None for text in texts if _loose(text) in self._loose}
        known = {value: self._verdict(value) for value in distinct}
        return list(map(known.__getitem__, read))

    def notes(self) -> list[str]:
        missed = [text for text in self._near if text not in self._wanted]
        return lookalikes(self.column, [*self._operands, *missed]) if missed else []

    def _verdict(self, value: Cell | None) -> bool | None:
        test = self._test
        if value is None:
            return test in ("!=", "empty")
        if test in ("empty", "not_empty"):
            return test == "not_empty"
        if isinstance(value, str) and self._kind != "text":
            return None
        operand = self._operands[0]
        if test == "contains":
            return operand.casefold() in comparable(value).casefold()
        if test in _COMPARISONS:
            return bool(_COMPARISONS[test](_like(value, operand), operand))
        return any(_like(value, each) in self._wanted for each in self._samples) != (test == "!=")
