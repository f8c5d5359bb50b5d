"""Copies an object's fields, and calls none of its methods.

`__new__`, `__getstate__`, `__setstate__` and `__reduce__` are a class's own account of itself, and
many get it wrong. The layout of its objects cannot be wrong: it shows whether they hold anything
but a `__dict__`, slots, and the content of a built-in base such as `list`.
"""

import array
import collections
import datetime
import decimal
import types
import weakref
from collections.abc import Callable
from typing import Any

_WORD_BYTES = 8
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_ATOMS = (str, bytes, int, float, bool, types.NoneType)
_CAUSES = tuple(vars(BaseException)[name] for name in ("args", "__cause__", "__context__"))

Arguments = Callable[[Any], tuple[Any, ...]]


def _referent(reference: Any) -> tuple[Any, ...]:
    referent = weakref.ref.__call__(reference)
    # Nothing else holds the new set, so a dead reference is dead again after the load.
    return (set(),) if referent is None else (referent, reference.__callback__)


def _pairs(mapping: Any) -> tuple[Any, ...]:
    is_ordered = issubclass(type(mapping), collections.OrderedDict)
    return (list((collections.OrderedDict if is_ordered else dict).items(mapping)),)


# For each built-in base, what its `__new__` needs to make the same content again.
_NEW: dict[type, Arguments] = {
    **{kind: vars(kind)["__getnewargs__"] for kind in (int, float, complex, str, bytes, tuple)},
    frozenset: lambda value: (list(frozenset.__iter__(value)),),
    array.array: lambda value: (value.typecode, array.array.tobytes(value)),
    decimal.Decimal: lambda value: decimal.Decimal.__reduce__(value)[1],
    datetime.date: lambda value: tuple(datetime.date.__reduce__(value)[1]),
    datetime.time: lambda value: tuple(datetime.time.__reduce_ex__(value, 5)[1]),
    datetime.datetime: lambda value: tuple(datetime.datetime.__reduce_ex__(value, 5)[1]),
    datetime.timedelta: lambda value: tuple(datetime.timedelta.__reduce__(value)[1]),
    weakref.ref: _referent,
    BaseExceptionGroup: lambda value: (value.message, value.exceptions),
}
# The same for those that are filled afterwards, by `__init__`.
_INIT: dict[type, Arguments] = {
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), _pairs),
    list: lambda value: (list.copy(value),),
    set: lambda value: (list(set.__iter__(value)),),
    bytearray: lambda value: (bytearray.copy(value),),
    collections.deque: lambda value: (list(collections.deque.__iter__(value)), value.maxlen),
}


