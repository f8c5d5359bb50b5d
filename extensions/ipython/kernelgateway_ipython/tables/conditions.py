"""How values are compared, and the tests of the `filter` operation."""

import operator
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates, numbers
from kernelgateway_ipython.tables.arrays import Array, Texts, changed, flags, matching, numpy_of
from kernelgateway_ipython.tables.cells import Cells
from kernelgateway_ipython.tables.columns import Column, Values
from kernelgateway_ipython.tables.forms import BOOLEANS, LONGEST, tidy
from kernelgateway_ipython.tables.source import TableError, clip

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_INCIDENTAL = re.compile(r"""[\s'"‘’“”]|\.(?!\d)""")
_EXPECTED = {
    "number": "numbers, such as 1234.5",
    "date": "dates, such as 2024-01-31",
    "boolean": "true and false",
}


def _tidied(texts: Texts) -> Texts:
    is_foreign = flags(pc.invert(pc.string_is_ascii(texts)))
    return changed(pc.utf8_trim_whitespace(texts), is_foreign, tidy)


def as_keys(values: Values, *, by_value: bool = False) -> Values:
    """Equal texts for equal values. Only `by_value` is 1.10 the same as 1.1, as in an amount."""
    texts = _tidied(values.texts)
    if values.kind == "number":
        zeros = r"(\.\d*[1-9])0+$|\.0+$" if by_value else r"()\.0+$"
        texts = pc.if_else(values.valid, pc.replace_substring_regex(texts, zeros, r"\1"), texts)
    elif values.kind == "date" and (is_zoned := matching(texts, dates.ZONE) & values.valid).any():
        utc = pa.array(dates.instants(values.or_else("1970-01-01")), pa.timestamp("us"))
        texts = pc.if_else(is_zoned, pc.replace_substring(utc.cast("str"), ".000000", ""), texts)
    return values._replace(texts=texts)


def ranks(values: Values) -> Array:
    """Integers in the order of the valid numbers or dates."""
    if values.kind == "number":
        return numbers.scaled(values.or_else("0"))[0]
    return dates.instants(values.or_else("1970-01-01"))


def _loose(text: str) -> str:
    """Without what varies when people type one name: case, width, spaces, quotes and points."""
    return _INCIDENTAL.sub("", unicodedata.normalize("NFKC", text).casefold())


def lookalikes(column: Column, texts: Iterable[str]) -> list[str]:
    """A note on texts that are compared as different, though a person might not tell them apart."""
    first: dict[str, str] = {}
    loose = _loose if column.kind != "number" else lambda text: re.sub(r"(\.\d+?)0+$", r"\1", text)
    pairs = [
        f"{clip(other)!r} and {clip(text)!r}"
        for text in dict.fromkeys(texts)
        if (other := first.setdefault(loose(text), text)) != text
    ]
    more = f"; and {len(pairs) - 3} more" if len(pairs) > 3 else ""
    shown = f"In column {clip(column.name)!r}, these count as different: {'; '.join(pairs[:3])}"
    return [f"{shown}{more}."] if pairs else []


def _operand(column: Column, kind: str, given: Any) -> str:
    text = f"{given:f}" if isinstance(given, Decimal) else tidy(str(given))
    ways = {text.lower() if isinstance(given, bool) else text}
    if kind == "number" and not isinstance(given, Decimal):
        found = numbers.parse(text, ".") if "," not in text and len(text) <= LONGEST else None
        ways = (
            {f"{numbers.value(text, found.recipe):f}"} if found and not found.recipe.unit else set()
        )
    elif kind == "date":
        ways = set(dates.readings(text, column.first_year or dates.FIRST_YEAR))
    elif kind == "boolean":
        ways = {text.lower()} & set(BOOLEANS)
    if len(ways) != 1:
        raise TableError(
            f"column {clip(column.name)!r} is compared with {_EXPECTED[kind]}, not {clip(text)!r}"
        )
    return ways.pop()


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
        self._near: dict[str, None] = {}

    def verdicts(self, cells: Cells) -> tuple[Array, Array]:
        """For each row whether it passes, and whether its cell does not parse."""
        values, test = self.column.read(cells, self._kind), self._test
        if test in ("empty", "not_empty"):
            passes = values.valid
        elif test == "contains":
            texts = _tidied(values.or_else(""))
            texts = changed(texts, ~flags(pc.string_is_ascii(texts)), str.casefold)
            passes = flags(pc.match_substring(pc.ascii_lower(texts), self._operands[0].casefold()))
        else:
            passes = self._compared(values)
        passes = (passes & values.valid) != (test in ("!=", "empty"))
        return (passes & ~values.unparseable).take(values.codes), values.unparseable.take(
            values.codes
        )

    def _compared(self, values: Values) -> Array:
        compare, operands = _COMPARISONS.get(self._test, operator.eq), pa.array(self._operands)
        if self._kind in ("text", "boolean"):
            texts = _tidied(values.or_else(""))
            if compare is not operator.eq:
                after, before = (flags(side(texts, operands[0])) for side in (pc.greater, pc.less))
                return np.asarray(compare(after.astype(int) - before, 0))
            self._note_near(texts)
            return flags(pc.is_in(texts, operands))
        found = np.zeros(len(values.valid), bool)
        if self._kind == "number":
            amounts = numbers.scaled(pa.concat_arrays([operands, values.or_else("0")]))[0]
            for amount in amounts[: len(operands)]:
                found |= compare(amounts[len(operands) :], amount)
            return found
        texts = values.or_else("1970-01-01")
        # Compared with a day, a time is its day, so that <= 2024-01-31 takes all of that day.
        days, times = dates.instants(pc.utf8_slice_codeunits(texts, 0, 10)), dates.instants(texts)
        for text, instant in zip(self._operands, dates.instants(operands), strict=True):
            found |= compare(days if len(text) == 10 else times, instant)
        return found

    def _note_near(self, texts: Texts) -> None:
        """Only a text with the same letters, or with other than ASCII, can look like an operand."""
        wanted = set(map(_loose, self._operands))
        letters = pc.ascii_lower(texts)
        for character in " \t'\".":
            letters = pc.replace_substring(letters, character, "")
        is_near = pc.is_in(letters, pa.array([text.replace(".", "") for text in wanted]))
        some = texts.filter(flags(is_near) | ~numpy_of(pc.string_is_ascii(texts))).to_pylist()
        self._near |= {text: None for text in some if text and _loose(text) in wanted}

    def notes(self) -> list[str]:
        missed = [text for text in self._near if text not in self._operands]
        return lookalikes(self.column, [*self._operands, *missed]) if missed else []
