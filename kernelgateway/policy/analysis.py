"""Matches the pieces of a cell against the rules, and finds the installs among its calls."""

import ast
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from kernelgateway.policy import installs
from kernelgateway.policy.installs import Install
from kernelgateway.policy.names import Names, imports, step
from kernelgateway.policy.pieces import INSTALLER_MAGICS, SHELL_MAGICS, Magic, Piece, magic
from kernelgateway.policy.rules import RUNNERS, Index

_WORD = re.compile(r"\w+")
_COMMENT_LINE = re.compile(r"^[ \t]*#[^'\"\r\n]*$", re.MULTILINE)
_EXCEPTIONS = {
    ("subprocess", name) for name in ("CalledProcessError", "SubprocessError", "TimeoutExpired")
}


@dataclass(frozen=True)
class Match:
    """`what` is for people. An `idle` match starts nothing: it is an import or an exception."""

    rule: str
    line: int | None
    what: str
    idle: bool = False
    # What an install asks for.
    wanted: tuple[str, ...] = ()


@dataclass(frozen=True)
class InstallCall:
    """`stand_in` is the call's value on success, or empty if no plain value can stand for it."""

    install: Install
    piece: Piece
    call: ast.Call
    stand_in: str


class Analysis:
    def __init__(self, pieces: list[Piece], index: Index) -> None:
        self._pieces = pieces
        self._index = index
        self._names = Names((node for piece in pieces for node in piece.nodes), index.prefixes)
        self.installs = [
            found
            for piece in pieces
            for node in piece.nodes
            if isinstance(node, ast.Call) and (found := self._install(node, piece))
        ]

    def matches(self, skipped: set[ast.AST]) -> Iterator[Match]:
        """Every match, but for those at the `skipped` nodes."""
        for piece in self._pieces:
            # `a.b.c` is resolved once, at its outermost node, which comes first.
            inner: set[ast.AST] = set()
            for node in piece.nodes:
                if node in skipped or not isinstance(node, ast.expr | ast.Import | ast.ImportFrom):
                    continue
                for rule, what, idle in self._at(node, inner):
                    yield Match(rule, piece.line(node.lineno), what, idle)
            if not piece.parsed:
                yield from self._by_words(piece)

    def _at(
        self, node: ast.expr | ast.Import | ast.ImportFrom, inner: set[ast.AST]
    ) -> Iterator[tuple[str, str, bool]]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for _, name in imports(node):
                for rule in self._index.covering(name):
                    yield rule, f"imports {'.'.join(name)}", True
            return
        if found := step(node):
            inner.add(found[0])
            for rule in self._index.by_method.get(found[1], ()):
                yield rule, f"uses .{found[1]}", False
        if node not in inner and not isinstance(getattr(node, "ctx", None), ast.Store):
            for name in sorted(self._names.resolve(node)):
                for rule in self._index.covering(name):
                    used = "a shell escape" if name[0] == "get_ipython()" else ".".join(name)
                    yield rule, f"uses {used}", name in _EXCEPTIONS
        if isinstance(node, ast.Call):
            yield from ((rule, what, False) for rule, what in self._at_call(node))

    def _at_call(self, call: ast.Call) -> Iterator[tuple[str, str]]:
        if found := magic(call):
            what = f"uses {'%' if found.body is None else '%%'}{found.name}"
            if found.name in SHELL_MAGICS or found.name in INSTALLER_MAGICS:
                yield "shell", what
            elif found.name == "run":
                yield "exec", what
        for keyword in call.keywords:
            asks = keyword.arg == "shell" and getattr(keyword.value, "value", True)
            if asks and any(name[0] == "subprocess" for name in self._names.resolve(call.func)):
                yield "shell", "uses shell=True"

    def _by_words(self, piece: Piece) -> Iterator[Match]:
        line = None if piece.whole else piece.line(1)
        yield Match("unparsed", line, "could not be parsed, so it was checked word by word")
        text = _COMMENT_LINE.sub("", "".join(piece.source.python))
        words = set(_WORD.findall(unicodedata.normalize("NFKC", text)))
        for rule, name in self._index.mentioned(words):
            yield Match(rule, line, f"could not be parsed, and may use {name}")

    def _install(self, call: ast.Call, piece: Piece) -> InstallCall | None:
        if found := magic(call):
            install = _install_by_magic(found)
            return InstallCall(install, piece, call, "None") if install else None
        commands = call.args or [k.value for k in call.keywords if k.arg in ("args", "command")]
        for name in sorted(self._names.resolve(call.func) & RUNNERS.keys()) if commands else ():
            program, stand_in = RUNNERS[name]
            if install := installs.in_argument(commands[0], program):
                return InstallCall(install, piece, call, stand_in)
        return None


def _install_by_magic(found: Magic) -> Install | None:
    if found.name in INSTALLER_MAGICS:
        return installs.in_script(f"{found.name} {found.arguments}")
    if found.name in SHELL_MAGICS or found.name == "run":
        return installs.in_script(found.arguments if found.body is None else found.body)
    return None
