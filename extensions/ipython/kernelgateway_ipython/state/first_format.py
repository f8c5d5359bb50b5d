"""Finds what cannot be trusted in a state of the first format, where classes pickled themselves."""

import gc
import sys
import types
from collections.abc import Mapping
from typing import Any

from kernelgateway_ipython.state import library_objects
from kernelgateway_ipython.state.library_objects import key_of

NOT_SAVED = (
    "An earlier version saved this state, without /tmp, empty folders, file times, or what cells"
    " had set inside libraries"
)
_DOUBT = "it is defined, but an earlier version saved it and may have changed it. Make it again"
_HOOKS = frozenset({"__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
# That version was tested with the pickling of these.
_TRUSTED = {*sys.stdlib_module_names, "numpy", "pandas", "pyarrow", "scipy", "sklearn"}
_TRUSTED |= {"matplotlib", "openpyxl", "pytz", "dateutil"}
_LEAVES = (type, types.ModuleType, types.FunctionType)


def doubts(variables: Mapping[str, Any]) -> dict[str, str]:
    """The variables that may differ from what was saved, each with the reason."""
    own = library_objects.own_modules()
    sound: set[int] = set()
    verdicts: dict[type, bool] = {}

    def is_doubtful(value: Any) -> bool:
        kind = type(value)
        if issubclass(kind, _LEAVES):  # the user's own module was imported anew
            return getattr(value, "__module__", value.__name__) in own
        if kind not in verdicts:
            verdicts[kind] = kind.__module__ in own or any(map(_has_untested_hooks, kind.__mro__))
        # Each NaN came back as a new one, which a dict or a set does not find.
        is_container = kind in (list, tuple, dict, set, frozenset)
        return verdicts[kind] or (is_container and any(type(x) is float and x != x for x in value))

    def holds_a_doubt(value: Any) -> bool:
        seen, waiting = {key_of(value)}, [value]
        while waiting:
            if is_doubtful(part := waiting.pop()):
                return True
            for held in () if issubclass(type(part), _LEAVES) else gc.get_referents(part):
                if type(held) not in (str, int, float) and (key := key_of(held)) not in seen:
                    seen.add(key)
                    waiting += [] if key in sound or key in library_objects.found else [held]
        sound.update(seen)
        return False

    return {name: _DOUBT for name, value in variables.items() if holds_a_doubt(value)}


def _has_untested_hooks(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    hooks = _HOOKS & vars(kind).keys()
    if package == "__main__":
        return bool(hooks - {"__new__"})
    return bool(hooks) and package not in _TRUSTED
