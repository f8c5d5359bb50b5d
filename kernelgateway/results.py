"""What a caller gets back. These models are public: fields are added, never changed."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Status = Literal[
    "ok",
    "error",
    "denied",
    "timeout",
    "cpu_limit",
    "out_of_memory",
    "crashed",
    "interrupted",
    "artifact_limit",
    "pending_approval",
    "unavailable",
]
Variables = Literal["kept", "lost", "replayed", "rolled_back", "restored"]
Verdict = Literal["computed", "typed", "given", "partial", "not_found"]


class Notice(BaseModel):
    """Something that was cut, removed, refused or not reproduced, and what to do about it."""

    code: str
    message: str


class CellError(BaseModel):
    name: str
    message: str
    traceback: str = ""


class Usage(BaseModel):
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory_bytes: int | None = None


class Artifact(BaseModel):
    """One version of a regular file under /outputs."""

    name: str
    size: int
    sha256: str
    media_type: str


class Input(BaseModel):
    """An uploaded file. `summary` describes a table, and is null for other files."""

    name: str
    path: str
    size: int
    sha256: str
    summary: dict[str, Any] | None
    replaced: str | None = Field(
        default=None, description="The SHA-256 of the other content that this name had before."
    )


class Table(BaseModel):
    """The first rows and columns of a DataFrame. The totals show whether there are more."""

    columns: list[str]
    types: list[str] = Field(description="Each column's pandas dtype.")
    index_columns: int = Field(description="How many of the first columns hold the index.")
    rows: list[list[bool | int | float | str | None]]
    total_rows: int
    total_columns: int


class QueryLayout(BaseModel):
    """The columns of a query's result."""

    source: str
    columns: list[str]
    types: list[str] = Field(description="Each column's Arrow type, or numeric.")


class CellResult(BaseModel):
    """How a cell ended, and what it made."""

    id: str
    status: Status
    variables: Variables = Field(description="What became of earlier variables.")
    stdout: str
    stderr: str
    value: str | None = Field(description="The last expression, as text.")
    table: Table | None = Field(None, description="Set when that value is a DataFrame.")
    error: CellError | None
    hint: str | None = Field(None, description="What may mend the error.")
    displays: list[dict[str, Any]] = Field(description="Each maps a MIME type to its data.")
    artifacts: list[Artifact] = Field(description="Files that this cell made or changed.")
    queries: list[QueryLayout] = Field(default=[], description="Of each query that succeeded.")
    notices: list[Notice]
    usage: Usage
    text: str = Field(description="All of it as one compact text to hand to a model.")


class CheckedFigure(BaseModel):
    """Where a figure in an answer came from. That does not show that it is right."""

    text: str = Field(description="As the answer has it.")
    verdict: Verdict
    cell: str | None = Field(description="The id of the first cell that showed or typed it.")


class CheckedMessage(BaseModel):
    figures: list[CheckedFigure] = Field(description="In the text's order. None for the user's.")
