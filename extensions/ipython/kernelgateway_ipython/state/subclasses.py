"""Pickles subclasses of dict and of exceptions as they are, without calling their methods.

Plain pickle goes through their constructors, `items` and `__setitem__`. Where a subclass gives
those another meaning, as openpyxl does for a sheet's columns and tables, it loads and is broken.

Saved states refer to the functions under "Loading" by name: keep their names and arguments.
"""

import copyreg
from collections import OrderedDict, defaultdict
from typing import Any

_STANDARD = ("builtins", "collections")
_PICKLING = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__"})


def reduce(value: dict[Any, Any] | BaseException) -> Any:
    """None for a standard class, and for one that has its own way to be pickled."""
    kind = type(value)
    own = [each for each in kind.__mro__ if each.__module__ not in _STANDARD]
    if not own or kind in copyreg.dispatch_table or any(_PICKLING & vars(c).keys() for c in own):
        return None
    if isinstance(value, dict):
        content = list(_base(value).items(value))
        fields = ["default_factory"] if isinstance(value, defaultdict) else []
    elif max(c.__basicsize__ for c in kind.__mro__ if c not in own) == Exception.__basicsize__:
        content, fields = [], ["args"]
    else:
        return None  # such as an OSError, whose fields only its constructor sets
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    slots |= {name: getattr(value, name) for name in fields}
    return _empty, (kind,), (attributes, slots, content), None, None, _fill


def _base(value: object) -> Any:
    return OrderedDict if isinstance(value, OrderedDict) else dict


# Loading


def _empty(kind: Any) -> Any:
    return kind.__new__(kind)


def _fill(value: Any, state: Any) -> None:
    attributes, slots, content = state
    if attributes:
        vars(value).update(attributes)
    for name, held in slots.items():
        object.__setattr__(value, name, held)
    for key, held in content:
        _base(value).__setitem__(value, key, held)
