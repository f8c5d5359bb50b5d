"""What cells change outside their variables: paths, options, styles and random generators."""

import contextlib
import decimal
import functools
import importlib
import os
import random
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.kernel import environment
from kernelgateway_ipython.libraries import seeds
from kernelgateway_ipython.state import library_objects
from kernelgateway_ipython.state.classes import Call

# The environment that the kernel began with. It is not saved, so that a new image or profile can
# change it.
first_environment: dict[str, str] = {}


class Setting(Call):
    """Is read when it is pickled, and unpickles as a function that puts it back."""

    def __init__(self, put: Callable[[Any], object], get: Callable[[], object]) -> None:
        self._put, self._get = put, get

    def __reduce__(self) -> Any:
        return functools.partial, (self._put, self._get())


def before_variables() -> dict[str, Setting]:
    """What an import may depend on."""
    recursion_limit = sys.getrecursionlimit()  # a save raises it
    return {
        "the working folder": Setting(_set_folder, os.getcwd),
        "the import path": Setting(_set_path, lambda: list(sys.path)),
        "the environment": Setting(_set_environment, _environment),
        "the recursion limit": Setting(sys.setrecursionlimit, lambda: recursion_limit),
    }


def after_variables() -> dict[str, Setting]:
    """What an import or the loading of an object could disturb."""
    filters = list(warnings.filters)  # a save replaces them
    found = {
        "the warning filters": Setting(_set_filters, lambda: filters),
        "the decimal context": Setting(decimal.setcontext, decimal.getcontext),
        "the state of random": Setting(_set_random, random.getstate),
        "the seeds of new generators": Setting(seeds.set_state, seeds.state),
    }
    if numpy := sys.modules.get("numpy"):
        found["numpy's options"] = Setting(
            _set_numpy, lambda: (numpy.get_printoptions(), numpy.geterr())
        )
    if numpy_random := sys.modules.get("numpy.random"):
        found["the state of numpy.random"] = Setting(_set_numpy_random, numpy_random.get_state)
    if "pandas" in sys.modules:
        found["pandas' options"] = Setting(_set_pandas, _pandas_options)
    if matplotlib := sys.modules.get("matplotlib"):
        found["matplotlib's style"] = Setting(_set_style, lambda: dict.copy(matplotlib.rcParams))
    if colors := sys.modules.get("matplotlib.colors"):  # seaborn's themes change these
        named = colors.get_named_colors_mapping()
        found["matplotlib's colours"] = Setting(
            _set_colors, lambda: {k: named[k] for k in "bgrmyck"}
        )
    # Loading these puts them in their places.
    if duckdb := sys.modules.get("duckdb"):
        found["DuckDB's default connection"] = Setting(id, duckdb.default_connection)
    for name in library_objects.own_modules():
        found[f"the module {name}"] = Setting(id, functools.partial(sys.modules.get, name))
    return found


# Loading


def _set_folder(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)  # the first format kept no empty folder
    os.chdir(folder)


def _set_path(path: list[str]) -> None:
    sys.path[:] = [*path, *(folder for folder in sys.path if folder not in path)]


def _environment() -> dict[str, str | None]:
    """Without what the gateway sends with each cell, which may be secret. None means deleted."""
    changed = os.environ.items() - first_environment.items() - environment.given.items()
    return dict.fromkeys(first_environment.keys() - os.environ.keys()) | dict(changed)


def _set_environment(changed: dict[str, str | None]) -> None:
    for name, value in changed.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changed:
        time.tzset()


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _set_random(state: Any) -> None:
    random.setstate(state)


def _set_numpy(options: tuple[dict[str, Any], dict[str, Any]]) -> None:
    numpy = importlib.import_module("numpy")
    numpy.set_printoptions(**options[0])
    numpy.seterr(**options[1])


def _set_numpy_random(state: Any) -> None:
    importlib.import_module("numpy.random").set_state(state)


def _pandas_options() -> dict[str, Any]:
    config = importlib.import_module("pandas._config.config")
    names = config._registered_options.keys() - config._deprecated_options.keys()
    return {name: config.get_option(name) for name in sorted(names)}


def _set_pandas(options: dict[str, Any]) -> None:
    pandas = importlib.import_module("pandas")
    for name, value in _pandas_options().items():
        if options.get(name, value) != value:
            pandas.set_option(name, options[name])


def _set_style(style: dict[str, Any]) -> None:
    current = importlib.import_module("matplotlib").rcParams
    for name, value in dict.copy(current).items():
        if name != "backend" and style.get(name, value) != value:
            current[name] = style[name]


def _set_colors(colors: dict[str, Any]) -> None:
    named = importlib.import_module("matplotlib.colors").get_named_colors_mapping()
    for name, color in colors.items():
        named[name] = color
