"""What a model is told about its sandbox. Every figure and name comes from the gateway."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelgateway.errors import Forbidden
from kernelgateway.reply_models import ProfileFacts
from kernelgateway.results import Input
from kernelgateway.wording.markdown import exact_size, size, some
from kernelgateway.wording.packages import worth_using
from kernelgateway.wording.shared_files import describe_shared

TOOL_NAME = "execute_python"

_LISTED_INPUTS = 50
_LISTED_COLUMNS = 60
_LISTED_REMARKS = 12
# The description goes to the model with every turn, so only so much of it is about tables.
_TABLES_CHARACTERS = 8000
_IMPORT = "from kernelgateway_ipython.tables import"


def tool_parameters() -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"code": {"type": "string", "description": "The Python code of one cell."}},
        "required": ["code"],
        "additionalProperties": False,
    }


def describe_tool(profile: ProfileFacts, inputs: Sequence[Input], note: str = "") -> str:
    """What is short and always needed comes first, since some hosts cut a long description."""
    if profile.operations_only:
        message = f"The profile {profile.name!r} runs no code, only fixed operations."
        raise Forbidden("operations_only", message)
    house = profile.instructions, describe_shared(profile.shared)
    lines = [*_sandbox(profile), note, *house, *_calls(profile), *describe_inputs(inputs)]
    return "\n".join(filter(None, lines))


def _sandbox(profile: ProfileFacts) -> Iterator[str]:
    limits = profile.limits
    yield (
        f"Run Python {profile.python} as one cell of a sandboxed notebook, in UTC. Variables and "
        "imports stay, unless a result says that they are lost. You get what the cell prints, its "
        "last expression, and the pictures that it displays."
    )
    yield (
        "Uploads are in /inputs (read-only): use their full paths. Write files for the user in "
        "/outputs, the working folder. The user does not get /tmp."
    )
    yield (
        f"A cell may take {limits['wall_seconds']:g} s, and {limits['cpu_seconds']:g} s of CPU "
        f"time. Memory is {exact_size(limits['memory_bytes'])}. Printed output is cut at "
        f"{exact_size(limits['stdout_bytes'])}, and displays at {limits['displays']}. /outputs may "
        f"hold {limits['artifacts']} files of up to {exact_size(limits['artifact_bytes'])} each, "
        f"{exact_size(limits['artifacts_bytes'])} in all."
    )
    if {"formualizer", "rdocx", "rpptx"} <= profile.packages.keys():
        yield (
            "A saved workbook's formulas get their values. Before you hand a file over, look at it "
            "with show_pages(path, pages=None): it draws .docx, .pptx, .pdf and .xlsx. "
            "to_pdf(path, output) converts .docx and .pptx. Neither needs an import."
        )
    packages = ", ".join(worth_using(profile.packages)) or "the standard library only"
    yield f"Nothing can be installed. Packages: {packages}."
    if not profile.allow_processes:
        yield "There is no shell, and no process can be started."
    elif not profile.allow_shell:
        yield "Processes can be started, but there is no shell."


def _calls(profile: ProfileFacts) -> Iterator[str]:
    if not profile.signatures:
        yield "There is no network."
        return
    yield "There is no network, except through these (pass a tool's arguments by name):"
    yield from (f"- {signature}" for signature in profile.signatures)
    limits = profile.limits
    yield (
        f"A cell may make {limits['egress_calls']} such calls, of {limits['egress_seconds']:g} s "
        f"each. A request may have {exact_size(limits['egress_request_bytes'])}, and a reply "
        f"{exact_size(limits['egress_response_bytes'])}."
    )


def describe_inputs(inputs: Sequence[Input]) -> Iterator[str]:
    """The files by name, and then as many of the tables among them as there is room for."""
    if not inputs:
        return
    listed = [f"{file.path!r} ({size(file.size)})" for file in inputs]
    yield f"The inputs are: {some(listed, _LISTED_INPUTS)}."
    room, left_out = _TABLES_CHARACTERS, 0
    first_with: dict[str, str] = {}  # monthly files have the same columns, which are given once
    for file in inputs:
        if not file.summary:
            continue
        text, columns = _table(file.path, file.summary, first_with)
        if len(text) > room:
            left_out += 1
            continue
        room -= len(text)
        first_with.setdefault(columns, file.path)
        yield text
    if left_out:
        yield (
            f"Tables that are not described here: {left_out}. For the columns of one: "
            f"{_IMPORT} summarize; summarize(path)"
        )
    if any(_has_choices(file.summary or {}) for file in inputs):
        yield f"To set what a note asks for: {_IMPORT} read_table; read_table(path, option=value)"


def _has_choices(summary: Mapping[str, Any]) -> bool:
    return bool(summary.get("ambiguities")) or "other_sheets" in summary.get("features", ())


def _table(path: str, summary: Mapping[str, Any], first_with: Mapping[str, str]) -> tuple[str, str]:
    """A table's description, and the part of it that lists the columns."""
    if "columns" not in summary:
        is_unfinished = str(summary["error"]).startswith("No summary")
        what = "has not been examined" if is_unfinished else "could not be read as a table"
        return f"{path!r} {what}: {summary['error']!r}", ""
    named = [f"{column['name']!r} ({column['type']})" for column in summary["columns"]]
    unseen = summary.get("left_out", {}).get("columns", 0)
    columns = some(named, _LISTED_COLUMNS, total=len(named) + unseen)
    which = f"as in {first_with[columns]!r}" if columns in first_with else columns
    if "error" in summary:
        return (
            f"{path!r} is a table that is too large to check: {summary['error']!r} Columns, going "
            f"by its first rows: {which}. {_in_little_memory(path, summary['format'])}"
        ), columns
    lines = [f"{path!r} is a table. Rows: {summary['rows']}. Columns: {which}."]
    if read := summary.get("read"):
        lines.append(f"  With pandas as pd, read it with: {read}")
    if unreadable := [_unreadable(c) for c in summary["columns"] if c.get("examples")]:
        lines.append(
            "  Values that do not fit their column's type, which that call makes missing unless "
            f"a note says that it keeps the column as text: {some(unreadable, _LISTED_REMARKS)}"
        )
    if remarks := [*summary.get("ambiguities", ()), *summary.get("notes", ())]:
        lines.append(f"  Notes: {some(list(map(repr, remarks)), _LISTED_REMARKS)}")
    return "\n".join(lines), columns


def _unreadable(column: Mapping[str, Any]) -> str:
    line, value = (column["examples"][0][key] for key in ("line", "value"))
    return f"{column.get('unparseable')} in {column['name']!r} (line {line} has {value!r})"


def _in_little_memory(path: str, kind: str) -> str:
    reader = {"csv": "csv", "tsv": "csv", "jsonl": "json", "parquet": "parquet"}.get(kind)
    if reader is None:
        return "Go through its rows with openpyxl's read_only=True, or ask for it as CSV."
    return f"DuckDB queries it in little memory: duckdb.read_{reader}({path!r})"
