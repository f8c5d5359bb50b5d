"""Finds all the Python in a cell: its own, and what magics such as `%%time` would run."""

import ast
import re
from dataclasses import dataclass, field

from kernelgateway.policy.source import Reader, Source, TooComplex, split_lines

SHELL_MAGICS = frozenset(
    {"!", "sx", "sc", "system", "alias", "script", "sh", "bash", "cmd", "perl", "ruby", "pypy"}
    | {"python", "python2", "python3"}
    # IPython defines these as aliases of shell commands.
    | {"cat", "cp", "ldir", "less", "lf", "lk", "ll", "ls", "lx", "man", "mkdir", "more", "mv"}
    | {"rm", "rmdir"}
)
INSTALLER_MAGICS = frozenset({"pip", "uv", "conda", "mamba", "micromamba"})
# Magics that run Python, and the options that may come before it.
_CODE_MAGICS = {
    "time": re.compile(r"\s*(?:--no-raise-error\s*)?"),
    "timeit": re.compile(r"\s*(?:-[tcqo]*[nrpv]\s*\w+\s*|-[tcqo]+(?:\s+|$))*"),
    "prun": re.compile(r"\s*(?:-[rq]*[lsTD]\s*\S+\s*|-[rq]+(?:\s+|$))*"),
    "debug": re.compile(r"\s*(?:(?:-b|--breakpoint)\s*\S+\s*)?"),
    "config": re.compile(r"\s*"),
    "capture": re.compile(r".*"),
}
# In a cell of one line, IPython takes a magic without its percent sign.
_BARE_MAGICS = (
    SHELL_MAGICS.union(INSTALLER_MAGICS, _CODE_MAGICS)
    | {"cd", "env", "history", "load", "load_ext", "matplotlib", "pdoc", "pinfo", "precision"}
    | {"psource", "reload_ext", "reset", "run", "set_env", "who", "whos", "xdel", "xmode"}
) - {"python", "python2", "python3"}
_BARE_INSTALL = re.compile(
    r"^([ \t]*)(?=(?:python[\d.]* -m |uv )?(?:pip[\d.]*|conda|mamba) install )", re.MULTILINE
)
_EXPANSION = re.compile(r"\{([^{}]+)\}")
_MAX_NESTING = 8


@dataclass
class Piece:
    """Some Python whose first line is line `offset + 1` of the cell.

    `whole` marks the cell itself and the body of its cell magic, which run to the cell's end and
    can be edited. Any other piece lies within one line. `parsed` is false when `nodes` holds
    only the lines that could be read by themselves.
    """

    source: Source
    offset: int
    whole: bool
    parsed: bool = True
    nodes: list[ast.AST] = field(default_factory=list)

    def line(self, number: int) -> int:
        return self.offset + (number if self.whole else 1)


@dataclass(frozen=True)
class Magic:
    name: str
    arguments: str
    body: str | None


class BadSyntax(Exception):
    """A syntax error in a piece, at its place in the cell as it was written."""

    def __init__(self, error: SyntaxError, source: Source, offset: int) -> None:
        index = max(min(error.lineno or 1, len(source.written), len(source.python)), 1) - 1
        written, python = ("".join(x[index : index + 1]) for x in (source.written, source.python))
        self.error, self.line, self.text = error, offset + index + 1, written.rstrip("\r\n")
        indent = len(written) - len(written.lstrip())
        self.column = error.offset if written == python else indent + 1


def read(code: str, reader: Reader, *, lenient: bool) -> list[Piece]:
    """Outer pieces come first. Unless `lenient`, an error in a whole piece raises `BadSyntax`."""
    pieces = []
    waiting = [(code, 0, True, 0)]
    while waiting:
        text, offset, whole, depth = waiting.pop()
        if depth > _MAX_NESTING:
            raise TooComplex
        piece = _piece(text, offset, whole, reader, lenient=lenient or not whole)
        pieces.append(piece)
        for node in piece.nodes:
            if isinstance(node, ast.Call) and (found := magic(node)):
                line = piece.line(node.lineno)
                waiting += [(inner, line - 1, False, depth + 1) for inner in _inline_code(found)]
                if found.body and found.name in _CODE_MAGICS:
                    own = whole and piece.source.written[node.lineno - 1].startswith("%%")
                    waiting.append((found.body, line if own else line - 1, own, depth + 1))
    return pieces


def magic(call: ast.Call) -> Magic | None:
    """The magic that a call runs, whether IPython wrote the call or the user did."""
    if not isinstance(call.func, ast.Attribute):
        return None
    match call.func.attr, [literal(argument) for argument in call.args]:
        case "run_line_magic", [str(name), arguments, *_]:
            return Magic(name, arguments or "", None)
        case "run_cell_magic", [str(name), arguments, body]:
            return Magic(name, arguments or "", body or "")
        case "run_cell", [str(body), *_]:
            return Magic("capture", "", body)
    return None


def literal(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _inline_code(found: Magic) -> list[str]:
    if found.name not in _CODE_MAGICS:
        return _EXPANSION.findall(found.arguments)
    code = _CODE_MAGICS[found.name].sub("", found.arguments, count=1)
    return [code] if code else []


def _piece(text: str, offset: int, whole: bool, reader: Reader, *, lenient: bool) -> Piece:
    lines = split_lines(text)
    source = Source(lines, lines)
    try:
        source = reader.translate(text)
        tree = reader.parse("".join(source.python))
    except SyntaxError as error:
        if escaped := _with_escapes(source.written, error):
            return _piece(escaped, offset, whole, reader, lenient=lenient)
        if lenient:
            return Piece(source, offset, whole, False, _escapes(source, reader))
        raise BadSyntax(error, source, offset) from None
    return Piece(source, offset, whole, True, list(ast.walk(tree)))


def _with_escapes(lines: list[str], error: SyntaxError) -> str | None:
    """Puts in the `%` or `!` that a magic or an install was written without, if there is one."""
    text = "".join(lines)
    if "\n" not in text.strip() and text.strip().partition(" ")[0] in _BARE_MAGICS:
        indent = len(text) - len(text.lstrip())
        if not text[indent:].partition(" ")[2].lstrip().startswith(("=", "(", ",")):
            return f"{text[:indent]}%{text[indent:]}"
    if error.lineno and error.lineno <= len(lines) and _BARE_INSTALL.match(lines[error.lineno - 1]):
        before, rest = lines[: error.lineno - 1], lines[error.lineno - 1 :]
        return "".join(before) + _BARE_INSTALL.sub(r"\1!", "".join(rest))
    return None


def _escapes(source: Source, reader: Reader) -> list[ast.AST]:
    """The calls that IPython wrote. Each is one line, so it parses when the rest does not."""
    nodes: list[ast.AST] = []
    for number, (written, python) in enumerate(zip(source.written, source.python, strict=False)):
        if written != python:
            try:
                tree = reader.parse(python.lstrip())
            except SyntaxError:
                continue
            for node in ast.walk(ast.increment_lineno(tree, number)):
                if isinstance(node, ast.stmt | ast.expr):
                    node.col_offset += len(python) - len(python.lstrip())
                nodes.append(node)
    return nodes
