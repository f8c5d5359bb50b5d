"""Modules that are loaded, but are not in `sys.modules` until something imports them.

While a module is loaded we note which modules it imports, and which settings it changes. A cell's
`import` then shows that module and all that it imports, and changes those settings again. So a cell
finds the same modules and settings whether or not its sandbox had preloaded them.
"""

import builtins
import contextlib
import importlib.util
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

from kernelgateway_ipython.preloading.effects import Change, Watch


@dataclass(slots=True)
class _Module:
    # None for an import that failed. What it had imported by then stays imported.
    module: Any = None
    spec: ModuleSpec | None = None
    order: int = 0
    imports: set[str] = field(default_factory=set)
    changes: list[Change] = field(default_factory=list)
    # The arguments of `warn_explicit`, for each warning that its import showed.
    warned: list[tuple[Any, ...]] = field(default_factory=list)
    # The preloaded submodules that are attributes of this one, by full name.
    submodules: list[str] = field(default_factory=list)
    is_attribute: bool = False


_hidden: dict[str, _Module] = {}
# Freeing these would make a fork copy their pages, and leave holes that it then fills.
_shown: list[_Module] = []
_lock = threading.RLock()
_watch = Watch()
# For the few modules that read a setting when they are imported.
when_shown: dict[str, Callable[[Any], None]] = {}


@contextlib.contextmanager
def hiding() -> Iterator[None]:
    """Hides what the block imports. It may be used again, as long as no cell has run."""
    visible, recorder = set(sys.modules), _Recorder(dict(_hidden))
    _watch.changes()
    _show(set(_hidden), warn=False)
    try:
        with recorder.recording():
            yield
    finally:
        recorder.finish(visible)
        _watch.undo()
        _hide(recorder.modules, visible)


def _hide(modules: dict[str, _Module], visible: set[str]) -> None:
    for found in modules.values():
        found.submodules.clear()
    for name, found in modules.items():
        parent, _, last = name.rpartition(".")
        namespace = getattr(sys.modules.get(parent), "__dict__", {})
        found.is_attribute = found.module is not None and namespace.get(last) is found.module
        if found.is_attribute and parent in visible:
            del namespace[last]
        elif found.is_attribute:
            modules[parent].submodules.append(name)
    for name in modules:
        sys.modules.pop(name, None)
    _hidden.update(modules)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _show(names: set[str], *, warn: bool = True) -> None:
    with _lock:
        wanted, pending = set(), [name for name in names if name in _hidden]
        while pending:
            if (name := pending.pop()) not in wanted:
                wanted.add(name)
                pending += [other for other in _hidden[name].imports if other in _hidden]
        modules = sorted(((name, _hidden[name]) for name in wanted), key=lambda x: x[1].order)
        for name, found in modules:
            if found.module is not None:
                sys.modules.setdefault(name, found.module)
        for name, found in modules:
            parent, _, last = name.rpartition(".")
            if found.is_attribute and (package := sys.modules.get(parent)):
                vars(package)[last] = found.module
            for submodule in found.submodules:
                if submodule in _hidden and submodule not in wanted:
                    vars(found.module).pop(submodule.rpartition(".")[2], None)
            for change in found.changes:
                change.apply()
            if name in when_shown:
                when_shown[name](found.module)
            _shown.append(_hidden.pop(name))
    if warn:
        for _, found in modules:
            for warning in found.warned:
                warnings.warn_explicit(*warning)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Searches as usual first, since a cell may have put a module of its own on the path."""
        found = _hidden.get(name)
        if found is None or found.spec is None:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.origin == found.spec.origin and spec.loader:
                    spec.loader = _Loader(name, found, spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Shows a hidden module. Other requests, as from `pkgutil`, go to the usual loader."""

    def __init__(self, name: str, found: _Module, usual: Any) -> None:
        self._name, self._found, self._usual = name, found, usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._found.module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._found.spec
        _show({self._name})


class _Recorder:
    def __init__(self, modules: dict[str, _Module]) -> None:
        self.modules = modules
        self._earlier = set(modules)
        # The modules that are running, innermost last. The first stands for the warm-up code.
        self._running = [_Module()]
        self._known = set(sys.modules) | self._earlier
        self._finished = max((found.order for found in modules.values()), default=0)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """An `import` of a loaded module reaches no finder, so this takes two private hooks."""
        bootstrap = sys.modules["importlib._bootstrap"]
        find_and_load, plain_import = bootstrap._find_and_load, builtins.__import__

        def load(name: str, *more: Any) -> Any:
            self._running[-1].imports.add(name)
            if name in sys.modules:
                return find_and_load(name, *more)
            with self._run(name):
                return find_and_load(name, *more)

        def import_statement(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            module = plain_import(name, globals, locals, fromlist or (), level)
            if level and globals:
                name = importlib.util.resolve_name("." * level + name, globals.get("__package__"))
            parts = getattr(module, "__all__", ()) if fromlist == ("*",) else fromlist or ()
            self._running[-1].imports.update([name, *(f"{name}.{part}" for part in parts)])
            return module

        def note_warning(*warning: Any) -> None:
            self._running[-1].warned.append(warning[:4])

        with (
            mock.patch.object(warnings, "showwarning", note_warning),
            mock.patch.object(bootstrap, "_find_and_load", load),
            mock.patch.object(builtins, "__import__", import_statement),
        ):
            yield

    @contextlib.contextmanager
    def _run(self, name: str) -> Iterator[None]:
        self._note_changes()
        self._running.append(found := self.modules.setdefault(name, _Module()))
        try:
            yield
        finally:
            self._note_changes()
            self._running.pop()
            self._finished += 1
            found.order = found.order or self._finished

    def _note_changes(self) -> None:
        running = self._running[-1]
        running.changes += _watch.changes()
        # Some modules put others into `sys.modules` by hand. The newest names are the last ones,
        # but for that of a module which has just run.
        for place, name in enumerate(reversed(sys.modules)):
            if name in self._known and place:
                break
            if name not in self._known and name not in self.modules:
                running.imports.add(name)
                self.modules[name] = _Module(order=self._finished)
            self._known.add(name)

    def finish(self, visible: set[str]) -> None:
        for name in sys.modules.keys() - visible - self.modules.keys():
            self.modules[name] = _Module(order=self._finished)
        for name in self.modules.keys() - self._earlier:
            found = self.modules[name]
            found.module = sys.modules.get(name)
            found.spec = getattr(found.module, "__spec__", None)
            found.changes = [change for change in found.changes if change.stands()]
            found.imports.add(name.rpartition(".")[0])
            if found.spec and isinstance(found.spec.loader, ExtensionFileLoader):
                found.imports.update(_used_by(found.module))
            found.imports = {sys.intern(one) for one in found.imports if one in self.modules}
        for name in visible:
            self.modules.pop(name, None)


def _used_by(compiled: ModuleType) -> Iterator[str]:
    """Compiled code imports past both hooks, so its imports are read from its attributes."""
    for value in vars(compiled).values():
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type | FunctionType):
            yield value.__module__
