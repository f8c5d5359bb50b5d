"""Reads a saved state. An object that fails to load costs only the variables that hold it."""

import contextlib
import functools
import gc
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from kernelgateway_ipython.state import first_format, folders
from kernelgateway_ipython.state.native import AGAIN, CannotSaveError

_REASON_CHARACTERS = 120
_WITHOUT_PARTS = (str, bytes, int, float, bool, type(None))

Step = Callable[..., None]


class Loaded(NamedTuple):
    variables: dict[str, Any]
    # The names that did not come back or cannot be trusted, each with its reason.
    failures: dict[str, str]
    is_first_format: bool


def load(open_state: Callable[[], BinaryIO]) -> Loaded:
    """Puts the files and the settings back. After a failure it opens the state a second time."""
    with contextlib.suppress(Exception, SystemExit), open_state() as file:
        return _load(file, _QuickUnpickler)
    gc.collect()
    with open_state() as file:
        return _load(file, _CarefulUnpickler)


def reason_for(error: BaseException, step: str) -> str:
    if isinstance(error, CannotSaveError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"it needs more memory than the sandbox has left. {AGAIN}"
    cause = (str(error) or type(error).__name__)[:_REASON_CHARACTERS]
    if isinstance(error, pickle.PicklingError | RecursionError) or "pickl" in cause:
        # Pickle's words help no model, but for the type that they name.
        kind = cause.removeprefix("cannot pickle '").removesuffix("' object")
        named = "" if kind == cause else f" ({kind})"
        return f"it holds an object that cannot be {step}{named}. {AGAIN}"
    return f"it could not be {step} ({cause}). {AGAIN}"


def _load(file: BinaryIO, kind: "type[_QuickUnpickler | _CarefulUnpickler]") -> Loaded:
    variables, failures = {}, {}
    header = (unpickler := kind(file)).load()
    if is_first_format := isinstance(header, list):
        places = dict(header)
    else:
        places = dict(header["names"])
        folders.put_back(header["files"], file)
        unpickler = kind(file)
    with _borrowed_globals() as visible:
        for name, place in places.items():
            value, failure = unpickler.load_one(
                functools.partial(_next, unpickler, is_first_format)
            )
            if failure:
                failures[name] = failure
            elif place is not None:
                variables[name] = visible[name] = value
            else:
                try:
                    value()
                except Exception as error:
                    failures[name] = reason_for(error, "loaded")
    variables = {name: variables[name] for name in sorted(variables, key=places.__getitem__)}
    if is_first_format:
        failures |= first_format.doubts(variables)
    return Loaded(variables, failures, is_first_format)


def _next(unpickler: "_QuickUnpickler | _CarefulUnpickler", is_first_format: bool) -> Any:
    """The counterpart of `Pickler.dump_variable`."""
    value = unpickler.load()
    while not is_first_format and unpickler.load() is not None:
        pass
    return value


@contextlib.contextmanager
def _borrowed_globals() -> Iterator[dict[str, Any]]:
    """Loading calls methods from cells, such as `__hash__`, which need the variables so far.

    Every binding is taken back afterwards, so the caller alone decides which names survive.
    """
    values = vars(sys.modules["__main__"])
    before = dict(values)
    try:
        yield values
    finally:
        for name in values.keys() - before.keys():
            del values[name]
        values.update(before)


class _StandIns:
    """The counterpart of `Pickler.persistent_id`."""

    @functools.cached_property
    def _nans(self) -> dict[int, float]:
        return {}

    def persistent_load(self, stand_in: Any) -> Any:
        is_nan = type(stand_in) is int and stand_in < 0
        return self._nans.setdefault(stand_in, float("nan")) if is_nan else stand_in


class _QuickUnpickler(_StandIns, pickle.Unpickler):
    def load_one(self, read: Callable[[], Any]) -> tuple[Any, str | None]:
        return read(), None


class _Broken:
    """Takes the place of an object that could not be made. No later step can change it."""

    __slots__ = ("reason",)
    reason: str

    def __init__(self, reason: str) -> None:
        object.__setattr__(self, "reason", reason)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(name)


def _surviving(step: Step, takes: int | None, gives: int) -> Step:
    """Wrap an unpickling step so that a failure leaves a `_Broken` on the stack.

    `step` pops `takes` objects, or with None all since the last mark, and pushes `gives`. The
    popped objects become parts of the one that it pushes, or else of the one below them.
    """

    def run(self: "_CarefulUnpickler") -> None:
        stack = self.metastack[-1] if takes is None else self.stack
        depth = len(stack) - (takes or 0)
        parts = self.last_parts = list(self.stack) if takes is None else stack[depth:]
        try:
            step(self)
        except (Exception, SystemExit) as error:
            broken = self.fail(reason_for(error, "loaded"))
            stack[depth:] = [broken] * gives
            parts.append(broken)
        self.note_parts(stack[-1], parts)

    return run


def _after_a_setter(step: Step) -> Step:
    """Pickle drops a call's result only after `setter(owner, state)`. Note that owner's parts."""

    def run(self: "_CarefulUnpickler") -> None:
        match self.last_parts:
            case [_, (owner, state), *broken]:
                self.note_parts(owner, [state, *broken])
        step(self)

    return run


def _noticing(step: Step) -> Step:
    def run(self: "_CarefulUnpickler") -> None:
        step(self)
        if type(found := self.stack[-1]) is _Broken:
            self.stack[-1] = self.fail(found.reason)

    return run


class _CarefulUnpickler(_StandIns, pickle._Unpickler):
    """The slow unpickler, made to go on after a failure, since later pickles need its memo."""

    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]
    dispatch = pickle._Unpickler.dispatch.copy()

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.last_parts: list[Any] = []
        self._broken: _Broken | None = None
        # By an object's id: the object, so that the id stays its own, and then all that hold it.
        self._holders: dict[int, list[Any]] = {}

    def load_one(self, read: Callable[[], Any]) -> tuple[Any, str | None]:
        self._broken, self._holders, first = None, {}, len(self.memo)
        value = read()
        if (broken := self._broken) is None:
            return value, None
        # Later pickles may share what is sound in this one, but not what holds the failure.
        spoilt, pending = set(), [broken]
        while pending:
            if id(found := pending.pop()) not in spoilt:
                spoilt.add(id(found))
                pending += self._holders.get(id(found), ())
        for index in range(first, len(self.memo)):
            if id(self.memo[index]) in spoilt:
                self.memo[index] = broken
        return value, broken.reason

    def fail(self, reason: str) -> _Broken:
        self._broken = self._broken or _Broken(reason)
        return self._broken

    def note_parts(self, owner: Any, parts: Iterable[Any]) -> None:
        for part in parts:
            if owner is not None and type(part) not in _WITHOUT_PARTS:
                self._holders.setdefault(id(part), [part]).append(owner)


_STEPS = _CarefulUnpickler.dispatch
for _code, _takes, _gives in (
    (pickle.STACK_GLOBAL, 2, 1),
    (pickle.TUPLE1, 1, 1),
    (pickle.TUPLE2, 2, 1),
    (pickle.TUPLE3, 3, 1),
    (pickle.TUPLE, None, 1),
    (pickle.REDUCE, 2, 1),
    (pickle.NEWOBJ, 2, 1),
    (pickle.NEWOBJ_EX, 3, 1),
    (pickle.BUILD, 1, 0),
    (pickle.APPEND, 1, 0),
    (pickle.SETITEM, 2, 0),
    (pickle.APPENDS, None, 0),
    (pickle.SETITEMS, None, 0),
    (pickle.ADDITEMS, None, 0),
    (pickle.FROZENSET, None, 1),
):
    _STEPS[_code[0]] = _surviving(_STEPS[_code[0]], _takes, _gives)
for _code in (pickle.BINGET, pickle.LONG_BINGET):
    _STEPS[_code[0]] = _noticing(_STEPS[_code[0]])
_STEPS[pickle.POP[0]] = _after_a_setter(_STEPS[pickle.POP[0]])
