"""Objects whose state is out of Python's sight. Only the types listed here are saved.

tests/conversation/variables/pairs has cells that use each of them, awake and across a sleep.
"""

import _thread
import csv
import functools
import gc
import io
import itertools
import os
import queue
import re
import types
import zlib
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.state import reducers

AGAIN = "Run the code that made it again"
_HEAD_BYTES = 64 << 10
# Finding each of a long text's matches again from its start would take quadratic time.
_SEARCHED_CHARACTERS = 2000

# The types whose own pickling is right.
TESTED = {
    *("builtins.complex", "builtins.range", "builtins.slice", "builtins.ellipsis"),
    *("builtins.NotImplementedType", "builtins.method", "builtins.builtin_function_or_method"),
    *("builtins.builtin_method", "builtins.property"),
    *("builtins.classmethod", "builtins.staticmethod"),
    *("builtins.method_descriptor", "builtins.wrapper_descriptor", "builtins.method-wrapper"),
    *("builtins.getset_descriptor", "builtins.member_descriptor"),
    *("builtins.zip", "builtins.map", "builtins.filter", "builtins.enumerate", "builtins.reversed"),
    *("builtins.list_iterator", "builtins.tuple_iterator", "builtins.range_iterator"),
    *("builtins.str_iterator", "builtins.str_ascii_iterator", "builtins.list_reverseiterator"),
    *("types.SimpleNamespace", "types.GenericAlias"),
    *("types.UnionType", "typing.Union", "typing.TypeVar"),
    *("_collections._tuplegetter", "collections._tuplegetter", "functools.partial"),
    *("operator.attrgetter", "operator.itemgetter", "operator.methodcaller"),
    *("datetime.timezone", "datetime.IsoCalendarDate", "time.struct_time", "zoneinfo.ZoneInfo"),
    *("decimal.Context", "os.stat_result", "random.Random", "re.Pattern"),
    *("xml.etree.ElementTree.Element", "numpy.ufunc", "numpy._ArrayFunctionDispatcher"),
    *("pyarrow._compute.Expression", "pyarrow._parquet.FileMetaData"),
    "formulaic.model_matrix.ModelMatrix",
}
# The same for every native type of these modules.
TESTED_MODULES = re.compile(
    r"itertools|_cython_\w+|numpy(\.dtypes|\.random\..*|\.ma\..*|\.rec)?|pyarrow\.lib"
    r"|pandas(\.arrays|\.core\.(arrays|internals)\..*|\.api\.typing|\.tseries\.offsets)?"
    r"|pandas\._libs\.(tslibs\..*|interval|internals|sparse)|scipy\.spatial\._c?kdtree"
    r"|sklearn\.(tree|neighbors|metrics|_loss|linear_model)\..*|_loss"
    r"|statsmodels\.tsa\.statespace\._\w+"
)


class CannotSaveError(Exception):
    """Its message is for the model: what the variable holds, and what to do about it."""


def refuse(value: object) -> Any:
    package = type(value).__module__.partition(".")[0].lstrip("_")
    what = type(value).__name__ + ("" if package == "builtins" else f" from {package}")
    raise CannotSaveError(f"it holds an object that cannot be saved ({what}). {AGAIN}")


def _reduce_file(file: Any) -> Any:
    """A closed file is no loss, and one that is only read is opened again."""
    name = getattr(file, "name", "")
    name = "" if isinstance(name, int) else name  # a number would be a descriptor
    if file.closed:
        mode = getattr(file, "mode", "r" if type(file) is io.TextIOWrapper else "rb")
        return reducers._closed_file, (name, mode)
    what = name or "the file"
    if file.writable():
        raise CannotSaveError(
            f"it was writing {what}, which lacks what was not flushed. Open {what} again"
        )
    is_text = type(file) is io.TextIOWrapper
    try:
        raw = getattr(buffer := file.buffer if is_text else file, "raw", buffer)
        path = os.readlink(f"/proc/self/fd/{io.FileIO.fileno(raw)}")
        options: dict[str, Any] = {"buffering": 0 if file is raw else -1}
        if is_text:
            options = {"encoding": file.encoding, "errors": file.errors, "newline": _newline(file)}
        mode = "r" if is_text else "rb"
        return _open_file, (path, _fingerprint(path), name, mode, options, file.tell())
    except (OSError, TypeError):
        raise CannotSaveError(f"it was reading {what}. Open {what} again") from None


def _newline(file: io.TextIOWrapper) -> str | None:
    """The `newline` that it was opened with. The collector lists it just after the decoder."""
    parts = gc.get_referents(file)
    place = next(n for n, part in enumerate(parts) if type(part).__name__.endswith("Decoder"))
    return parts[place + 1] if parts[place + 1] in ("", "\n", "\r", "\r\n") else None


def _fingerprint(path: str) -> tuple[int, int]:
    with open(path, "rb") as file:
        return os.path.getsize(path), zlib.crc32(file.read(_HEAD_BYTES))


def _reduce_buffer(buffer: Any) -> Any:
    return (_closed, (type(buffer),)) if buffer.closed else None


