"""Makes a kernel's random numbers follow from its recorded seed. `secrets` stays random."""

import functools
import os
import random
import secrets
import sys
import threading
from collections import Counter
from typing import Any

_seed: int | None = None
# The generators that each module has made. Counted apart, since a library may make one when it is
# imported, and that happens in no cell if it was preloaded.
_generators: Counter[str] = Counter()
_counting = threading.Lock()


def seed(value: int) -> None:
    """Forks share the template's random state."""
    random.seed(value)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(value)
    set_state((value, {}))


def derive_numpy_seeds(numpy_random: Any) -> None:
    """For `default_rng()` and every other generator that is made without a seed."""
    functools.update_wrapper(_derived_bits, numpy_random.bit_generator.randbits)
    numpy_random.bit_generator.randbits = _derived_bits
    # Otherwise all the workers of a process pool would draw the same numbers.
    os.register_at_fork(after_in_child=lambda: set_state((None, {})))


def state() -> tuple[int | None, dict[str, int]]:
    return _seed, dict(_generators)


def set_state(saved: tuple[int | None, dict[str, int]]) -> None:
    """Saved states refer to this function by its name."""
    global _seed, _generators
    _seed, _generators = saved[0], Counter(saved[1])


def _derived_bits(k: int) -> int:
    """`k` is the number of bits, as in the function that it replaces."""
    if _seed is None:
        return secrets.randbits(k)
    caller = sys._getframe().f_back
    module = str(caller and caller.f_globals.get("__name__"))
    with _counting:
        _generators[module] += 1
        return random.Random(f"{_seed} {module} {_generators[module]}").getrandbits(k)
