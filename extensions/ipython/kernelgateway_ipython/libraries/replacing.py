"""How a patch puts its own function in the place of a library's."""

import functools
from collections.abc import Callable
from typing import Any


def replaces(owner: Any, name: str) -> Callable[[Callable[..., Any]], Any]:
    """The new function takes the old one's name and help, and has it as `__wrapped__`."""

    def put_in_place(function: Callable[..., Any]) -> Any:
        setattr(owner, name, functools.update_wrapper(function, getattr(owner, name)))
        return function

    return put_in_place
