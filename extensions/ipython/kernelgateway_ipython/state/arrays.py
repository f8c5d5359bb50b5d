"""Pickles the memory of numpy, pandas and Arrow once, without a copy, and keeps it shared.

Plain pickle would turn a view into a copy. A write would then no longer reach its base, and ten
DataFrames that share their columns would come back ten times the size.
"""

import array as arrays
import mmap
import pickle
import sys
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.state.native import AGAIN, CannotSaveError

# A loaded array up to this size gets memory of its own, which `resize` needs.
_COPIED_BYTES = 1 << 20
_STRIDE_TRICKS = ("numpy.lib._stride_tricks_impl", "numpy.lib.stride_tricks")  # numpy 2 and 1


class _OtherOwner:
    """Stands for the other owners of a loaded DataFrame's memory. pandas copies before a write."""


def loaded_class(module: str, name: str) -> Any:
    """Matches nothing while the library is not imported."""
    return getattr(sys.modules.get(module), name, ())


class Reducer:
    def __init__(self) -> None:
        self._array = loaded_class("numpy", "ndarray")
        self._masked = loaded_class("numpy.ma.core", "MaskedConstant")
        self._holders = [loaded_class(module, "DummyArray") for module in _STRIDE_TRICKS]
        self._buffers: dict[tuple[int, int], Any] = {}

    def reducer_for(self, kind: type) -> Callable[[Any], Any] | None:
        """The reducer gives None for a value that pickle can be left with."""
        if issubclass(kind, self._array):
            return self._reduce_any_array
        if issubclass(kind, loaded_class("pandas.core.internals.blocks", "Block")):
            return _reduce_block
        return self._reduce_buffer if issubclass(kind, loaded_class("pyarrow", "Buffer")) else None

    def _reduce_buffer(self, buffer: Any) -> Any:
        first = self._buffers.setdefault((buffer.address, buffer.size), buffer)
        return None if first is buffer else (_same, (first,))

    def _reduce_any_array(self, array: Any) -> Any:
        kind, is_mapped = type(array), _maps_a_file(array)
        if is_mapped and array.flags.writeable:  # a copy would not write to the file
            raise CannotSaveError("it writes to a memory-mapped file. Map the file again")
        by_itself = kind is not self._array and (kind is self._masked or is_mapped)
        return None if by_itself else self._reduce_array(array)

    def _reduce_array(self, array: Any) -> Any:
        kind = type(array)
        plain = array if kind is self._array else self._array.view(array, self._array)
        owner = self._owner(array)
        if owner is not array and plain.nbytes:
            reduced = self._reduce_view(plain, owner)
        else:
            reduced = _reduce_memory(plain)
        if kind is self._array:
            return reduced
        # A subclass's own pickling would copy its memory, and a masked array's its mask too.
        make, arguments = reduced or (_same, (plain.copy("K"),))
        state = object.__getstate__(array)
        return _of_class, (kind, make, arguments), state, None, None, _set_array_state

    def _owner(self, array: Any) -> Any:
        """The array that has the memory. A view from `stride_tricks` has a holder in between."""
        owner = link = array
        while isinstance(link := getattr(link, "base", None), (self._array, *self._holders)):
            owner = link if isinstance(link, self._array) else owner
        return owner

    def _reduce_view(self, view: Any, owner: Any) -> Any:
        whole = self._array.view(owner, self._array)
        keeps_its_layout = whole.flags.forc if whole.dtype.hasobject else _has_no_gaps(whole)
        if keeps_its_layout and whole.dtype.kind != "T":
            offset = _address(view) - _address(whole)
            return _view, (
                owner,
                view.shape,
                view.dtype,
                offset,
                view.strides,
                view.flags.writeable,
            )
        if view.ndim == whole.ndim == 1 and view.dtype.kind == "T" and view.strides[0]:
            start = (_address(view) - _address(whole)) // whole.strides[0]
            step = view.strides[0] // whole.strides[0]
            return _slice, (owner, start, step, len(view), view.flags.writeable)
        if view.flags.writeable:
            raise CannotSaveError(f"it is a view that would come back as a copy. {AGAIN}")
        return None


def _reduce_memory(array: Any) -> Any:
    # This includes variable-width text, which lives outside the array.
    if array.dtype.hasobject or not array.nbytes or not _has_no_gaps(array):
        return None
    layout = array.shape, array.dtype, array.strides, array.flags.writeable
    lender = array.base.obj if type(array.base) is memoryview else array.base
    if type(lender) in (bytearray, arrays.array) and memoryview(lender).nbytes == array.nbytes:
        return _array, (lender, *layout)  # as from `frombuffer`
    make = _own_array if array.flags.owndata and array.nbytes <= _COPIED_BYTES else _array
    return make, (pickle.PickleBuffer(array.ravel("K").view("u1")), *layout)


def _has_no_gaps(array: Any) -> bool:
    """Whether it is contiguous, with its axes in any order."""
    axes = sorted(range(array.ndim), key=array.strides.__getitem__)
    return bool(array.flags.forc or array.transpose(axes).flags.f_contiguous)


def _maps_a_file(array: Any) -> bool:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return isinstance(array, mmap.mmap)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _reduce_block(block: Any) -> Any:
    """pandas does not pickle who else uses a table's memory, which copy-on-write relies on."""
    return (*block.__reduce__(), True, None, None, _share) if block.refs.has_reference() else None


REDUCERS: dict[str, Callable[[Any], Any]] = {
    "pandas._libs.internals.BlockValuesRefs": lambda refs: (_other_owners, (type(refs),)),
}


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


def _own_array(data: Any, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    array = _array(data, shape, dtype, strides, False).copy("K")
    array.flags.writeable = writeable
    return array


def _view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    import numpy

    memory = base if base.flags.forc else numpy.asarray(base).ravel("K")
    view = numpy.ndarray(shape, dtype, memory, offset, strides)
    view.flags.writeable = writeable and base.flags.writeable
    return view


def _slice(base: Any, start: int, step: int, length: int, writeable: bool) -> Any:
    import numpy

    view = numpy.asarray(base)[start::step][:length]
    view.flags.writeable = writeable and base.flags.writeable
    return view


def _of_class(kind: Any, make: Any, arguments: Any) -> Any:
    return make(*arguments).view(kind)


def _set_array_state(array: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(array).update(attributes)
    for name, held in slots.items():
        object.__setattr__(array, name, held)


def _share(block: Any, _: bool) -> None:
    block.refs.add_index_reference(_OtherOwner)


def _other_owners(kind: Any) -> Any:
    (refs := kind()).add_index_reference(_OtherOwner)
    return refs


def _set_table(table: Any, saved: tuple[Any, list[int], dict[str, Any]]) -> None:
    state, shared, attributes = saved
    table.__setstate__(state)
    vars(table).update(attributes)
    for number in shared:
        table._mgr.blocks[number].refs.add_index_reference(_OtherOwner)
