"""Works out which dotted names an expression may stand for, through imports and aliases.

Scope and order are ignored: a name stands for all that the cell ever binds to it.
"""

import ast
from collections.abc import Container, Iterable, Iterator

from kernelgateway.policy.pieces import literal

Name = tuple[str, ...]

# What these names most likely mean when an earlier cell bound them.
_CUSTOMARY: dict[str, Name] = {
    "np": ("numpy",),
    "pd": ("pandas",),
    "plt": ("matplotlib", "pyplot"),
}
_SAME_MODULE = {"posix": "os", "__builtins__": "builtins", "_socket": "socket", "_ctypes": "ctypes"}
_MAX_PARTS = 8


class Names:
    def __init__(self, nodes: Iterable[ast.AST], prefixes: Container[Name]) -> None:
        """Only aliases of `prefixes` are followed, so one name cannot have endless meanings."""
        self._prefixes = prefixes
        self._imported: dict[str, set[Name]] = {}
        self._starred: set[Name] = set()
        self._assigned: set[str] = set()
        aliases: list[tuple[list[ast.expr], ast.expr]] = []
        for node in nodes:
            if isinstance(node, ast.Name):
                if isinstance(node.ctx, ast.Store):
                    self._assigned.add(node.id)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._bind_import(node)
            elif isinstance(node, ast.Assign):
                aliases.append((node.targets, node.value))
            elif isinstance(node, ast.NamedExpr | ast.AnnAssign) and node.value:
                aliases.append(([node.target], node.value))
            elif isinstance(node, ast.arg):
                self._assigned.add(node.arg)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._assigned.add(node.name)
        for targets, value in sorted(aliases, key=lambda a: (a[1].lineno, a[1].col_offset)):
            meanings = [name for name in self.resolve(value) if name in prefixes]
            for target in targets:
                if meanings and isinstance(target, ast.Name):
                    self._imported.setdefault(target.id, set()).update(meanings)

    def resolve(self, node: ast.expr) -> set[Name]:
        root, attributes = _chain(node)
        return {_canonical(meaning + attributes) for meaning in self._meanings(root, attributes)}

    def _meanings(self, root: ast.expr, attributes: Name) -> set[Name]:
        if isinstance(root, ast.Name):
            meanings = set(self._imported.get(root.id, ()))
            meanings.update((*module, root.id) for module in self._starred)
            if root.id not in self._imported and root.id not in self._assigned:
                meanings |= {_CUSTOMARY.get(root.id, (root.id,)), ("builtins", root.id)}
            elif attributes and (root.id, attributes[0]) in self._prefixes:
                # The name may be rebound only in some function, or only later.
                meanings.add((root.id,))
            return meanings
        if isinstance(root, ast.Call):
            function = _last_word(root.func)
            if function == "get_ipython":
                return {("get_ipython()",)}
            module = literal(root.args[0]) if root.args else None
            if module and function in ("__import__", "import_module"):
                parts = tuple(module.split(".")[:_MAX_PARTS])
                return {parts, parts[:1]} if function == "__import__" else {parts}
        if isinstance(root, ast.Subscript) and _last_word(root.value) == "modules":
            module = literal(root.slice)
            return {tuple(module.split(".")[:_MAX_PARTS])} if module else set()
        return set()

    def _bind_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias, name in imports(node):
            if alias.name == "*":
                meanings, name = self._starred, name[:-1]
            elif alias.asname or isinstance(node, ast.ImportFrom):
                meanings = self._imported.setdefault(alias.asname or alias.name, set())
            else:
                meanings = self._imported.setdefault(alias.name.split(".")[0], set())
                name = name[:1]
            if name in self._prefixes:
                meanings.add(name)


def imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[ast.alias, Name]]:
    package = []
    if isinstance(node, ast.ImportFrom):
        package = ("." * node.level + (node.module or "")).split(".", _MAX_PARTS)
    for alias in node.names:
        yield alias, _canonical((*package, *alias.name.split(".")))


def step(node: ast.AST) -> tuple[ast.expr, str] | None:
    """Splits `a.b` or `getattr(a, "b")` into the object and the attribute."""
    if isinstance(node, ast.Attribute):
        return node.value, node.attr
    if isinstance(node, ast.Call) and len(node.args) > 1 and _last_word(node.func) == "getattr":
        attribute = literal(node.args[1])
        return (node.args[0], attribute) if attribute else None
    return None


def _chain(node: ast.expr) -> tuple[ast.expr, Name]:
    attributes = []
    while found := step(node):
        node = found[0]
        attributes.append(found[1])
    return node, tuple(reversed(attributes[-_MAX_PARTS:]))


def _last_word(node: ast.expr) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _canonical(name: Name) -> Name:
    return (_SAME_MODULE.get(name[0], name[0]), *name[1:_MAX_PARTS])
