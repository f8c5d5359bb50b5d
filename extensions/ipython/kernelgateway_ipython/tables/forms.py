"""The ways of writing a cell. Texts that differ only in their digits share a shape, and a form."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates, numbers
from kernelgateway_ipython.tables.arrays import Array, Texts, bytes_of, groups_of, joined, numpy_of

LONGEST = 80  # a longer text is no number and no date
BOOLEANS = ("true", "false")
UNCOMPUTED = "#UNCOMPUTED!"  # stands for the result of a formula that has none
_FLOAT_DIGITS = 15
_MANY_SHAPES = 200
# These stand for a missing value, so they do not speak against a column's type.
_MARKERS = (
    r"-*|[–—.?]|n/?a|n\.a\.|<na>|-?nan|nat|null|none|nil|tbd|[-+]?inf(inity)?|\\n|-?1\.#(ind|qnan)"
    r"|#(n/a( n/a)?|na|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|uncomputed!|#+)"
)
_CODE = r"^([\w/-]*([A-Za-z][\w/-]*\d|\d[\w/-]*[A-Za-z])|\d+[-/]\d)[\w/-]*$"
_IS_MARKER, _IS_CODE = re.compile(_MARKERS, re.I).fullmatch, re.compile(_CODE, re.ASCII).fullmatch
_MONTHS = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in dates.MONTHS.split("|"))
# Every value matches this, so a text that does not is words or a code.
_MAY_BE_VALUE = (
    rf"^(?:[^A-Za-z\x{{100}}-\x{{1fff}}\x{{3040}}-\x{{d7ff}}]|{numbers.UNIT}|[eETZ年月日]|UTC"
    rf"|(?i:[ap]m|true|false|{_MONTHS}|{_MARKERS}))*$"
)
_DIGITS = bytes.maketrans(b"23456789", b"11111111")

Row = Sequence[str]


class Native(str):
    """The text of a value that had its type in the file, and so is never ambiguous."""


class Form(NamedTuple):
    """There are few forms, so a column can count them in bounded memory."""

    kind: str  # empty, marker, text, code, boolean, number or date
    readings: tuple[str, ...] = ()  # the decimal marks or date orders under which it has a value
    open: bool = False  # those readings give different values
    fine: bool = False  # it has a fraction, or a time of day
    thousands: str = ""
    unit: str = ""
    negative: str = ""
    digits: str = ""  # of a bare whole number: "many", or "name" where a number would lose some
    long: bool = False  # a whole number with more digits than a float is sure to hold
    huge: bool = False  # with more digits than 64 bits are sure to hold
    pattern: str = ""  # of a date
    old: bool = False  # a year of two digits, on whose century programs disagree
    uncomputed: bool = False
    pandas_cannot_read: bool = False  # as it is written here
    padded: bool = False  # it has spaces or tabs around it
    native: bool = False


EMPTY = Form("empty")
# A form, and how to read it: a date's recipe, or a number's for each of its readings.
Spelling = tuple[Form, Any]


def spellings(texts: Texts, native: Array) -> Iterator[tuple[Spelling, Array]]:
    """Each spelling among `texts`, with its places."""
    shapes = _shapes(texts).dictionary_encode()
    few, codes = shapes.dictionary, numpy_of(shapes.indices)
    if len(few) > _MANY_SHAPES:
        shapes = _without_words(few).dictionary_encode()
        few, codes = shapes.dictionary, numpy_of(shapes.indices).take(codes)
    names, codes = few.to_pylist(), 2 * codes + native
    found: dict[Spelling, int] = {}
    numbered = np.zeros(2 * len(names), np.int64)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        spelling = spelling_of(names[code // 2], native=bool(code % 2))
        numbered[code] = found.setdefault(spelling, len(found))
    return zip(found, (places for _, places in groups_of(numbered.take(codes))), strict=True)


def _shapes(texts: Texts) -> Texts:
    """Every digit becomes 1, but for a leading zero."""
    data, starts = bytes_of(texts)
    ones = np.frombuffer(data.tobytes().translate(_DIGITS) + b" ", np.uint8)
    follows_digit = np.roll(ones | 1 == ord("1"), 1)
    follows_digit[starts] = False
    shapes = ones + (follows_digit & (ones == ord("0")))
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(starts), pa.py_buffer(shapes))


def _without_words(shapes: Texts) -> Texts:
    """Words and codes have no end of shapes, so one example stands in for each of their forms."""
    bare = pc.utf8_trim_whitespace(shapes)
    example = pc.if_else(pc.match_substring_regex(bare, _CODE), "code1", "words")
    example = pc.if_else(pc.equal(bare, shapes), example, joined(example, " "))
    return pc.if_else(pc.match_substring_regex(shapes, _MAY_BE_VALUE), shapes, example)


def spelling_of(text: str, *, native: bool) -> Spelling:
    if len(text) > LONGEST:
        text = " " if text.isspace() else "words" if text == text.strip() else "words "
    return _spelling(text, native)


@lru_cache(maxsize=1 << 14)
def _spelling(text: str, native: bool) -> Spelling:
    bare, recipe = text.strip(), None
    if not bare:
        return Form("empty", pandas_cannot_read=bool(text)), None
    if bare.lower() in BOOLEANS:
        usual = (bare.lower(), bare.upper(), bare.title())
        form = Form("boolean", pandas_cannot_read=text not in usual)
    elif _IS_MARKER(bare):
        # Even in a column of text, pandas takes NA, null and their like for missing values.
        form = Form("marker", pandas_cannot_read="n" in bare.lower(), uncomputed=bare == UNCOMPUTED)
    elif found := _number(text, native) or _date(text):
        form, recipe = found
    else:
        form = Form("code" if _IS_CODE(bare) else "text")
    return form._replace(padded=text != bare, native=native), recipe


def _number(text: str, native: bool) -> Spelling | None:
    ways = {mark: numbers.parse(text, "." if native else mark) for mark in numbers.MARKS}
    if not (found := {mark: way for mark, way in ways.items() if way}):
        return None
    # Of two readings, one may see a thousands separator: the column decides on that.
    recipe, thousands, whole, fine, is_plain = max(found.values(), key=lambda way: way.thousands)
    size, digits = len(whole), ""
    if exponent_code := bool(re.fullmatch(r"[0-9]+E[0-9]+", text)):  # a program would write 1.2E+4
        fine, digits = False, "name"
    elif not (fine or thousands or recipe.unit) and recipe.signs in ("1", "+1"):
        is_name = (whole[0] == "0" and size > 1) or size > (9 if recipe.signs == "+1" else 18)
        digits = "name" if is_name and not native else "many" if size > 3 else ""
    form = Form(
        "number",
        readings=tuple(found),
        open=len({numbers.value(text, way.recipe) for way in found.values()}) > 1,
        fine=fine,
        thousands=thousands,
        unit=recipe.unit,
        negative=recipe.signs if recipe.signs in ("1-", "(1)") else "",
        digits=digits,
        long=size > _FLOAT_DIGITS,
        huge=size > 18 or exponent_code,
        pandas_cannot_read=not is_plain or (size > 18 and not fine) or digits == "name",
    )
    return form, tuple(way.recipe for way in found.values())


def _date(text: str) -> Spelling | None:
    if not (recipe := dates.parse(text)):
        return None
    form = Form("date", dates.ORDERS, fine="%M" in recipe.pattern, pattern=recipe.pattern)
    return form._replace(pandas_cannot_read=text != text.strip() or bool(recipe.zone)), recipe


def spelling_in(cell: str) -> Spelling:
    """Of one cell in a row that decides the layout. A date may yet not exist."""
    shape = cell.encode(errors="replace").translate(_DIGITS).decode()
    return spelling_of(shape, native=isinstance(cell, Native))


def kind_of(cell: str) -> str:
    return spelling_in(cell)[0].kind


def kinds_in(row: Row) -> dict[int, str]:
    """The kind of each cell that is filled, by its place."""
    return {place: kind_of(cell) for place, cell in enumerate(row) if cell.strip()}


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def tidy(text: str) -> str:
    """Text as it is compared: without outer spaces, and with one spelling of accents and spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").lstrip("\ufeff")
    return text.strip()
