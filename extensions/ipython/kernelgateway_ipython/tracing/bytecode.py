"""The global names that compiled code uses. It reads the bytes, since `dis` is 50 times slower."""

import dis
import functools
import inspect
import re
from dataclasses import dataclass, field
from types import CodeType


def _opcodes(*names: str) -> frozenset[int]:
    return frozenset(dis.opmap[name] for name in names if name in dis.opmap)


_LOAD_NAME, _LOAD_GLOBAL = dis.opmap["LOAD_NAME"], dis.opmap["LOAD_GLOBAL"]
_STORES = _opcodes("STORE_NAME", "STORE_GLOBAL")
_DELETES = _opcodes("DELETE_NAME", "DELETE_GLOBAL")
_JUMPS = frozenset(dis.hasjrel)
_WRITES = _opcodes("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_ATTR")
_WRITE_BYTES = re.compile(b"[%s]" % re.escape(bytes(_WRITES)))
_WRITING_METHODS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update"}
    | {"setdefault", "discard", "fill", "put"}
)
_NAME_ACTION = re.compile("(LOAD|STORE)_(NAME|GLOBAL|FAST|DEREF)")
# After these instructions and calls, a value may still be a part of what was loaded before.
_SHARING = (
    *("LOAD_CONST", "BINARY_SUBSCR", "BUILD_TUPLE", "BUILD_LIST", "GET_ITER", "FOR_ITER"),
    *("UNPACK_", "COPY", "SWAP", "JUMP_FORWARD", "PUSH_NULL", "PRECALL", "EXTENDED_ARG"),
    *("LOAD_SMALL_INT", "BINARY_OP []"),
)
_SHARING_CALLS = frozenset({"get", "items", "values", "enumerate", "zip", "reversed", "sorted"})
# Stands for any argument of a function, among the names of globals.
_ARGUMENT = "<argument>"
# pandas' query("x > @limit") and DuckDB's "FROM frame" look variables up by name.
_NAME_IN_TEXT = re.compile(r"(?:@|\b(?:from|join)\s+)([^\W\d]\w*)", re.IGNORECASE)
_SEARCHED_CHARACTERS = 20_000


@dataclass
class Names:
    # Used before the code itself has bound them.
    read: set[str] = field(default_factory=set)
    # Bound whenever the code runs to its end.
    bound: set[str] = field(default_factory=set)
    maybe_bound: set[str] = field(default_factory=set)
    # As `x` in `x.loc[rows] = 0`, which is a step of the work even when no row matches.
    written: set[str] = field(default_factory=set)
    writes_to_argument: bool = False
    # To anything, also where no name tells what it is.
    writes: bool = False
    # Constants that may name a file.
    texts: list[str] = field(default_factory=list)


@functools.lru_cache(maxsize=256)
def names_in_function(code: CodeType) -> Names:
    return names_in(code)


def names_in(code: CodeType) -> Names:
    names, stored = Names(), set()
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    branches, extended = bool(code.co_exceptiontable), 0
    instructions = code.co_code
    for opcode, low in zip(instructions[::2], instructions[1::2], strict=True):
        argument, extended = extended | low, 0
        if not opcode:
            continue
        if opcode in (_LOAD_NAME, _LOAD_GLOBAL) or opcode in _DELETES:
            name = code.co_names[argument >> (opcode == _LOAD_GLOBAL)]
            if name not in stored:
                names.read.add(name)
        elif opcode in _STORES:
            stored.add(name := code.co_names[argument])
            (names.maybe_bound if branches or is_function else names.bound).add(name)
        elif opcode in _JUMPS:
            branches = True
        elif opcode == dis.EXTENDED_ARG:
            extended = argument << 8

    in_place = passes_on = False
    for constant in code.co_consts:
        if type(constant) is str:
            names.read.update(_NAME_IN_TEXT.findall(constant, 0, _SEARCHED_CHARACTERS))
            if "." in constant:
                names.texts.append(constant)
        elif type(constant) is tuple:
            in_place |= "inplace" in constant
        elif type(constant) is CodeType and (is_function or branches or _runs_at_once(constant)):
            inner = names_in(constant)
            names.read |= inner.read - (stored if branches else set())
            names.written |= inner.written
            names.writes |= inner.writes
            passes_on |= inner.writes_to_argument
    if passes_on:  # an inner function may be given anything that this code has
        names.written |= names.read
        names.writes_to_argument = True
    if in_place or _WRITE_BYTES.search(instructions[::2]) or _WRITING_METHODS & {*code.co_names}:
        _find_written(code, names)
    return names


