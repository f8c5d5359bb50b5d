"""Finds the statements that may have set something inside a library, which a save does not keep.

What a library holds cannot be found in general. What may have put it there can: an assignment into
one of its modules, classes or objects, and a call into it whose value is not used.
"""

import ast
import contextlib
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelgateway_ipython.state import library_objects

_SHOWN_CHARACTERS = 120
_LISTED = 40
# What `settings` and `databases` save, as an assignment's target or as a call.
_SAVED = re.compile(
    r"(.*\.rcParams|pandas\.(.*\.)?options|os\.environb?|sys\.path|decimal\.getcontext)\b"
)
_SAVED_BY_CALLS = re.compile(
    r"(matplotlib\.(pyplot|style|rc|use)|seaborn|(numpy\.)?random|warnings|decimal|kernelgateway"
    r"|pandas\.(.*\.)?(re)?set_option|numpy\.(.*\.)?set(_printoptions|err)|sys\.setrecursionlimit"
    r"|_?duckdb\.(sql|query|execute|register|unregister|append|commit))"
)
# A call with such a name is taken to set something, in any library and also if its value is used.
_SETTER = re.compile(
    r"set(?!diff|xor)|(un)?register|add_?(font|handler|filter|mapping|type)|field_size|umask", re.I
)
# Other calls into these modules, and calls with these names, act on their arguments or on files.
_ACTS_ELSEWHERE = re.compile(
    r"(_?io|json|os|posix|shutil|pathlib|time|gc|importlib|asyncio|subprocess|_?heapq|_?bisect|IPython|numpy"
    r"|pandas|scipy|sklearn|statsmodels|requests|urllib)\..*|sys\.(exit|std(out|err)\..*)"
    r"|.*\.(p?print|show|display|draw|plot|dump|safe_dump|save|write|to_|assert|check|validate"
    r"|debug|info|warn|error|exception|critical)\w*"
)
_SETTING_MAGICS = re.compile(
    r"get_ipython\(\)\.run_line_magic\('(config|precision|load_ext|xmode)'"
)

# Each statement's text, with its cell's number and its line.
_in_cells: dict[str, tuple[int, int]] = {}
# Sentences on what else the present save leaves out.
_sentences: dict[str, None] = {}
# The variables that were bound to a part of a library, each with that part's id and its name.
_parts: dict[str, tuple[int, str]] = {}


def note_cell(tree: ast.Module, values: Mapping[str, Any], number: int, has_shown: bool) -> None:
    with contextlib.suppress(Exception):  # an odd value must not fail the cell
        for line, text in _in_code(tree, values, has_shown):
            _in_cells[text] = number, line


def note(sentence: str) -> None:
    _sentences[sentence] = None


def begin_save() -> None:
    """The user's own modules are not imported again, so what they set is lost too."""
    _sentences.clear()
    for module in library_objects.own_modules().values():
        with contextlib.suppress(Exception):  # its file may be gone
            file = Path(str(module.__file__))
            for line, text in _in_code(ast.parse(file.read_bytes()), vars(module), False):
                note(f"{file.name}, line {line}: {text}")


def lost() -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [{"text": text} for text in _sentences]
    found += [{"text": text, "cell": cell, "line": n} for text, (cell, n) in _in_cells.items()]
    if len(found) > _LISTED:
        found[_LISTED:] = [{"text": f"{len(found) - _LISTED} more lines are not listed"}]
    return found


def _in_code(tree: ast.Module, values: Mapping[str, Any], shown: bool) -> Iterator[tuple[int, str]]:
    """Each line with its text. `shown` says that the value of the last statement was shown."""
    finder = _Finder(values)
    for statement in _statements(tree.body):
        if target := finder.what_is_set(statement, shown and statement is tree.body[-1]):
            is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
            text = ast.unparse(statement)
            # A cut could leave half of a secret.
            is_long = is_definition or len(text) > _SHOWN_CHARACTERS
            yield statement.lineno, f"{target} …" if is_long else text


