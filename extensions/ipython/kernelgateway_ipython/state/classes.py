"""Saves the classes and enums that cells define, without making them anew.

What a cell's `__init_subclass__` or metaclass did is already in the saved state. Run a second time,
it would add to a registry again, or change a value that it had changed before.
"""

import enum
import sys
import types
import typing
from typing import Any

from kernelgateway_ipython.state import fields, library_objects

_MADE_WITH_THE_CLASS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_FILLED_BY_INIT = (list, dict, set)


class Call:
    """Is saved as a call, and so loads as its result. It takes what `__reduce__` would give."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> Any:
        return self._reduced


def is_from_a_cell(kind: type) -> bool:
    """Or from one of the user's own modules."""
    return kind.__module__ in library_objects.own_names


def reduce_class(kind: Any, reduced: Any) -> Any:
    """`reduced` is what cloudpickle makes of it."""
    functions = sys.modules.get("sympy.core.function")
    if functions and type(kind) is functions.UndefinedFunction:
        return functions._reduce_undef(kind)
    if len(reduced) == 2:  # a built-in type that has no name to import
        return reduced
    if not issubclass(kind, enum.Enum):
        make, arguments, *rest = reduced
        # It would give the objects a `__dict__` instead. `typing.NamedTuple` sets its own slots.
        if "__slots__" in vars(kind) and typing.NamedTuple not in arguments[2]:
            arguments[3]["__slots__"] = vars(kind)["__slots__"]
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
    kind = type(member)
    if not is_from_a_cell(kind) and "<locals>" not in kind.__qualname__:
        is_named = member._name_ in kind._member_map_
        return (getattr, (kind, member._name_)) if is_named else (kind, (member._value_,))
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
    return _member, making, (vars(member), (), (), None), None, None, fields.fill


# Loading


def new(kind: Any, *arguments: Any) -> Any:
    if type(kind.__new__) is types.BuiltinFunctionType:
        return kind.__new__(kind, *arguments)
    base = next(c for c in kind.__mro__ if "__new__" in vars(c) and not is_from_a_cell(c))
    return base.__new__(kind, *arguments)


def set_fields(value: object, attributes: dict[str, Any]) -> None:
    for name, held in attributes.items():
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
