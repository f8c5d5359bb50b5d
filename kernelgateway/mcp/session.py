"""One MCP session: its tools, and the one conversation that they act on."""

import asyncio
import base64
import os
from collections.abc import Awaitable, Callable, Collection
from pathlib import PurePath
from typing import Any, cast

from mcp import types
from pydantic import ValidationError

from kernelgateway.client import (
    Artifact,
    AsyncClient,
    AsyncConversation,
    Conflict,
    Input,
    Invalid,
    NotFound,
    Output,
    Refusal,
)
from kernelgateway.mcp import arguments, contents
from kernelgateway.mcp.chat import Chat, Once
from kernelgateway.mcp.folders import Folders
from kernelgateway.mcp.listing import Tool
from kernelgateway.outputs.text import clean_text
from kernelgateway.policy.operations import Convert, Describe, Duplicates, Filter, Total
from kernelgateway.wording.description import TOOL_NAME, describe_inputs, describe_tool

Listener = Callable[[Output], Awaitable[None]]
_OPERATIONS = (Describe, Total, Duplicates, Filter, Convert)
TOOLS = (
    *(TOOL_NAME, "get_result", "restart", "new_conversation", "add_message"),
    *("add_input", "list_artifacts", "read_artifact", "save_artifact"),
    *(model.__name__.lower() for model in _OPERATIONS),
)
_ERROR_BYTES = 4 << 10
# A desktop client keeps one connection for all its chats.
_SHARED_BY_CHATS = "Files and variables here may be an earlier chat's."


def check_tools(names: Collection[str], folders: bool) -> None:
    if unknown := [name for name in names if name not in TOOLS]:
        message = f"There is no tool {unknown[0]!r}. The tools are: {', '.join(TOOLS)}."
        raise Invalid("bad_settings", message)
    if "save_artifact" in names and not folders:
        raise Invalid("bad_settings", "The tool save_artifact needs --folder.")


