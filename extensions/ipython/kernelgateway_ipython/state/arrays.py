"""Pickles the memory of numpy, pandas and Arrow once, without a copy, and keeps it shared.

Plain pickle would turn a view into a copy. A write would then no longer reach its base, and ten
DataFrames that share their columns would come back ten times the size.

Saved states refer to the functions under "Loading" by name: keep their names and arguments.
"""

import mmap
import pickle
import sys
from typing import Any

_PROTOCOL = 5


class _OtherOwner:
    """Stands for the other owners of a loaded DataFrame's memory. pandas copies before a write."""


def loaded_class(module: str, name: str) -> Any:
    """Matches nothing while the library is not imported."""
    return getattr(sys.modules.get(module), name, ())


class Reducer:
    def __init__(self) -> None:
        self._array = loaded_class("numpy", "ndarray")
        self._table = loaded_class("pandas.core.generic", "NDFrame")
        self._arrow_column = loaded_class("pandas.arrays", "ArrowExtensionArray")
        self._arrow_buffer = loaded_class("pyarrow", "Buffer")
        self._buffers: dict[tuple[int, int], Any] = {}

    def reduce(self, value: Any) -> Any:
        """How to pickle `value`, or None to leave that to pickle."""
        kind = type(value)
        if issubclass(kind, self._array) and value.flags.writeable and _maps_a_file(value):
            raise TypeError("it writes to a memory-mapped file")  # a copy would not
        if kind is self._array:
            return self._reduce_array(value)
        if issubclass(kind, self._table):
            return _reduce_table(value)
        if issubclass(kind, self._arrow_column):
            # Its own pickling joins the chunks into a copy that lives until the end of the save.
            return object.__new__, (kind,), {**vars(value), "_cache": {}}, None, None, _set_fields
        if issubclass(kind, self._arrow_buffer):
            first = self._buffers.setdefault((value.address, value.size), value)
            return None if first is value else (_same, (first,))
        return None

    def _reduce_array(self, array: Any) -> Any:
        if array.dtype.kind == "T" or not array.nbytes:  # variable-width text lives elsewhere
            return None
        base = array
        while type(base.base) is self._array:
            base = base.base
        if base is not array and base.flags.forc and base.dtype.hasobject == array.dtype.hasobject:
            offset = _address(array) - _address(base)
            layout = array.shape, array.dtype, offset, array.strides
            return _view, (base, *layout, array.flags.writeable)
        if array.dtype.hasobject or not array.flags.forc:
            return None
        data = pickle.PickleBuffer(array.ravel("K").view("u1"))
        return _array, (data, array.shape, array.dtype, array.strides, array.flags.writeable)


def _maps_a_file(array: Any) -> bool:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return isinstance(array, mmap.mmap)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _reduce_table(table: Any) -> Any:
    """pandas does not pickle who else uses a table's memory, which copy-on-write relies on."""
    shared = [n for n, block in enumerate(table._mgr.blocks) if block.refs.has_reference()]
    if not shared:
        return None
    make, arguments, state, *_ = table.__reduce_ex__(_PROTOCOL)
    return make, arguments, (state, shared), None, None, _set_shared_table


# Loading


def _same(value: Any) -> Any:
    return value


def _set_fields(value: object, fields: dict[str, Any]) -> None:
    vars(value).update(fields)


def _array(data: Any, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    import numpy

    array = numpy.ndarray(shape, dtype, data, 0, strides)
    array.flags.writeable = writeable
    return array


def _view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    import numpy

    view = numpy.ndarray(shape, dtype, base, offset, strides)
    view.flags.writeable = writeable and base.flags.writeable
    return view


def _set_shared_table(table: Any, saved: tuple[Any, list[int]]) -> None:
    state, shared = saved
    table.__setstate__(state)
    for number in shared:
        table._mgr.blocks[number].refs.add_index_reference(_OtherOwner)
