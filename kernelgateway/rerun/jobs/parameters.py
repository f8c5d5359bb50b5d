"""Gives a script other values for its parameters. No I/O.

As for papermill, the parameters are what the cell with the tag `parameters` assigns. In a script
without one, they are the constants that it assigns at its top level. A value takes the default's
place, so what the same cell derives from it is new too, and every line keeps its number.
"""

import ast
import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping

from kernelgateway.errors import Invalid
from kernelgateway.policy.source import Source, TooComplex, replace
from kernelgateway.rerun.jobs.text import read_code
from kernelgateway.wording.markdown import some

_TAGGED = re.compile(r"""# (%%|\+).*\btags=\[[^]]*["'](injected-)?parameters["']""")
_CELL_MARK = re.compile(r"# (%%|[+-](\s|$))")
_WORDS = {"True": True, "False": False, "None": None}
_NOT_A_CONSTANT = object()
_NAMED = 20


def with_parameters(code: str, given: Mapping[str, str]) -> str:
    try:
        source, tree = read_code(code, math.inf)  # it is the user's own
    except (SyntaxError, TooComplex) as error:
        raise Invalid("bad_script", f"The script's parameters cannot be read: {error}") from None
    defaults, tagged = _defaults(source, tree), _tagged_lines(source)
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    for name, text in given.items():
        if name not in defaults:
            known = some(list(defaults), _NAMED) or "none"
            raise Invalid(
                "unknown_parameter",
                f"The script has no parameter {name!r}. Its parameters are: {known}. "
                f"Give it a default in a line of its own, as in: {name} = 'text'",
            )
        values = defaults[name]
        if len({ast.dump(v) for v in values}) > 1 and any(v.lineno not in tagged for v in values):
            lines = some([str(value.lineno) for value in values], _NAMED)
            message = f"The script sets {name!r} to different values, in lines {lines}. Keep one."
            raise Invalid("ambiguous_parameter", message)
        edits += [(value, repr(_typed(name, text, _constant(value)))) for value in values]
    return replace(source, edits)


def parameters_of(code: str) -> list[str]:
    """Those whose default is a single text or number."""
    try:
        defaults = _defaults(*read_code(code))
    except (SyntaxError, TooComplex):
        return []
    return [
        name
        for name, values in defaults.items()
        if len({ast.dump(value) for value in values}) == 1
        and isinstance(_constant(values[0]), str | int | float)
    ]


def _defaults(source: Source, tree: ast.Module) -> dict[str, list[ast.expr]]:
    """Each parameter's values in the tagged cell, and the constants that it is set to elsewhere."""
    tagged = _tagged_lines(source)
    assigned = defaultdict[str, list[ast.expr]](list)
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                if statement.lineno in tagged or _constant(value) is not _NOT_A_CONSTANT:
                    assigned[name].append(value)
    if not tagged:
        return assigned
    return {
        name: values for name, values in assigned.items() if any(v.lineno in tagged for v in values)
    }


def _tagged_lines(source: Source) -> set[int]:
    numbers, is_tagged = set(), False
    for number, line in enumerate(source.written, 1):
        if _CELL_MARK.match(line):
            is_tagged = bool(_TAGGED.match(line))
        if is_tagged:
            numbers.add(number)
    return numbers


def _constant(value: ast.expr) -> object:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return _NOT_A_CONSTANT


def _typed(name: str, text: str, default: object) -> object:
    """As papermill reads a value, except that text stays text, and a number must be one."""
    if isinstance(default, str):
        return text
    if text in _WORDS:
        return _WORDS[text]
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(text)):
                return number
    if default is None or default is _NOT_A_CONSTANT:
        return text
    with contextlib.suppress(SyntaxError):
        value = _constant(ast.parse(text, mode="eval").body)
        if type(value) is type(default) and not isinstance(value, float):
            return value
    message = f"The parameter {name} is like {default!r}, and {text!r} is not written so."
    raise Invalid("bad_parameter", message)
