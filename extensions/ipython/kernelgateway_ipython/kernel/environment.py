"""Sets the environment variables that come with each cell."""

import os
import time

# What came with the previous cell, and what those variables held before it.
given: dict[str, str] = {}
_before: dict[str, str | None] = {}


def apply(wanted: dict[str, str]) -> None:
    """Changes only what differs from the previous cell's, so a value that code set stays."""
    if wanted == given:
        return
    for name in given.keys() - wanted.keys():
        del given[name]
        if (before := _before.pop(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
    for name, value in sorted(wanted.items() - given.items()):
        _before.setdefault(name, os.environ.get(name))
        os.environ[name] = given[name] = value
    time.tzset()
