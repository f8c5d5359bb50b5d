"""The codes of refusals and notices. The source has no list of them, so its calls are read."""

import ast
import functools
import importlib
from pathlib import Path

import kernelgateway
from kernelgateway import errors
from kernelgateway.outputs import remarks
from kernelgateway.wording import rows

PACKAGE = Path(kernelgateway.__file__).parent


@functools.cache
def calls():
    """Each call of a name, with its module, that name, and the argument that may be a code."""
    found = []
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        tree = ast.parse(path.read_text())
        subclasses = [node for node in tree.body if isinstance(node, ast.ClassDef)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
                called = ast.unparse(node.func)
                if called == "super().__init__":  # a class that gives its own code
                    called = [kind.name for kind in subclasses if kind.lineno < node.lineno][-1]
                if given := [k.value for k in node.keywords if k.arg == "code"] or node.args:
                    found.append((module, called, given[0]))
    return found


def look_up(module, dotted):
    found = importlib.import_module(module)
    for name in dotted.split("."):
        found = getattr(found, name, None)
    return found


def texts(module, argument):
    """What a literal, a constant or a choice between those stands for."""
    if isinstance(argument, ast.IfExp):
        return texts(module, argument.body) | texts(module, argument.orelse)
    value = argument.value if isinstance(argument, ast.Constant) else None
    if isinstance(argument, ast.Name | ast.Attribute):
        value = look_up(module, ast.unparse(argument))
    return {value} if isinstance(value, str) else set()


def refusal_names():
    """`Refusal` and its subclasses, whose modules need not have been imported."""
    bases = {
        node.name: {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        for path in PACKAGE.rglob("*.py")
        if "\nclass " in (source := path.read_text())
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef)
    }
    found = {"Refusal"}
    while more := {name for name, above in bases.items() if above & found} - found:
        found |= more
    return found


def refusals():
    """Each code, with its status and the module that raises it."""
    found = {(errors.OutcomeUnknown.CODE, errors.OutcomeUnknown.status, errors.__name__)}
    kinds = refusal_names()
    for module, called, argument in calls():
        if called.rpartition(".")[2] in kinds:
            kind = look_up(module, called)
            codes = filter(str.isidentifier, texts(module, argument))
            found |= {(code, kind.status, module) for code in codes}
    return found


def notices():
    found = {code for code, _ in remarks._NOTICES.values()} - {remarks.HINT}
    found |= {code for code, *_ in rows._FACTS.values()}
    # These codes are put together from the name of what was cut.
    found |= {f"{what}_truncated" for what in ("stdout", "stderr", "value", "display")}
    for module, called, argument in calls():
        if called == "Notice" or called.endswith((".notice", "_notices.add")):
            found |= texts(module, argument)
    return found
