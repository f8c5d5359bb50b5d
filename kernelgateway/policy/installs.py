"""Recognises package installs in shell commands, and tells whether the image has the packages."""

import ast
import re
import shlex
import sys
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelgateway.events import Image
from kernelgateway.policy.pieces import literal
from kernelgateway.wording.packages import package_of

# Stands for a word that is only known when the cell runs.
_UNKNOWN = "{...}"
_PYTHON_INSTALLER = re.compile(r"(?:-m)?pip[\d.]*|pipx|pipenv|uv|poetry|pdm|conda|(?:micro)?mamba")
_OTHER_INSTALLER = re.compile(r"apt|apt-get|aptitude|apk|yum|dnf|brew|npm|yarn|gem|cargo|setup\.py")
_LAUNCHER = re.compile(r"sudo|env|time|python[\d.]*|py|-.*|\w+=.*|\$.*|\{.*\}")
_SEPARATORS = {";", "&&", "||", "&", "|"}
_OUTPUT_FILTERS = {"tail", "head", "grep"}
_REDIRECTION = re.compile(r"(?<!\S)(?:[12&]?>>?\s*(?:/\S+|&[12]))")
_OPTIONS_WITH_VALUE = (
    {"-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host", "-c"}
    | {"--channel", "-n", "--name", "--prefix", "--progress-bar", "--root-user-action"}
    | {"--timeout", "--retries", "--upgrade-strategy", "--only-binary", "--no-binary", "--python"}
)
_OPTIONS_WITH_SOURCE = ("-r", "--requirement", "-e", "--editable", "--file")
_INSTALLERS_OWN = {"pip", "setuptools", "wheel"}
_MAX_COMMAND = 4096


@dataclass(frozen=True)
class Install:
    """`wanted` is what a command asks for; `alone` is false if the command does more than that."""

    wanted: list[str]
    alone: bool = True
    for_python: bool = True


def in_script(script: str) -> Install | None:
    found: list[Install] = []
    alone = True
    for line in script.replace("\\\n", " ").splitlines():
        for words in _commands(line[:_MAX_COMMAND]):
            if install := in_words(words):
                found.append(install)
            elif words[0] not in _OUTPUT_FILTERS or "|" not in line:
                alone = False
        alone = alone and len(line) <= _MAX_COMMAND
    if not found:
        return None
    wanted = [requirement for install in found for requirement in install.wanted]
    return Install(wanted, alone, all(install.for_python for install in found))


def in_words(words: list[str]) -> Install | None:
    for index, word in enumerate(words):
        program, rest = word.rpartition("/")[2], words[index + 1 :]
        if program == "easy_install":
            return Install(_requirements(rest))
        for_python = bool(_PYTHON_INSTALLER.fullmatch(program))
        if for_python or _OTHER_INSTALLER.fullmatch(program):
            verbs = (i for i, w in enumerate(rest) if not w.startswith("-") and w != "pip")
            verb = next(verbs, None)
            if verb is None or rest[verb] not in ("install", "add"):
                return None
            return Install(_requirements(rest[verb + 1 :]), for_python=for_python)
        if not _LAUNCHER.fullmatch(program):
            break
    return None


def in_argument(node: ast.expr, program: tuple[str, ...] = ()) -> Install | None:
    """Reads the command that a call is given, as one string or as a list of words."""
    if isinstance(node, ast.BinOp) and isinstance(node.left, ast.List):
        return in_words([*program, *map(_text, node.left.elts), _UNKNOWN])
    if isinstance(node, ast.List | ast.Tuple):
        return in_words([*program, *map(_text, node.elts)])
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value  # "pip install x".split(), or "pip install {}".format(x)
    return in_script(" ".join([*program, _text(node)]))


def provided(requirement: str, image: Image) -> str | None:
    """How the image already meets a requirement, or None if it does not."""
    try:
        # conda writes an exact version with one equals sign.
        wanted = Requirement(re.sub(r"^([\w.-]+)=([\d.]+)$", r"\1==\2.*", requirement[:200]))
    except ValueError:
        return None
    if wanted.url:
        return None
    name = package_of(wanted.name)
    for package, version in image.packages.items():
        if canonicalize_name(package) in (name, canonicalize_name(wanted.name)):
            fits = not wanted.specifier or wanted.specifier.contains(version, prereleases=True)
            return f"{package} {version}" if fits else None
    if name in _INSTALLERS_OWN:
        return f"{name} (not needed)"
    return f"{name} (part of Python)" if name in sys.stdlib_module_names else None


def _commands(line: str) -> list[list[str]]:
    lexer = shlex.shlex(_REDIRECTION.sub("", line), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = line.split()
    commands: list[list[str]] = [[]]
    for word in words:
        if word in _SEPARATORS:
            commands.append([])
        else:
            commands[-1].append(word)
    return [command for command in commands if command]


def _requirements(arguments: list[str]) -> list[str]:
    wanted = []
    words = iter(arguments)
    for word in words:
        if word in _OPTIONS_WITH_VALUE:
            next(words, None)
        elif word in _OPTIONS_WITH_SOURCE:
            wanted.append(f"{word} {next(words, '')}")
        elif not word.startswith("-") or word.startswith(("-r", "--requirement=", "--editable=")):
            wanted.append(word)
    return wanted or [_UNKNOWN]


def _text(node: ast.expr) -> str:
    parts: list[ast.expr] = [node]
    if isinstance(node, ast.JoinedStr):
        parts = node.values
    elif isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    return "".join(_UNKNOWN if (text := literal(part)) is None else text for part in parts)
