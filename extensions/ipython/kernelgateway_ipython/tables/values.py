"""How one text is written, and what it is worth as a number or a date."""

import re
from datetime import date, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from kernelgateway_ipython.tables.source import Cell

EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
MARKS = (".", ",")
ORDERS = ("day_first", "month_first")
BOOLEANS = {"true": True, "false": False}
FLOAT_DIGITS = 15
LONGEST = 80  # a longer text is no number and no date
UNIT = (
    r"(?:US|[ACR]|HK|NZ)?\$|[€£¥￥₹₩₽₺₪%円元]|zł|Kč|kr\.?|Fr\.|°[CF]?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW"
    r"|[kmµ]?g|[kcm]?m|m[²³]|ml|lbs?|oz|[kM]Wh?|pcs|ms|min"
)


class Form(NamedTuple):
    """A way of writing a cell. There are few, so a column can count them in bounded memory."""

    kind: str  # empty, marker, text, code, boolean, number or date
    readings: tuple[str, ...] = ()  # the decimal marks or date orders under which it has a value
    open: bool = False  # those readings give different values
    fine: bool = False  # it has a fraction, or a time of day
    thousands: str = ""
    unit: str = ""
    negative: str = ""
    digits: str = ""  # of a bare whole number: "many", or "name" where a number would lose some
    long: bool = False  # a whole number with more digits than a float is sure to hold
    pattern: str = ""  # of a date: for strptime, with {0} and {1} where the order is open
    pandas_cannot_read: bool = False  # as it is written here
    padded: bool = False  # a text with spaces or tabs around it
    native: bool = False  # it had its type in the file


EMPTY, TEXT = Form("empty"), Form("text")
# These stand for a missing value, so they do not speak against a column's type.
_MARKERS = re.compile(
    r"-*|[–—.?]|n/?a|n\.a\.|<na>|-?nan|nat|null|none|nil|tbd|[-+]?inf(inity)?|\\n"
    r"|#(n/a( n/a)?|na|div/0!|value!|ref!|name\?|num!|null!|#+)|-?1\.#(ind|qnan)",
    re.IGNORECASE,
)
_CODE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z]|[0-9]+[-/][0-9])[A-Za-z0-9_/-]+")
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋−–’\xa0\u202f\u2009", "0123456789.,-+--'   ")
_SHAPE = bytes.maketrans(b"23456789", b"11111111")
# No number starts so, and no date but one whose month has a name and comes first.
_WORDS = re.compile(r"(?![A-Za-z]+ [0-9]+,? [0-9]{4})[^\W\d]{4}")
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_NUMBER = re.compile(
    rf"(?P<lead>(?:[-+(] ?)?)(?:(?P<before>{UNIT}) ?(?P<inner>(?:[-(] ?)?))?"
    r"(?P<body>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    rf"(?P<trail>(?: ?[-)])?)(?: ?(?P<after>{UNIT})(?P<close>\)?))?"
)
_SIGNS = {"1": "", "+1": "", "-1": "-", "1-": "-", "(1)": "-"}
_BODY = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<by>[{other}' ])"
        r"(?:(?:[0-9]{3}(?P=by))*|(?<=,)(?:[0-9]{2},)+)[0-9]{3})"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in (MARKS, MARKS[::-1])
}

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 9)
}
_CLOCK = re.compile(
    r"(?P<gap>T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<part>\.\d{1,9})?)?"
    r"(?P<half> ?[AaPp][Mm])?(?P<zone>Z| UTC| ?[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = [
    re.compile(day, re.ASCII)
    for day in (
        r"(?P<year>\d{4})(?P<by>[-/]|\. ?)(?P<month>\d\d?)(?P=by)(?P<day>\d\d?)\.?",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"(?P<one>\d\d?)(?P<by>[-/]|\. ?)(?P<two>\d\d?)(?P=by){_YEAR}\.?",
        rf"(?P<day>\d\d?)(?P<by>[- /])(?P<name>[A-Za-z]{{3,9}})(?P=by){_YEAR}",
        r"(?P<name>[A-Za-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_VERSION = re.compile(r"(?:\d\.\d\d?|\d\d\.\d)\.\d\d\.?")  # 1.2.10
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(Z|[-+]\d\d:?\d\d)?)?", re.ASCII
)
_DIRECTIVES = {
    "month": "%m", "day": "%d", "one": "{0}", "two": "{1}", "minute": "%M", "second": "%S",
    "part": ".%f", "zone": "%z",
}  # fmt: skip


