"""Finds the figures in a text for people. Dates, years, list numbers and codes are not figures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

SCALES = {
    **dict.fromkeys(("k", "K", "thousand", "Tsd"), 1e3),
    **dict.fromkeys(("m", "M", "mn", "MM", "million", "millions", "Mio", "Millionen"), 1e6),
    **dict.fromkeys(("B", "bn", "billion", "billions", "Mrd"), 1e9),
    **dict.fromkeys(("T", "tn", "trillion"), 1e12),
    "lakh": 1e5,
    "crore": 1e7,
}
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_ENDS = r"(?![\w%]|[.,]\d)"
DATES = (
    r"(?<![\d.,])(?:\d{4}[-/](?:0\d|1[0-2])(?:[-/]\d\d(?:T[\d:.]+)?)?|(?:19|20)\d\d[-/–]\d\d"
    rf"|\d\d?[/.-]\d\d?[/.-](?:\d{{4}}|\d\d)|\d\d?/\d{{4}}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?){_ENDS}"
)
_LABELS = (
    "account|acct|cell|chapter|code|column|customer|figure|id|invoice|item|line|no|note|order|page"
    "|part|phase|product|python|row|section|sheet|sku|slide|step|store|table|tier|version|week"
)
_NOT_FIGURES = "|".join(
    (
        r"\b(?:https?|sandbox):\S+",
        DATES,
        rf"\b{_MONTH}\.? {_DAY}(?:[-–]{_DAY})?{_ENDS}",
        rf"(?<![\w.,]){_DAY}(?:[-–]{_DAY})?\.? (?:of )?{_MONTH}",
        r"^[ \t>#*]{0,20}\(?\d{1,3}(?:\.\d\d?)?[.)](?=[ *])",  # a list's or a heading's number
        r"^#{1,6} \d(?:\.\d\d?)+",
        rf"(?i:\b(?:{_LABELS}|(?:cell|line|page|row|slide|step)s))(?:\.| ID| number)? [`*]{{0,2}}"
        rf"\d+(?:(?:[-–]| and | to )\d+)?{_ENDS}",
        r"(?<![\d.,])\d+(?:\.\d+)?(?:\.\d\d?){2,}(?![.,]?\d)",  # a version
        r"(?<![\w.,])\d+(?:-\d+){2,}",  # a telephone number
    )
)
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₺₽]|(?:USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN))"
_THIN = "\u00a0\u2009\u202f"
# A plain space groups digits only before a decimal comma or a currency.
_SPACED = rf"\d{{1,3}}(?: \d{{3}}){{1,5}}(?:,\d\d?(?!\d)|(?= ?{_CURRENCY}(?!\d)))"
_UNITS = "x|pp|bps?|kg|g|t|km|cm|mm|ms|s|h|hrs?|min|d|[kMG]Wh?|[KMGT]i?B"
_FIGURE = re.compile(
    rf"(?m){_NOT_FIGURES}"
    r"|(?:(?P<hedge>(?i:\b(?:about|almost|approx\w{0,7}\.?|around|circa|nearly|roughly|some|over"
    r"|above|more than|under|below|less than|close to)) \**|[~≈] ?))?"
    # Not inside a word, a code such as INV-1042 or #12, or a longer number.
    r"(?<![\w#@])(?<![^\W\d][-_/.])(?<!\d[.,'’])"
    rf"(?P<text>(?P<sign>(?<![%)-])[-−+])?(?:(?P<currency>{_CURRENCY})[ {_THIN}]?(?P<inner>[-−])?)?"
    rf"(?P<digits>{_SPACED}|\d+(?:[.,]\d+|['’{_THIN}]\d{{3}}(?!\d))*+|\.\d+)"
    rf"(?:[ {_THIN}]?(?P<scale>{'|'.join(SCALES)})\b)?"
    rf"(?P<percent>[ {_THIN}]?(?:%|percent\b|per cent\b))?)"
    rf"(?:(?P<unit>(?:{_UNITS})\b| percentage points?| ?{_CURRENCY}(?!\d))|(?!\w|\.[a-z]|-[A-Z]))"
)
_SPACERS = str.maketrans("", "", f"'’ {_THIN}")
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}(?:\{mark}\d\d)*(?:\{mark}\d{{3}})+") for mark in ",."
}
_ABOVE = ("over", "above", "more than")
_BELOW = ("almost", "nearly", "under", "below", "less than")
_LONGEST = 40


@dataclass(frozen=True)
class Figure:
    """It stands for any number whose size lies in one of `ranges`.

    `sign` is 0 if none was written, since "fell by 5.2%" stands for -5.2. `is_bare` says that it is
    a whole number with no separator, currency or unit.
    """

    text: str
    start: int
    ranges: tuple[tuple[float, float], ...]
    sign: int
    is_bare: bool
    values: tuple[float, ...]


def figures_in(text: str) -> list[Figure]:
    found = [match for match in _FIGURE.finditer(text) if match["text"] and _is_figure(match)]
    # The figures that can be read in only one way show which decimal mark the writer uses.
    readings = [dict(_readings(match["digits"])) for match in found]
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    figures = []
    for match, each in zip(found, readings, strict=True):
        if len(each) == 1:
            numbers = list(each.values())
        elif marks == {","}:
            numbers = [each[","]] if each else []
        else:  # with nothing to go by, "1.205" may be either, but "1,205" is English
            is_open = "." not in marks and "." in match["digits"]
            numbers = [each[mark] for mark in each if mark == "." or is_open]
        figures += [_figure(match, numbers)] if numbers else []
    return figures


def _is_figure(match: re.Match[str]) -> bool:
    digits = match["digits"]
    if len(digits) > _LONGEST or re.match(r"0\d", digits):
        return False
    return not (_is_bare(match) and len(digits) == 4 and 1900 <= int(digits) <= 2100)


def _is_bare(match: re.Match[str]) -> bool:
    marks = match.group("currency", "scale", "percent", "unit")
    return match["digits"].isdecimal() and not any(marks)


def _readings(digits: str) -> Iterator[tuple[str, str]]:
    """Each decimal mark that fits, with the number as Python writes it. "" if there is no mark."""
    digits = digits.translate(_SPACERS)
    if digits.isdecimal():
        yield "", digits
        return
    for mark, grouping in (".,", ",."):
        whole, _, fraction = digits.partition(mark)
        is_whole = whole.isdecimal() or not whole or _GROUPED[grouping].fullmatch(whole)
        if is_whole and (fraction.isdecimal() or not fraction):
            yield mark, f"{whole.replace(grouping, '')}.{fraction}".rstrip(".")


def _figure(match: re.Match[str], numbers: list[str]) -> Figure:
    hedge = (match["hedge"] or "").rstrip(" *").lower()
    factors = [SCALES.get(match["scale"], 1.0)]
    if match["percent"] or (match["unit"] or "").strip().startswith(("pp", "percentage")):
        factors.append(0.01)
    if (match["unit"] or "").startswith("bp"):
        factors += [0.01, 0.0001]
    ranges = []
    for number in numbers:
        value, step = float(number), _last_place(number, is_hedged=bool(hedge))
        below = 1.0 if hedge in _BELOW else 0.5
        above = 1.0 if hedge in _ABOVE else 0.5
        slack = value * 1e-14  # a float that is exactly half way may lie just beside it
        low, high = value - below * step - slack, value + above * step + slack
        ranges += [(max(low, 0) * factor, high * factor) for factor in factors]
    sign = {"": 0, "+": 1}.get(match["sign"] or match["inner"] or "", -1)
    values = tuple(float(number) * factor for number in numbers for factor in factors)
    return Figure(match["text"], match.start("text"), tuple(ranges), sign, _is_bare(match), values)


def _last_place(number: str, *, is_hedged: bool) -> float:
    """What it was rounded to: 0.1 for 23.9, 1000 for 181,000, and 1 for 5,000 unless "about"."""
    whole, _, fraction = number.partition(".")
    if fraction:
        return 10.0 ** -len(fraction)
    digits = len(whole.rstrip("0"))
    zeros = len(whole) - digits
    if digits and (is_hedged or (digits >= 2 and zeros >= 2)):
        return 10.0 ** (zeros - (digits == 1 and zeros > 1))
    return 1.0