class Layout:
    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._maker = self.base = kind
        while not _is_native(self._maker):
            self._maker = _parent(self._maker)
        while self.base is not object and not _adds_native_state(self.base):
            self.base = _parent(self.base)
        self._is_error = issubclass(kind, BaseException)
        with_slots = [each for each in kind.__mro__ if self._is_error or not _is_native(each)]
        self._slots = tuple(
            slot for each in with_slots if each is not BaseExceptionGroup for slot in _slots(each)
        )
        if self._is_error:
            self._slots = _CAUSES + self._slots
        elif self.base is collections.defaultdict:
            self._slots += tuple(_slots(self.base))
        self._readers = [(1 << n, _reader(slot)) for n, slot in enumerate(self._slots)]
        self._set_slots: dict[int, tuple[Any, ...]] = {}
        self._new = self._maker.__new__
        self._alone: tuple[Any, ...] = (kind,)
        self._dict = _dict_descriptor(kind)
        self._is_hashed_by_fields = type(kind.__hash__) is types.FunctionType

    @property
    def can_be_copied(self) -> bool:
        if self._is_error:
            return self.base.__module__ == "builtins"
        is_known = self.base is object or self.base in _NEW or self.base in _INIT
        return is_known and (self._kind is self.base or not _is_native(self._kind))

    def making(self, value: Any, state: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """The call that makes the empty object."""
        arguments = self._alone
        if self.base in _NEW:
            arguments += _NEW[self.base](value)
        if not self._is_hashed_by_fields:
            return self._new, arguments
        # In a cycle it can become a key before it is filled.
        attributes = {k: v for k, v in (state[0] or {}).items() if type(v) in _ATOMS}
        slots = {k: v for k, v in zip(*state[1:3], strict=True) if type(v) in _ATOMS}
        return _hashable, (self._maker, arguments, attributes, slots)

    def state(self, value: Any, replaced: dict[str, Any]) -> tuple[Any, ...]:
        """Holds the `__dict__` itself, which may be shared, unless fields are to be `replaced`."""
        attributes = self._dict.__get__(value) if self._dict else None
        if replaced and attributes:
            attributes = {name: replaced.get(name, held) for name, held in attributes.items()}
        held, unset = [], 0
        for bit, read in self._readers:
            try:
                held.append(read(value))
            except AttributeError:
                unset |= bit
        if unset not in self._set_slots:  # one tuple for all, which the stream then has once
            self._set_slots[unset] = tuple(s for n, s in enumerate(self._slots) if ~unset >> n & 1)
        slots = self._set_slots[unset]
        if replaced:
            held = [replaced.get(s.__name__, field) for s, field in zip(slots, held, strict=True)]
        content = (self.base, *_INIT[self.base](value)) if self.base in _INIT else None
        return attributes, slots, tuple(held), content


def _reader(slot: Any) -> Any:
    def read_if_set(error: BaseException) -> Any:
        """A built-in error's field that was never set reads as None."""
        if (field := slot.__get__(error)) is None:
            raise AttributeError
        return field

    is_of_an_error = issubclass(slot.__objclass__, BaseException) and _is_native(slot.__objclass__)
    return read_if_set if is_of_an_error else slot.__get__


def _parent(kind: type) -> type:
    return kind.__base__ or object


def _is_native(kind: type) -> bool:
    has_own_new = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    is_from_python = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return has_own_new or not is_from_python or _adds_native_state(kind)


def _adds_native_state(kind: type) -> bool:
    """Whether its objects are larger than its parent's, by more than Python's own fields."""
    parent = _parent(kind)
    words = len(_slots(kind)) if "__slots__" in vars(kind) else 0
    dict_is_inside = kind.__dictoffset__ > 0 or kind.__dictoffset__ == -_WORD_BYTES
    words += dict_is_inside and not parent.__dictoffset__
    words += kind.__weakrefoffset__ > 0 and not parent.__weakrefoffset__
    is_larger = kind.__basicsize__ > parent.__basicsize__ + words * _WORD_BYTES
    return is_larger or kind.__itemsize__ != parent.__itemsize__


def _slots(kind: type) -> list[Any]:
    return [
        each
        for each in vars(kind).values()
        if type(each) is types.MemberDescriptorType and each.__objclass__ is kind
    ]


def _dict_descriptor(kind: type) -> Any:
    """Passes over a class's own `__dict__` property."""
    found = (vars(each).get("__dict__") for each in kind.__mro__)
    natives = (types.GetSetDescriptorType, types.MemberDescriptorType)
    descriptor = next((each for each in found if type(each) in natives), None)
    if descriptor is None and kind.__dictoffset__:
        return vars(BaseException)["__dict__"] if issubclass(kind, BaseException) else _HIDDEN
    return descriptor


class _HiddenDict:
    def __get__(self, value: object) -> Any:
        state: Any = object.__getstate__(value)
        return state[0] if type(state) is tuple else state


_HIDDEN = _HiddenDict()


# Loading


def _hashable(maker: Any, arguments: Any, attributes: dict[str, Any], slots: Any) -> Any:
    value = maker.__new__(*arguments)
    fill(value, (attributes or None, slots.keys(), slots.values(), None))
    return value


def fill(value: Any, state: tuple[Any, ...]) -> None:
    attributes, slots, held, content, *_ = state
    if attributes is not None:
        _set_dict(value, attributes)
    for slot, field in zip(slots, held, strict=True):
        slot.__set__(value, field)
    match content:
        case (collections.OrderedDict, pairs):  # its `__init__` calls a subclass's `__setitem__`
            for key, item in pairs:
                collections.OrderedDict.__setitem__(value, key, item)
        case (base, *arguments):
            (dict if base is collections.defaultdict else base).__init__(value, *arguments)


def _set_dict(value: Any, attributes: dict[str, Any]) -> None:
    descriptor = _dict_descriptors.get(kind := type(value))
    if descriptor is None:
        descriptor = _dict_descriptors[kind] = _dict_descriptor(kind)
    if descriptor is _HIDDEN:
        for name, field in attributes.items():
            object.__setattr__(value, name, field)
        return
    try:
        descriptor.__set__(value, attributes)
    except AttributeError:  # some built-in bases do not let it be replaced
        descriptor.__get__(value).update(attributes)


_dict_descriptors: weakref.WeakKeyDictionary[type, Any] = weakref.WeakKeyDictionary()