class _Recipe(NamedTuple):
    """How to read all numbers of one shape."""

    form: Form
    sign: str
    digits: slice


def shape_of(text: str) -> str:
    """The digits 2 to 9 become 1, so that one analysis serves many values."""
    return text.encode(errors="surrogatepass").translate(_SHAPE).decode(errors="surrogatepass")


@lru_cache(maxsize=1 << 14)
def _recipe(text: str, mark: str) -> _Recipe | None:
    outer = _NUMBER.fullmatch(text.strip().translate(_TO_ASCII))
    body = outer and _BODY[mark].fullmatch(outer["body"])
    if not outer or not body:
        return None
    part = outer.groupdict("")
    written = f"{part['lead']}{part['inner']}1{part['trail']}{part['close']}"
    signs = written.replace(" ", "")
    if signs not in _SIGNS or (part["before"] and part["after"]):
        return None
    thousands, unit = body["by"] or "", part["before"] or part["after"]
    whole = body["whole"].replace(thousands, "")
    fine = body["fraction"] is not None or bool(part["exponent"]) or unit == "%"
    digits = ""
    if not (fine or thousands or unit or _SIGNS[signs]):
        size = len(whole)
        is_name = (whole[0] == "0" and size > 1) or size > 18 or (signs == "+1" and size > 9)
        digits = "name" if is_name else "many" if size > 3 else ""
    is_plain = text.isascii() and text.isprintable() and written == signs
    form = Form(
        "number",
        fine=fine,
        thousands=thousands,
        unit=unit,
        negative=signs if signs in ("1-", "(1)") else "",
        digits=digits,
        long=len(whole) > FLOAT_DIGITS,
        pandas_cannot_read=not is_plain or (len(whole) > 18 and not fine),
    )
    return _Recipe(form, _SIGNS[signs], slice(outer.start("body"), outer.start("trail")))


def _value(text: str, mark: str, recipe: _Recipe) -> Decimal:
    digits = text.strip()[recipe.digits]
    if not digits.isascii():
        digits = digits.translate(_TO_ASCII)
    value = Decimal(recipe.sign + digits.replace(recipe.form.thousands, "").replace(mark, "."))
    return value.scaleb(-2, EXACT) if recipe.form.unit == "%" else value


def number(text: str, mark: str, units: frozenset[str]) -> Decimal | None:
    """The value of `text` with this decimal mark, provided that its unit is one of `units`."""
    if len(text) > LONGEST:
        return None
    if mark == "." and "" in units and _PLAIN.fullmatch(text):
        return Decimal(text)
    recipe = _recipe(shape_of(text), mark)
    return _value(text, mark, recipe) if recipe and recipe.form.unit in units else None


