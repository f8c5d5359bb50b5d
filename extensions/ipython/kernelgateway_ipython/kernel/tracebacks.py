"""Tracebacks for a model: the user's own lines, the last frame, and the message."""

import linecache
import traceback
from typing import Any

CELL_PREFIX = "<cell-"
_TIMED = "<timed "
# How the file name of the user's own code begins.
USER_CODE = (CELL_PREFIX, _TIMED, "/outputs/", "/inputs/", "/shared/")
_MAX_FRAMES = 8
_MAX_LINE = 200
_MAX_MESSAGE = 60_000
_OURS = ("/IPython/", "/ipykernel/", "/kernelgateway_", "/asyncio/", "/selectors.py")


def error_content(error: BaseException, cell_files: set[str]) -> dict[str, Any]:
    """The content of an `error` message."""
    name, message = type(error).__name__, _message(error)
    lines = _frames(error, cell_files)
    if isinstance(error, SyntaxError) and error.text:
        lines += [line.rstrip() for line in traceback.format_exception_only(error)[1:-1]]
    lines.append(f"{name}: {message}" if message else name)
    lines += [str(note) for note in getattr(error, "__notes__", ())]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for other in getattr(error, "exceptions", ())[:3] if isinstance(error, ExceptionGroup) else ():
        lines.append(f"  including {_short(other)}")
    if cause and _message(cause) not in message:
        lines.append(f"  after {_short(cause)}")
    return {"ename": name, "evalue": message, "traceback": lines}


def _short(error: BaseException) -> str:
    return f"{type(error).__name__}: {_message(error)[:_MAX_LINE]}"


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return "(the message cannot be shown)"
    if len(text) <= _MAX_MESSAGE:
        return text
    half = _MAX_MESSAGE // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"


def _frames(error: BaseException, cell_files: set[str]) -> list[str]:
    frames = [
        (frame.f_code.co_filename, number, frame.f_code.co_name)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not any(part in frame.f_code.co_filename for part in _OURS)
    ]
    shown = [frame for frame in frames[:-1] if frame[0].startswith(USER_CODE)] + frames[-1:]
    lines = [_frame(*frame, cell_files) for frame in shown[: _MAX_FRAMES // 2]]
    if len(shown) > _MAX_FRAMES:
        lines.append(f"[{len(shown) - _MAX_FRAMES} more frames]")
    rest = shown[_MAX_FRAMES // 2 :][-_MAX_FRAMES // 2 :]
    return lines + [_frame(*frame, cell_files) for frame in rest]


def _frame(file: str, number: int | None, function: str, cell_files: set[str]) -> str:
    if file.startswith(CELL_PREFIX):
        place = "This cell" if file in cell_files else "An earlier cell"
    elif file.startswith(_TIMED):
        place = "The timed code"
    else:
        place = file.rpartition("-packages/")[2]
    inside = "" if function == "<module>" else f", in {function}"
    source = linecache.getline(file, number or 0).strip()[:_MAX_LINE]
    if source.startswith("get_ipython().run_"):
        source = ""  # IPython's translation of a magic, which the user never wrote
    return f"{place}, line {number}{inside}" + (f"\n    {source}" if source else "")
