"""Decides, from its text alone, whether a cell runs, waits for approval, or is refused."""

import ast
import math
import re
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeGuard

from kernelgateway.events import Finding, Image
from kernelgateway.policy import installs, rules
from kernelgateway.policy.analysis import Analysis, InstallCall, Match
from kernelgateway.policy.names import imports
from kernelgateway.policy.pieces import BadSyntax, Piece, read
from kernelgateway.policy.source import Reader, TooComplex, replace, split_lines
from kernelgateway.results import CellError, Notice
from kernelgateway.settings.profile import Profile
from kernelgateway.wording.characters import excerpt

MAX_FINDINGS = 50
_SEVERITY = {"deny": 0, "approve": 1, "flag": 2}
# Literals can spell control characters and lone surrogates, so text is stored only as an `excerpt`.
_SHOWN = 160


@dataclass(frozen=True)
class Verdict:
    """`code` is what should run. `error` is set for `deny` and `syntax_error`."""

    action: Literal["run", "approve", "deny", "syntax_error"]
    code: str
    findings: list[Finding] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    error: CellError | None = None


def check(code: str, profile: Profile, image: Image) -> Verdict:
    """Blocks, with no bound on its time. On an event loop, use `cell.check_cell`."""
    try:
        return check_within(math.inf, code, profile, image)
    except (TooComplex, MemoryError, RecursionError):
        return too_complex(code, profile, image)


def check_within(budget: float, code: str, profile: Profile, image: Image) -> Verdict:
    """Raises `TooComplex` rather than exceed the budget. See `Reader` for its unit."""
    version = re.search(r"3\.(\d+)", image.python)
    minor = int(version[1]) if version else sys.version_info.minor
    reader = Reader(min(minor, sys.version_info.minor), budget)
    try:
        pieces = read(code, reader, lenient=minor > sys.version_info.minor)
    except BadSyntax as bad:
        name, message = type(bad.error).__name__, excerpt(bad.error.msg, _SHOWN)
        traceback = f"{_pointer(bad.line, bad.text, bad.column)}{name}: {message}"
        error = CellError(name=name, message=f"{message} (line {bad.line})", traceback=traceback)
        return Verdict("syntax_error", code, error=error)

    analysis = Analysis(pieces, rules.index(tuple(profile.policy.names)))
    matches: list[Match] = []
    needless: list[InstallCall] = []
    skipped: set[ast.AST] = set()
    install_action = rules.action("install", profile, image)
    for found in analysis.installs:
        if install_action != "deny":
            matches.append(_install_match(found, image))
        elif found.call not in skipped:
            # The call is dropped or denied whole, so nothing inside it needs a finding.
            skipped.update(ast.walk(found.call))
            if _is_needless(found, image):
                needless.append(found)
            else:
                matches.append(_install_match(found, image))
    for match in analysis.matches(skipped):
        # In a cell with an install, `import subprocess` is taken to be there for the install.
        if not (skipped and match.rule == "subprocess" and match.idle):
            matches.append(match)
    verdict = _decide(code, matches, profile, image)
    if not needless or verdict.action == "deny":
        return verdict
    notices = [*verdict.notices, _already_installed(needless, image)]
    return Verdict(verdict.action, _without(needless, pieces, code), verdict.findings, notices)


def too_complex(code: str, profile: Profile, image: Image) -> Verdict:
    """The verdict on code that could not be analysed at all."""
    match = Match("too_complex", None, "is too large or too deeply nested to be checked")
    return _decide(code, [match], profile, image)