def floats(texts: list[str], form: Form, mark: str) -> list[float]:
    """The rough values of numbers of one form: several times as fast as `number`."""
    if form.unit or form.negative or form.pandas_cannot_read:
        return [float(number(text, mark, frozenset({form.unit})) or 0) for text in texts]
    joined = "\0".join(texts)
    if form.thousands != mark:
        joined = joined.replace(form.thousands, "")
    return list(map(float, joined.replace(mark, ".").split("\0")))


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The day and the time. Days repeat where whole values do not, so they are read apart."""
    colon = text.find(":")
    clock = _CLOCK.search(text, max(colon - 4, 0)) if colon > 0 else None
    if clock and clock.end() == len(text):
        return text[: clock.start()], clock
    return "" if _VERSION.fullmatch(text) else text, None


def _match_day(text: str) -> re.Match[str] | None:
    return next(filter(None, (layout.fullmatch(text) for layout in _DAYS)), None)


@lru_cache(maxsize=1 << 15)
def _day(text: str, order: str) -> date | None:
    if not (match := _match_day(text)):
        return None
    part = match.groupdict()
    if "one" in part:
        day, month = (part["one"], part["two"])[:: 1 if order == "day_first" else -1]
    else:
        day, month = part["day"], part.get("month") or _MONTHS.get(part["name"].lower(), 0)
    year = int(part["year"])
    if len(part["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX and pandas do
    try:
        return date(year, int(month), int(day))
    except ValueError:
        return None


def _time(clock: re.Match[str]) -> time | None:
    _, hour, minute, second, part, half, zone = clock.groups("")
    if half:
        if int(hour) > 12:
            return None
        hour = str(int(hour) % 12 + (12 if "p" in half.lower() else 0))
    zone = zone and zone.strip().replace("UTC", "Z")
    try:
        return time.fromisoformat(f"{hour.zfill(2)}:{minute}:{second or '00'}{part}{zone}")
    except ValueError:
        return None


def moment(text: str, order: str) -> date | None:
    """The date, or the date and time, that `text` names."""
    if len(text) > LONGEST:
        return None
    text = text.strip()
    if _ISO.fullmatch(text):
        try:
            return (datetime if len(text) > 10 else date).fromisoformat(text)
        except ValueError:
            return None
    written, clock = _split(text)
    day = _day(written, order)
    if not (day and clock):
        return day
    return None if (at := _time(clock)) is None else datetime.combine(day, at)


def _pattern(day: re.Match[str], clock: re.Match[str] | None) -> str:
    matches = [clock, day] if clock else [day]
    part = {name: text for match in matches for name, text in match.groupdict("").items()}
    half = part.get("half", "")
    directives = _DIRECTIVES | {
        "year": "%Y" if len(part["year"]) == 4 else "%y",
        "name": "%b" if len(part.get("name", "")) == 3 else "%B",
        "hour": "%I" if half else "%H",
        "half": " %p" if half.startswith(" ") else "%p",
    }
    pattern = matches[0].string
    spans = [(*m.span(name), name) for m in matches for name in m.groupdict() if part[name]]
    for start, end, name in sorted(spans, reverse=True):
        if name in directives:
            pattern = pattern[:start] + directives[name] + pattern[end:]
    return pattern


@lru_cache(maxsize=1 << 14)
def form_of(text: str) -> Form:
    """How a text of at most LONGEST characters is written. A date may yet not exist.

    The answer is the same for its shape, so one call can stand for all the values of that shape.
    """
    bare = text.strip()
    if not bare:
        return Form("empty", pandas_cannot_read=bool(text))
    form = _filled_form(text, bare)
    return form if text == bare else form._replace(padded=True)


def _filled_form(text: str, bare: str) -> Form:
    if bare.lower() in BOOLEANS:
        spellings = (bare.lower(), bare.upper(), bare.title())
        return Form("boolean", pandas_cannot_read=text not in spellings)
    if _MARKERS.fullmatch(bare):
        # Even in a column of text, pandas takes NA, null and their like for missing values.
        return Form("marker", pandas_cannot_read="n" in bare.lower())
    typed = None if _WORDS.match(bare) else _number_form(text) or _date_form(text)
    return typed or (Form("code") if _CODE.fullmatch(bare) else TEXT)


def _number_form(text: str) -> Form | None:
    if not _NUMBER.fullmatch(text.strip().translate(_TO_ASCII)):
        return None
    found = {mark: recipe for mark in MARKS if (recipe := _recipe(text, mark))}
    if not found:
        return None
    # Of two readings, one may see a thousands separator: the column decides on that.
    form = max((recipe.form for recipe in found.values()), key=lambda form: form.thousands)
    is_open = len({_value(text, mark, recipe) for mark, recipe in found.items()}) > 1
    return form._replace(readings=tuple(found), open=is_open)


def _date_form(text: str) -> Form | None:
    written, clock = _split(text.strip())
    day = _match_day(written)
    if not day or day.groupdict().get("name", "may").lower() not in _MONTHS:
        return None
    form = Form("date", ORDERS, fine=bool(clock), pattern=_pattern(day, clock))
    return form._replace(pandas_cannot_read=text != text.strip() or bool(clock and clock["zone"]))


def date_readings(text: str) -> tuple[tuple[str, ...], bool]:
    """The orders under which this date exists, and whether they give different days."""
    written, clock = _split(text.strip())
    return ((), False) if clock and _time(clock) is None else _day_readings(written)


@lru_cache(maxsize=1 << 15)
def _day_readings(text: str) -> tuple[tuple[str, ...], bool]:
    days = {order: day for order in ORDERS if (day := _day(text, order))}
    return tuple(days), len(set(days.values())) > 1


def kind_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return form_of(cell).kind if len(cell) <= LONGEST else "text" if cell.strip() else "empty"
    return "boolean" if isinstance(cell, bool) else "date" if isinstance(cell, date) else "number"


def as_text(cell: Cell | None) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Decimal):
        return format(cell, "f")
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return "" if cell is None else str(cell)
