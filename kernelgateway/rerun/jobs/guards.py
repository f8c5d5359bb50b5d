"""Finds the cells that protect a job's data, though on the recorded data they changed nothing.

Such a guard is a check, as in `assert`, or a write that no row matched and that the kernel could
not trace to a variable: through `self`, or through what a function returned. No I/O.
"""

import ast
from collections.abc import Collection, Iterable, Iterator

from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.events import Used
from kernelgateway.policy.source import TooComplex
from kernelgateway.rerun.jobs.text import read_code

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def find_guards(
    cells: Iterable[RecordedCell], sources: Collection[int], inputs: Iterable[str]
) -> Iterator[int]:
    """`sources` are the numbers of the cells that the file came from, and `inputs` its inputs."""
    # The variables and paths that hold the job's data, or something that was made from it.
    data = {f"/inputs/{name}" for name in inputs}
    guarding_functions: set[str] = set()
    for cell in cells:
        finished = cell.finished
        assert finished
        try:
            _, tree = read_code(cell.submitted.code)
        except (SyntaxError, TooComplex):
            tree = ast.Module([], [])
        for node in ast.walk(tree):
            if isinstance(node, _FUNCTIONS) and _has_guard(node.body, guarding_functions):
                guarding_functions.add(node.name)

        used = finished.used or Used()
        read = {*used.read}.difference(used.only_code).union(used.files_read)
        read.update(f"/inputs/{name}" for name in finished.opened)
        if cell.number in sources or read & data:
            data.update(finished.defined or (), used.changed, used.files_written)
            data.update(f"/outputs/{file.name}" for file in finished.files)
            if finished.status == "ok" and _has_guard(tree.body, guarding_functions):
                yield cell.number
        else:
            data.difference_update(finished.defined or ())


def _has_guard(statements: Iterable[ast.AST], guarding_functions: Collection[str]) -> bool:
    """A function that is only defined here does not count."""
    waiting = list(statements)
    while waiting:
        match node := waiting.pop():
            case ast.Assert() | ast.Raise():
                return True
            case ast.Name(id=name) | ast.Attribute(attr=name) if (
                name in guarding_functions or name.startswith("assert_") or name == "exit"
            ):
                return True
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                if _is_untraced(node):
                    return True
            case ast.Call(func=ast.Attribute(value=owner), keywords=keywords):
                if any(each.arg == "inplace" for each in keywords) and _is_untraced(owner):
                    return True
        if not isinstance(node, _FUNCTIONS):
            waiting += ast.iter_child_nodes(node)
    return False


def _is_untraced(target: ast.AST) -> bool:
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    return isinstance(target, ast.Call) or (isinstance(target, ast.Name) and target.id == "self")
