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
from kernelgateway_ipython.tables.arrays import Array, Texts, bytes_of, groups_of, joined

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
    pandas_reads: bool = False  # as the same value, from a text file
    padded: bool = False  # it has spaces or tabs around it
    native: bool = False


EMPTY = Form("empty")
# A form, and how to read it: a date's recipe, or a number's for each of its readings.
Spelling = tuple[Form, Any]


def spellings(texts: Texts, native: Array) -> Iterator[tuple[Form, Any, Array]]:
    """Each form and recipe among `texts`, with its places."""
    shapes = _shapes(texts).dictionary_encode()
    few, codes = shapes.dictionary, np.asarray(shapes.indices)
    if len(few) > _MANY_SHAPES:
        shapes = _without_words(few).dictionary_encode()
        few, codes = shapes.dictionary, np.asarray(shapes.indices).take(codes)
    names, codes = few.to_pylist(), 2 * codes + native
    found: dict[Spelling, int] = {}
    numbered = np.zeros(2 * len(names), np.int64)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        spelling = spelling_of(names[code // 2], native=bool(code % 2))
        numbered[code] = found.setdefault(spelling, len(found))
    for (form, recipe), (_, places) in zip(found, groups_of(numbered.take(codes)), strict=True):
        if form.kind != "date":
            yield form, recipe, places.astype(np.int32)
            continue
        for facts, some in dates.verdicts(texts.take(places), recipe):
            yield form._replace(**facts), recipe, places[some].astype(np.int32)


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


def spelling_of(text: str, *, native: bool = False) -> Spelling:
    if len(text) > LONGEST:
        text = " " if text.isspace() else "words" if text == text.strip() else "words "
    return _spelling(text, native) if text else (EMPTY, None)


@lru_cache(maxsize=1 << 14)
def _spelling(text: str, native: bool) -> Spelling:
    bare, recipe = text.strip(), None
    if bare.lower() in BOOLEANS:
        form = Form("boolean", pandas_reads=text in (bare.lower(), bare.upper(), bare.title()))
    elif bare and _IS_MARKER(bare):
        form = Form("marker", uncomputed=bare == UNCOMPUTED)
    elif found := _number(text, native):
        form, recipe = found
    elif recipe := dates.parse(text):
        form = Form("date", fine="%M" in recipe.pattern, pattern=recipe.pattern)
        form = form._replace(pandas_reads=text == bare and not recipe.zone)
    else:
        form = Form("code" if _IS_CODE(bare) else "text" if bare else "empty")
    return form._replace(padded=text != bare, native=native), recipe


def _number(text: str, native: bool) -> Spelling | None:
    ways = {mark: numbers.parse(text, "." if native else mark) for mark in numbers.MARKS}
    if not (found := {mark: way for mark, way in ways.items() if way}):
        return None
    # Of two readings, one may see a thousands separator: the column decides on that.
    recipe, digits = max(found.values(), key=lambda way: way.thousands), ""
    if exponent_code := bool(re.fullmatch(r"[0-9]+E[0-9]+", text)):  # a program would write 1.2E+4
        digits = "name"
    elif not (recipe.fine or recipe.thousands or recipe.unit) and recipe.signs in ("1", "+1"):
        is_name = re.match(r"\D*[0０]\d", text) or recipe.size > (9 if "+" in recipe.signs else 18)
        digits = "name" if is_name and not native else "many" if recipe.size > 3 else ""
    is_plain = re.fullmatch(r" *[-+]?[0-9.,][-+0-9.,' eE]*(?<![- ]) *", text) and digits != "name"
    form = Form(
        "number",
        readings=tuple(found),
        open=len({numbers.value(text, way) for way in found.values()}) > 1,
        fine=recipe.fine and not exponent_code,
        thousands=recipe.thousands.translate(numbers.TO_ASCII),
        unit=recipe.unit,
        negative=recipe.signs if recipe.signs in ("1-", "(1)") else "",
        digits=digits,
        long=recipe.size > _FLOAT_DIGITS,
        huge=recipe.size > 18 or exponent_code,
        pandas_reads=bool(is_plain) and (recipe.size <= 18 or recipe.fine),
    )
    return form, tuple(found.values())


def kind_of(cell: str) -> str:
    """Of one cell in a row that decides the layout. A date may yet not exist."""
    return spelling_of(cell.encode(errors="replace").translate(_DIGITS).decode())[0].kind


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
