"""Reads a cell as the kernel will: IPython's syntax becomes Python, and lines keep their numbers.

`ast.parse` and regular expressions hold the GIL, and IPython tokenises the whole cell again for
each magic. So a `Reader` can be given a budget, and gives up before it starts on costlier work.
"""

import ast
import itertools
import math
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_FILENAME = "<cell>"
# Warnings about a cell's text are for the kernel to report, not for the gateway's log.
warnings.filterwarnings("ignore", module=_FILENAME)
warnings.filterwarnings("ignore", message="`make_tokens_by_line` received")

# IPython and Python's tokeniser disagree on whether these end a line.
_ODD_BREAK = re.compile(r"[\v\f\x1c-\x1e\x85\u2028\u2029]|\r(?!\n)")
# Matches wherever IPython might change something: indentation, prompts, escapes and help.
_MAYBE_IPYTHON = re.compile(
    r"\A\s*?^[ \t]+\S|^[ \t]*(?:[!%?,;/]|>>>|\.\.\.)|In \[\d|=[ \t]*[!%]|\?[ \t\r]*$"
    f"|{_ODD_BREAK.pattern}",
    re.MULTILINE,
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED = re.compile(r"""#.*|\"{3}[\s\S]*?\"{3}|'{3}[\s\S]*?'{3}|"[^"\n]*"?|'[^'\n]*'?""")
_BRACKET = re.compile(r"[][(){}]")
_CHEAP_DEPTH = 10
_CHEAP_LINE = 500


class TooComplex(Exception):
    """The code is beyond the reader's budget, or beyond Python's own parser."""


@dataclass(frozen=True)
class Source:
    """`written` is the text without prompts and common indentation; `python` is what it means."""

    written: list[str]
    python: list[str]

    @cached_property
    def editable(self) -> bool:
        """Whether a place in `python` is sure to be the same place in `written`."""
        return self.written == self.python or not _ODD_BREAK.search("".join(self.written))


class Reader:
    def __init__(self, minor_version: int, budget: float = math.inf) -> None:
        """`budget` is how many characters IPython may tokenise, over all its passes."""
        self._version = (3, minor_version)
        self._budget = budget

    def translate(self, code: str) -> Source:
        if not _MAYBE_IPYTHON.search(code):
            lines = split_lines(code)
            return Source(lines, lines)
        self._spend(len(code))
        if self._budget < math.inf and max(map(len, code.split("\n"))) > _CHEAP_LINE:
            raise TooComplex
        # Importing IPython takes 0.3 s, and most cells are plain Python.
        from IPython.core.inputtransformer2 import TRANSFORM_LOOP_LIMIT, TransformerManager

        ipython: Any = TransformerManager()
        lines = (code if code.endswith("\n") else code + "\n").splitlines(keepends=True)
        for clean in ipython.cleanup_transforms:
            lines = clean(lines)
        written = split_lines("".join(lines))
        dropped = ["\n"] * (len(split_lines(code)) - len(written))
        for transform in ipython.line_transforms:
            lines = transform(lines)
        for _ in range(TRANSFORM_LOOP_LIMIT):
            self._spend(sum(map(len, lines)))
            try:
                changed, after = ipython.do_one_token_transform(lines)
            except SyntaxError:
                changed = False  # The parser reports it too, and with the right line.
            except (IndexError, AssertionError, ValueError) as error:
                raise SyntaxError("invalid syntax") from error
            lines = _padded(lines, after) if changed else lines
            python = "".join(lines)
            if not changed or not _MAYBE_IPYTHON.search(python):
                return Source(dropped + written, dropped + split_lines(python))
        raise TooComplex

    def parse(self, python: str) -> ast.Module:
        # The parser can take exponential time to explain an error inside nested brackets.
        if self._budget < math.inf and _is_deep(python):
            raise TooComplex
        if "\0" in python:
            before = split_lines(python[: python.index("\0") + 1])
            place = (_FILENAME, len(before), len(before[-1]), None)
            raise SyntaxError("source code cannot contain null bytes", place)
        try:
            return ast.parse(python, _FILENAME, feature_version=self._version)
        except (RecursionError, MemoryError, SystemError) as error:
            raise TooComplex from error
        except ValueError as error:
            raise SyntaxError(str(error)) from error

    def _spend(self, characters: int) -> None:
        self._budget -= characters
        if self._budget < 0:
            raise TooComplex


def split_lines(text: str) -> list[str]:
    """Lines as Python counts them; `str.splitlines` also splits at form feeds and the like."""
    return _LINE.findall(text)


def replace(source: Source, edits: list[tuple[ast.stmt | ast.expr, str]]) -> str:
    """The written text with each node replaced. Every other line keeps its number."""
    lines = list(source.written)
    for node, text in sorted(edits, key=lambda e: (e[0].lineno, e[0].col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before = source.python[first].encode()[: node.col_offset].decode()
        if source.written[first] == source.python[first]:
            after = lines[last].encode()[node.end_col_offset :].decode()
            if last > first:
                text = f"({'None' if text == 'pass' else text}" + "\n" * (last - first) + ")"
        else:
            if source.written[first].startswith("%%"):
                last = len(lines) - 1
            while last + 1 < len(lines) and lines[last].endswith("\\\n"):
                last += 1
            after = "\n" * (last - first + 1)
        lines[first : last + 1] = [before + text + after] + [""] * (last - first)
    return "".join(lines)


def _padded(before: list[str], after: list[str]) -> list[str]:
    """IPython joins a continued magic into one line. This puts blank lines in for the rest."""
    if len(after) >= len(before):
        return after
    end = next((i for i, line in enumerate(after) if line != before[i]), len(after) - 1) + 1
    return after[:end] + ["\n"] * (len(before) - len(after)) + after[end:]


def _is_deep(python: str) -> bool:
    if sum(map(python.count, "([{")) <= _CHEAP_DEPTH:
        return False
    # Brackets in strings can hide depth, and those in f-strings can add to it.
    for text in (python, _QUOTED.sub("", python)):
        steps = (1 if bracket in "([{" else -1 for bracket in _BRACKET.findall(text))
        depths = itertools.accumulate(steps, lambda depth, step: max(depth + step, 0))
        if max(depths, default=0) > _CHEAP_DEPTH:
            return True
    return False
