"""What a formula's text shows: prefixes that it lacks, and reasons not to trust an engine with it.

Engines agree with each other, and not with Excel, where they are more lenient than a file is.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import formualizer
from openpyxl.utils import FORMULAE

# Functions since Excel 2010. In a file, Excel knows them only with a prefix.
_NEWER = re.compile(
    r"""ACOTH?|ARABIC|ARRAYTOTEXT|BASE|BIT(?:AND|OR|XOR|[LR]SHIFT)|BY(?:COL|ROW)
    |CHOOSE(?:COLS|ROWS)|COMBINA|CONCAT|COTH?|CSCH?|DAYS|DECIMAL|DROP|EXPAND|FILTER|FILTERXML
    |FORMULATEXT|GAMMA|GAUSS|GROUPBY|[HV]STACK|IFNA|IFS|IMAGE|ISFORMULA|ISOMITTED|ISOWEEKNUM|LAMBDA
    |LET|MAKEARRAY|MAP|(?:MAX|MIN)IFS|MUNIT|NUMBERVALUE|PDURATION|PERCENTOF|PERMUTATIONA|PHI
    |PIVOTBY|RANDARRAY|REDUCE|REGEX(?:EXTRACT|REPLACE|TEST)|RRI|SCAN|SECH?|SEQUENCE|SHEETS?|SORT
    |SORTBY|SWITCH|TAKE|TEXT(?:AFTER|BEFORE|JOIN|SPLIT)|TO(?:COL|ROW)|UNICHAR|UNICODE|UNIQUE
    |VALUETOTEXT|WEBSERVICE|WRAP(?:COLS|ROWS)|XLOOKUP|XMATCH|XOR
    |(?!ERROR\.|ISO\.|ECMA\.|NETWORKDAYS\.|WORKDAY\.)[A-Z]+(?:\.[A-Z0-9]+)+""",
    re.VERBOSE,
)
# A name, unless it is inside a text, a sheet's name or a table's column.
_NAME = re.compile(r"""\"[^"]*"|'[^']*'|\[[^\]]*\]|[^\W\d][\w.]*[(!\[]?""")
_ROW_NUMBER = re.compile(r"(?<=[A-Z$])\d+\b(?![(!])")

# Outside an array formula, Excel takes one cell of a range wherever one value is expected. These
# functions expect ranges, but for the arguments in the slice.
_NONE, _FIRST, _SECOND, _LATER = slice(0), slice(1), slice(1, 2), slice(1, None)
_ONE_VALUE = {
    name: arguments
    for arguments, names in [
        (_NONE, "AND AVERAGE AVERAGEA COLUMNS CONCAT CORREL COUNT COUNTA COUNTBLANK COVAR"),
        (_NONE, "COVARIANCE GEOMEAN INTERCEPT IRR MAX MEDIAN MIN MIRR MODE OR PRODUCT ROWS RSQ"),
        (_NONE, "SLOPE STDEV STDEVP SUM SUMSQ UNIQUE SORT SORTBY FILTER VAR VARP XIRR XOR"),
        (_NONE, "SUMPRODUCT MMULT AGGREGATE FREQUENCY"),
        (_FIRST, "FORECAST HLOOKUP LOOKUP MATCH NPV RANK SUBTOTAL VLOOKUP XLOOKUP XMATCH XNPV"),
        (_SECOND, "AVERAGEIF COUNTIF SUMIF"),
        (_LATER, "INDEX LARGE OFFSET PERCENTILE PERCENTRANK QUARTILE SMALL"),
        (slice(2), "NETWORKDAYS TEXTJOIN WORKDAY"),
        (slice(1, None, 2), "COUNTIFS"),
        (slice(2, None, 2), "AVERAGEIFS MAXIFS MINIFS SUMIFS"),
    ]
    for name in names.split()
}
# The first compute on whole ranges in any formula. The second do not, even inside the first.
_WHOLE_RANGES = ("SUMPRODUCT", "MMULT", "AGGREGATE", "FREQUENCY", "LOOKUP", "INDEX")
_NEVER_WHOLE_RANGES = ("IF", "IFERROR", "IFNA", "CHOOSE", "VLOOKUP", "HLOOKUP", "OFFSET")


class Doubt(NamedTuple):
    """Why a formula gets no value. `is_error` if Excel could not compute it either."""

    reason: str
    is_error: bool = False


ONE_CELL_OF_A_RANGE = Doubt(
    "Excel would use only one cell of a range. Use SUMPRODUCT or SUMIFS, or openpyxl's ArrayFormula"
)


