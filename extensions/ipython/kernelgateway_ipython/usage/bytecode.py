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

    in_place = False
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
    if in_place or _WRITE_BYTES.search(instructions[::2]) or _WRITING_METHODS & {*code.co_names}:
        _find_written(code, names)
    return names


def _runs_at_once(code: CodeType) -> bool:
    """A comprehension, a lambda or the body of a class. A `def` reads nothing until it is used."""
    return code.co_name.startswith("<") or not code.co_flags & inspect.CO_OPTIMIZED


def _find_written(code: CodeType, names: Names) -> None:
    """Find the names whose values the code writes to, such as `x` in `x.loc[rows] = 0`.

    The instruction that stores and the one that loads `x` start at the same place in the source.
    """
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self"}
    loads: dict[object, tuple[str, bool]] = {}
    for step in dis.get_instructions(code):
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        value = step.argval
        if step.opcode in (_LOAD_NAME, _LOAD_GLOBAL):
            loads[start] = value, True
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and value in arguments:
            loads[start] = value, False
        elif step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            arguments.discard(value[0] if type(value) is tuple else value)
        elif start in loads and _is_write(step, code):
            name, is_global = loads[start]
            if is_global:
                names.written.add(name)
            else:
                names.writes_to_argument = True


def _is_write(step: dis.Instruction, code: CodeType) -> bool:
    if step.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return step.argval in _WRITING_METHODS
    if step.opcode in dis.hasconst and step.arg is not None:
        keywords = code.co_consts[step.arg]
        return type(keywords) is tuple and "inplace" in keywords
    return step.opcode in _WRITES
