"""Format 1 did not record a fixed operation's arguments, so they are read back from its code."""

import ast
import re

_CALL = re.compile(r"[^\n]*\nrun_operation\('([a-z]+)', ('(?:[^'\\\n]|\\[\\'xuU])*+')\)")


def operation_json(code: str) -> str | None:
    """What `cell_submitted.operation_json` would hold for this code."""
    if not (call := _CALL.fullmatch(code)):
        return None
    try:
        arguments = ast.literal_eval(call[2])
    except (ValueError, SyntaxError):
        return None
    return f'{{"operation":"{call[1]}",{arguments[1:]}'
