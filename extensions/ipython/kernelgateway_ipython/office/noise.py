"""Finds results that depend on a float's last digits, as `0.1 + 0.2 = 0.3` does.

Excel compares numbers in 15 digits, and both engines in all 17. So the first engine computes
without those digits. Where they decide a result, the engines then disagree, and none is stored.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

# What may be left of sums that cancel.
RESIDUE = 1e-8
_CAN_CANCEL = re.compile(r"(?i)[-+]|SUM|SUBTOTAL")
_DIGITS = re.compile(r"\d+")
_TOKEN = re.compile(r"""(?s)"[^"]*"|'[^']*'|\[[^\]]*\]|\{[^}]*\}|[<>=]+|[\w.$!:]+|.""")
_TEXT_OR_RANGE = re.compile(r"""\s*(?:"[^"]*"|[^()]*:[^()]*)\s*""")


def can_cancel(text: str) -> bool:
    return bool(_CAN_CANCEL.search(text))


def without_noise(text: str, *, is_array: bool) -> str:
    """The formula with `FUNCTIONS` around its result and around each side of a comparison."""
    shape = _rewritten(_DIGITS.sub("\0", text), is_array)
    numbers = iter(_DIGITS.findall(text))
    return re.sub("\0", lambda _: next(numbers), shape)


@functools.lru_cache(maxsize=256)  # a formula that is copied down differs only in its numbers
def _rewritten(text: str, is_array: bool) -> str:
    # For each open bracket: the finished arguments, then the sides and signs of the current one.
    levels = [["", ""]]
    for token in _TOKEN.findall(text):
        if token == "(":
            levels.append(["(", ""])
        elif token == ")":
            closed = _joined(levels.pop())
            levels[-1][-1] += f"{closed})"
        elif token == ",":
            levels[-1] = [f"{_joined(levels[-1])},", ""]
        elif token[0] in "<>=":
            levels[-1] += [token, ""]
        else:
            levels[-1][-1] += token
    whole = _joined(levels[0])
    return whole if is_array else f"{'KG.SUM' if can_cancel(text) else 'KG.RESULT'}({whole})"


def _joined(level: list[str]) -> str:
    finished, *parts = level
    if len(parts) > 1:
        parts[::2] = (s if _TEXT_OR_RANGE.fullmatch(s) else f"KG.SIDE({s})" for s in parts[::2])
    return finished + "".join(parts)


def _side(value: Any) -> Any:
    if type(value) is not float:
        return value
    return 0.0 if abs(value) < RESIDUE else float(f"{value:.13g}")


def _result(value: Any) -> Any:
    """2.3 for 2.3000000000000003, and a third as it is."""
    is_noisy = type(value) is float and math.isclose(value, float(f"{value:.12g}"), rel_tol=1e-14)
    return float(f"{value:.12g}") if is_noisy else value


def _sum(value: Any) -> Any:
    return 0.0 if type(value) is float and abs(value) < RESIDUE else _result(value)


FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "KG.SIDE": _side,
    "KG.RESULT": _result,
    "KG.SUM": _sum,
}
