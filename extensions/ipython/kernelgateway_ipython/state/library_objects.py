"""The objects that libraries make when they are imported, such as sentinels and registries.

A copy of one would be cut off from its library, so a saved state holds only its address. They are
noted before a cell's next statement can put objects of its own into the library.
"""

import importlib
import itertools
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from typing import Any

# A module's name, and the attributes that lead from there to the object.
Address = tuple[str, ...]
# One of a library's objects, and the keys or fields that lead on from there.
Place = tuple[Any, ...]

_OWN_FOLDERS = ("/inputs/", "/outputs/", "/shared/", "/tmp/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
NEVER_NOTED = (
    *(str, bytes, int, bool, tuple, types.NoneType),
    *(types.FunctionType, types.BuiltinFunctionType, types.MemberDescriptorType),
)
_REGISTRIES = (dict, weakref.WeakValueDictionary, weakref.WeakKeyDictionary)
_DEEPEST_TABLE = 2

# As unique as `id`, and several times faster, since `id` calls the kernel's audit hook.
key_of = object.__hash__
# By key. Holding the object keeps the key its own.
found: dict[int, tuple[object, Address]] = {}
# The modules whose classes are saved whole: that of the cells, and the user's own.
own_names = {"__main__"}
# By package, its objects that are a registry or may hold one.
_holders: dict[str, list[Any]] = {}
_noted = {"__main__"}
_is_skipped = dict.fromkeys((*NEVER_NOTED, types.ModuleType), True)
_last_look = 0, ""


def note_new_modules() -> None:
    global _last_look
    if _last_look == (look := (len(sys.modules), next(reversed(sys.modules)))):
        return
    (count, last), _last_look = _last_look, look
    # Reading a module's entry makes a fork copy its pages, so only the new ones are read.
    newest = list(itertools.islice(reversed(sys.modules), max(0, look[0] - count) + 1))
    names = newest[::-1] if newest[-1] == last else list(sys.modules)
    for name, module in [(name, sys.modules.get(name)) for name in names if name not in _noted]:
        if _is_own(name, module):
            own_names.add(name)
        elif issubclass(type(module), types.ModuleType):
            _noted.add(name)
            if vars(module).get("__name__") == name:
                found[key_of(vars(module))] = vars(module), (name, "__dict__")
                _note_attributes(module, (name,))


def own_modules() -> dict[str, types.ModuleType]:
    """Those that were imported from a file that the user or a cell wrote."""
    modules = sys.modules.copy()
    return {name: modules[name] for name in modules if _is_own(name, modules[name])}


def registered(package: str) -> dict[int, tuple[Any, str | bytes]]:
    """By key, the objects that a library keeps under a name, such as a parser's symbols."""
    places: dict[int, tuple[Any, str | bytes]] = {}
    for holder in _holders.get(package, ()):
        for field, registry in _parts(holder).items():
            if type(registry) in _REGISTRIES:
                named = (each for each in list(registry.items()) if type(each[0]) in (str, bytes))
                places |= {key_of(value): ((holder, field), name) for name, value in named}
    return places


def weak_tables(package: str) -> list[tuple[Place, Any]]:
    """Where a library keeps facts beside its objects, such as which axes share a scale."""

    def within(holder: Any, place: Place) -> Iterator[tuple[Place, Any]]:
        if type(holder) is weakref.WeakKeyDictionary:
            yield place, holder
        elif len(place) <= _DEEPEST_TABLE and type(holder) not in NEVER_NOTED:
            for name, part in list(_members(holder).items()):
                yield from within(part, (*place, name))

    return [each for holder in _holders.get(package, ()) for each in within(holder, (holder,))]


def _members(holder: Any) -> dict[Any, Any]:
    return holder if type(holder) is dict else _parts(holder)


def _parts(holder: Any) -> dict[str, Any]:
    if type(holder) in _REGISTRIES:
        return {"": holder}
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except Exception:  # it has none, or a property of that name
        return {}


def _is_own(name: str, module: object) -> bool:
    if name in _noted or type(module) is not types.ModuleType or name.startswith("kernelgateway"):
        return False
    file = str(vars(module).get("__file__"))
    is_users = file.startswith(_OWN_FOLDERS) or not file.startswith("/")
    is_installed = "-packages/" in file or file.startswith(_STANDARD_LIBRARY)
    return is_users and file.endswith(".py") and not is_installed


def _note_attributes(owner: object, address: Address) -> None:
    for name, value in list(vars(owner).items()):
        kind = type(value)
        if kind not in _is_skipped:  # a descriptor, as a function is, is pickled by its name
            _is_skipped[kind] = any("__get__" in vars(each) for each in kind.__mro__)
        if _is_skipped[kind] or type(name) is not str or name.startswith("__") or name == "_":
            continue
        if issubclass(kind, type):
            if len(address) == 1 and vars(value).get("__module__") == address[0]:
                _note_attributes(value, (*address, name))
        elif key_of(value) not in found and (kind is not float or value != value):
            found[key_of(value)] = value, (*address, name)
            package = address[0].partition(".")[0]
            if kind in _REGISTRIES or str(kind.__module__).startswith(package):
                _holders.setdefault(package, []).append(value)


# Loading


def at(address: Address, kind_name: str) -> Any:
    value: Any = importlib.import_module(address[0])
    for name in address[1:]:
        value = getattr(value, name)
    if type(value).__name__ != kind_name:
        raise TypeError(f"{'.'.join(address)} is no longer a {kind_name}")
    return value


def from_registry(place: tuple[Any, str], name: Any, make: Any, arguments: Any) -> Any:
    """The object of that name if this kernel has one too, and else a new one, registered."""
    holder, field = place
    new = make(*arguments)
    known = _parts(holder)[field].setdefault(name, new)
    return known if type(known) is type(new) else new


def put_in_table(place: Place, key: Any, value: Any) -> None:
    table = place[0]
    for name in place[1:]:
        table = _members(table)[name]
    table[key] = value
