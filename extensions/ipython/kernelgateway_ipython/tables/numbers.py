"""Numbers as people write them, and their exact values."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables.arrays import Array, Texts, joined

EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
MARKS = (".", ",")
CURRENCY = (
    r"(?:US|[ACR]|HK|NZ)?\$|[€£¥￥₠-₿฿¤円元]|zł|Kč|kr\.?|Fr\."
    r"|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW"
)
UNIT = rf"{CURRENCY}|%|°[CF]?|[kmµ]?g|[kcm]?m|m[²³]|ml|lbs?|oz|[kM]Wh?|pcs|ms|min"
TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋−–’\xa0\u202f\u2009", "0123456789.,-+--'   ")
_NUMBER = re.compile(
    rf"\s*(?P<lead>(?:[-+(] ?)?)(?:(?P<before>{UNIT}) ?(?P<inner>(?:[-(] ?)?))?"
    r"(?P<body>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    rf"(?P<trail>(?: ?[-)])?)(?: ?(?P<after>{UNIT})(?P<close>\)?))?\s*"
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
_PLAIN = re.compile(r"(0|[1-9][0-9]*)(\.[0-9]+)?")


class Recipe(NamedTuple):
    """How to make a plain number of each text of one shape, given its decimal mark."""

    mark: str
    signs: str  # as written, around a 1
    start: int  # of the digits
    stop: int | None  # from the end
    thousands: str  # as written, which may be a no-break space
    unit: str
    size: int  # the digits before the mark
    fine: bool  # it has a fraction
    is_simple: bool  # cutting and replacing is enough


def parse(text: str, mark: str) -> Recipe | None:
    outer = _NUMBER.fullmatch(text.translate(TO_ASCII))
    body = outer and _BODY[mark].fullmatch(outer["body"])
    if not outer or not body:
        return None
    part = outer.groupdict("")
    written = f"{part['lead']}{part['inner']}1{part['trail']}{part['close']}"
    signs, unit = written.replace(" ", ""), part["before"] or part["after"]
    if signs not in _SIGNS or (part["before"] and part["after"]):
        return None
    start, stop = outer.start("body"), outer.start("trail")
    by = text[start + body.start("by")] if body["by"] else ""
    digits = text[start:stop].replace(by, "").replace(mark, ".")
    is_simple = bool(_PLAIN.fullmatch(digits)) and unit != "%"
    fine = body["fraction"] is not None or bool(part["exponent"]) or unit == "%"
    size = sum(map(str.isdigit, body["whole"]))
    return Recipe(mark, signs, start, stop - len(text) or None, by, unit, size, fine, is_simple)


def value(text: str, recipe: Recipe) -> Decimal:
    digits = text[recipe.start : recipe.stop].translate(TO_ASCII)
    digits = digits.replace(recipe.thousands.translate(TO_ASCII), "").replace(recipe.mark, ".")
    found = Decimal(_SIGNS[recipe.signs] + digits)
    return found.scaleb(-2, EXACT) if recipe.unit == "%" else found


def plain(texts: Texts, recipe: Recipe) -> Texts:
    """The numbers as in -1234.50."""
    if not recipe.is_simple:
        return pa.array([f"{value(text, recipe):f}" for text in texts.to_pylist()], pa.string())
    if recipe.start or recipe.stop:
        texts = pc.utf8_slice_codeunits(texts, recipe.start, recipe.stop)
    if recipe.thousands:
        texts = pc.replace_substring(texts, recipe.thousands, "")
    if recipe.mark != ".":
        texts = pc.replace_substring(texts, recipe.mark, ".")
    return joined("-", texts) if _SIGNS[recipe.signs] else texts


def scaled(texts: Texts) -> tuple[Array, Array]:
    """Plain numbers as whole multiples of the finest decimal place among them, and their places.

    They are Python's integers where 64 bits could overflow, so they are always exact.
    """
    length, point = np.asarray(pc.binary_length(texts)), np.asarray(pc.find_substring(texts, "."))
    places = np.where(point < 0, 0, length - point - 1).astype(np.int64)
    digits, shifts = pc.replace_substring(texts, ".", ""), places.max() - places
    if (length + shifts).max() <= 18:
        return np.asarray(digits.cast(pa.int64())) * 10**shifts, places
    whole = np.array(list(map(int, digits.to_pylist())), object)
    return whole * 10 ** shifts.astype(object), places
