"""Pickles subclasses of dict and of exceptions as they are, without calling their methods.

Plain pickle goes through their constructors, `items` and `__setitem__`. Where a subclass gives
those another meaning, as openpyxl does for a sheet's columns and tables, it loads and is broken.

Saved states refer to the functions under "Loading" by name: keep their names and arguments.
"""

import copyreg
from collections import OrderedDict, defaultdict
from typing import Any

from kernelgateway_ipython.state import classes

_STANDARD = ("builtins", "collections")


def can_reduce(kind: type) -> bool:
    """False for a standard class, and for one that has its own way to be pickled."""
    if not issubclass(kind, (dict, BaseException)):
        return False
    own = [each for each in kind.__mro__ if each.__module__ not in _STANDARD]
    if not own or kind in copyreg.dispatch_table or any(map(classes.pickles_itself, own)):
        return False
    if issubclass(kind, dict):
        return True
    # A larger exception, such as an OSError, has fields that only its constructor sets.
    return max(c.__basicsize__ for c in kind.__mro__ if c not in own) == Exception.__basicsize__


def reduce(value: dict[Any, Any] | BaseException) -> Any:
    fields = classes.fields_of(value)
    if isinstance(value, dict):
        content = list(_base(value).items(value))
    else:
        content, fields["args"] = [], value.args
    if isinstance(value, defaultdict):
        fields["default_factory"] = value.default_factory
    return classes.new, (type(value),), (fields, content), None, None, _fill


def _base(value: object) -> Any:
    return OrderedDict if isinstance(value, OrderedDict) else dict


# Loading


def _fill(value: Any, state: Any) -> None:
    fields, content = state
    classes.set_fields(value, fields)
    for key, held in content:
        _base(value).__setitem__(value, key, held)
