"""Each tool: its arguments, and what it does. A model reads the docstrings and descriptions."""

import asyncio
import base64
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar, Literal, cast

from mcp.types import CallToolResult as Reply
from pydantic import BaseModel, ConfigDict, Field

from kernelgateway.client import Artifact, AsyncConversation, Input, Output
from kernelgateway.errors import Conflict, Invalid, NotFound
from kernelgateway.mcp import contents
from kernelgateway.mcp.chat import Chat
from kernelgateway.mcp.folders import Folders
from kernelgateway.mcp.listing import Effect
from kernelgateway.wording.description import describe_inputs

Listener = Callable[[Output], Awaitable[None]]


@dataclass(frozen=True)
class Context:
    chat: Chat
    conversation: AsyncConversation
    folders: Folders | None
    listener: Listener


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    effect: ClassVar[Effect] = "adds"

    async def act(self, context: Context) -> Reply:
        raise NotImplementedError


class ExecutePython(Tool):
    code: str = Field(description="The Python code of one cell.")
    timeout: float | None = Field(
        default=None, gt=0, description="Seconds. It can only lower the usual limit."
    )

    async def act(self, context: Context) -> Reply:
        result = await context.conversation.run(
            self.code, timeout=self.timeout, on_output=context.listener
        )
        await context.chat.note_result(result)
        return await asyncio.to_thread(contents.of_result, result)


class GetResult(Tool):
    """Get the result of a cell that was waiting for a person's approval."""

    cell: str = Field(description="The id that execute_python gave.")
    wait: float = Field(default=30, ge=0, le=600, description="The most seconds to wait for it.")

    effect = "reads"

    async def act(self, context: Context) -> Reply:
        result = await context.conversation.result(self.cell, wait=self.wait)
        return await asyncio.to_thread(contents.of_result, result)


class AddInput(Tool):
    """Put a file into the sandbox, as /inputs/NAME. A table gets a summary of its columns."""

    name: str | None = Field(default=None, description="Such as sales.csv or 2024/jan.csv.")
    text: str | None = Field(default=None, description="The content of a text file.")
    base64: str | None = Field(default=None, description="The content of a binary file.")

    async def act(self, context: Context) -> Reply:
        sources = self.model_dump(exclude={"name"})
        if sum(value is not None for value in sources.values()) != 1:
            raise Invalid("invalid_request", f"Give exactly one of: {', '.join(sources)}.")
        if context.folders and (path := sources["path"]) is not None:
            real = await asyncio.to_thread(context.folders.find, path)
            if await asyncio.to_thread(real.is_dir):
                inputs = cast(list[Input], await context.conversation.upload(real, self.name))
                lines = list(describe_inputs(inputs))
                if replaced := sum(each.replaced is not None for each in inputs):
                    lines.append(f"{replaced} of them replaced an input of the same name.")
                return contents.of_text("\n".join([*lines, "Hidden names are never added."]))
            with await asyncio.to_thread(context.folders.open, path) as file:
                added = await context.conversation.upload(file, self.name or PurePath(path).name)
        else:
            added = await context.conversation.upload(self._content(), self.name)
        return contents.of_text(added.model_dump_json(exclude_none=True))

    def _content(self) -> bytes:
        try:
            if self.text is not None:
                return self.text.encode()
            return base64.b64decode("".join((self.base64 or "").split()), validate=True)
        except ValueError as error:
            raise Invalid("invalid_request", f"The content cannot be decoded: {error}.") from None


class AddInputOrPath(AddInput):
    """Put a file into the sandbox, as /inputs/NAME. A table gets a summary of its columns.
    Give `path` for a file or a folder of the user's, or else `name` with its content."""

    path: str | None = Field(default=None, description="A file or a folder, in a shared folder.")


class ListArtifacts(Tool):
    """List the files under /outputs."""

    effect = "reads"

    async def act(self, context: Context) -> Reply:
        return contents.of_artifacts(await context.conversation.artifacts())


class ReadArtifact(Tool):
    """Read a file under /outputs: a picture, a page of a text, or a small binary file."""

    name: str = Field(description="Its path under /outputs.")
    offset: int = Field(default=0, ge=0, description="In a text, the byte to start from.")

    effect = "reads"

    async def act(self, context: Context) -> Reply:
        artifact = await _find(context.conversation, self.name)
        data = await context.conversation.read(artifact)
        return await asyncio.to_thread(contents.of_artifact, artifact, data, self.offset)


class SaveArtifact(Tool):
    """Hand a file under /outputs to the user, by saving it in a shared folder.
    It never replaces a file."""

    name: str = Field(description="Its path under /outputs.")
    folder: str = Field(default=".", description="By default, the first shared folder.")

    async def act(self, context: Context) -> Reply:
        assert context.folders
        artifact = await _find(context.conversation, self.name)
        folder = await asyncio.to_thread(context.folders.for_saving, self.folder, artifact.name)
        if await asyncio.to_thread(os.path.lexists, target := folder / artifact.name):
            raise Conflict("file_exists", f"{target} exists. Choose another name or folder.")
        await context.conversation.download(artifact, folder, replace=False)
        return contents.of_text(f"Saved as {target} ({artifact.size:,} bytes).")


class AddMessage(Tool):
    """Record the user's question, or check your answer before you give it. Each figure of an answer
    gets a verdict: computed, given (by the user), typed (only into code), partial (from a failed
    cell) or not_found. Compute those of the last three kinds in a cell, or leave them out."""

    role: Literal["user", "assistant"] = Field(description="Whose words these are.")
    text: str = Field(description="The whole question or answer.")

    async def act(self, context: Context) -> Reply:
        checked = await context.conversation.add_message(self.role, self.text)
        return contents.of_text(checked.model_dump_json())


class Restart(Tool):
    """Start a new Python kernel. Variables and imports are lost, and files stay."""

    effect = "destroys"

    async def act(self, context: Context) -> Reply:
        await context.conversation.restart()
        return contents.of_text("The kernel is new. Variables and imports are gone; files remain.")


class NewConversation(Tool):
    """End this conversation, and start one with no variables, inputs or files. Use it when a new
    chat finds the work of an earlier one. What was not saved for the user stays only on the record.
    """

    effect = "destroys"

    async def act(self, context: Context) -> Reply:
        return contents.of_text("This is a new conversation, with no variables and no files.")


async def _find(conversation: AsyncConversation, name: str) -> Artifact:
    for artifact in await conversation.artifacts():
        if name in (artifact.name, f"/outputs/{artifact.name}"):
            return artifact
    raise NotFound("artifact_not_found", f"{name!r} is not among those of list_artifacts.")
