"""Dates as people write them. In all texts of one shape, each field has the same place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.arrays import Array, Texts, groups_of, joined, matching

ORDERS = ("day_first", "month_first")
ZONE = r"[-+]\d\d:\d\d$"  # as `iso` writes it
_FIRST_YEAR = 1969  # of the century of two-digit years, in POSIX and pandas
_DISPUTED_YEARS = range(30, 69)  # spreadsheets take these for 19xx
MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_MONTHS = {name[:size]: n for n, name in enumerate(MONTHS.split("|"), 1) for size in (3, 9)}
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<part>\d{1,9}))?)?"
    r"(?: ?(?P<half>[AaPp][Mm]))?"
    r"(?P<zone>Z| UTC| ?[-+](?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LAYOUTS = [
    re.compile(rf"\s*{day}{_CLOCK}\s*", re.ASCII)
    for day in (
        r"(?P<year>\d{4})(?P<by>[-/]|\. ?)(?P<month>\d\d?)(?P=by)(?P<day>\d\d?)\.?",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"(?P<one>\d\d?)(?P<by>[-/]|\. ?)(?P<two>\d\d?)(?P=by){_YEAR}\.?",
        rf"(?P<day>\d\d?)(?P<by>[- /])(?P<name>[A-Za-z]{{3,9}})(?P=by){_YEAR}",
        r"(?P<name>[A-Za-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_VERSION = re.compile(r"\s*(?:\d\.\d\d?|\d\d\.\d)\.\d\d\.?\s*")  # 1.2.10
_DIRECTIVES = {
    "month": "%m", "day": "%d", "one": "{0}", "two": "{1}", "minute": "%M", "second": "%S",
    "part": "%f", "half": "%p", "zone": "%z",
}  # fmt: skip


class Recipe(NamedTuple):
    pattern: str  # for strptime, with {0} and {1} where the order is open
    spans: tuple[tuple[str, int, int], ...]  # of each field of digits
    month: int  # if it has a name
    half: str  # am or pm
    zone: str  # + or -


def parse(text: str) -> Recipe | None:
    spaced = text.replace("\xa0", " ").replace("\u202f", " ")
    match = next(filter(None, (layout.fullmatch(spaced) for layout in _LAYOUTS)), None)
    if not match or _VERSION.fullmatch(text):
        return None
    part = {name: found for name, found in match.groupdict().items() if found}
    if (month := _MONTHS.get(part.get("name", "may").lower())) is None:
        return None
    directives = _DIRECTIVES | {
        "year": "%Y" if len(part["year"]) == 4 else "%y",
        "name": "%b" if len(part.get("name", "")) == 3 else "%B",
        "hour": "%I" if "half" in part else "%H",
    }
    pattern = text
    for name in sorted(part.keys() & directives, key=match.start, reverse=True):
        pattern = pattern[: match.start(name)] + directives[name] + pattern[match.end(name) :]
    spans = tuple((name, *match.span(name)) for name in part if part[name].isdecimal())
    zone = "" if "zone" not in part else "-" if "-" in part["zone"] else "+"
    return Recipe(pattern.strip(), spans, month, part.get("half", "").lower(), zone)


def _fields(texts: Texts, recipe: Recipe) -> dict[str, Any]:
    fields: dict[str, Any] = defaultdict(int, month=recipe.month)
    for name, start, end in recipe.spans:
        digits = pc.utf8_slice_codeunits(texts, start, min(end, start + 6))
        digits = pc.utf8_rpad(digits, 6, "0") if name == "part" else digits
        fields[name] = np.asarray(digits.cast(pa.int64()))
    return fields


def _moments(fields: dict[str, Any], recipe: Recipe, order: str, first_year: int) -> Array:
    """In local time, and NaT for a day or a time that does not exist."""
    year, month, day, hour = (fields[name] for name in ("year", "month", "day", "hour"))
    if "one" in fields:
        day, month = (fields["one"], fields["two"])[:: 1 if order == "day_first" else -1]
    if "%y" in recipe.pattern:
        year = first_year + (year - first_year) % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    exists = (year > 0) & (month > 0) & (month <= 12) & (days.astype("M8[M]") == months)
    exists &= (hour < (13 if recipe.half else 24)) & (fields["zone_hour"] < 24)
    exists &= (fields["minute"] < 60) & (fields["second"] < 60) & (fields["zone_minute"] < 60)
    hour = hour % 12 + 12 * (recipe.half == "pm") if recipe.half else hour
    micros = ((hour * 60 + fields["minute"]) * 60 + fields["second"]) * 10**6 + fields["part"]
    return np.where(exists, days + np.asarray(micros).astype("m8[us]"), np.datetime64("NaT", "us"))


def verdicts(texts: Texts, recipe: Recipe) -> Iterator[tuple[dict[str, Any], Array]]:
    """What the digits tell and the shape does not, as fields of a form, with the texts' places."""
    fields = _fields(texts, recipe)
    one = _moments(fields, recipe, ORDERS[0], _FIRST_YEAR)
    other = _moments(fields, recipe, ORDERS[1], _FIRST_YEAR) if "one" in fields else one
    is_old = np.isin(fields["year"], _DISPUTED_YEARS) & ("%y" in recipe.pattern)
    facts = np.array([~np.isnat(one), ~np.isnat(other), (one < other) | (one > other), is_old])
    for _, places in groups_of(np.packbits(facts, axis=0)[0]):
        *exists, differ, old = facts[:, places[0]].tolist()
        yield {"readings": tuple(compress(ORDERS, exists)), "open": differ, "old": old}, places


def iso(texts: Texts, recipe: Recipe, order: str, first_year: int | None, *, timed: bool) -> Texts:
    """Dates that exist, as in 2024-01-31 or, if `timed`, 2024-01-31 09:00:00+01:00."""
    moments = _moments(fields := _fields(texts, recipe), recipe, order, first_year or _FIRST_YEAR)
    written = pa.array(moments if timed else moments.astype("M8[D]")).cast(pa.string())
    written = pc.replace_substring(written, ".000000", "")
    if not recipe.zone:
        return written
    offset = np.zeros(len(texts), int) + fields["zone_hour"] * 100 + fields["zone_minute"]
    digits = pc.utf8_lpad(pa.array(offset).cast(pa.string()), 4, "0")
    return joined(written, recipe.zone, pc.utf8_replace_slice(digits, 2, 2, ":"))


def instants(texts: Texts) -> Array:
    """Texts from `iso` as microseconds. A time without a zone counts as UTC."""
    ending = pc.if_else(pc.equal(pc.binary_length(texts), 10), " 00:00Z", "Z")
    zoned = pc.if_else(matching(texts, ZONE), texts, joined(texts, ending))
    return np.asarray(zoned.cast(pa.timestamp("us", "UTC")).cast(pa.int64()))


def readings(text: str, first_year: int | None) -> list[str]:
    """One text in ISO form, under each order in which it is a date."""
    if not (recipe := parse(text)):
        return []
    texts, timed = pa.array([text]), "%M" in recipe.pattern
    orders = next(verdicts(texts, recipe))[0]["readings"]
    return [iso(texts, recipe, order, first_year, timed=timed)[0].as_py() for order in orders]
