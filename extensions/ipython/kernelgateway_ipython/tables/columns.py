"""A column's type and format, from a count of the ways in which its cells are written."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates, numbers
from kernelgateway_ipython.tables.arrays import Array, Texts, flags
from kernelgateway_ipython.tables.forms import LONGEST, Form
from kernelgateway_ipython.tables.grid import Batch
from kernelgateway_ipython.tables.report import TableError, clip

_EXAMPLES = 3
CHOICES = {"number": numbers.MARKS, "date": dates.ORDERS}
OPTION = {"number": "decimal", "date": "date_order"}
SUBJECT = {"number": "decimal mark", "date": "order of day and month"}
_SLOTS = {"day_first": ("%d", "%m"), "month_first": ("%m", "%d"), None: ("?", "?")}
_DAY_COUNT = re.compile(r"[2-5]\d{4}([.,]\d+)?")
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

    def typed(self, kind: Any) -> Any:
        """An Arrow array with a value for each row. What is not valid is null, except as text."""
        if pa.types.is_timestamp(kind):
            found = pa.array(dates.instants(self.or_else("1970-01-01")), kind, mask=~self.valid)
        else:
            found = pc.if_else(self.valid | (kind == pa.string()), self.texts, None).cast(kind)
        return found.take(self.codes)


def values_of(kind: str, items: Any) -> Values:
    """A column that an operation has made."""
    texts = pa.array(items).cast(pa.string())
    return Values(kind, texts, np.ones(len(texts), bool), np.arange(len(texts)))


class Column:
    """A table calls `count`, `classify`, `settle` and `conclude`. Then the column reads values."""

    def __init__(self, place: int, name: str, first_year: int | None) -> None:
        self.place, self.name, self.first_year = place, name, first_year
        self.forms = Counter[Form]()
        self._samples: defaultdict[Form, dict[str, int]] = defaultdict(dict)  # with their lines
        self.kind = "text"
        self.reading: dict[str, str | None] = {}  # None where the file leaves it open
        self.doubt: str | None = None  # about its values, however they are read

    def count(self, batch: Batch) -> None:
        cells = batch.column(self.place)
        for form, _, places in cells.spellings:
            self.forms[form] += int((times := cells.times[places]).sum())
            samples = self._samples[form]
            for place in places[times > 0][: _EXAMPLES - len(samples)].tolist():
                line = int(batch.lines[(cells.codes == place).argmax()])
                samples.setdefault(clip(cells.texts[place].as_py(), LONGEST), line)

    def classify(self) -> None:
        self.forms = +self.forms
        counts = {kind: self.of_kind(kind).total() for kind in ("number", "date", "boolean")}
        best, missing = max(counts, key=counts.__getitem__), self.of_kind("marker").total()
        self._filled = self.forms.total() - self.of_kind("empty").total()
        if not self._filled:
            self.kind = "empty"
        elif counts[best] * 2 >= max(1, self._filled - missing):
            self.kind = "text" if best == "number" and self._is_id() else best
        units = Counter[str]()
        for form, count in self.of_kind("number").items():
            units[form.unit] += count
        # Amounts in two units have no sum. A bare number shares its column's unit, but for %.
        unit = max(sorted(filter(None, units)), key=units.__getitem__, default="")
        self._units = {"%" if units["%"] > units[""] else ""} if unit == "%" else {"", unit}

    def of_kind(self, kind: str) -> Counter[Form]:
        return Counter({form: count for form, count in self.forms.items() if form.kind == kind})

    def _is_id(self) -> bool:
        """007, or long whole numbers among codes such as C536379: names, not amounts."""
        forms = self.of_kind("number")
        if _NUMBERING.fullmatch(self.name) and not any(form.native for form in forms):
            return any(form.fine for form in forms)  # version 1.10 is not 1.1
        if any(form.fine or form.thousands or form.unit or form.negative for form in forms):
            return False
        if any(form.digits == "name" for form in forms):
            return True
        many = sum(count for form, count in forms.items() if form.digits == "many")
        return bool(self.of_kind("code")) and many >= 0.9 * forms.total()

    def votes(self, kind: str) -> Counter[str]:
        """How many cells can be read in one way only."""
        forms = self.of_kind(kind).items()
        return +Counter({w: sum(n for f, n in forms if f.readings == (w,)) for w in CHOICES[kind]})

    def settle(self, kind: str, chosen: str | None, elsewhere: set[str]) -> str | None:
        """Choose the decimal mark or the date order.

        Gives the reason if the choice rests on other columns or on custom, and otherwise None.
        """
        votes, open_forms = self.votes(kind), [form for form in self.of_kind(kind) if form.open]
        is_split = len(votes) == 2 and (chosen or open_forms or len(set(votes.values())) == 1)
        self.reading[kind] = chosen
        if is_split or (open_forms and chosen):
            return None
        if votes or not open_forms:
            self.reading[kind] = max(CHOICES[kind], key=votes.__getitem__)
        elif len(elsewhere) == 1:
            self.reading[kind] = min(elsewhere)
            return "the other columns"
        elif all(form.pattern.startswith("{0}.") for form in open_forms):
            self.reading[kind] = "day_first"
            return "the custom for dates with dots: the day comes first"
        return None

    def ambiguity(self, kind: str | None = None) -> str | None:
        kind = kind or self.kind
        forms, name = self.of_kind(kind), repr(clip(self.name))
        if self.reading.get(kind, "") is not None:
            if self.first_year or not (old := self.examples(form for form in forms if form.old)):
                return None
            return (
                f"In column {name}, the year of {old[0]['value']!r} (line {old[0]['line']}) has no "
                "century. Set first_year to the earliest year that is possible, such as 1930."
            )
        found = self.examples(form for form in forms if form.open)[:1] or [
            self.examples(f for f in forms if f.readings == (way,))[0] for way in CHOICES[kind]
        ]
        shown = " and ".join(f"{each['value']!r} (line {each['line']})" for each in found)
        advice = "Set {} to {!r} or {!r}.".format(OPTION[kind], *CHOICES[kind])
        return f"In column {name}, nothing settles the {SUBJECT[kind]} of {shown}. {advice}"

    def examples(self, forms: Iterable[Form]) -> list[dict[str, Any]]:
        found = sorted((line, text) for form in forms for text, line in self._samples[form].items())
        return [{"line": line, "value": text} for line, text in found[:_EXAMPLES]]

    def _fits(self, form: Form, kind: str, reading: str | None) -> bool:
        if form.kind != kind or kind not in CHOICES:
            return form.kind != "empty" and kind in ("text", form.kind)
        fits = reading in form.readings if reading else bool(form.readings)
        return fits and (kind == "date" or form.unit in self._units)

    def conclude(self, *, is_float: bool) -> None:
        """`is_float` is the file's own type, whatever the values."""
        reading, mark = self.reading.get(self.kind), self.reading["number"]
        self.good = [form for form in self.forms if self._fits(form, self.kind, reading)]
        self.bad = self.forms.keys() - self.good - self.of_kind("empty").keys()
        self.has_gaps = len(self.good) < len(self.forms)
        # A DataFrame keeps a column as text if a third or more of it is words.
        words = sum(self.forms[form] for form in self.bad if form.kind in ("text", "code"))
        self.is_mixed = words > 0 and words * 3 >= self._filled
        self.stays_text = self.kind == "text" or self.is_mixed or bool(self.ambiguity())
        # In these, the separator of a number like 1.234 is taken for its decimal mark.
        fractions = [f for f in self.good if f.open and f.thousands and mark in (f.thousands, None)]
        self.thousands = {form.thousands for form in self.good if form not in fractions} - {""}
        is_fine = is_float or bool(fractions) or any(form.fine for form in self.good)
        types = {"number": ("integer", "decimal"), "date": ("date", "datetime")}
        self.type = types[self.kind][is_fine] if self.kind in types else self.kind
        slots = _SLOTS[self.reading["date"]]
        self.patterns = {form.pattern.format(*slots) for form in self.good if not form.native}
        samples = (text for form in self.good for text in self._samples[form])
        is_when = self.kind == "number" and re.search("date|datum|day|time", self.name.lower())
        self.holds_day_counts = is_when and all(map(_DAY_COUNT.fullmatch, samples))

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"name": clip(self.name, 200), "type": self.type}
        if self.kind == "number":
            mark = self.reading["number"]
            written = {
                "decimal": "ambiguous" if mark is None else mark if self.type == "decimal" else "",
                "thousands": "".join(sorted(self.thousands)),
                "unit": max(self._units),
                "negative": max((form.negative for form in self.good), default=""),
            }
            if any(written.values()):
                facts["number_format"] = {key: text for key, text in written.items() if text}
        elif self.kind == "date" and self.patterns:
            facts["date_format"] = " or ".join(sorted(self.patterns)[:5])
        elif self.kind == "text" and (count := self.of_kind("number").total()):
            facts["numbers"] = count
        facts["empty"] = self.of_kind("empty").total()
        facts["unparseable"] = sum(self.forms[form] for form in self.bad)
        if facts["unparseable"]:
            facts["examples"] = self.examples(self.bad)
        return facts

    def read(self, batch: Batch, kind: str | None = None, choice: int | None = None) -> Values:
        """`choice` picks the decimal mark or date order to try, where the file leaves it open."""
        kind = kind or self.kind
        if choice is None and (doubt := self.ambiguity(kind)):
            raise TableError(doubt)
        reading = (self.reading[kind] or CHOICES[kind][choice or 0]) if kind in CHOICES else ""
        cells = batch.column(self.place)
        written, used = cells.texts, cells.times > 0
        is_empty = np.zeros(len(written), bool)
        parts, picks, valid = [written], np.arange(len(written)), np.zeros(len(written), bool)
        timed = self.type == "datetime"
        for form, recipe, places in cells.spellings:
            is_empty[places] = form.kind == "empty"
            if not self._fits(form, kind, reading) or not len(places := places[used[places]]):
                continue
            valid[places] = True
            if kind == "text":
                continue
            texts = written.take(places)
            if kind == "number":
                texts = numbers.plain(texts, recipe[form.readings.index(reading)])
            elif kind == "date":
                texts = dates.iso(texts, recipe, reading, self.first_year, timed=timed)
            else:
                texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
            picks[places] = sum(map(len, parts)) + np.arange(len(places))
            parts.append(texts)
        texts = pa.concat_arrays(parts).take(pa.array(picks[used], mask=is_empty[used]))
        codes = cells.codes if used.all() else (used.cumsum() - 1).take(cells.codes)
        return Values(kind, texts, valid[used], codes)
