"""Reads a saved state. What fails to load is named, and takes only what depends on it along."""

import contextlib
import gc
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, BinaryIO

_REASON_CHARACTERS = 200


def load(open_state: Callable[[], BinaryIO]) -> tuple[dict[str, Any], dict[str, str]]:
    """Puts the settings back. Gives the variables, and the names that failed with their reasons.

    After a failure it opens the state a second time.
    """
    with contextlib.suppress(Exception, SystemExit), open_state() as file:
        return _load(_QuickUnpickler(file))
    gc.collect()
    with open_state() as file:
        return _load(_CarefulUnpickler(file))


def reason_for(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "it needs more memory than the sandbox has left"
    return (str(error) or type(error).__name__)[:_REASON_CHARACTERS]


def _load(
    unpickler: "_QuickUnpickler | _CarefulUnpickler",
) -> tuple[dict[str, Any], dict[str, str]]:
    variables, failures = {}, {}
    for name, is_variable in unpickler.load():
        value, failure = unpickler.load_one()
        if failure:
            failures[name] = failure
        elif is_variable:
            variables[name] = value
        else:
            try:
                value()
            except Exception as error:
                failures[name] = reason_for(error)
    return variables, failures


class _QuickUnpickler(pickle.Unpickler):
    def load_one(self) -> tuple[Any, str | None]:
        return self.load(), None


class _Broken:
    """Takes the place of an object that could not be made."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _surviving(step: Callable[..., None], takes: int | None, gives: int) -> Callable[..., None]:
    """`step` takes that many objects off the stack, or with None all since the last mark."""

    def run(self: "_CarefulUnpickler") -> None:
        stack = self.metastack[-1] if takes is None else self.stack
        depth = len(stack) - (takes or 0)
        try:
            step(self)
        except (Exception, SystemExit) as error:
            self.failure = self.failure or reason_for(error)
            stack[depth:] = [_Broken(self.failure)] * gives

    return run


def _noticing(step: Callable[..., None]) -> Callable[..., None]:
    def run(self: "_CarefulUnpickler") -> None:
        step(self)
        if type(found := self.stack[-1]) is _Broken:
            self.failure = self.failure or found.reason

    return run


class _CarefulUnpickler(pickle._Unpickler):
    """The slow unpickler, made to go on after a failure, since later pickles need its memo."""

    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]
    failure: str | None = None
    dispatch = pickle._Unpickler.dispatch.copy()

    def load_one(self) -> tuple[Any, str | None]:
        self.failure, first = None, len(self.memo)
        value = self.load()
        if self.failure:
            # Any object of this pickle may be half built, or hold one that is.
            broken = _Broken(self.failure)
            for index in range(first, len(self.memo)):
                if not _is_whole(self.memo[index]):
                    self.memo[index] = broken
        return value, self.failure


def _is_whole(value: Any) -> bool:
    """Whether it is of a kind that cannot hold a part that failed."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_whole, value))
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__module__ != "__main__" and "<locals>" not in value.__qualname__
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.dtype | numpy.ndarray):
        return not getattr(value, "dtype", value).hasobject or isinstance(value, numpy.dtype)
    plain = str | bytes | bytearray | int | float | slice | types.ModuleType | types.CodeType
    return value is None or isinstance(value, plain)


_STEPS = _CarefulUnpickler.dispatch
for _code, _takes, _gives in (
    (pickle.STACK_GLOBAL, 2, 1),
    (pickle.REDUCE, 2, 1),
    (pickle.NEWOBJ, 2, 1),
    (pickle.NEWOBJ_EX, 3, 1),
    (pickle.BUILD, 1, 0),
    (pickle.APPEND, 1, 0),
    (pickle.SETITEM, 2, 0),
    (pickle.APPENDS, None, 0),
    (pickle.SETITEMS, None, 0),
    (pickle.ADDITEMS, None, 0),
    (pickle.FROZENSET, None, 1),
):
    _STEPS[_code[0]] = _surviving(_STEPS[_code[0]], _takes, _gives)
for _code in (pickle.BINGET, pickle.LONG_BINGET):
    _STEPS[_code[0]] = _noticing(_STEPS[_code[0]])