def _reduce_csv(lines: Any) -> Any:
    names = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting")
    dialect = {
        name: getattr(lines.dialect, name) for name in (*names, "skipinitialspace", "strict")
    }
    source = gc.get_referents(lines)[1]
    if hasattr(lines, "writerow"):
        return functools.partial(csv.writer, **dialect), (source.__self__,)
    if type(source) is _Lines:
        source = source.rest
    return _csv_reader, (source, lines.line_num, dialect)


def _reduce_match(match: re.Match[Any]) -> Any:
    return _match, (match.re, match.string, match.pos, match.endpos, match.regs)


def _reduce_generator(generator: Any) -> Any:
    if generator.gi_frame:
        raise CannotSaveError(f"it holds a generator that has not finished. {AGAIN}")
    return _finished_generator, ()


def _reduce_count(count: Any) -> Any:
    """Every figure has one, and since Python 3.14 no iterator of `itertools` pickles itself."""
    *start, step = (part for part in gc.get_referents(count) if part is not itertools.count)
    # A small whole number is no object, so the collector does not list it.
    return itertools.count, (start[0] if start else int(repr(count)[len("count(") : -1]), step)


def _reduce_lock(lock: Any) -> Any:
    if "<unlocked" not in repr(lock):
        raise CannotSaveError(f"it holds a running thread, or a lock that is taken. {AGAIN}")
    return type(lock) if type(lock) is _thread.RLock else _thread.allocate_lock, ()


def _reduce_queue(waiting: "queue.SimpleQueue[Any]") -> Any:
    items = [waiting.get() for _ in range(waiting.qsize())]
    for item in items:  # it has no way to look without taking
        waiting.put(item)
    return _queue, (items,)


def _reduce_view(view: Any) -> Any:
    """cloudpickle would make it a view of a copy."""
    (owner,) = gc.get_referents(view)
    if type(view) is types.MappingProxyType:
        return _read_only, (owner,)
    kind, _, method = type(view).__name__.partition("_")
    return getattr(dict if kind == "dict" else type(owner), method), (owner,)


def _reduce_memoryview(view: memoryview) -> Any:
    if not view.c_contiguous or memoryview(view.obj).nbytes != view.nbytes:
        return refuse(view)
    return _memoryview, (view.obj, view.format, view.shape, view.readonly)


REDUCERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("_io.TextIOWrapper", "_io.FileIO", "_io.BufferedReader"), _reduce_file),
    **dict.fromkeys(("_io.BufferedWriter", "_io.BufferedRandom"), _reduce_file),
    **dict.fromkeys(("_io.BytesIO", "_io.StringIO"), _reduce_buffer),
    **dict.fromkeys(("_csv.reader", "_csv.writer"), _reduce_csv),
    **dict.fromkeys(("_thread.lock", "_thread.RLock"), _reduce_lock),
    **{
        f"builtins.{kind}_{view}": _reduce_view
        for kind in ("dict", "odict")
        for view in ("keys", "values", "items")
    },
    "builtins.mappingproxy": _reduce_view,
    "builtins.generator": _reduce_generator,
    "builtins.memoryview": _reduce_memoryview,
    "_thread._ThreadHandle": lambda ran: (_ended_thread, ()) if ran.is_done() else refuse(ran),
    "itertools.count": _reduce_count,
    "re.Match": _reduce_match,
    "_queue.SimpleQueue": _reduce_queue,
}


# Loading


def _open_file(path: str, fingerprint: Any, name: Any, mode: str, options: Any, place: int) -> Any:
    if not os.path.isfile(path) or _fingerprint(path) != fingerprint:
        raise CannotSaveError(f"it was reading {name or path}, which has changed. Open it again")
    file = open(name, mode, **options, opener=lambda _, flags: os.open(path, flags))  # noqa: SIM115
    file.seek(place)
    return file


def _closed(kind: Any) -> Any:
    with kind() as buffer:
        return buffer


class _Lines(itertools.chain[str]):
    rest: Any


def _csv_reader(source: Any, line_number: int, dialect: dict[str, Any]) -> Any:
    # `chain` touches the source only when it is reached, so that may be a closed file.
    lines = _Lines(itertools.repeat("", line_number), source)
    lines.rest = source
    reader = csv.reader(lines, **dialect)
    for _ in range(line_number):
        next(reader)
    return reader


def _match(pattern: re.Pattern[Any], text: Any, start: int, end: int, spans: Any) -> Any:
    first = spans[0][0]
    candidates = itertools.chain(
        pattern.finditer(text, start, end) if first - start < _SEARCHED_CHARACTERS else (),
        (find(text, first, end) for find in (pattern.match, pattern.fullmatch)),
    )
    return next(each for each in candidates if each and each.regs == spans)


def _finished_generator() -> Any:
    generator = (each for each in range(0))
    generator.close()
    return generator


def _ended_thread() -> Any:
    (handle := vars(_thread)["start_joinable_thread"](int)).join()
    return handle


def _queue(items: list[Any]) -> Any:
    waiting = queue.SimpleQueue[Any]()
    for item in items:
        waiting.put(item)
    return waiting


def _read_only(mapping: Any) -> Any:
    return types.MappingProxyType(mapping)


def _memoryview(owner: Any, format: Any, shape: Any, is_read_only: bool) -> Any:
    view = memoryview(owner).cast("B").cast(format, shape)
    return view.toreadonly() if is_read_only else view
