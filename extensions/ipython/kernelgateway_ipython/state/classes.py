"""Pickles the classes and enums that cells define, and their objects, without making them anew.

What a cell's `__new__`, `__init_subclass__` or metaclass did is already in the saved state. Run a
second time, it would add to a registry again, or change a value that it had changed before.

Saved states refer to the functions under "Loading" by name: keep their names and arguments.
"""

import copyreg
import enum
import types
from typing import Any

_PICKLING = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_NEW_ARGUMENTS = frozenset({"__getnewargs__", "__getnewargs_ex__"})
_MADE_WITH_THE_CLASS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_FILLED_BY_INIT = (list, dict, set)


def is_from_a_cell(kind: type) -> bool:
    return kind.__module__ == "__main__"


def has_new_from_a_cell(kind: type) -> bool:
    """False if a cell also says how to pickle it, since that may rely on `__new__`."""
    names = {name for each in kind.__mro__ if is_from_a_cell(each) for name in vars(each)}
    has_own_way = kind in copyreg.dispatch_table or names & (_PICKLING | _NEW_ARGUMENTS)
    return "__new__" in names and not has_own_way


def pickles_itself(kind: type) -> bool:
    """Looks at this class only, and not at its bases."""
    names = vars(kind).keys()
    return bool(_PICKLING & names) or ("__new__" in names and not is_from_a_cell(kind))


def fields_of(value: object) -> dict[str, Any]:
    """Its slots, and its `__dict__` itself: that may be shared, or be the object."""
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    for kind in type(value).__mro__:
        if "__dict__" in vars(kind):
            if type(vars(kind)["__dict__"]) is types.GetSetDescriptorType:
                return {"__dict__": vars(value), **slots}
            break
    return {**(attributes or {}), **slots}


def reduce_object(value: Any) -> Any:
    reduced = value.__reduce_ex__(5)
    if reduced[0] is not copyreg.__newobj__:  # type: ignore[attr-defined]
        return reduced
    if any(_PICKLING & vars(kind).keys() for kind in type(value).__mro__[:-1]):
        return new, *reduced[1:]
    return new, reduced[1], fields_of(value), *reduced[3:], set_fields


def reduce_class(kind: Any, reduced: Any) -> Any:
    """`reduced` is what cloudpickle makes of it."""
    if not is_from_a_cell(kind):
        return reduced
    if not issubclass(kind, enum.Enum):
        make, arguments, *rest = reduced
        return _class, (type(kind), kind.__bases__, make, arguments), *rest
    # cloudpickle would make new members from the names and values alone.
    attributes = {
        name: held
        for name, held in vars(kind).items()
        if name != "_abc_impl" and not isinstance(held, _MADE_WITH_THE_CLASS)
    }
    arguments = kind.__name__, kind.__qualname__, type(kind), kind.__bases__
    making = type(kind), kind.__bases__, _empty_enum, arguments
    return _class, making, attributes, None, None, _set_class_attributes


def reduce_member(member: Any) -> Any:
    native: Any = next(
        kind
        for kind in type(member).__mro__
        if isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    )
    arguments: Any
    if native is object:
        arguments = ()
    elif native in _FILLED_BY_INIT:
        arguments = (native.copy(member),)
    elif hasattr(native, "__getnewargs__"):
        arguments = native.__getnewargs__(member)
    else:
        arguments = native.__reduce__(member)[1]
    making = type(member), native, arguments, member._name_, member._value_
    return _member, making, fields_of(member), None, None, set_fields


# Loading


def new(kind: Any, *arguments: Any) -> Any:
    if type(kind.__new__) is types.BuiltinFunctionType:
        return kind.__new__(kind, *arguments)
    base = next(c for c in kind.__mro__ if "__new__" in vars(c) and not is_from_a_cell(c))
    return base.__new__(kind, *arguments)


def set_fields(value: object, fields: dict[str, Any]) -> None:
    for name, held in fields.items():
        object.__setattr__(value, name, held)


def _class(metaclass: Any, bases: Any, make: Any, arguments: Any) -> Any:
    """Makes an empty class, while the hooks that cells defined are taken away."""
    places = [(kind, name) for kind in metaclass.__mro__ for name in ("__new__", "__init__")]
    places += [(kind, "__init_subclass__") for base in bases for kind in base.__mro__]
    hooks = [
        (kind, name, vars(kind)[name])
        for kind, name in dict.fromkeys(places)
        if is_from_a_cell(kind) and name in vars(kind)
    ]
    for kind, name, _ in hooks:
        type.__delattr__(kind, name)
    try:
        return make(*arguments)
    finally:
        for kind, name, hook in hooks:
            type.__setattr__(kind, name, hook)


def _empty_enum(name: str, qualified_name: str, metaclass: Any, bases: Any) -> Any:
    body = metaclass.__prepare__(name, bases)
    body["__module__"], body["__qualname__"] = "__main__", qualified_name
    return metaclass(name, bases, body)


def _set_class_attributes(kind: type, attributes: dict[str, Any]) -> None:
    for name, held in attributes.items():
        type.__setattr__(kind, name, held)


def _member(kind: Any, native: Any, arguments: Any, name: str, value: Any) -> Any:
    member = native.__new__(kind, *arguments)
    if native in _FILLED_BY_INIT:
        native.__init__(member, *arguments)
    # Its hash needs these, and its other fields may hold it in a set.
    set_fields(member, {"_name_": name, "_value_": value})
    return member
