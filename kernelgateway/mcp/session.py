"""One MCP session: its tools, and the one conversation that they act on."""

import asyncio
import base64
import inspect
import json
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Generic, TypeVar

from mcp import types
from pydantic import BaseModel, ValidationError

from kernelgateway.client import (
    Artifact,
    AsyncClient,
    AsyncConversation,
    Conflict,
    Invalid,
    NotFound,
    Output,
    Refusal,
)
from kernelgateway.client.description import describe_inputs, describe_tool
from kernelgateway.client.formats import TOOL_NAME
from kernelgateway.mcp import arguments, contents
from kernelgateway.mcp.folders import Folders
from kernelgateway.outputs.text import clean_text
from kernelgateway.policy.operations import Convert, Describe, Duplicates, Filter, Total

log = logging.getLogger(__name__)
T = TypeVar("T")

Listener = Callable[[Output], Awaitable[None]]
_OPERATIONS = (Describe, Total, Duplicates, Filter, Convert)
_ERROR_BYTES = 4 << 10


@dataclass(frozen=True)
class _Tool:
    model: type[BaseModel]
    act: Callable[[Any], Awaitable[types.CallToolResult]]
    more: str = ""
    read_only: bool = False


class _Once(Generic[T]):
    """Calls share one task, which outlives a caller that is cancelled. A refusal is not kept."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self.task: asyncio.Task[T] | None = None

    async def __call__(self) -> T:
        if self.task is None or (self.task.done() and self.task.exception()):
            self.task = asyncio.create_task(self._work())
        return await asyncio.shield(self.task)


class Session:
    """The conversation starts at the first call, so a client that only lists costs no sandbox."""

    def __init__(self, client: AsyncClient, profile: str, folders: Folders | None = None) -> None:
        self._client = client
        self._profile_name = profile
        self._folders = folders
        self._profile = _Once(lambda: client.profile(profile))
        self._conversation = _Once(self._start)
        self._end = _Once(self._close)

    async def list_tools(self) -> list[types.Tool]:
        return [_listed(name, tool) for name, tool in (await self._tools(None)).items()]

    async def call(
        self, name: str, given: dict[str, Any], listener: Listener
    ) -> types.CallToolResult:
        """What a model can mend comes back as a result, since it never sees a protocol error."""
        try:
            tools = await self._tools(listener)
            if (tool := tools.get(name)) is None:
                raise NotFound("no_such_tool", f"The tools here are: {', '.join(tools)}.")
            fixed = {"operation": name} if tool.model in _OPERATIONS else {}
            return await tool.act(tool.model.model_validate({**given, **fixed}))
        except ValidationError as error:
            wrong = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            problem = f"Wrong arguments. {'; '.join(wrong)}"
        except Refusal as refusal:
            problem = refusal.message
            if refusal.code in ("conversation_ended", "conversation_not_found"):
                self._conversation.task = None
                problem += " The next call starts a new one, without its variables and files."
        except OSError as error:
            problem = f"{error.strerror}: {error.filename2 or error.filename}"
        return contents.of_text(clean_text(problem, _ERROR_BYTES), error=True)

    async def close(self) -> None:
        """Ends the conversation, even if the caller is cancelled meanwhile."""
        await self._end()

    async def _close(self) -> None:
        if self._profile.task:  # an embedded gateway may still be building its image
            self._profile.task.cancel()
        try:
            if self._conversation.task:
                await (await self._conversation.task).end()
        except Refusal as refusal:
            log.warning("No conversation was ended: %s", refusal)
        finally:
            await self._client.close()

    async def _start(self) -> AsyncConversation:
        started = await self._client.start(profile=self._profile_name, metadata={"via": "mcp"})
        folder = self._client.data_dir
        log.info("Conversation %s%s", started.id, f" is recorded in {folder}" if folder else "")
        return started

    async def _tools(self, listener: Listener | None) -> dict[str, _Tool]:
        profile = await self._profile()

        async def execute(given: arguments.ExecutePython) -> types.CallToolResult:
            conversation = await self._conversation()
            result = await conversation.run(given.code, timeout=given.timeout, on_output=listener)
            return contents.of_result(result)

        tools = {}
        if not profile.operations_only:
            described = f"{describe_tool(profile, [])}\nadd_input puts a file into /inputs."
            tools[TOOL_NAME] = _Tool(arguments.ExecutePython, execute, described)
            tools["get_result"] = _Tool(arguments.GetResult, self._get_result, read_only=True)
            tools["restart"] = _Tool(arguments.Restart, self._restart)
        tools["add_input"] = _Tool(arguments.AddInput, self._add_input)
        tools["list_artifacts"] = _Tool(arguments.ListArtifacts, self._list, read_only=True)
        tools["read_artifact"] = _Tool(arguments.ReadArtifact, self._read, read_only=True)
        if self._folders:
            shared = f"The shared folders are: {', '.join(map(str, self._folders.roots))}"
            tools["add_input"] = _Tool(arguments.AddInputOrPath, self._add_input, shared)
            tools["save_artifact"] = _Tool(arguments.SaveArtifact, self._save, shared)
        for model in _OPERATIONS:
            first = "Add the table with add_input first."
            tools[model.__name__.lower()] = _Tool(model, self._operate, first)
        return tools

    async def _get_result(self, given: arguments.GetResult) -> types.CallToolResult:
        conversation = await self._conversation()
        return contents.of_result(await conversation.result(given.cell, wait=given.wait))

    async def _restart(self, _: arguments.Restart) -> types.CallToolResult:
        await (await self._conversation()).restart()
        return contents.of_text("The kernel is new. Variables and imports are gone; files remain.")

    async def _operate(self, given: Describe) -> types.CallToolResult:
        chosen = given.model_dump(exclude={"operation"}, exclude_defaults=True)
        conversation = await self._conversation()
        return contents.of_result(await conversation.operate(given.operation, **chosen))

    async def _add_input(self, given: arguments.AddInput) -> types.CallToolResult:
        sources = given.model_dump(exclude={"name"})
        if sum(value is not None for value in sources.values()) != 1:
            raise Invalid("invalid_request", f"Give exactly one of: {', '.join(sources)}.")
        conversation = await self._conversation()
        if self._folders and (path := sources["path"]) is not None:
            real = await asyncio.to_thread(self._folders.find, path)
            if await asyncio.to_thread(real.is_dir):
                lines = describe_inputs(await conversation.upload(real, given.name))
                return contents.of_text("\n".join([*lines, "Hidden names are never added."]))
            with await asyncio.to_thread(self._folders.open, path) as file:
                added = await conversation.upload(file, given.name or PurePath(path).name)
        else:
            added = await conversation.upload(_content(given), given.name)
        return contents.of_text(added.model_dump_json(exclude_none=True))

    async def _list(self, _: arguments.ListArtifacts) -> types.CallToolResult:
        artifacts = await (await self._conversation()).artifacts()
        return contents.of_text(json.dumps([a.model_dump() for a in artifacts], ensure_ascii=False))

    async def _read(self, given: arguments.ReadArtifact) -> types.CallToolResult:
        artifact = await self._find(given.name)
        data = await (await self._conversation()).read(artifact)
        return await asyncio.to_thread(contents.of_artifact, artifact, data, given.offset)

    async def _save(self, given: arguments.SaveArtifact) -> types.CallToolResult:
        assert self._folders
        artifact = await self._find(given.name)
        folder = await asyncio.to_thread(self._folders.for_saving, given.folder, artifact.name)
        if await asyncio.to_thread(os.path.lexists, target := folder / artifact.name):
            raise Conflict("file_exists", f"{target} exists. Choose another name or folder.")
        await (await self._conversation()).download(artifact, folder, replace=False)
        return contents.of_text(f"Saved as {target} ({artifact.size:,} bytes).")

    async def _find(self, name: str) -> Artifact:
        for artifact in await (await self._conversation()).artifacts():
            if name in (artifact.name, f"/outputs/{artifact.name}"):
                return artifact
        raise NotFound("artifact_not_found", f"{name!r} is not among those of list_artifacts.")


def _content(given: arguments.AddInput) -> bytes:
    try:
        if given.text is not None:
            return given.text.encode()
        return base64.b64decode("".join((given.base64 or "").split()), validate=True)
    except ValueError as error:
        raise Invalid("invalid_request", f"The content cannot be decoded: {error}.") from None


def _listed(name: str, tool: _Tool) -> types.Tool:
    schema = tool.model.model_json_schema()
    schema.pop("description", None)
    if tool.model in _OPERATIONS:
        del schema["properties"]["operation"]
        schema["required"].remove("operation")
    description = f"{inspect.cleandoc(tool.model.__doc__ or '')}\n{tool.more}".strip()
    hints = types.ToolAnnotations(read_only_hint=tool.read_only)
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)
