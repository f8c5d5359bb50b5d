"""A column's type and format, from a count of the ways in which its cells are written."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates, numbers
from kernelgateway_ipython.tables.arrays import Array, Texts, flags, numpy_of
from kernelgateway_ipython.tables.cells import Cells
from kernelgateway_ipython.tables.forms import EMPTY, LONGEST, Form, Row, spelling_in
from kernelgateway_ipython.tables.source import TableError, clip

EXAMPLES = 3
CHOICES = {"number": numbers.MARKS, "date": dates.ORDERS}
OPTION = {"number": "decimal", "date": "date_order"}
_NUMBERING = re.compile(r"(.*[\W_])?(version|release|section|chapter|clause)", re.IGNORECASE)


class Values(NamedTuple):
    """A column's values in one batch: the distinct ones as text, and a code for each row."""

    kind: str
    texts: Texts  # plain numbers, ISO dates, true and false; null if empty; else as written
    valid: Array  # which of them are of this kind
    codes: Array

    @property
    def unparseable(self) -> Array:
        return ~self.valid & flags(self.texts.is_valid())

    def or_else(self, text: str) -> Texts:
        return pc.if_else(self.valid, self.texts, text)


class Column:
    """Give it every cell with `count`, then `settle` it; after that it reads values."""

    def __init__(self, place: int, empty: int) -> None:
        self.place = place
        self.name = ""
        self.forms = Counter({EMPTY: empty})
        # Keeps one more sample than is shown, to tell whether there are more.
        self.samples: defaultdict[Form, dict[str, int]] = defaultdict(dict)
        self.kind = "text"
        self.reading: dict[str, str | None] = {}  # None where the file leaves it open
        self.first_year: int | None = None
        self.units = frozenset({""})
        self.is_fractional = False  # by the file's own type, whatever its values
        self.doubt: str | None = None  # about its values, however they are read
        # By a number's form and its decimal mark, since the column has yet to choose among them.
        self._sums: defaultdict[tuple[Form, str], float] = defaultdict(float)
        self._zeros = Counter[Form]()

    def count(self, lines: Array, cells: Cells) -> None:
        texts = cells.distinct.texts
        times = np.bincount(cells.codes, minlength=len(texts))
        for form, recipes, places in cells.distinct.groups:
            if not len(places := places[times[places] > 0]):
                continue
            self.forms[form] += int(times[places].sum())
            if form.kind == "number":
                for n, mark in enumerate(form.readings):
                    if form.open or not n:
                        floats = numpy_of(numbers.plain(texts.take(places), recipes[n]).cast("f8"))
                        amount = float((floats.clip(-1e200, 1e200) * times[places]).sum())
                    self._sums[form, mark] += amount
                self._zeros[form] += int(times[places][floats == 0].sum())
            samples = self.samples[form]
            for place in places[: EXAMPLES + 1].tolist():
                if len(samples) <= EXAMPLES:
                    line = int(lines[(cells.codes == place).argmax()])
                    samples.setdefault(clip(texts[place].as_py(), LONGEST + 2), line)

    @property
    def rough_sum(self) -> float:
        """Good enough to recognise a totals row without reading the file again."""
        return sum(self._sums[form, self.reading["number"] or "."] for form in self.good)

    @property
    def nonzero(self) -> int:
        return sum(self.forms[form] - self._zeros[form] for form in self.good)

    def rough_value(self, row: Row) -> float | None:
        """What a row adds to the sum of a column of numbers, if anything."""
        if self.kind != "number" or self.place >= len(row):
            return None
        (form, recipes), mark = spelling_in(row[self.place]), self.reading["number"] or "."
        if not self._fits(form, "number", mark):
            return None
        return float(numbers.value(row[self.place], recipes[form.readings.index(mark)]))

    def tally(self, test: Callable[[Form], object]) -> int:
        return sum(count for form, count in self.forms.items() if test(form))

    def classify(self) -> None:
        self.forms = +self.forms
        filled = self.tally(lambda form: form.kind not in ("empty", "marker"))
        counts = {k: self._of_kind(k).total() for k in ("number", "date", "boolean")}
        best = max(counts, key=counts.__getitem__)
        if not self.tally(lambda form: form.kind != "empty"):
            self.kind = "empty"
        elif (
            counts[best] and counts[best] * 2 >= filled and not (best == "number" and self._is_id())
        ):
            self.kind = best
        units = Counter[str]()
        for form, count in self._of_kind("number").items():
            units[form.unit] += count
        # Amounts in two units have no sum. A bare number shares its column's unit, but for %.
        unit = max(sorted(filter(None, units)), key=units.__getitem__, default="")
        if unit == "%":
            self.units = frozenset({"%" if units["%"] > units[""] else ""})
        else:
            self.units = frozenset({"", unit})

    def _of_kind(self, kind: str) -> Counter[Form]:
        return Counter({form: count for form, count in self.forms.items() if form.kind == kind})

    def _is_id(self) -> bool:
        """007, or long whole numbers among codes such as C536379: names, not amounts."""
        forms = self._of_kind("number")
        if _NUMBERING.fullmatch(self.name) and not any(form.native for form in forms):
            return any(form.fine for form in forms)  # version 1.10 is not 1.1
        if any(form.fine or form.thousands or form.unit or form.negative for form in forms):
            return False
        if any(form.digits == "name" for form in forms):
            return True
        many = self.tally(lambda form: form.digits == "many")
        return bool(self._of_kind("code")) and many >= 0.9 * forms.total()

    def votes(self, kind: str) -> Counter[str]:
        """How many cells can be read in one way only."""
        votes = Counter[str]()
        for form, count in self._of_kind(kind).items():
            if len(form.readings) == 1:
                votes[form.readings[0]] += count
        return votes

    def settle(self, kind: str, chosen: str | None, elsewhere: set[str]) -> str | None:
        """Choose the decimal mark or the date order.

        Gives the reason if the choice rests on other columns or on custom, and otherwise None.
        """
        votes = self.votes(kind)
        is_open = any(form.open for form in self._of_kind(kind))
        ranked = [count for _, count in votes.most_common()]
        if (len(votes) == 2 and (is_open or chosen or ranked[0] == ranked[1])) or (
            is_open and chosen
        ):
            self.reading[kind] = chosen
        elif votes:
            self.reading[kind] = votes.most_common()[0][0]
        elif not is_open:
            self.reading[kind] = CHOICES[kind][0]
        elif len(elsewhere) == 1:
            self.reading[kind] = min(elsewhere)
            return "the other columns"
        elif all(form.pattern.startswith("{0}.") for form in self._of_kind(kind) if form.open):
            self.reading[kind] = "day_first"
            return "the custom for dates with dots: the day comes first"
        else:
            self.reading[kind] = None
        return None

    def ambiguity(self, kind: str | None = None) -> str | None:
        kind = kind or self.kind
        forms, name = self._of_kind(kind), repr(clip(self.name))
        if self.reading.get(kind, "") is not None:
            if self.first_year or not (old := self.examples(form for form in forms if form.old)):
                return None
            return (
                f"In column {name}, the year of {old[0]['value']!r} (line {old[0]['line']}) has no "
                "century. Set first_year to the earliest year that is possible, such as 1930."
            )
        one, other = CHOICES[kind]
        advice = f"Set {OPTION[kind]} to {one!r} or {other!r}."
        if examples := self.examples(form for form in forms if form.open):
            text, line = examples[0]["value"], examples[0]["line"]
            if kind == "date":
                ways = dates.readings(text)
                doubt = f"is {ways[0]} if the day comes first, and {ways[1]} if the month does"
            else:
                doubt = "is " + " or ".join(
                    str(numbers.value(text, r)) for r in spelling_in(text)[1]
                )
            return f"In column {name}, {text!r} (line {line}) {doubt}. {advice}"
        found = [self.examples(f for f in forms if f.readings == (way,))[0] for way in (one, other)]
        both = " and ".join(f"{each['value']!r} (line {each['line']})" for each in found)
        return f"Column {name} has both {both}. {advice}"

    def examples(self, forms: Iterable[Form]) -> list[dict[str, Any]]:
        found = sorted((line, text) for form in forms for text, line in self.samples[form].items())
        return [{"line": line, "value": clip(text, LONGEST)} for line, text in found[:EXAMPLES]]

    def _fits(self, form: Form, kind: str, reading: str | None) -> bool:
        if form.kind != kind or kind not in CHOICES:
            return form.kind != "empty" and kind in ("text", form.kind)
        fits = reading in form.readings if reading else bool(form.readings)
        return fits and (kind == "date" or form.unit in self.units)

    @property
    def good(self) -> list[Form]:
        return [f for f in self.forms if self._fits(f, self.kind, self.reading.get(self.kind))]

    @property
    def bad(self) -> list[Form]:
        good = set(self.good)
        return [form for form in self.forms if form.kind != "empty" and form not in good]

    @property
    def has_gaps(self) -> bool:
        return len(self.good) < len(self.forms)

    @property
    def is_mixed(self) -> bool:
        """Whether a third or more of a typed column is words. A DataFrame then keeps it as text."""
        words = sum(self.forms[form] for form in self.bad if form.kind in ("text", "code"))
        return words > 0 and words * 3 >= self.tally(lambda form: form.kind != "empty")

    @property
    def stays_text(self) -> bool:
        return self.kind == "text" or self.is_mixed or bool(self.ambiguity())

    @property
    def is_padded(self) -> bool:
        return self.stays_text and any(form.padded for form in self.forms)

    def _is_fraction(self, form: Form) -> bool:
        """Whether the separator of a number like 1.234 is taken for its decimal mark."""
        return form.open and self.reading["number"] in (form.thousands, None)

    @property
    def type(self) -> str:
        if self.kind == "number":
            fine = any(form.fine or self._is_fraction(form) for form in self.good)
            return "decimal" if fine or self.is_fractional else "integer"
        if self.kind == "date":
            return "datetime" if any(form.fine for form in self.good) else "date"
        return self.kind

    @property
    def thousands(self) -> set[str]:
        return {form.thousands for form in self.good if not self._is_fraction(form)} - {""}

    @property
    def patterns(self) -> set[str]:
        order = self.reading["date"]
        slots = {"day_first": ("%d", "%m"), "month_first": ("%m", "%d"), None: ("?", "?")}[order]
        return {form.pattern.format(*slots) for form in self.good if not form.native}

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"name": clip(self.name, 200), "type": self.type}
        if self.kind == "number":
            mark = self.reading["number"]
            written = {
                "decimal": "ambiguous" if mark is None else mark if self.type == "decimal" else "",
                "thousands": "".join(sorted(self.thousands)),
                "unit": max(self.units),
                "negative": max((form.negative for form in self.good), default=""),
            }
            if any(written.values()):
                facts["number_format"] = {key: text for key, text in written.items() if text}
        elif self.kind == "date" and self.patterns:
            facts["date_format"] = " or ".join(sorted(self.patterns)[:5])
        elif self.kind == "text" and (count := self._of_kind("number").total()):
            facts["numbers"] = count
        facts["empty"] = self._of_kind("empty").total()
        facts["unparseable"] = sum(self.forms[form] for form in self.bad)
        if facts["unparseable"]:
            facts["examples"] = self.examples(self.bad)
        return facts

    def read(self, cells: Cells, kind: str | None = None, reading: str | None = None) -> Values:
        """`reading` is a decimal mark or a date order to try, where the file leaves that open."""
        kind = kind or self.kind
        if not reading and (doubt := self.ambiguity(kind)):
            raise TableError(doubt)
        reading = reading or self.reading.get(kind) or ""
        written = cells.distinct.texts
        used = np.bincount(cells.codes, minlength=len(written)) > 0
        parts, picks, valid = [written], np.arange(len(written)), np.zeros(len(written), bool)
        first_year, timed = self.first_year or dates.FIRST_YEAR, self.type == "datetime"
        for form, recipe, places in cells.distinct.groups:
            if not self._fits(form, kind, reading) or not len(places := places[used[places]]):
                continue
            valid[places] = True
            if kind == "text":
                continue
            texts = written.take(places)
            if kind == "number":
                texts = numbers.plain(texts, recipe[form.readings.index(reading)])
            elif kind == "date":
                texts = dates.iso(texts, recipe, reading, first_year, timed=timed)
            else:
                texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
            picks[places] = sum(map(len, parts)) + np.arange(len(places))
            parts.append(texts)
        is_empty = ~cells.distinct.filled[used]
        texts = pa.concat_arrays(parts).take(pa.array(picks[used], mask=is_empty))
        return Values(kind, texts, valid[used] & ~is_empty, (used.cumsum() - 1).take(cells.codes))
