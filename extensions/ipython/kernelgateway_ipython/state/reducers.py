"""Pickles what cloudpickle would refuse, or would bring back subtly changed.

Saved states refer to the functions under "Loading" by name: keep their names and arguments.
"""

import contextlib
import enum
import functools
import gc
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import sys
import types
from typing import Any

import cloudpickle

from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX
from kernelgateway_ipython.state import arrays, classes, subclasses

_FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    "__dict__",
)
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# Cells often leave these behind. They pickle but fail to load, which would force every load onto
# the slow unpickler.
_NEVER_LOAD = (("pandas", "ExcelWriter"), ("tqdm.std", "tqdm"))
_DICT_VIEWS: dict[type, Any] = {
    type(view({})): view for view in (dict.keys, dict.values, dict.items)
}
_CACHED_FUNCTION = type(functools.cache(len))
# A copy of one of these would be cut off from its library. `settings` saves what they hold.
_LIBRARY_OBJECTS = {
    "dataclasses": ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY"),
    "matplotlib": ("rcParams",),
    "numpy.random.mtrand": ("_rand",),
    "os": ("environ", "environb"),
    "pandas": ("options",),
    "random": ("_inst",),
}


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self._arrays = arrays.Reducer()
        self._never_load = tuple(arrays.loaded_class(*name) for name in _NEVER_LOAD)
        self._library_objects = _library_objects()
        self._reducers = dict(_REDUCERS)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._library_objects:
            return _library_object, self._library_objects[id(value)]
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._choose_reducer(kind)
        if (reduced := self._reducers[kind](value)) is not None:
            return reduced
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and issubclass(kind, type):
            return classes.reduce_class(value, reduced)
        return reduced

    def _choose_reducer(self, kind: type) -> Any:
        """Gives no method of the pickler, since a cycle would keep its memo alive."""
        if issubclass(kind, self._never_load):
            raise TypeError(f"cannot pickle {kind.__name__!r} object")
        if issubclass(kind, enum.Enum) and classes.is_from_a_cell(kind):
            return classes.reduce_member
        if subclasses.can_reduce(kind):
            return subclasses.reduce
        reduce_array = self._arrays.reduce
        if classes.has_new_from_a_cell(kind) and not issubclass(kind, type):
            return lambda value: reduce_array(value) or classes.reduce_object(value)
        return reduce_array


def _library_objects() -> dict[int, tuple[str, str]]:
    """The module and the name of each, by its id."""
    found = {
        id(_globals_of(module)[name]): (module, name)
        for module, names in _LIBRARY_OBJECTS.items()
        for name in names
        if name in _globals_of(module)
    }
    distributions = (
        arrays.loaded_class("scipy.stats._distn_infrastructure", "rv_generic"),
        arrays.loaded_class("scipy.stats._multivariate", "multi_rv_generic"),
    )
    for name, value in _globals_of("scipy.stats").items():
        # One that a cell gave its own generator is copied, so that it keeps that.
        if issubclass(type(value), distributions) and id(value.random_state) in found:
            found[id(value)] = "scipy.stats", name
    return found


def _globals_of(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _reduce_function(function: types.FunctionType) -> Any:
    """cloudpickle would give a cell's function a copy of the globals."""
    if function.__globals__ is not vars(sys.modules["__main__"]):
        return None
    state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    return _function, (function.__code__, function.__closure__), state, None, None, _set_attributes


def _reduce_cell(cell: types.CellType) -> Any:
    """Filled after it is made, so that closures still share it and can refer to themselves."""
    try:
        return _cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:
        return _cell, ()


def _reduce_code(code: types.CodeType) -> Any:
    name = code.co_filename
    source = linecache.cache.get(name) if name.startswith(CELL_PREFIX) else None
    return _code, (importlib.util.MAGIC_NUMBER, marshal.dumps(code), source)


def _reduce_module(module: types.ModuleType) -> Any:
    """After `import xml.dom.minidom`, the variable is `xml`."""
    name = module.__name__
    if sys.modules.get(name) is not module:
        return None
    return _module, (name, [each for each in list(sys.modules) if each.startswith(f"{name}.")])


def _reduce_file(file: Any) -> Any:
    """`with open(...) as file` leaves a closed file behind, which is no loss."""
    for name in ("stdout", "stderr"):
        if file is getattr(sys, name):
            return getattr, (sys, name)
    if not file.closed:
        raise TypeError("it holds an open file")
    name = "" if isinstance(file.name, int) else file.name  # a number would be a descriptor
    return _closed_file, (name, getattr(file, "mode", "r"))


def _reduce_cached_function(function: Any) -> Any:
    if function.__module__ != "__main__":
        return None
    return _cached_function, (function.cache_parameters(), function.__wrapped__)


def _reduce_cached_property(value: "functools.cached_property[Any]") -> Any:
    return functools.cached_property, (value.func,), {"attrname": value.attrname}


def _reduce_dict_view(view: Any) -> Any:
    """cloudpickle would make it a view of a copy."""
    return _DICT_VIEWS[type(view)], (gc.get_referents(view)[0],)


def _reduce_memoryview(view: memoryview) -> None:
    """cloudpickle makes bytes of it, which is as good only if it cannot change."""
    if not view.readonly:
        raise TypeError("cannot pickle 'memoryview' object")


_REDUCERS: dict[type, Any] = {
    memoryview: _reduce_memoryview,
    **dict.fromkeys(_DICT_VIEWS, _reduce_dict_view),
    types.FunctionType: _reduce_function,
    types.CellType: _reduce_cell,
    types.CodeType: _reduce_code,
    types.ModuleType: _reduce_module,
    _CACHED_FUNCTION: _reduce_cached_function,
    functools.cached_property: _reduce_cached_property,
    **dict.fromkeys(_FILES, _reduce_file),
}


# Loading


def _function(code: types.CodeType, closure: Any) -> types.FunctionType:
    return types.FunctionType(code, vars(sys.modules["__main__"]), closure=closure)


def _set_attributes(value: object, attributes: dict[str, Any]) -> None:
    for name, attribute in attributes.items():
        setattr(value, name, attribute)


def _cell() -> types.CellType:
    return types.CellType()


def _code(magic: bytes, packed: bytes, source: Any) -> Any:
    if magic != importlib.util.MAGIC_NUMBER:
        raise ValueError("its code was compiled by another version of Python")
    code = marshal.loads(packed)
    if source:
        linecache.cache[code.co_filename] = source
    return code


def _module(name: str, submodules: list[str]) -> types.ModuleType:
    module = importlib.import_module(name)
    for submodule in submodules:
        if submodule not in sys.modules:
            # Some are aliases that cannot be imported, and another image may lack others.
            with contextlib.suppress(Exception):
                importlib.import_module(submodule)
    return module


def _library_object(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _closed_file(name: Any, mode: str) -> Any:
    with open(name, mode, opener=lambda *_: os.open(os.devnull, os.O_RDWR)) as file:
        return file


def _cached_function(parameters: dict[str, Any], function: Any) -> Any:
    return functools.lru_cache(**parameters)(function)
