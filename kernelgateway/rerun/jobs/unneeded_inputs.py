"""Takes out of a job the statements that work only on an input which its file does not need.

One cell often loads all of a chat's inputs. No I/O, and no certainty: the proof decides.
"""

import ast
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kernelgateway.policy.source import Source, TooComplex
from kernelgateway.rerun.jobs.text import read_code

_WRITES_A_FILE = re.compile(r"to_(csv|excel|parquet|json|html)|save\w*|write\w*|dump|output|build")
_IMPORTS = (ast.Import, ast.ImportFrom)


def without_input(cells: Sequence[str], name: str, made: str) -> list[str] | None:
    """None if the input meets other data, or may reach the file that is `made`."""
    # The variables that hold something of this input, and all that the other statements bind.
    own: set[str] = set()
    others: set[str] = set()
    remaining = []
    for cell in cells:
        try:
            source, tree = read_code(cell)
        except (SyntaxError, TooComplex):
            return None
        dropped = []
        for statement in tree.body:
            nodes = list(ast.walk(statement))
            read, bound = _names(nodes)
            if _names_file(nodes, name) or read & own:
                calls = (node.attr for node in nodes if isinstance(node, ast.Attribute))
                may_write = _names_file(nodes, made) or any(map(_WRITES_A_FILE.fullmatch, calls))
                if may_write or (read | bound) & others:
                    return None
                own |= bound
                dropped.append(statement)
            elif not isinstance(statement, _IMPORTS):
                others |= bound
        remaining.append(_without(source, tree, dropped, name) if dropped else cell)
    return remaining if remaining != list(cells) else None


def _names(nodes: Sequence[ast.AST]) -> tuple[set[str], set[str]]:
    """Those that are read, and those that are bound."""
    read, bound = set[str](), set[str]()
    for node in nodes:
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            bound.add(node.name)
    return read, bound


def _names_file(nodes: Sequence[ast.AST], name: str) -> bool:
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return any(PurePosixPath(text).name == PurePosixPath(name).name for text in texts)


def _without(source: Source, tree: ast.Module, dropped: Sequence[ast.stmt], name: str) -> str:
    """The cell's first line is the comment that gives its number."""
    title = f"{source.written[0].rstrip()}, without its work on {name!r}\n"
    gone = {line for statement in dropped for line in _lines(statement)}
    kept = [statement for statement in tree.body if statement not in dropped]
    if any(gone.intersection(_lines(statement)) for statement in kept):  # a semicolon joins them
        return title + "\n".join(map(ast.unparse, kept))
    lines = (line for number, line in enumerate(source.written[1:], 2) if number not in gone)
    return (title + "".join(lines)).rstrip()


def _lines(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)
