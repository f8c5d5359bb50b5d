"""Saves code: functions with their live globals, their caches, and modules."""

import contextlib
import functools
import gc
import importlib
import importlib.util
import linecache
import marshal
import operator
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX
from kernelgateway_ipython.state import library_objects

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
_MOST_HITS = 1_000_000
_KEYWORDS = next(each for each in gc.get_referents(functools.cache(len)) if type(each) is object)


def reduce_function(function: types.FunctionType) -> Any:
    state = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    arguments = function.__code__, function.__closure__, function.__globals__
    return _function, arguments, state, None, None, _set_attributes


def is_imported_library(module: types.ModuleType) -> bool:
    name = module.__name__
    is_own = name != "__main__" and name in library_objects.own_names
    return sys.modules.get(name) is module and not is_own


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
    name = module.__name__
    if is_imported_library(module):  # after `import xml.dom.minidom`, the variable is `xml`
        return _module, (name, [each for each in list(sys.modules) if each.startswith(f"{name}.")])
    # The user's own is not imported again, since its globals or its file may have changed.
    values = {key: held for key, held in vars(module).items() if key != "__builtins__"}
    return _own_module, (name,), (values, sys.modules.get(name) is module), None, None, _set_module


def _reduce_cached_function(cached: Any) -> Any:
    home = sys.modules.get(cached.__module__)
    with contextlib.suppress(AttributeError):
        is_named = operator.attrgetter(cached.__qualname__)(home) is cached
        if is_named and cached.__module__ not in library_objects.own_names:
            return None
    parameters, info = cached.cache_parameters(), cached.cache_info()
    # The collector lists a bounded cache as its keys and results in turn, and another as a dict.
    parts = [part for part in gc.get_referents(cached)[1:] if part is not _CACHE_LINK]
    pairs = zip(parts[: 2 * info.currsize : 2], parts[1::2], strict=False)
    results = []
    for key, result in parts[0].items() if info.maxsize is None else pairs:
        key = key if type(key) is tuple else (key,)
        if parameters["typed"]:  # the key ends with the type of each argument
            if any(each is _KEYWORDS for each in key):
                continue
            key = key[: len(key) // 2]
        results.append(([_Keywords if each is _KEYWORDS else each for each in key], result))
    state = cached.__wrapped__, vars(cached), results, min(info.hits, _MOST_HITS)
    return _cache, (parameters,), state, None, None, _fill_cache


def _cache_link() -> type:
    (cached := functools.lru_cache(1)(bool))(0)
    return next(each for each in gc.get_referents(cached)[1:] if type(each) is type)


_CACHE_LINK = _cache_link()
REDUCERS: dict[type, Callable[[Any], Any]] = {
    types.CellType: _reduce_cell,
    types.CodeType: _reduce_code,
    types.ModuleType: _reduce_module,
    type(functools.cache(len)): _reduce_cached_function,
}


# Loading


def _function(code: types.CodeType, closure: Any, values: Any = None) -> types.FunctionType:
    values = vars(sys.modules["__main__"]) if values is None else values
    return types.FunctionType(code, values, closure=closure)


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


def _own_module(name: str) -> types.ModuleType:
    library_objects.own_names.add(name)
    return types.ModuleType(name)


def _set_module(module: types.ModuleType, state: tuple[dict[str, Any], bool]) -> None:
    values, is_imported = state
    vars(module).update(values)
    if is_imported:
        sys.modules[module.__name__] = module


def _library_object(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _closed_file(name: Any, mode: str) -> Any:
    with open(name, mode, opener=lambda *_: os.open(os.devnull, os.O_RDWR)) as file:
        return file


def _cached_function(parameters: dict[str, Any], function: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


def _cache(parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(functools.partial(bool))


def _fill_cache(cached: Any, state: Any) -> None:
    """A cache is filled only by calls. So a stand-in gives the results, and then steps aside."""
    function, attributes, results, hits = state
    stand_in = cached.__wrapped__
    for key, result in results:
        stand_in.__setstate__((lambda *_, result=result: result, (), {}, None))
        arguments = [_KEYWORDS if each is _Keywords else each for each in key]
        cached(*arguments)
    for _ in range(hits if results else 0):
        cached(*arguments)
    stand_in.__setstate__((function, (), {}, None))
    vars(cached).update(attributes)


class _Keywords:
    """In a saved key, stands for the mark that a cache puts before the keyword arguments."""
