"""Loads the subclasses of dict and the exceptions in a state of the first format."""

from collections import OrderedDict
from typing import Any

from kernelgateway_ipython.state import classes

# Loading


def _fill(value: Any, state: Any) -> None:
    fields, content = state
    classes.set_fields(value, fields)
    base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
    for key, held in content:
        base.__setitem__(value, key, held)