def _decide(code: str, matches: list[Match], profile: Profile, image: Image) -> Verdict:
    matches = [*matches, Match("every_cell", None, "is covered by the rule for every cell")]
    actions = {
        (rule, idle): (rules.action_if_idle if idle else rules.action)(rule, profile, image)
        for rule, idle in {(m.rule, m.idle) for m in matches}
    }
    kept = [
        (action, m)
        for m in dict.fromkeys(matches)
        if (action := actions[m.rule, m.idle]) != "allow"
    ]
    # Where a module is used too, its import needs no finding of its own.
    used = {m.rule for _, m in kept if not m.idle}
    kept = [
        (action, m) for action, m in kept if not (m.idle and action == "flag" and m.rule in used)
    ]
    if not kept:
        return Verdict("run", code)
    kept.sort(key=lambda pair: (_SEVERITY[pair[0]], pair[1].line or 0))
    # When the list is cut, each rule keeps its first match.
    firsts = {match.rule: match for _, match in reversed(kept)}
    chosen = sorted(kept, key=lambda pair: firsts[pair[1].rule] is not pair[1])[:MAX_FINDINGS]
    chosen.sort(key=lambda pair: (_SEVERITY[pair[0]], pair[1].line or 0))
    findings = [
        Finding(rule=m.rule.removeprefix("name:"), action=action, line=m.line, message=_sentence(m))
        for action, m in chosen
    ]
    notices = [
        Notice(code="not_analysed", message=_sentence(firsts[rule]))
        for rule in ("unparsed", "too_complex")
        if rule in firsts and actions[rule, False] != "deny"
    ]
    if len(kept) > MAX_FINDINGS:
        message = f"The record keeps {MAX_FINDINGS} of this cell's {len(kept)} policy findings."
        notices.append(Notice(code="findings_cut", message=message))
    if findings[0].action != "deny":
        return Verdict(
            "run" if findings[0].action == "flag" else "approve", code, findings, notices
        )
    denied = [m for action, m in chosen if action == "deny" and firsts[m.rule] is m]
    return Verdict("deny", code, findings, notices, _denial(code, denied, profile, image))


def _denial(code: str, denied: list[Match], profile: Profile, image: Image) -> CellError:
    name = "InstallDenied" if any(m.rule == "install" for m in denied) else "PolicyDenied"
    reasons = [f"{_sentence(m)} {rules.instead(m.rule, m.wanted, profile, image)}" for m in denied]
    message = "\n".join([*reasons, "Nothing in the cell ran."])
    pointer = ""
    if line := denied[0].line:
        text = "".join(split_lines(code)[line - 1 : line]).rstrip("\r\n")
        pointer = _pointer(line, text, len(text) - len(text.lstrip()) + 1)
    return CellError(name=name, message=message, traceback=f"{pointer}{name}: {message}")


def _is_needless(found: InstallCall, image: Image) -> bool:
    install = found.install
    editable = found.piece.whole and found.piece.source.editable
    removable = editable and found.stand_in and install.alone and install.for_python
    return bool(removable) and all(installs.provided(w, image) for w in install.wanted)


def _install_match(found: InstallCall, image: Image) -> Match:
    install = found.install
    missing = [
        w for w in install.wanted if not (install.for_python and installs.provided(w, image))
    ]
    what = f"installs {_listed(missing or install.wanted)}"
    if not missing:
        what += ", which the image already has: leave the install out"
    return Match("install", found.piece.line(found.call.lineno), what, wanted=tuple(missing))


def _already_installed(needless: list[InstallCall], image: Image) -> Notice:
    have = _listed(installs.provided(w, image) or w for n in needless for w in n.install.wanted)
    message = f"Already installed, so the install was skipped: {have}. Versions cannot change."
    return Notice(code="already_installed", message=message)


def _without(needless: list[InstallCall], pieces: list[Piece], code: str) -> str:
    # Only the innermost whole piece can hold calls: those around it are one cell magic each.
    piece = needless[0].piece
    statements = {node.value: node for node in piece.nodes if isinstance(node, ast.Expr)}
    edits: list[tuple[ast.stmt | ast.expr, str]] = [
        (statements[n.call], "pass") if n.call in statements else (n.call, n.stand_in)
        for n in needless
    ]
    edits += [(node, "pass") for node in piece.nodes if _imports_pip(node)]
    outer = pieces[0].source.written if piece.offset else []
    edited = "".join(outer[: piece.offset]) + replace(piece.source, edits)
    return edited if code.endswith("\n") else edited.removesuffix("\n")


def _imports_pip(node: ast.AST) -> TypeGuard[ast.stmt]:
    """The image has no pip, so this import would fail where the install was skipped."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    return all(name[0] == "pip" for _, name in imports(node))


def _sentence(match: Match) -> str:
    return f"{f'Line {match.line}' if match.line else 'The cell'} {excerpt(match.what, 400)}."


def _listed(items: Iterable[str]) -> str:
    return excerpt(", ".join(dict.fromkeys(items)), 300)


def _pointer(line: int, text: str, column: int | None) -> str:
    """The line, or the part of it around the column, with a caret beneath."""
    at = min(max((column or 1) - 1, 0), len(text))
    start = max(at - _SHOWN // 2, 0)
    text = text.replace("\t", " ")
    lead = "..." if start else ""
    before = lead + excerpt(text[start:at], _SHOWN)
    width = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in before)
    return f"  Cell, line {line}\n    {lead}{excerpt(text[start:], _SHOWN)}\n    {' ' * width}^\n"
