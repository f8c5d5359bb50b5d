"""What an import changes outside its own module, noted so that it can be undone and done again."""

import os
import sys
import warnings
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

_ABSENT: Any = object()


class Change(NamedTuple):
    setting: "_Setting"
    key: Any
    value: Any

    def apply(self) -> None:
        self.setting.put(self.key, self.value)

    def stands(self) -> bool:
        """Whether it is still in force. One made inside `catch_warnings`, say, is not."""
        return self.key in (self.setting.read() or ())


class _Mapping:
    """A dictionary that a module owns, once that module is loaded."""

    def __init__(self, module: str, find: Callable[[Any], dict[Any, Any]]) -> None:
        self._module, self._find = module, find

    def read(self) -> dict[Any, Any] | None:
        try:
            return dict(dict.items(self._find(sys.modules[self._module])))
        except (KeyError, AttributeError):
            return None

    def put(self, key: Any, value: Any) -> None:
        # This skips a subclass's checks, because the value has already passed them.
        mapping = self._find(sys.modules[self._module])
        if value is _ABSENT:
            dict.pop(mapping, key, None)
        else:
            dict.__setitem__(mapping, key, value)


class _Environment:
    def read(self) -> dict[Any, Any]:
        return dict(os.environ)

    def put(self, key: str, value: Any) -> None:
        environment: MutableMapping[str, str] = os.environ
        if value is _ABSENT:
            environment.pop(key, None)
        else:
            environment.setdefault(key, value)  # libraries set defaults, so a cell's value stays


class _WarningFilters:
    """Each filter is a key. Its value says whether it was added in front, or at the end."""

    def __init__(self) -> None:
        self._in_front: dict[Any, bool] = {}
        self._last: list[Any] = []

    def read(self) -> dict[Any, Any]:
        filters = list(warnings.filters)
        if filters != self._last:
            last_known = max((i for i, one in enumerate(filters) if one in self._last), default=0)
            for place, one in enumerate(filters):
                self._in_front.setdefault(one, place <= last_known)
            self._last = filters
        return {one: self._in_front[one] for one in reversed(filters)}

    def put(self, key: Any, value: Any) -> None:
        filters: list[Any] = warnings.filters  # type: ignore[assignment]
        if key in filters:
            filters.remove(key)
        if value is not _ABSENT:
            filters.insert(0 if value else len(filters), key)
        warnings._filters_mutated()  # type: ignore[attr-defined]


_Setting = _Mapping | _Environment | _WarningFilters
_SETTINGS: tuple[_Setting, ...] = (
    _WarningFilters(),
    _Environment(),
    _Mapping("matplotlib", lambda module: vars(module)["rcParams"]),
    _Mapping("matplotlib.cm", lambda module: module._colormaps._cmaps),
    _Mapping("matplotlib.units", lambda module: module.registry),
)


class Watch:
    """Compares the settings with how they were at the last look."""

    def __init__(self) -> None:
        self._seen: dict[_Setting, dict[Any, Any] | None] = dict.fromkeys(_SETTINGS)
        self._first: dict[tuple[_Setting, Any], Any] = {}

    def changes(self) -> list[Change]:
        found = []
        for setting, before in self._seen.items():
            now = self._seen[setting] = setting.read()
            if before is None or now is None or _same(before, now):
                continue
            for key in before | now:
                old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new and not (isinstance(old, str) and old == new):
                    self._first.setdefault((setting, key), old)
                    found.append(Change(setting, key, new))
        return found

    def undo(self) -> None:
        """Undoes every change since the first look."""
        self.changes()
        for (setting, key), value in self._first.items():
            setting.put(key, value)


def _same(before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    try:
        return before == now
    except ValueError:  # a value is an array
        return False
