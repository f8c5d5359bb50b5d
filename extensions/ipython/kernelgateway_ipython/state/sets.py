"""Keeps the order in which a set lists its items, which depends on how it was filled."""

import random
from typing import Any

# The order of a larger set is out of a search's reach.
_MOST_ITEMS, _TRIES = 64, 300
# Their hashes are the same in every kernel.
_STABLE = frozenset({str, bytes, int, float, bool})


class Orders:
    def __init__(self) -> None:
        self._tries_left = 100 * _TRIES

    def filling(self, value: Any) -> list[Any] | dict[Any, None] | None:
        """What `set` or `frozenset` makes the same order of, if that can be found."""
        parts = (part for item in value for part in (item if type(item) is tuple else (item,)))
        if len(value) > _MOST_ITEMS or not _STABLE.issuperset(map(type, parts)):
            return None
        wanted, items, shuffler = list(value), list(value), None
        for _ in range(_TRIES):
            for filling in (items, dict.fromkeys(items)):  # they lead to tables of other sizes
                if list(set(filling)) == wanted:
                    return filling
            if (tries_left := self._tries_left - 1) < 0:
                break
            self._tries_left, shuffler = tries_left, shuffler or random.Random(0)
            shuffler.shuffle(items)
        return None
