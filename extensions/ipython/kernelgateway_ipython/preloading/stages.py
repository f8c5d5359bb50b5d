"""The stages after the first: libraries that are loaded, warmed up and hidden."""

import contextlib
import importlib
import importlib.util
import os
import pickle
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator

from kernelgateway_ipython.kernel.shell import Shell
from kernelgateway_ipython.libraries import warm_up
from kernelgateway_ipython.preloading import hidden, warm_ups
from kernelgateway_ipython.state import library_objects
from kernelgateway_runtime.limits import PLOTTING

# Our own module, which summarises an upload. It is loaded whatever the profile lists.
_TABLES = "kernelgateway_ipython.tables"
_TABLES_NEED = ("charset_normalizer", "numpy", "pyarrow")

_loaded: set[str] = set()


def load(shell: Shell, names: Iterable[str]) -> None:
    """Skips libraries that the image lacks. After an error, this process must not serve."""
    # `reset_orig` goes back to the style that was in force at the import.
    hidden.when_shown["seaborn"] = lambda seaborn: vars(seaborn).update(
        _orig_rc_params=seaborn.mpl.rcParams.copy()
    )
    with hidden.hiding():
        can_read_tables = all(map(importlib.util.find_spec, _TABLES_NEED))
        for name in (*names, _TABLES) if can_read_tables else names:
            if name not in _loaded and importlib.util.find_spec(name.partition(".")[0]):
                with _leaving_no_trace(name):
                    importlib.import_module(name)
                    if name in warm_ups.WARM_UPS and "pandas" in sys.modules:
                        code = warm_ups.FRAME + warm_ups.WARM_UPS[name]
                        # An operator's image may have a version that the code does not fit.
                        with contextlib.suppress(RuntimeError):
                            warm_up.run_without_a_trace(shell, code)
                    _forget_files()
            _loaded.add(name)
        library_objects.note_new_modules()  # here, where every sandbox shares the pages
    library_objects.note_new_modules()  # that they have left `sys.modules`


def _forget_files() -> None:
    tempfile.tempdir = None
    if font_manager := sys.modules.get("matplotlib.font_manager"):
        # Each cached font holds a descriptor, whose number would mean another file after a fork.
        font_manager._get_font.cache_clear()


@contextlib.contextmanager
def _leaving_no_trace(name: str) -> Iterator[None]:
    """Refuses a library whose import does what a later `import` could not do again."""
    before = _traces()
    try:
        with _printed() as said:
            yield
    except Exception as error:
        raise RuntimeError(f"{name} failed: {type(error).__name__}: {error}") from None
    if said and name != PLOTTING:  # no profile can take that one off its list
        raise RuntimeError(f"{name} prints when it is imported: {said[:200].decode('latin-1')}")
    for effect, trace in _traces().items():
        if trace != before[effect]:
            raise RuntimeError(f"{name} {effect} when it is imported")


def _traces() -> dict[str, object]:
    numpy_random = sys.modules.get("numpy.random")
    states = random.getstate(), numpy_random and pickle.dumps(numpy_random.get_state())
    return {
        "starts a thread": len(os.listdir("/proc/self/task")),
        "opens a file and keeps it open": len(os.listdir("/proc/self/fd")),
        "draws or seeds random numbers": states,
    }


@contextlib.contextmanager
def _printed() -> Iterator[bytearray]:
    """Afterwards it holds the start of what was written to descriptors 1 and 2."""
    sys.stdout.flush()
    said, spares = bytearray(), {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile(dir="/tmp") as file:
        try:
            for number in spares:
                os.dup2(file.fileno(), number)
            yield said
        finally:
            sys.stdout.flush()
            for number, spare in spares.items():
                os.dup2(spare, number)
                os.close(spare)
        said += os.pread(file.fileno(), 1000, 0)
