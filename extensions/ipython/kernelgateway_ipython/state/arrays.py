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
        self._table = loaded_class("pandas.core.generic", "NDFrame")
        self._arrow_column = loaded_class("pandas.arrays", "ArrowExtensionArray")
        self._arrow_buffer = loaded_class("pyarrow", "Buffer")
        self._buffers: dict[tuple[int, int], Any] = {}

    def reduce(self, value: Any) -> Any:
        """How to pickle `value`, or None to leave that to pickle."""
        kind = type(value)
        if issubclass(kind, self._array) and value.flags.writeable and _maps_a_file(value):
            raise TypeError("it writes to a memory-mapped file")  # a copy would not
        if issubclass(kind, self._array):
            by_itself = kind is not self._array and (kind is self._masked or _maps_a_file(value))
            return None if by_itself else self._reduce_array(value)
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
            raise TypeError("it is a view that would come back as a copy")
        return None


def _reduce_memory(array: Any) -> Any:
    # This includes variable-width text, which lives outside the array.
    if array.dtype.hasobject or not array.nbytes or not _has_no_gaps(array):
        return None
    data = pickle.PickleBuffer(array.ravel("K").view("u1"))
    return _array, (data, array.shape, array.dtype, array.strides, array.flags.writeable)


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


def _reduce_table(table: Any) -> Any:
    """pandas does not pickle who else uses a table's memory, which copy-on-write relies on."""
    shared = [n for n, block in enumerate(table._mgr.blocks) if block.refs.has_reference()]
    attributes = _added_attributes(table)
    if not shared and not attributes:
        return None
    make, arguments, state, *_ = table.__reduce_ex__(_PROTOCOL)
    return make, arguments, (state, shared, attributes), None, None, _set_table


def _added_attributes(table: Any) -> dict[str, Any]:
    """Such as after `df.name = "sales"`, which pandas does not pickle."""
    kind: Any = type(table)
    added = vars(table).keys() - kind._internal_names_set - kind._accessors - {"_attrs", "_typ"}
    if not added or kind.__reduce__ is not object.__reduce__:
        return {}
    if not kind.__getstate__.__module__.startswith("pandas."):
        return {}  # a subclass has chosen what to keep
    return {name: held for name, held in vars(table).items() if name in added}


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


def _set_table(table: Any, saved: tuple[Any, list[int], dict[str, Any]]) -> None:
    state, shared, attributes = saved
    table.__setstate__(state)
    vars(table).update(attributes)
    for number in shared:
        table._mgr.blocks[number].refs.add_index_reference(_OtherOwner)