class Session:
    """It offers those of `tools` that the profile and `folders` allow."""

    def __init__(
        self,
        client: AsyncClient,
        profile: str,
        folders: Folders | None = None,
        *,
        key: str | None = None,
        user: str | None = None,
        tools: Collection[str] = TOOLS,
    ) -> None:
        self._client = client
        self._folders = folders
        self._chosen = tools
        self._profile = Once(lambda: client.profile(profile))
        self._chat = Chat(client, profile, key, user)
        self._end = Once(self._close)

    async def list_tools(self) -> list[types.Tool]:
        tools = await self._tools(None, await self._chat.inputs())
        return [tool.listed(name) for name, tool in tools.items()]

    async def call(
        self, name: str, given: dict[str, Any], listener: Listener
    ) -> types.CallToolResult:
        """What a model can mend comes back as a result, since it never sees a protocol error."""
        id = None
        try:
            tools = await self._tools(listener, [])
            if (tool := tools.get(name)) is None:
                raise NotFound("no_such_tool", f"The tools here are: {', '.join(tools)}.")
            fixed = {"operation": name} if tool.model in _OPERATIONS else {}
            checked = tool.model.model_validate({**given, **fixed})
            if isinstance(checked, arguments.NewConversation):
                await self._chat.leave()
            conversation = await self._chat.conversation()
            id = conversation.id
            reply = await tool.act(conversation, checked)
        except (ValidationError, Refusal, OSError) as error:
            reply = contents.of_text(clean_text(self._explain(error), _ERROR_BYTES), error=True)
        return contents.completed(reply, id, self._chat.take_notices())

    async def close(self) -> None:
        """Ends a conversation that has no key, even if the caller is cancelled meanwhile."""
        await self._end()

    async def _close(self) -> None:
        if self._profile.task:  # an embedded gateway may still be building its image
            self._profile.task.cancel()
        try:
            await self._chat.close()
        finally:
            await self._client.close()

    def _explain(self, error: ValidationError | Refusal | OSError) -> str:
        if isinstance(error, ValidationError):
            wrong = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return f"Wrong arguments. {'; '.join(wrong)}"
        if isinstance(error, OSError):
            return f"{error.strerror}: {error.filename2 or error.filename}"
        if error.code in ("conversation_ended", "conversation_not_found"):
            self._chat.forget()
            return f"{error} The next call starts a new one, without its variables and files."
        return error.message

    async def _tools(self, listener: Listener | None, inputs: list[Input]) -> dict[str, Tool]:
        profile = await self._profile()

        async def execute(
            conversation: AsyncConversation, given: arguments.ExecutePython
        ) -> types.CallToolResult:
            result = await conversation.run(given.code, timeout=given.timeout, on_output=listener)
            await self._chat.note_result(result)
            return await asyncio.to_thread(contents.of_result, result)

        tools = {}
        can_add = "add_input" in self._chosen
        earlier = ""
        if not self._chat.has_key:
            can_leave = "new_conversation" in self._chosen
            earlier = _SHARED_BY_CHATS + (" new_conversation clears them." if can_leave else "")
        if not profile.operations_only:
            notes = [earlier, "add_input puts a file into /inputs." if can_add else ""]
            described = describe_tool(profile, inputs, " ".join(notes).strip())
            # A profile's tools and URLs may change anything. The sandbox's files are on the record.
            outside = bool(profile.signatures)
            tools[TOOL_NAME] = Tool(
                arguments.ExecutePython,
                execute,
                described,
                effect="destroys" if outside else "adds",
                reaches_outside=outside,
            )
            tools["get_result"] = Tool(arguments.GetResult, _get_result, effect="reads")
            tools["restart"] = Tool(arguments.Restart, _restart, effect="destroys")
        if not self._chat.has_key:
            tools["new_conversation"] = Tool(arguments.NewConversation, _greet, effect="destroys")
        tools["add_message"] = Tool(arguments.AddMessage, _add_message)
        tools["add_input"] = Tool(arguments.AddInput, self._add_input)
        tools["list_artifacts"] = Tool(arguments.ListArtifacts, _list, earlier, effect="reads")
        tools["read_artifact"] = Tool(arguments.ReadArtifact, _read, effect="reads")
        if self._folders:
            shared = f"The shared folders are: {', '.join(map(str, self._folders.roots))}"
            tools["add_input"] = Tool(arguments.AddInputOrPath, self._add_input, shared)
            tools["save_artifact"] = Tool(arguments.SaveArtifact, self._save, shared)
        # The inputs are listed once: with execute_python, or else with the first operation.
        lines = (
            [] if TOOL_NAME in tools and TOOL_NAME in self._chosen else [*describe_inputs(inputs)]
        )
        for model in _OPERATIONS:
            if (name := model.__name__.lower()) in self._chosen:
                lines += ["Add a new table with add_input first."] if can_add else []
                more = "\n".join(lines)
                tools[name] = Tool(model, _operate, more, "reads" if model is Describe else "adds")
                lines = []
        if not (tools := {name: tool for name, tool in tools.items() if name in self._chosen}):
            message = f"The profile {profile.name!r} allows none of the tools that --tools names."
            raise Invalid("bad_settings", message)
        return tools

    async def _add_input(
        self, conversation: AsyncConversation, given: arguments.AddInput
    ) -> types.CallToolResult:
        sources = given.model_dump(exclude={"name"})
        if sum(value is not None for value in sources.values()) != 1:
            raise Invalid("invalid_request", f"Give exactly one of: {', '.join(sources)}.")
        if self._folders and (path := sources["path"]) is not None:
            real = await asyncio.to_thread(self._folders.find, path)
            if await asyncio.to_thread(real.is_dir):
                inputs = cast(list[Input], await conversation.upload(real, given.name))
                lines = list(describe_inputs(inputs))
                if replaced := sum(each.replaced is not None for each in inputs):
                    lines.append(f"{replaced} of them replaced an input of the same name.")
                return contents.of_text("\n".join([*lines, "Hidden names are never added."]))
            with await asyncio.to_thread(self._folders.open, path) as file:
                added = await conversation.upload(file, given.name or PurePath(path).name)
        else:
            added = await conversation.upload(_content(given), given.name)
        return contents.of_text(added.model_dump_json(exclude_none=True))

    async def _save(
        self, conversation: AsyncConversation, given: arguments.SaveArtifact
    ) -> types.CallToolResult:
        assert self._folders
        artifact = await _find(conversation, given.name)
        folder = await asyncio.to_thread(self._folders.for_saving, given.folder, artifact.name)
        if await asyncio.to_thread(os.path.lexists, target := folder / artifact.name):
            raise Conflict("file_exists", f"{target} exists. Choose another name or folder.")
        await conversation.download(artifact, folder, replace=False)
        return contents.of_text(f"Saved as {target} ({artifact.size:,} bytes).")


async def _get_result(
    conversation: AsyncConversation, given: arguments.GetResult
) -> types.CallToolResult:
    result = await conversation.result(given.cell, wait=given.wait)
    return await asyncio.to_thread(contents.of_result, result)


async def _add_message(
    conversation: AsyncConversation, given: arguments.AddMessage
) -> types.CallToolResult:
    checked = await conversation.add_message(given.role, given.text)
    return contents.of_text(checked.model_dump_json())


async def _restart(conversation: AsyncConversation, _: arguments.Restart) -> types.CallToolResult:
    await conversation.restart()
    return contents.of_text("The kernel is new. Variables and imports are gone; files remain.")


async def _greet(_: AsyncConversation, __: arguments.NewConversation) -> types.CallToolResult:
    return contents.of_text("This is a new conversation, with no variables and no files.")


async def _operate(conversation: AsyncConversation, given: Describe) -> types.CallToolResult:
    chosen = given.model_dump(exclude={"operation"}, exclude_defaults=True)
    return contents.of_result(await conversation.operate(given.operation, **chosen))


async def _list(
    conversation: AsyncConversation, _: arguments.ListArtifacts
) -> types.CallToolResult:
    return contents.of_artifacts(await conversation.artifacts())


async def _read(
    conversation: AsyncConversation, given: arguments.ReadArtifact
) -> types.CallToolResult:
    artifact = await _find(conversation, given.name)
    data = await conversation.read(artifact)
    return await asyncio.to_thread(contents.of_artifact, artifact, data, given.offset)


async def _find(conversation: AsyncConversation, name: str) -> Artifact:
    for artifact in await conversation.artifacts():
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
