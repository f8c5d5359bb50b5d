"""The numbers that a cell showed, and those that were typed into its code."""

import bisect
import json
import re
from collections.abc import Iterable, Iterator

from kernelgateway.evidence.figures import prose
from kernelgateway.evidence.figures.prose import Figure
from kernelgateway.evidence.notebook import Json

_SHOWN = re.compile(
    rf"{prose.DATES}|(?<![\w.])(?P<sign>(?<![^\s=:,(\[|'\"$€£])[-−(])?(?:[$€£¥₹] ?)?"
    r"(?P<digits>(?<![\d,])\d{1,3}(?:\.\d{3})+,\d+|(?<![,])\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?"
    r"|\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3})?)"
    rf"(?: ?(?P<scale>{'|'.join(prose.SCALES)})\b(?![ \t]*\d))?(?P<percent> ?%)?(?![\d_])"
)
_ROW_NUMBER = re.compile(r"(\d{1,9}) {2}")
_TOKEN = re.compile(
    r"#.*|(?P<prefix>\b[rRbBfF]{1,2})?(?P<quote>'''|\"\"\"|'|\")"
    # A string that is never closed runs to the end, so that no text is searched twice.
    r"(?P<string>(?s:(?:\\.|(?!(?P=quote)).)*+))(?P=quote)?"
    r"|(?<![\w.])(?P<number>(?:\d[\d_]*+\.?\d*+|\.\d+)(?:[eE][-+]?\d{1,3})?)"
)
_FIELD = re.compile(r"\{([^{}]*)\}")
_FORMAT = re.compile(r"[!:][^:!\]]*$")
# What stands before or after a number that steers a computation, as in `head(5)` or `x * 100`.
_BEFORE_A_SETTING = re.compile(
    r"(?:(?<!\bprint)(?<=\w)\(|[\w\])]\[:?|\w=|[-*/+<>%]=? ?|[=!]= ?)-?$"
)
_AFTER_A_SETTING = re.compile(r" ?[-*/+<>%]|\)|:")
_SHORT_DIGITS = 2


class Numbers:
    """A set of numbers, in which a figure can be looked up."""

    def __init__(self, values: Iterable[float]) -> None:
        self._values = sorted(set(values))

    def matching(self, figure: Figure) -> Iterator[float]:
        for low, high in figure.ranges:
            for sign in (figure.sign,) if figure.sign else (1, -1):
                first, last = sorted((sign * low, sign * high))
                start = bisect.bisect_left(self._values, first)
                yield from self._values[start : bisect.bisect_right(self._values, last, start)]

    def has(self, figure: Figure) -> bool:
        return next(self.matching(figure), None) is not None


def shown_by(finished: Json) -> Numbers:
    """In its outputs, and in the counts of its ledger of rows."""
    texts = [finished["error"]["message"]] if finished["error"] else []
    for output in finished["outputs"]:
        texts.append(output.get("text", ""))
        for kind, data in output.get("data", {}).items():
            if not kind.startswith("image/"):
                texts.append(data if isinstance(data, str) else json.dumps(data))
    values = [value for text in texts for value in _in_text(_without_row_numbers(text))]
    if table := finished.get("table"):
        cells = (cell for row in table["rows"] for cell in row[table["index_columns"] :])
        values += (cell for cell in cells if type(cell) in (int, float))
    for fact in (finished.get("rows") or {}).get("facts", ()):
        rest = fact["rows"] + (fact["count"] if fact["kind"] == "multiplied" else -fact["count"])
        values += [fact["count"], fact["rows"], rest] if fact["rows"] else [fact["count"]]
    return Numbers(values)


def _without_row_numbers(text: str) -> str:
    """pandas numbers a table's rows from 0, which would make every small figure look computed."""
    lines, expected = text.split("\n"), 0
    for place, line in enumerate(lines):
        found = _ROW_NUMBER.match(line)
        if found and int(found[1]) in (0, expected):
            lines[place], expected = line[found.end() :], int(found[1]) + 1
    return "\n".join(lines)


def _in_text(text: str) -> Iterator[float]:
    for found in _SHOWN.finditer(text):
        if not (digits := found["digits"]):
            continue
        if "." in digits.partition(",")[0] and "," in digits:
            digits = digits.replace(".", "").replace(",", ".")
        value = float(digits.replace(",", "")) * prose.SCALES.get(found["scale"], 1)
        # Accounts write a negative amount in brackets.
        for sign in {None: (1,), "(": (1, -1)}.get(found["sign"], (-1,)):
            yield sign * value
            if found["percent"]:
                yield sign * value / 100


def strings_in(code: str) -> Iterator[tuple[int, str]]:
    """Each string and where it starts. What an f-string computes is replaced by a letter."""
    for token in _TOKEN.finditer(code):
        if token["quote"]:
            text = token["string"].replace("\\n", "\n").replace("\\t", " ")
            yield token.start(), _FIELD.sub("X", text)


class Typed:
    """The numbers in a cell's code. It is read as text, since code that never ran is there too.

    `results` leaves out the short numbers that only steer a computation. If a cell prints 5 after
    `head(5)`, that is more likely a count than an echo.
    """

    def __init__(self, code: str) -> None:
        in_strings = [value for _, text in strings_in(code) for value in _in_text(text)]
        bare = list(_bare_numbers(code))
        self.results = {abs(value) for value in in_strings}
        self.results.update(value for value, is_setting in bare if not is_setting)
        self.bare = Numbers(sign * value for value, _ in bare for sign in (1, -1))
        self.all = Numbers([*in_strings, *(sign * value for value, _ in bare for sign in (1, -1))])


def _bare_numbers(code: str) -> Iterator[tuple[float, bool]]:
    for token in _TOKEN.finditer(code):
        if number := token["number"]:
            before = code[max(token.start() - 8, 0) : token.start()]
            is_argument = before.endswith(", ") and code.startswith(")", token.end())
            is_operand = _AFTER_A_SETTING.match(code, token.end()) and code[token.end()] != ")"
            steers = is_argument or is_operand or _BEFORE_A_SETTING.search(before)
            is_short = len(number.replace(".", "").strip("0_")) <= _SHORT_DIGITS
            yield float(number.replace("_", "")), bool(steers and is_short)
        elif "f" in (token["prefix"] or "").lower():
            for field in _FIELD.findall(token["string"]):
                yield from _bare_numbers(_FORMAT.sub("", field))