class Reader:
    """Reads the formulas of one workbook, and each only once where it is copied down a column."""

    def __init__(self, names: list[tuple[str, str]], *, has_macros: bool) -> None:
        self._names = {name.upper() for name, _ in names}
        self._ranges = {name.upper() for name, text in names if re.search(r"[:\[(]", text)}
        self._has_macros = has_macros
        self._read: dict[tuple[str, bool], tuple[Doubt | None, dict[str, str]]] = {}

    def read(self, text: str, *, is_array: bool) -> tuple[Doubt | None, dict[str, str]]:
        """Any doubt, and the missing prefixes."""
        key = _ROW_NUMBER.sub("1", text), is_array
        if key not in self._read:
            self._read[key] = self._analyse(text, is_array)
        return self._read[key]

    def _analyse(self, text: str, is_array: bool) -> tuple[Doubt | None, dict[str, str]]:
        code = re.sub(r'"[^"]*"', "", text)
        if not text:
            return Doubt("it is a data table"), {}
        if "[@" in code:
            return Doubt("in a file, write Table[[#This Row],[column]] for [@column]", True), {}
        if re.search(r"\[[^\]]+\][^!\[\]()+*/,&=-]*!|\[\d+\]", code):
            return Doubt("it refers to another file"), {}
        try:
            tree = formualizer.parse(f"={text}").to_dict()
        except Exception:  # its errors have no base of their own
            if "[" in code:
                return Doubt("the engines here cannot read it"), {}
            return Doubt("it is no valid formula, so Excel will call the file damaged", True), {}
        calls = [node for node in _nodes(tree) if node["node_type"] == "Function"]
        prefixes = dict(pair for call in calls for pair in _prefixes(call))
        for name in sorted({call["name"].upper() for call in calls} - self._names):
            if not _is_implemented(name) and prefixes.get(f"{name}(") != "_xlpm.":
                exists = name in FORMULAE or name.startswith("_X") or _NEWER.fullmatch(name)
                if exists or self._has_macros:
                    return Doubt(f"the engines here lack {name}"), prefixes
                return Doubt(f"#NAME?, since Excel has no function {name}", True), prefixes
        is_cut = not is_array and self._is_cut(tree, wants_one=True, on_whole_ranges=False)
        return ONE_CELL_OF_A_RANGE if is_cut else None, prefixes

    def _is_cut(self, node: dict[str, Any], *, wants_one: bool, on_whole_ranges: bool) -> bool:
        """Whether a range stands where Excel would take one of its cells."""
        if node["node_type"] == "Reference":
            return wants_one and not on_whole_ranges and self._is_range(node["reference"])
        name = re.sub(r"_XL\w+\.", "", node.get("name", "").upper()).partition(".")[0]
        children = _children(node)
        places = range(len(children))
        single = places[_NONE if node.get("operator") == ":" else _ONE_VALUE.get(name, slice(None))]
        for place, child in enumerate(children):
            whole = name in _WHOLE_RANGES or (on_whole_ranges and name not in _NEVER_WHOLE_RANGES)
            if name in ("INDEX", "LOOKUP") and place in single:
                whole = False
            if self._is_cut(child, wants_one=place in single, on_whole_ranges=whole):
                return True
        return False

    def _is_range(self, reference: str) -> bool:
        area = reference.rpartition("!")[2].upper()
        return ":" in area or area in self._ranges


def with_prefixes(text: str, prefixes: dict[str, str]) -> str:
    return _NAME.sub(lambda found: prefixes.get(found[0].upper(), "") + found[0], text)


def _children(node: dict[str, Any]) -> list[dict[str, Any]]:
    operands = [node[key] for key in ("left", "right", "operand", "callee") if key in node]
    return [*operands, *node.get("args", ())]


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _prefixes(call: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each name as `_NAME` finds it, with the prefix that it lacks."""
    name = call["name"].upper()
    if _NEWER.fullmatch(name):
        yield f"{name}(", "_xlfn._xlws." if name in ("FILTER", "SORT") else "_xlfn."
    if step := {"LET": 2, "LAMBDA": 1}.get(name.removeprefix("_XLFN.")):
        for argument in call["args"][:-1:step]:
            if not (variable := argument.get("reference", "").upper()).startswith("_XLPM."):
                yield from ((variable, "_xlpm."), (f"{variable}(", "_xlpm."))


@functools.cache
def _is_implemented(name: str) -> bool:
    """Both engines let IFERROR hide a function that they lack, and then agree on the fallback."""
    settings = formualizer.EvaluationConfig()
    settings.enable_parallel = False
    trial = formualizer.Workbook(config=formualizer.WorkbookConfig(eval_config=settings))
    trial.sheet("S").set_formula(1, 1, f"={name}()")
    result = trial.evaluate_cell("S", 1, 1)
    return not (isinstance(result, dict) and result.get("kind") == "Name")
