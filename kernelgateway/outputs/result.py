"""A finished cell as a caller gets it, and as a model reads it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from kernelgateway.events import CellFinished
from kernelgateway.outputs.bundles import IMAGE_TYPES
from kernelgateway.outputs.hints import hint_for
from kernelgateway.outputs.remarks import HINT
from kernelgateway.outputs.text import clean_text
from kernelgateway.results import Artifact, CellError, CellResult, Status
from kernelgateway.wording import statuses
from kernelgateway.wording.markdown import some

_DISPLAYS_TEXT_BYTES = 32 << 10
_LISTED_FILES = 30


def result_of(finished: CellFinished) -> CellResult:
    values = [o["data"] for o in finished.outputs if o["output_type"] == "execute_result"]
    return CellResult(
        id=finished.cell,
        status=finished.status,
        variables=finished.variables,
        queries=finished.queries,
        stdout=_stream(finished, "stdout"),
        stderr=_stream(finished, "stderr"),
        value=values[-1].get("text/plain") if values else None,
        table=finished.table,
        error=finished.error,
        hint=finished.hint,
        displays=[output["data"] for output in finished.outputs if _is_display(output)],
        artifacts=[
            Artifact(name=f.name, size=f.size, sha256=f.sha256, media_type=f.media_type)
            for f in finished.files
            if not f.withheld
        ],
        notices=finished.notices,
        usage=finished.usage,
        text=finished.text,
    )


def add_text(
    finished: CellFinished,
    *,
    inputs: Collection[str],
    packages: Mapping[str, str],
    started: bool = True,
) -> None:
    """Set the hint, and the text for a model."""
    hint = next((notice.message for notice in finished.notices if notice.code == HINT), None)
    finished.notices = [notice for notice in finished.notices if notice.code != HINT]
    if finished.opened:  # the cell has found its way to the inputs
        hint = None
    if finished.error and finished.status == "error" and not finished.stopped:
        hint = hint_for(finished.error, inputs, packages) or hint
    finished.hint = clean_text(hint, 1000) if hint else None
    finished.text = _describe(finished, started)


def remarks_on(result: CellResult) -> list[str]:
    """What `text` adds to a cell's own output, for protocols that show that output by itself."""
    codes = [notice.code for notice in result.notices]
    remarks = list(statuses.verdict(result.status, result.variables, notices=codes))
    remarks += (f"Notice: {notice.message}" for notice in result.notices)
    return [*remarks, f"Hint: {result.hint}"] if result.hint else remarks


def error_of(result: CellResult) -> CellError:
    """For protocols in which any status but `ok` must be an error."""
    name = result.status.title().replace("_", "")
    return result.error or CellError(name=name, message="The cell has not run.")


def traceback_of(status: Status, error: CellError) -> list[str]:
    """Lines that name the error. After a stop, the kernel's say only where the cell was."""
    lines = error.traceback.split("\n") if error.traceback else []
    whole = status == "error" and error.name in error.traceback
    return lines if whole else [*lines, f"{error.name}: {error.message}"]


def _describe(finished: CellFinished, started: bool) -> str:
    """What the gateway has to say comes before anything that the cell wrote."""
    error = finished.error
    explained = bool(finished.stopped) or finished.status not in ("ok", "error")
    verdict = statuses.verdict(
        finished.status,
        finished.variables,
        reason=error.message.strip() or error.name if error and explained else "",
        stopped=bool(finished.stopped),
        started=started,
        undone=finished.defined is None,
        notices=[notice.code for notice in finished.notices],
    )
    first = [n for n in finished.notices if n.code in statuses.VARIABLE_NOTICES]
    parts = [" ".join(verdict), *(notice.message for notice in first)]
    if output := "".join(_output(finished)).rstrip("\n"):
        parts.append(f"Partial output:\n{output}" if finished.stopped else output)
    if stderr := _stream(finished, "stderr").rstrip("\n"):
        parts.append(f"stderr:\n{stderr}")
    if error:
        # The verdict has given the message already.
        place = error.traceback.removesuffix(f"{error.name}: {error.message}")
        parts.append(place.strip("\n") if explained else _error(error))
    files = [
        f"{f.name} ({f.media_type}, {f.size:,} bytes)" for f in finished.files if not f.withheld
    ]
    parts += [_listed("Files saved in /outputs", files), _listed("Files deleted", finished.deleted)]
    parts += [f"Notice: {notice.message}" for notice in finished.notices if notice not in first]
    if finished.hint:
        parts.append(f"Hint: {finished.hint}")
    nothing = "The cell ran and showed nothing." if finished.status == "ok" else "The cell failed."
    return "\n".join(filter(None, parts)) or nothing


def _output(finished: CellFinished) -> Iterator[str]:
    """stdout, displays and the value, in the order in which they came."""
    displays = sum(map(_is_display, finished.outputs))
    share = max(256, _DISPLAYS_TEXT_BYTES // max(displays, 1))
    number = 0
    for output in finished.outputs:
        if _is_display(output):
            number += 1
            text = _display(output["data"], number, share)
        elif output["output_type"] == "execute_result":
            text = output["data"]["text/plain"]
        else:
            text = output["text"] if output.get("name") == "stdout" else ""
        if text:
            yield text if text.endswith("\n") else f"{text}\n"


def _display(data: dict[str, Any], number: int, limit: int) -> str:
    text = data.get("text/plain", "")
    if picture := next((kind for kind in IMAGE_TYPES if kind in data), None):
        return f"[Display {number}: {picture}] {clean_text(text, 256)}".rstrip()
    if "application/json" in data and (not text or text.startswith("<")):
        text = json.dumps(data["application/json"], ensure_ascii=False)
    return clean_text(text, limit)


def _error(error: CellError) -> str:
    traceback = error.traceback.strip("\n")
    # A syntax error's message ends with its line, which its traceback gives in another way.
    message = re.sub(r" \(line \d+\)$", "", error.message)
    if error.name in traceback and message[:100].strip() in traceback:
        return traceback
    summary = f"{error.name}: {error.message}" if error.message else error.name
    return f"{traceback}\n{summary}".lstrip("\n")


def _listed(title: str, items: list[str]) -> str:
    shown = [clean_text(item, 1200) for item in items[:_LISTED_FILES]]
    return f"{title}: {some(shown, _LISTED_FILES, total=len(items))}" if items else ""


def _stream(finished: CellFinished, name: str) -> str:
    return "".join(output["text"] for output in finished.outputs if output.get("name") == name)


def _is_display(output: dict[str, Any]) -> bool:
    if output["output_type"] == "execute_result":
        return bool(output["data"].keys() != {"text/plain"})
    return bool(output["output_type"] == "display_data")
