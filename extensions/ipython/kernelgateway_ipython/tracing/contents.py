"""A short look inside values: which mutable objects they hold, and a checksum of each.

Every look is bounded, so of a large value only a sample is seen.
"""

import collections
import functools
import itertools
import sys
import types
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

_OBJECTS = 200
_ITEMS = 2000
_FOLLOWED_ITEMS = 50
_ARRAY_ITEMS = 2048
_BLOCKS = 50
_PLAIN = frozenset({int, float, str, bytes, bool, complex, range, type(None), types.ModuleType})
# Using what these packages make does not change it. Arrays and frames are checksummed instead.
_STEADY_PACKAGES = frozenset(
    {"datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo", "enum", "typing"}
    | {"numpy", "pandas", "pyarrow", "dateutil", "pytz", "sympy"}
)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)

# A library's object that cannot be looked into, such as a figure: its package and its identity.
Opaque = tuple[str, int]


@dataclass
class Contents:
    checksums: dict[int, int] = field(default_factory=dict)  # by identity
    opaque: set[Opaque] = field(default_factory=set)
    # Of the functions and methods that cells defined.
    code: list[types.CodeType] = field(default_factory=list)
    # It holds more objects than were looked into.
    is_partial: bool = False


def look_into(value: object, namespace: dict[str, Any]) -> Contents:
    found, seen = Contents(), set[int]()
    waiting = collections.deque([value])
    while waiting and len(seen) < _OBJECTS:
        value = waiting.popleft()
        if type(value) not in _PLAIN and id(value) not in seen:
            seen.add(id(value))
            waiting += _inside(value, found, namespace)
    found.is_partial |= not _PLAIN.issuperset(map(type, waiting))
    return found


def is_only_code(value: Any) -> bool:
    """Whether it is a module, a library's class, or a function with no values attached."""
    kind = type(value)
    if kind is types.FunctionType:
        defaults = value.__defaults__ or value.__kwdefaults__
        is_imported = value.__globals__.get("__name__") != "__main__"
        return not value.__closure__ and (is_imported or not (defaults or value.__dict__))
    if kind is types.BuiltinFunctionType:
        return type(value.__self__) is types.ModuleType
    if issubclass(kind, type):
        return bool(type.__getattribute__(value, "__dict__").get("__module__") != "__main__")
    return issubclass(kind, types.ModuleType)


def _inside(value: Any, found: Contents, namespace: dict[str, Any]) -> Iterable[object]:
    """Notes one object, and gives those that it holds."""
    kind = type(value)
    module = str(type.__getattribute__(kind, "__module__"))
    package = module.partition(".")[0]
    if kind is types.FunctionType:
        is_ours = value.__globals__ is namespace
        if is_ours:
            found.code.append(value.__code__)
            return [*(value.__closure__ or ()), *(value.__defaults__ or ())]
        return [value.__dict__.get("__wrapped__")]
    if kind is types.CellType:
        return _items(value, [value.cell_contents] if value != types.CellType() else [], 1, found)
    if kind is types.MethodType:
        return [value.__self__, value.__func__]
    if kind is types.BuiltinMethodType:
        return [value.__self__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is property:
        return [value.fget, value.fset]
    if kind in (staticmethod, classmethod, functools._lru_cache_wrapper):
        return [value.__wrapped__]
    if issubclass(kind, type):
        members = type.__getattribute__(value, "__dict__")
        if members.get("__module__") != "__main__":
            return []
        own = [each for name, each in members.items() if name[:1] != "_" or callable(each)]
        return [*_items(value, own, len(own), found), *value.__bases__]

    ours = [kind] if package == "__main__" else []
    if issubclass(kind, dict):
        if value is namespace:
            return []
        pairs = itertools.chain.from_iterable(dict.items(value))
        return [*ours, *_items(value, pairs, dict.__len__(value), found)]
    for container in _CONTAINERS:
        if issubclass(kind, container):
            base: Any = container
            return [*ours, *_items(value, base.__iter__(value), base.__len__(value), found)]
    if (ours and kind.__dictoffset__) or kind is types.SimpleNamespace:
        attributes = object.__getattribute__(value, "__dict__")
        return [*ours, *_items(value, attributes.values(), len(attributes), found)]
    if package == "numpy" and issubclass(kind, sys.modules["numpy"].ndarray):
        while issubclass(type(value.base), sys.modules["numpy"].ndarray):
            value = value.base  # a view changes with the array that it shows
        found.checksums[id(value)] = _of_array(value)
    elif package == "pandas" and kind.__name__ in ("DataFrame", "Series"):
        found.checksums[id(value)] = _of_frame(value)
    elif package not in _STEADY_PACKAGES or ".random" in module or "Writer" in kind.__name__:
        # pandas' ExcelWriter and the sheets that it hands out change together.
        is_workbook = package in ("pandas", "xlsxwriter")
        found.opaque.add(("openpyxl" if is_workbook else package, id(value)))
    return ours


def _items(holder: object, items: Iterable[object], length: int, found: Contents) -> list[object]:
    sample = list(itertools.islice(items, _ITEMS))
    if type(holder) not in (tuple, frozenset):
        found.checksums[id(holder)] = hash((length, *map(id, sample)))
    found.is_partial |= not _PLAIN.issuperset(map(type, sample[_FOLLOWED_ITEMS:]))
    return sample[:_FOLLOWED_ITEMS]


def _of_array(array: Any) -> int:
    """Of an array of objects, the bytes are their addresses."""
    sample = array.view(sys.modules["numpy"].ndarray).flat[:: array.size // _ARRAY_ITEMS + 1]
    return hash((array.shape, zlib.crc32(sample.tobytes())))


def _of_frame(frame: Any) -> int:
    manager = frame._mgr
    parts = [*map(id, manager.axes), len(manager.blocks)]
    for block in manager.blocks[:_BLOCKS]:
        values = getattr(block.values, "_ndarray", block.values)
        if type(values) is sys.modules["numpy"].ndarray:
            parts.append(_of_array(values))
        else:
            parts.append(id(getattr(values, "_pa_array", values)))
    return hash(tuple(parts))