def _runs_at_once(code: CodeType) -> bool:
    """A comprehension, a lambda or the body of a class. A `def` reads nothing until it is used."""
    return code.co_name.startswith("<") or not code.co_flags & inspect.CO_OPTIMIZED


def _find_written(code: CodeType, names: Names) -> None:
    """Find the names whose values the code writes to, such as `x` in `x.loc[rows] = 0`.

    The instruction that stores and the one that loads `x` start at the same place in the source.
    From Python 3.13, one instruction may handle two names. Of the second, only the line is known.
    """
    aliases = _Aliases(code)
    loads: dict[object, set[str]] = {}
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        start = line, step.positions and step.positions.col_offset
        for turn, loaded in aliases.follow(step).items():
            place = line if turn else start
            loads[place] = loads.get(place, set()) | loaded
        if _is_write(step, code):
            names.writes = True
            origins = loads.get(start, loads.get(line, set()))
            names.written |= origins - {_ARGUMENT}
            names.writes_to_argument |= _ARGUMENT in origins


class _Aliases:
    """The globals and arguments that a name may be a part of, as `row` is in `for row in rows`."""

    def __init__(self, code: CodeType) -> None:
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._origins = {name: {_ARGUMENT} for name in (*arguments, *code.co_freevars)}
        self._origins.pop("self", None)
        # Of the expression that is being evaluated.
        self._value: set[str] = set()
        self._call_shares = self._is_stored = False
        self._branch_end = 0

    def follow(self, step: dis.Instruction) -> dict[int, set[str]]:
        """Takes each instruction in turn. Gives the origins of each name it loads, by its turn."""
        if step.opcode in _JUMPS:
            self._branch_end = max(self._branch_end, step.argval)
        if actions := _NAME_ACTION.findall(step.opname):
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            loaded = {}
            for turn, ((action, scope), name) in enumerate(zip(actions, names, strict=False)):
                if action == "STORE":
                    self._store(name, may_be_skipped=step.offset < self._branch_end)
                else:
                    loaded[turn] = self._load(name, is_global=scope in ("NAME", "GLOBAL"))
            return loaded
        if self._is_stored and not step.opname.startswith("UNPACK_"):
            self._begin_expression()
        shares = f"{step.opname} {step.argrepr}".startswith(_SHARING)
        if step.opname in ("LOAD_METHOD", "LOAD_ATTR"):
            self._call_shares |= step.argval in _SHARING_CALLS
        elif not (shares or (step.opname == "CALL" and self._call_shares)):
            self._begin_expression()
        return {}

    def _begin_expression(self) -> None:
        self._value, self._call_shares, self._is_stored = set(), False, False

    def _load(self, name: str, *, is_global: bool) -> set[str]:
        if self._is_stored:
            self._begin_expression()
        origins = self._origins.get(name, set()) | ({name} if is_global else set())
        self._value |= origins
        self._call_shares |= name in _SHARING_CALLS
        return origins

    def _store(self, name: str, *, may_be_skipped: bool) -> None:
        earlier = self._origins.get(name, set()) if may_be_skipped else set()
        self._origins[name], self._is_stored = earlier | self._value, True


def _is_write(step: dis.Instruction, code: CodeType) -> bool:
    if step.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return step.argval in _WRITING_METHODS
    if step.opcode in dis.hasconst and step.arg is not None:
        keywords = code.co_consts[step.arg]
        return type(keywords) is tuple and "inplace" in keywords
    return step.opcode in _WRITES
