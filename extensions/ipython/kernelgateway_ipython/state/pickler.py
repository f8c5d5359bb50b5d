"""Chooses how each object is saved. The first rule that fits decides:

1. One of a library's own objects is saved as its address.
2. Code, arrays, and the native types that we know have a reducer.
3. An object made of Python fields is copied field by field.
4. A native type on the tested list uses its own pickling.
5. Anything else cannot be saved, so a library that was never tried errs toward `lost`.
"""

import enum
import functools
import hashlib
import logging
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from kernelgateway_ipython.state import (
    arrays,
    classes,
    databases,
    documents,
    fields,
    library_objects,
    native,
    reducers,
    sets,
)
from kernelgateway_ipython.state.classes import Call
from kernelgateway_ipython.state.library_objects import key_of

Reducer = Callable[[Any], Any]

_WITHOUT_IDENTITY = frozenset(library_objects.NEVER_NOTED) - {int} | {type}
# An int in this range may be what `id` gave.
_LEAST_ID, _MOST_ID = 1 << 44, 1 << 48
_BY_NAME = native.REDUCERS | documents.REDUCERS | databases.REDUCERS | arrays.REDUCERS
# The fields that are saved with another value than they have: caches that would be out of date or
# that are native, and the native parts of what is closed.
_REPLACED: dict[tuple[str, str], Callable[[Any], dict[str, Any]]] = {
    ("pandas", "Index"): lambda _: {"_cache": {}},
    ("pandas.api.extensions", "ExtensionArray"): lambda _: {"_cache": {}},
    ("sympy", "Basic"): lambda _: {"_mhash": None},
    ("matplotlib.text", "Text"): lambda _: {"_renderer": None},
    ("matplotlib.contour", "ContourSet"): lambda _: {"_contour_generator": None},
    ("bs4.builder", "TreeBuilder"): lambda _: {"parser": None},
    ("reportlab.pdfbase.pdfdoc", "PDFDocument"): lambda document: {  # it only makes the file's id
        "signature": Call(hashlib.md5, (document.signature.digest(),))
    },
    ("pandas.io.excel._calamine", "CalamineReader"): lambda reader: {
        "book": Call(documents.calamine_book, (reader.handles.handle,))
    },
    ("pandas.io.parsers", "TextFileReader"): lambda reader: (
        {"_engine": None} if getattr(reader.handles.handle, "closed", False) else {}
    ),
    ("_io", "_IOBase"): lambda file: _compressors(file) if file.closed else {},
    ("tarfile", "_Stream"): lambda file: _compressors(file) if file.closed else {},
}
# Below this many objects, one that lies inside several of its own class is filled later.
_DEPTH, _REPEATS = 30, 3
# Follows an object's last field, and so tells the pickler that it has left that object.
_END: list[None] = []


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, ids: dict[int, Call | None]) -> None:
        """`ids` gathers the ints that look like ids. See `find_ids`."""
        super().__init__(file, protocol=5)
        self._ids, self._orders = ids, sets.Orders()
        self._arrays, self._trees = arrays.Reducer(), documents.Trees()
        self._reducers: dict[type, Reducer | _Copier] = {}
        self._stand_ins = {
            key_of(getattr(sys, name)): Call(getattr, (sys, name)) for name in ("stdout", "stderr")
        }
        for module in (sys.modules["__main__"], *library_objects.own_modules().values()):
            self._note_own(module)
        # Objects that are not in the memo, and whose ids must stay their own.
        self._alive: list[object] = []
        self._registered = functools.cache(library_objects.registered)
        self._weak_tables = functools.cache(library_objects.weak_tables)
        self._inside: list[type] = []
        self._unfilled: list[Call] = []

    def dump_variable(self, value: Any) -> None:
        """A chain of objects, such as a page's tags, may be longer than any stack is deep."""
        self.dump(value)
        while batch := self._unfilled:
            self._unfilled = []
            self.dump(batch)
        self.dump(None)

    def find_ids(self) -> None:
        """An int that is a saved object's id will be saved as the id that the object gets."""
        memo = self.memo.copy() if self._ids else {}
        self._ids.update({key: Call(id, (memo[key][1],)) for key in self._ids.keys() & memo.keys()})

    def persistent_id(self, value: Any) -> Any:
        """Pickle asks this even of floats, lists and dicts, which reach no reducer."""
        kind = type(value)
        if kind in _WITHOUT_IDENTITY or (kind is float and value == value):
            return None
        if kind is int:
            could_be_id = _LEAST_ID < value < _MOST_ID and not value % 16
            return self._ids.setdefault(value) if could_be_id else None
        if value is _END:
            self._inside.pop()
            return None
        identity = key_of(value)
        if identity in library_objects.found and identity not in self._stand_ins:
            arguments = library_objects.found[identity][1], kind.__name__
            self._stand_ins[identity] = Call(library_objects.at, arguments)
        elif (kind is set or kind is frozenset) and identity not in self._stand_ins:
            self._keep_order(value)
        # A NaN equals no other, so a dict or a set finds it only by its identity.
        return self._stand_ins.get(identity, -abs(identity) if kind is float else None)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if type(copier := self._reducers.get(kind)) is _Copier:
            return self._copy(value, copier)
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if issubclass(kind, type):
            reduced = super().reducer_override(value)
            return reduced if reduced is NotImplemented else classes.reduce_class(value, reduced)
        if kind is types.ModuleType and not reducers.is_imported_library(value):
            self._note_own(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._choose(kind)
            return self.reducer_override(value)
        return self._reducers[kind](value) or NotImplemented  # type: ignore[operator]

    def _choose(self, kind: type) -> "Reducer | _Copier":
        """Gives no method of the pickler, since a cycle would keep its memo alive."""
        name = f"{kind.__module__}.{kind.__name__}"
        if issubclass(kind, Call):
            return kind.__reduce__
        if reducer := reducers.REDUCERS.get(kind) or _BY_NAME.get(name):
            return reducer
        if issubclass(kind, types.ModuleType):
            return reducers.REDUCERS[types.ModuleType]
        if kind in weakref.ProxyTypes:
            return lambda proxy: (weakref.proxy, (proxy.__getattribute__.__self__,))
        if issubclass(kind, enum.Enum):
            return classes.reduce_member
        if issubclass(kind, logging.Logger):
            return lambda logger: (logging.getLogger, (logger.name,))
        if issubclass(type(kind), arrays.loaded_class("sympy.core.singleton", "Singleton")):
            return lambda _: (kind, ())
        if issubclass(kind, arrays.loaded_class("lxml.etree", "_Element")):
            return self._trees.reduce
        if reducer := self._arrays.reducer_for(kind):
            return reducer
        if name in native.TESTED or name.startswith("pytz."):
            return _leave_to_pickle
        if (layout := fields.Layout(kind)).can_be_copied:
            return _Copier(kind, layout, self._weak_tables)
        is_tested = native.TESTED_MODULES.fullmatch(kind.__module__)
        return _leave_to_pickle if is_tested else native.refuse

    def _copy(self, value: Any, copier: "_Copier") -> Any:
        state = copier.layout.state(value, copier.replaced(value))
        making, kind = copier.layout.making(value, state), type(value)
        if copier.package and (place := self._registered(copier.package).get(key_of(value))):
            making = library_objects.from_registry, (*place, *making)
        for table_place, table in copier.weak_tables:
            if value in table:
                entry = table_place, value, table[value]
                self._unfilled.append(Call(library_objects.put_in_table, entry))
        if len(self._inside) > _DEPTH and self._inside.count(kind) > _REPEATS:
            self._unfilled.append(Call(arrays._same, (value,), state, None, None, fields.fill))
            return making
        self._inside.append(kind)
        return *making, (*state, _END), None, None, fields.fill

    def _keep_order(self, items: set[Any] | frozenset[Any]) -> None:
        if len(items) > 1 and (filling := self._orders.filling(items)):
            self._stand_ins[key_of(items)] = Call(type(items), (filling,))
            self._alive.append(items)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        """cloudpickle would give a function that has no name to import a copy of its globals."""
        place = key_of(function.__globals__)
        is_own = place in self._stand_ins and place not in library_objects.found
        if not is_own:
            reduced = super().reducer_override(function)
            if reduced is NotImplemented or place not in library_objects.found:
                return reduced
        return reducers.reduce_function(function)

    def _note_own(self, module: types.ModuleType) -> None:
        self._stand_ins.setdefault(key_of(vars(module)), Call(vars, (module,)))
        if sys.modules.get(module.__name__) is module and module.__name__ != "__main__":
            library_objects.own_names.add(module.__name__)
            cloudpickle.register_pickle_by_value(module)


class _Copier:
    def __init__(self, kind: type, layout: fields.Layout, tables_of: Callable[[str], Any]) -> None:
        self.layout = layout
        # Only an object that equals no copy of itself must be found in its library's registries.
        has_own_equality = any("__eq__" in vars(each) for each in kind.__mro__[:-1])
        self.package = not has_own_equality and kind.__module__.partition(".")[0]
        packages = {str(each.__module__).partition(".")[0] for each in kind.__mro__}
        has_own_hash = any("__hash__" in vars(each) for each in kind.__mro__[:-1])
        can_be_a_key = kind.__weakrefoffset__ and not has_own_hash
        self.weak_tables = [t for name in packages if can_be_a_key for t in tables_of(name)]
        known = (name for name in _REPLACED if issubclass(kind, arrays.loaded_class(*name)))
        self.replaced = next((_REPLACED[name] for name in known), lambda _: {})


def _compressors(file: Any) -> dict[str, Any]:
    found = [name for name, part in vars(file).items() if "compress" in type(part).__name__.lower()]
    return dict.fromkeys([*found, "_buffer"])


def _leave_to_pickle(_: object) -> None:
    return None
