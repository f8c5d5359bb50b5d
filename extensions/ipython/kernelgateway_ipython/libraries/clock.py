"""Notes the times that a cell reads, so that it gets the same ones when it runs again.

Only the readings of the user's code, and of libraries that print the time in their results, are
noted. In a cell that runs again, all other Python code sees a clock that runs on from those.
"""

import ctypes
import datetime
import functools
import gc
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from kernelgateway_ipython import office

_MOST_READINGS = 100
_NOTED_PACKAGES = ("__main__", "statsmodels")
# The last is where a workbook's TODAY() is computed.
_NOTED_FOLDERS = ("/inputs/", "/outputs/", "/shared/", os.path.dirname(office.__file__))

_real_nanoseconds, _localtime = time.time_ns, time.localtime
# All in microseconds.
_recorded: deque[int] = deque()
_readings: list[int] = []
_offset = 0


def begin_cell(recorded: Sequence[int]) -> None:
    global _recorded, _readings, _offset
    _recorded, _readings = deque(recorded), []
    _offset = recorded[0] - _real_nanoseconds() // 1000 if recorded else 0


def end_cell() -> list[int]:
    readings = _readings
    begin_cell(())
    return readings


def _now() -> float:
    """Call it directly from the function that the reader called."""
    global _offset
    real = _real_nanoseconds() // 1000
    if len(_readings) < _MOST_READINGS and (reader := sys._getframe(1).f_back):
        module = reader.f_globals
        package, file = str(module.get("__name__")).partition(".")[0], str(module.get("__file__"))
        if package in _NOTED_PACKAGES or file.startswith(_NOTED_FOLDERS):
            if _recorded:
                _offset = _recorded.popleft() - real
            _readings.append(real + _offset)
    return (real + _offset) / 1e6


def note_readings_of_time(_: Any) -> None:
    _patch_function("time", 0, lambda seconds: seconds)
    for name in ("localtime", "gmtime", "ctime"):
        _patch_function(name, 0, getattr(time, name))
    strftime = time.strftime
    _patch_function("strftime", 1, lambda seconds, text: strftime(text, _localtime(seconds)))


def note_readings_of_datetime(_: Any) -> None:
    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(_now(), tz)

    def utcnow(cls: Any) -> Any:
        return cls.fromtimestamp(_now(), datetime.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(_now())

    _patch_method(datetime.datetime, now)
    _patch_method(datetime.datetime, utcnow)
    _patch_method(datetime.date, today)


def _patch_function(name: str, required: int, at_time: Callable[..., Any]) -> None:
    """It reads the clock when it is given only its `required` arguments."""
    real = getattr(time, name)

    @functools.wraps(real)
    def function(*arguments: Any) -> Any:
        if arguments and type(arguments[0]) not in (str, float, int):
            # Unlike a built-in one, this function gets `self` when it is a class's attribute.
            attributes = (
                each for kind in type(arguments[0]).__mro__ for each in vars(kind).values()
            )
            if any(each is function for each in attributes):
                arguments = arguments[1:]
        return at_time(_now(), *arguments) if len(arguments) == required else real(*arguments)

    setattr(time, name, function)


def _patch_method(kind: type, method: Callable[..., Any]) -> None:
    """A built-in type refuses `setattr`, and a subclass would not reach code that is imported."""
    [attributes] = gc.get_referents(vars(kind))
    replaced = attributes[method.__name__]  # alive until the type's caches are cleared
    method.__doc__, method.__qualname__ = replaced.__doc__, replaced.__qualname__
    attributes[method.__name__] = classmethod(method)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
