"""Whether a console should run what was typed, or wait for another line. No code runs."""

import codeop
import sys

from kernelgateway.policy.source import Reader, TooComplex
from kernelgateway.server.jupyter.messages import Json

_LONGEST_CODE = 16 << 10
_BUDGET = 32 << 10


def is_complete(code: str) -> Json:
    """The content of an `is_complete_reply`. Code that is costly to read gives `unknown`."""
    try:
        status = _status(code) if len(code) <= _LONGEST_CODE else "unknown"
    except (TooComplex, RecursionError, MemoryError):
        status = "unknown"
    except (SyntaxError, ValueError):
        status = "invalid"
    if status != "incomplete":
        return {"status": status}
    last = code.rstrip().rpartition("\n")[2]
    indent = last.removesuffix(last.lstrip())
    return {"status": status, "indent": f"{indent}    " if last.endswith(":") else indent}


def _status(code: str) -> str:
    if code.endswith("\\"):
        return "incomplete"
    reader = Reader(sys.version_info.minor, _BUDGET)
    python = "".join(reader.translate(code).python)
    try:
        statements = reader.parse(python).body
    except SyntaxError:
        return "invalid" if codeop.compile_command(python, "<cell>", "exec") else "incomplete"
    # As in IPython, a block or a cell magic stays open until an empty line.
    last = statements[-1] if statements else None
    in_block = last and last.end_lineno != last.lineno and {"body", "cases"} & set(last._fields)
    is_open = in_block or code.lstrip().startswith("%%")
    return "incomplete" if is_open and code.rpartition("\n")[2].strip() else "complete"
