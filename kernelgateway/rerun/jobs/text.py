"""Selected cells as the text of a script or a notebook."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.errors import Invalid
from kernelgateway.events import CellFinished
from kernelgateway.files.summaries import Summary
from kernelgateway.policy.source import Reader, Source, TooComplex, split_lines
from kernelgateway.rerun.layouts import Layouts
from kernelgateway.results import QueryLayout

# These time a cell or choose a screen, and a job has no use for either.
_NEEDLESS_MAGIC = re.compile(r"\A\s*%%time[ \t]*\n|\A\s*%matplotlib inline[ \t]*(?:\n|\Z)")
# A notebook closes its figures after each cell. In one script, the next plot would land on them.
_CLOSE_FIGURES = 'import matplotlib.pyplot\nmatplotlib.pyplot.close("all")'
# A record may come from anyone.
_READER_BUDGET = 4 << 20
# A job holds the hash of its own text, taken with zeros in that place.
_HEADER = "# A job from `kernelgateway extract`. Checksum: "
_CHECKSUM = re.compile(rb"(?<=%s)[0-9a-f]{64}" % re.escape(_HEADER).encode())
_NO_CHECKSUM = "0" * 64
_LARGEST_JOB_BYTES = 64 << 20
_ABOUT_LAYOUTS = "# `kernelgateway run` fails on data that is not laid out as this was."
_LAYOUT = "# kernelgateway layout: "
_QUERY = "# kernelgateway query: "
_LAYOUTS = TypeAdapter(dict[str, Summary | None])
# How Jupytext marks, in a script, the cell that has papermill's tag.
PARAMETERS_CELL = '# %% tags=["parameters"]'
_PARAMETER_TAGS = {"parameters", "injected-parameters"}


@dataclass(frozen=True)
class Piece:
    """A cell in a job.

    Of a cell that ended early, the job takes the `statements` that ran to their end. Or it takes
    all, `guarded` by a `try`, when even the failing statement did something that matters.
    """

    cell: RecordedCell
    part: Literal["whole", "statements", "guarded"] = "whole"

    @property
    def finished(self) -> CellFinished:
        assert self.cell.finished
        return self.cell.finished


def job_file(
    cells: Sequence[str], comments: Sequence[str], layouts: Layouts, *, is_notebook: bool
) -> bytes:
    """Only comments are added to the code that was proved."""
    # On a script's first two lines, a comment with `coding=` in it would choose the encoding.
    header = "\n".join([_HEADER + _NO_CHECKSUM, "#", *(f"# {line}" for line in comments)])
    cells = [header, *cells]
    lines = [_LAYOUT + json.dumps({name: layout}) for name, layout in layouts.inputs.items()]
    lines += [_QUERY + json.dumps(query.model_dump()) for query in layouts.queries]
    if lines:
        cells.append("\n".join([_ABOUT_LAYOUTS, *lines]))
    return _with_checksum((as_notebook if is_notebook else script)(cells).encode())


def layouts_in(code: str) -> Layouts:
    """Raises `ValueError` if one cannot be read."""
    layouts = Layouts()
    for line in split_lines(code):
        if line.startswith(_LAYOUT):
            layouts.inputs |= _LAYOUTS.validate_json(line.removeprefix(_LAYOUT))
        elif line.startswith(_QUERY):
            layouts.queries.append(QueryLayout.model_validate_json(line.removeprefix(_QUERY)))
    return layouts


def is_unedited_job(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > _LARGEST_JOB_BYTES:
        return False
    job = path.read_bytes()
    return bool(_CHECKSUM.search(job)) and _with_checksum(job) == job


def _with_checksum(job: bytes) -> bytes:
    checksum = hashlib.sha256(_CHECKSUM.sub(_NO_CHECKSUM.encode(), job, count=1)).hexdigest()
    return _CHECKSUM.sub(checksum.encode(), job, count=1)


def cells_of_job(pieces: Sequence[Piece]) -> list[str]:
    """Each begins with a comment that says where it is from."""
    cells = []
    for piece in pieces:
        try:
            code, remark = _code(piece)
        except (SyntaxError, TooComplex):
            message = f"Cell {piece.cell.number} ran, but this Python cannot read its code."
            raise Invalid("unreadable_cell", message) from None
        if not code.strip():
            continue
        lines = [f"# Cell {piece.cell.number}{remark}", code.strip("\n").rstrip()]
        if piece is not pieces[-1] and piece.cell.showed_a_figure:
            lines.append(_CLOSE_FIGURES)
        cells.append("\n".join(lines))
    return cells


def script(cells: Sequence[str]) -> str:
    return "\n\n".join(cells) + "\n"


def as_notebook(cells: Sequence[str]) -> str:
    shared: dict[str, object] = {
        "cell_type": "code",
        "metadata": {},
        "execution_count": None,
        "outputs": [],
    }
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    content = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": kernel},
        "cells": [{**shared, "id": f"cell-{n}", "source": code} for n, code in enumerate(cells, 1)],
    }
    return json.dumps(content, ensure_ascii=False, indent=1) + "\n"


def script_of_notebook(text: str) -> str:
    """The code cells of a notebook as one script. Raises `ValueError` if it is no notebook."""
    try:
        cells = json.loads(text)["cells"]
        return script([_source(cell) for cell in cells if cell["cell_type"] == "code"])
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("it has no list of cells with their sources") from error


def _source(cell: dict[str, Any]) -> str:
    source = "".join(cell["source"])
    has_parameters = _PARAMETER_TAGS.intersection(cell.get("metadata", {}).get("tags", ()))
    return f"{PARAMETERS_CELL}\n{source}\n# %%" if has_parameters else source


def read_code(code: str, budget: float = _READER_BUDGET) -> tuple[Source, ast.Module]:
    """Raises `SyntaxError` or `TooComplex`."""
    source = Reader(sys.version_info.minor, budget).translate(code)
    return source, Reader(sys.version_info.minor).parse("".join(source.python))


def _code(piece: Piece) -> tuple[str, str]:
    """The code, and what the comment above it adds."""
    submitted = piece.cell.submitted
    written = (submitted.executed or submitted.code).replace("\r\n", "\n").replace("\r", "\n")
    reader = Reader(sys.version_info.minor, _READER_BUDGET)
    if piece.part == "whole":
        written = _NEEDLESS_MAGIC.sub("", written)
    source = reader.translate(written)
    # A cell magic works only on a cell's first line, so it is written as the call that it means.
    is_cell_magic = "".join(source.written).lstrip().startswith("%%")
    lines = source.python if is_cell_magic else source.written
    if piece.part == "whole":
        return "".join(lines), ""

    python = "".join(source.python)
    statements = Reader(sys.version_info.minor).parse(python).body
    if piece.part == "guarded":
        body = _indented(python)
        if any(_spans_lines(node) for each in statements for node in ast.walk(each)):
            body = "\n".join(_indented(ast.unparse(each)) for each in statements)
        code = f"try:\n{body.rstrip()}\nexcept (Exception, SystemExit):\n    pass"
        return code, ", which ended early. What it had done by then is needed."
    done = piece.finished.used.statements if piece.finished.used else 0
    if done >= len(statements):
        return "".join(lines), ""
    if not done:
        return "", ""
    last, following = statements[done - 1], statements[done]
    kept = lines[: last.end_lineno]
    if following.lineno == last.end_lineno:  # a semicolon is between them
        kept[-1] = kept[-1].encode()[: last.end_col_offset].decode(errors="ignore")
    return "".join(kept), f", up to line {following.lineno}, where it ended early"


def _spans_lines(node: ast.AST) -> bool:
    """Indenting such a string would change it."""
    return isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno != node.end_lineno


def _indented(code: str) -> str:
    return "".join(f"    {line}" for line in split_lines(code))
