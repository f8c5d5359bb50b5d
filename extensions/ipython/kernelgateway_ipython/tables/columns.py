"""A column's type and format, from a count of the ways in which its cells are written."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import compress, cycle
from operator import mul, not_
from typing import Any

from kernelgateway_ipython.tables import values
from kernelgateway_ipython.tables.source import Cell, TableError, clip
from kernelgateway_ipython.tables.values import EMPTY, LONGEST, MARKS, ORDERS, TEXT, Form, as_text

EXAMPLES = 3
_NATIVE = {
    bool: Form("boolean", native=True),
    int: Form("number", MARKS, native=True),
    Decimal: Form("number", MARKS, fine=True, native=True),
    date: Form("date", ORDERS, native=True),
    datetime: Form("date", ORDERS, fine=True, native=True),
}
_MANY_DIGITS = Form("number", MARKS, digits="many", native=True)
_LONG = _MANY_DIGITS._replace(long=True)
CHOICES = {"number": MARKS, "date": ORDERS}
OPTION = {"number": "decimal", "date": "date_order"}


class Column:
    """Give it every cell with `count`, then `settle` it; after that it reads values."""

    def __init__(self, place: int, empty: int) -> None:
        self.place = place
        self.name = ""
        self.forms = Counter({EMPTY: empty})
        # Keeps one more sample than is shown, to tell whether there are more.
        self.samples: defaultdict[Form, dict[str, int]] = defaultdict(dict)
        self.latest_texts: Iterable[str] = ()  # the distinct ones of the last batch
        self.kind = "text"
        self.reading: dict[str, str | None] = {}  # None where the file leaves it open
        self.units = frozenset({""})
        # By a number's form and its decimal mark, since the column has yet to choose among them.
        self._sums: defaultdict[tuple[Form, str], float] = defaultdict(float)
        self._zeros = Counter[Form]()

    def count(self, lines: Sequence[int], cells: Sequence[Cell]) -> None:
        types = Counter(map(type, cells))
        texts: Any = cells
        if types[str] < len(cells):
            texts = [cell for cell in cells if isinstance(cell, str)]
            self._count_native(lines, cells, types)
        self.latest_texts = counts = Counter(texts)
        if not counts:
            return
        shapes = values.shape_of("\0".join(counts)).split("\0")
        if len(shapes) != len(counts):
            shapes = list(map(values.shape_of, counts))
        groups: defaultdict[Form, list[str]] = defaultdict(list)
        forms = {s: values.form_of(s) if len(s) <= LONGEST else _long_form(s) for s in set(shapes)}
        lists = {shape: groups[form] for shape, form in forms.items()}
        for text, shape in zip(counts, shapes, strict=True):
            lists[shape].append(text)
        for form, group in _with_real_dates(groups):
            times = list(map(counts.__getitem__, group))
            self.forms[form] += sum(times)
            if form.kind == "number":
                marks = form.readings if form.open else form.readings[:1]
                self._add_up(form, [values.floats(group, form, mark) for mark in marks], times)
            samples = self.samples[form]
            for text in group[: EXAMPLES + 1]:
                if len(samples) <= EXAMPLES and (sample := clip(text, LONGEST + 2)) not in samples:
                    samples[sample] = lines[cells.index(text)]

    def _count_native(
        self, lines: Sequence[int], cells: Sequence[Any], types: Counter[Any]
    ) -> None:
        for kind in types.keys() - {str}:
            found = defaultdict(list)
            for n, cell in enumerate(cells):
                if type(cell) is kind:
                    found[_integer_form(cell) if kind is int else _NATIVE[kind]].append(n)
            for form, places in found.items():
                self.forms[form] += len(places)
                if form.kind == "number":
                    numbers = [_as_float(cells[n]) for n in places]
                    self._add_up(form, [numbers], [1] * len(places))
                for n in places[: EXAMPLES - len(self.samples[form])]:
                    self.samples[form].setdefault(clip(as_text(cells[n])), lines[n])

    def _add_up(self, form: Form, ways: list[list[float]], times: list[int]) -> None:
        """`ways` has the numbers under each reading, or only once where the readings agree."""
        sums = [sum(map(mul, numbers, times)) for numbers in ways]
        for mark, amount in zip(form.readings, cycle(sums)):
            self._sums[form, mark] += amount
        if 0 in ways[0]:
            self._zeros[form] += sum(compress(times, map(not_, ways[0])))

    @property
    def _mark(self) -> str:
        return self.reading["number"] or "."

    @property
    def rough_sum(self) -> float:
        """Good enough to recognise a totals row without reading the file again."""
        return sum(self._sums[form, self._mark] for form in self.good)

    @property
    def nonzero(self) -> int:
        return sum(self.forms[form] - self._zeros[form] for form in self.good)

    def rough_value(self, cell: Cell) -> float | None:
        """What `cell` adds to the sum of a column of numbers, if anything."""
        (value,) = self.read([cell], "number", self._mark) if self.kind == "number" else [None]
        return _as_float(value) if isinstance(value, int | Decimal) else None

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
        numbers = self._of_kind("number")
        if any(form.fine or form.thousands or form.unit or form.negative for form in numbers):
            return False
        if any(form.digits == "name" for form in numbers):
            return True
        many = self.tally(lambda form: form.digits == "many")
        return bool(self._of_kind("code")) and many >= 0.9 * numbers.total()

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
        if self.reading.get(kind, "") is not None:
            return None
        one, other = CHOICES[kind]
        advice = f"Set {OPTION[kind]} to {one!r} or {other!r}."
        forms = self._of_kind(kind)
        if examples := self.examples(form for form in forms if form.open):
            text, line = examples[0]["value"], examples[0]["line"]
            if kind == "date":
                ways = [values.moment(text, order) for order in ORDERS]
                doubt = f"is {ways[0]} if the day comes first, and {ways[1]} if the month does"
            else:
                units = frozenset(form.unit for form in forms)
                doubt = "is " + " or ".join(str(values.number(text, m, units)) for m in MARKS)
            return f"In column {clip(self.name)!r}, {text!r} (line {line}) {doubt}. {advice}"
        found = [self.examples(f for f in forms if f.readings == (way,))[0] for way in (one, other)]
        both = " and ".join(f"{each['value']!r} (line {each['line']})" for each in found)
        return f"Column {clip(self.name)!r} has both {both}. {advice}"

    def examples(self, forms: Iterable[Form]) -> list[dict[str, Any]]:
        found = sorted((line, text) for form in forms for text, line in self.samples[form].items())
        return [{"line": line, "value": clip(text)} for line, text in found[:EXAMPLES]]

    def parses(self, form: Form) -> bool:
        if form.kind != self.kind:
            return self.kind == "text" and form.kind != "empty"
        if self.kind not in CHOICES:
            return True
        reading = self.reading[self.kind]
        fits = reading in form.readings if reading else bool(form.readings)
        return fits and (self.kind == "date" or form.unit in self.units)

    @property
    def good(self) -> list[Form]:
        return [form for form in self.forms if self.parses(form)]

    @property
    def bad(self) -> list[Form]:
        return [form for form in self.forms if form.kind != "empty" and not self.parses(form)]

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
            return "decimal" if fine else "integer"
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
        return {form.pattern.format(*slots) for form in self.good} - {""}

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
        elif self.kind == "text" and (numbers := self._of_kind("number").total()):
            facts["numbers"] = numbers
        facts["empty"] = self._of_kind("empty").total()
        facts["unparseable"] = sum(self.forms[form] for form in self.bad)
        if facts["unparseable"]:
            facts["examples"] = self.examples(self.bad)
        return facts

    def read(
        self, cells: Sequence[Cell], kind: str | None = None, reading: str | None = None
    ) -> list[Cell | None]:
        """The values of `cells`: None for an empty one, and the text of one that does not parse."""
        kind = kind or self.kind
        reading = reading or self.reading.get(kind, "")
        if reading is None:
            raise TableError(self.ambiguity(kind))
        timed = kind == "date" and self.type == "datetime"

        parse: Callable[[str], Cell | None] = {
            "number": lambda text: values.number(text, reading, self.units),
            "date": lambda text: values.moment(text, reading),
            "boolean": lambda text: values.BOOLEANS.get(text.strip().lower()),
        }.get(kind, str)

        def native(cell: Cell) -> Cell:
            fits = values.kind_of(cell) == kind and (kind != "number" or "" in self.units)
            return cell if fits else as_text(cell)

        known = {
            text: found if (found := parse(text)) is not None else text
            for text in set(cells)
            if isinstance(text, str) and text.strip()
        }
        read = [known.get(cell) if isinstance(cell, str) else native(cell) for cell in cells]
        if timed:
            return [datetime.combine(v, time()) if type(v) is date else v for v in read]
        return read


def _as_float(value: int | Decimal) -> float:
    return float(Decimal(value))  # an enormous int gives infinity this way, and no error


def _integer_form(value: int) -> Form:
    if abs(value) >= 10**values.FLOAT_DIGITS:
        return _LONG
    return _MANY_DIGITS if value > 999 else _NATIVE[int]


def _long_form(text: str) -> Form:
    if text.isspace():
        return Form("empty", pandas_cannot_read=True)
    return TEXT if text == text.strip() else TEXT._replace(padded=True)


def _are_iso(texts: list[str]) -> bool:
    try:
        return all(map(datetime.fromisoformat, texts))
    except ValueError:
        return False


def _with_real_dates(groups: dict[Form, list[str]]) -> Iterable[tuple[Form, list[str]]]:
    """A date's shape does not tell whether it exists, or in which order: its digits do."""
    for form, group in groups.items():
        if form.kind != "date":
            yield form, group
            continue
        if form.pattern.startswith("%Y-%m-%d") and _are_iso(group):
            yield form, group
            continue
        split = defaultdict(list)
        for text in group:
            split[values.date_readings(text)].append(text)
        for (readings, is_open), texts in split.items():
            yield form._replace(readings=readings, open=is_open), texts
