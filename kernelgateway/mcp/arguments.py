"""The arguments of each tool. A model reads the docstrings and descriptions. They are public."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ExecutePython(Arguments):
    code: str = Field(description="The Python code of one cell.")
    timeout: float | None = Field(
        default=None, gt=0, description="Seconds. It can only lower the usual limit."
    )


class GetResult(Arguments):
    """Get the result of a cell that was waiting for a person's approval."""

    cell: str = Field(description="The id that execute_python gave.")
    wait: float = Field(default=30, ge=0, le=600, description="The most seconds to wait for it.")


class AddInput(Arguments):
    """Put a file into the sandbox, as /inputs/NAME. A table gets a summary of its columns."""

    name: str | None = Field(default=None, description="Such as sales.csv or 2024/jan.csv.")
    text: str | None = Field(default=None, description="The content of a text file.")
    base64: str | None = Field(default=None, description="The content of a binary file.")


class AddInputOrPath(AddInput):
    """Put a file into the sandbox, as /inputs/NAME. A table gets a summary of its columns.
    Give `path` for a file or a folder of the user's, or else `name` with its content."""

    path: str | None = Field(default=None, description="A file or a folder, in a shared folder.")


class ListArtifacts(Arguments):
    """List the files under /outputs."""


class ReadArtifact(Arguments):
    """Read a file under /outputs: a picture, a page of a text, or a small binary file."""

    name: str = Field(description="Its path under /outputs.")
    offset: int = Field(default=0, ge=0, description="In a text, the byte to start from.")


class SaveArtifact(Arguments):
    """Hand a file under /outputs to the user, by saving it in a shared folder.
    It never replaces a file."""

    name: str = Field(description="Its path under /outputs.")
    folder: str = Field(default=".", description="By default, the first shared folder.")


class AddMessage(Arguments):
    """Record the user's question, or check your answer before you give it. Each figure of an answer
    gets a verdict: computed, given (by the user), typed (only into code), partial (from a failed
    cell) or not_found. Compute those of the last three kinds in a cell, or leave them out."""

    role: Literal["user", "assistant"] = Field(description="Whose words these are.")
    text: str = Field(description="The whole question or answer.")


class Restart(Arguments):
    """Start a new Python kernel. Variables and imports are lost, and files stay."""


class NewConversation(Arguments):
    """End this conversation, and start one with no variables, inputs or files. Use it when a new
    chat finds the work of an earlier one. What was not saved for the user stays only on the record.
    """
