"""The few steps between Arrow, which works on texts, and numpy, which works on numbers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Array = np.ndarray[Any, Any]
Texts = Any  # an Arrow array of strings


def flags(array: Any) -> Array:
    return np.asarray(array.fill_null(False) if array.null_count else array)


def matching(texts: Texts, pattern: str) -> Array:
    return flags(pc.match_substring_regex(texts, pattern))


def joined(*parts: Texts | str, by: str = "") -> Texts:
    return pc.binary_join_element_wise(*parts, by)


def changed(texts: Texts, chosen: Array, change: Callable[[str], str]) -> Texts:
    """Python changes the chosen texts, which are the rare ones."""
    if not chosen.any():
        return texts
    new = pa.array(list(map(change, texts.filter(chosen).to_pylist())), pa.string())
    return pc.replace_with_mask(texts, chosen, new)


def bytes_of(texts: Texts) -> tuple[Array, Array]:
    """All bytes of the texts, and where each text starts, with the end last."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def groups_of(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Each of the small numbers in an array, with its places."""
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        yield number, np.flatnonzero(numbers == number)
