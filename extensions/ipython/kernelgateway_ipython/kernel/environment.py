"""Sets the environment variables that come with each cell."""

import os
import time

# What came with the previous cell, and what those variables held before it.
_given: dict[str, str] = {}
_before: dict[str, str | None] = {}


def apply(wanted: dict[str, str]) -> None:
    """Changes only what differs from the previous cell's, so a value that code set stays."""
    if wanted == _given:
        return
    for name in _given.keys() - wanted.keys():
        del _given[name]
        if (before := _before.pop(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
    for name, value in sorted(wanted.items() - _given.items()):
        _before.setdefault(name, os.environ.get(name))
        os.environ[name] = _given[name] = value
    time.tzset()


def given() -> dict[str, str]:
    return _given