def _statements(body: Iterable[Any]) -> Iterator[Any]:
    for statement in body:
        yield statement
        for block in ("body", "handlers", "cases", "orelse", "finalbody"):
            yield from _statements(getattr(statement, block, ()))


class _Finder:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        # For the names that a function imports, which are not among the values.
        self._imported: dict[str, str] = {}

    def what_is_set(self, statement: ast.AST, is_used: bool) -> str | None:
        match statement:
            case ast.Import(names):
                self._imported |= {each.asname or each.name: each.name for each in names}
            case ast.ImportFrom(module, names):
                self._imported |= {e.asname or e.name: f"{module}.{e.name}" for e in names}
            case ast.Expr(ast.Call(ast.Name("setattr" | "delattr"), [owner, *_])):
                return self._assigned([ast.Attribute(owner, "…")])
            case ast.Expr(ast.Call(ast.Attribute(_, "run_line_magic"))):
                return "%" if _SETTING_MAGICS.match(ast.unparse(statement)) else None
            case ast.Expr(ast.Call(function)):
                return self._called(function, is_used)
            case ast.Assign([ast.Name()], ast.Call(function)):
                return self._called(function, True)
            case ast.Assign([ast.Name(name)], ast.Attribute() | ast.Subscript() as part):
                if (path := self._path(part)) and "()" not in path:
                    _parts[name] = id(self._values.get(name)), path
            case ast.Assign(targets) | ast.Delete(targets):
                return self._assigned(targets)
            case ast.AugAssign(target) | ast.AnnAssign(target):
                return self._assigned([target])
            case ast.FunctionDef(decorator_list=marks) | ast.ClassDef(decorator_list=marks):
                functions = (getattr(mark, "func", mark) for mark in marks)
                return next(filter(None, (self._called(each, True) for each in functions)), None)
        return None

    def _assigned(self, targets: list[ast.expr]) -> str | None:
        for target in targets:
            if isinstance(target, ast.Tuple | ast.List) and (path := self._assigned(target.elts)):
                return path
            path = self._path(target) if isinstance(target, ast.Attribute | ast.Subscript) else None
            if path and not _SAVED.match(path):
                return path
        return None

    def _called(self, function: ast.expr, is_used: bool) -> str | None:
        path = self._path(function)
        if not path or _SAVED.match(path) or _SAVED_BY_CALLS.match(path):
            return None
        is_setter, acts_elsewhere = (
            _SETTER.match(path.split(".")[-1]),
            _ACTS_ELSEWHERE.fullmatch(path),
        )
        if "()" in path:  # a method of what the library gave, which is seldom the library's own
            return path if is_setter and not (is_used or acts_elsewhere) else None
        return path if is_setter or not (is_used or acts_elsewhere) else None

    def _path(self, node: ast.expr) -> str | None:
        """The full name of an expression that begins in a library, as in `logging.getLogger()`."""
        match node:
            case ast.Name(name):
                return self._library_name(name)
            case ast.Attribute(owner, name):
                return (path := self._path(owner)) and f"{path}.{name}"
            case ast.Subscript(owner):
                return self._path(owner)
            case ast.Call(function):
                path = self._path(function)
                makes_an_object = path and path.rpartition(".")[2][:1].isupper()
                return None if makes_an_object or not path else f"{path}()"
        return None

    def _library_name(self, name: str) -> str | None:
        value: Any = self._values.get(name)
        if name not in self._values:
            path = self._imported.get(name)
        elif known := library_objects.found.get(library_objects.key_of(value)):
            path = ".".join(known[1])
        elif issubclass(kind := type(value), types.ModuleType):
            path = value.__name__
        elif issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType):
            path = value.__module__ and f"{value.__module__}.{value.__name__}"
        elif kind.__module__ == "logging" and kind.__name__.endswith("Logger"):
            path = "logging.Logger"
        else:
            identity, path = _parts.get(name, (0, None))
            path = path if identity == id(value) else None
        is_own = path and path.partition(".")[0] in library_objects.own_names
        return None if is_own else path
