"""How values are compared, and the tests of the `filter` operation."""

import operator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates, numbers
from kernelgateway_ipython.tables.arrays import Array, Texts, changed, flags, matching
from kernelgateway_ipython.tables.columns import Column, Values
from kernelgateway_ipython.tables.forms import BOOLEANS, LONGEST, tidy
from kernelgateway_ipython.tables.grid import Batch
from kernelgateway_ipython.tables.report import TableError, clip

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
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


def ranks(kind: str, texts: Texts) -> Array:
    """Integers in the order of valid values."""
    if kind == "number":
        return numbers.scaled(texts)[0]
    if kind == "date":
        return dates.instants(texts)
    return np.asarray(pc.rank(_tidied(texts), tiebreaker="dense"))


def _loose(kind: str, texts: Texts) -> Texts:
    """Without what varies when people type one name: case, width, spaces, quotes and points."""
    incidental = r"(\.\d+?)0+$" if kind == "number" else r"""[\s'"‘’“”]|\.+(?:\s|(\D)|$)"""
    plain = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    return pc.replace_substring_regex(plain, incidental, r"\1")


def lookalikes(column: Column, texts: list[str]) -> list[str]:
    """A note on texts that are compared as different, though a person might not tell them apart."""
    first: dict[str, str] = {}
    loose = dict(zip(texts, _loose(column.kind, pa.array(texts, "str")).to_pylist(), strict=True))
    pairs = [
        f"{clip(other)!r} and {clip(text)!r}"
        for text, key in loose.items()
        if (other := first.setdefault(key, text)) != text
    ]
    more = f"; and {len(pairs) - 3} more" if len(pairs) > 3 else ""
    shown = f"In column {clip(column.name)!r}, these count as different: {'; '.join(pairs[:3])}"
    return [f"{shown}{more}."] if pairs else []


def _operand(column: Column, kind: str, given: Any) -> str:
    text = f"{given:f}" if isinstance(given, Decimal) else tidy(str(given))
    ways = {text.lower() if isinstance(given, bool) else text}
    if kind == "number" and not isinstance(given, Decimal):
        recipe = numbers.parse(text, ".") if "," not in text and len(text) <= LONGEST else None
        ways = {f"{numbers.value(text, recipe):f}"} if recipe and not recipe.unit else set()
    elif kind == "date":
        ways = set(dates.readings(text, column.first_year))
    elif kind == "boolean":
        ways = {text.lower()} & set(BOOLEANS)
    if len(ways) != 1:
        expected = f"is compared with {_EXPECTED[kind]}, not {clip(text)!r}"
        raise TableError(f"column {clip(column.name)!r} {expected}")
    return ways.pop()


class Condition:
    def __init__(self, column: Column, test: str, given: Any, kind: str | None = None) -> None:
        is_on_text = column.kind == "empty" or test in ("empty", "not_empty", "contains")
        self.column, self._test = column, test
        self._kind = kind or ("text" if is_on_text else column.kind)
        if self._kind == "text" and test in _COMPARISONS and type(given) in (int, Decimal):
            self._kind = "number"
        many = given if test == "in" else [] if given is None else [given]
        self._operands = [_operand(column, self._kind, each) for each in many]
        self._near: set[str] = set()

    def verdicts(self, batch: Batch) -> list[Array]:
        """For each row whether it passes or does not parse, and whether it does not parse."""
        values = self.column.read(batch, self._kind)
        passes = values.valid & (not self._operands or self._compared(values))
        passes = passes != (self._test in ("!=", "empty"))
        return [x.take(values.codes) for x in (passes | values.unparseable, values.unparseable)]

    def _compared(self, values: Values) -> Array:
        texts, compare = values.or_else(self._operands[0]), _COMPARISONS.get(self._test)
        if self._test == "contains":
            texts = changed(_tidied(texts), ~flags(pc.string_is_ascii(texts)), str.casefold)
            return flags(pc.match_substring(pc.ascii_lower(texts), self._operands[0].casefold()))
        if self._kind == "text" and not compare:
            is_near = pc.is_in(_loose("text", texts), _loose("text", pa.array(self._operands)))
            self._near.update(_tidied(texts.filter(is_near)).to_pylist())
            return flags(pc.is_in(_tidied(texts), pa.array(self._operands)))
        found = np.zeros(len(texts), bool)
        # Compared with a day, a time is its day, so that <= 2024-01-31 takes all of that day.
        days = {text for text in self._operands if self._kind == "date" and len(text) == 10}
        for operands, length in ((days, 10), (set(self._operands) - days, None)):
            if operands:
                both = [pa.array(operands), pc.utf8_slice_codeunits(texts, 0, length)]
                wanted, own = np.split(ranks(self._kind, pa.concat_arrays(both)), [len(operands)])
                found |= compare(own, wanted[0]) if compare else np.isin(own, wanted)
        return found

    def notes(self) -> list[str]:
        missed = sorted(self._near - set(self._operands))
        return lookalikes(self.column, self._operands + missed) if missed else []
