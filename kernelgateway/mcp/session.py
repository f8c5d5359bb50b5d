"""One MCP session: its tools, and the one conversation that they act on."""

from collections.abc import Collection
from typing import Any

from mcp import types
from pydantic import BaseModel, ValidationError

from kernelgateway.client import AsyncClient, Input, Invalid, NotFound, ProfileInfo, Refusal
from kernelgateway.mcp import contents, tools
from kernelgateway.mcp.chat import Chat, Once
from kernelgateway.mcp.folders import Folders
from kernelgateway.mcp.listing import Effect, listed
from kernelgateway.outputs.text import clean_text
from kernelgateway.policy.operations import Convert, Describe, Duplicates, Filter, Total
from kernelgateway.wording.description import TOOL_NAME, describe_inputs, describe_tool

_OPERATIONS = {
    kind.__name__.lower(): kind for kind in (Describe, Total, Duplicates, Filter, Convert)
}
TOOLS: dict[str, type[BaseModel]] = {
    TOOL_NAME: tools.ExecutePython,
    "get_result": tools.GetResult,
    "restart": tools.Restart,
    "new_conversation": tools.NewConversation,
    "add_message": tools.AddMessage,
    "add_input": tools.AddInput,
    "list_artifacts": tools.ListArtifacts,
    "read_artifact": tools.ReadArtifact,
    "save_artifact": tools.SaveArtifact,
    **_OPERATIONS,
}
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
        self._folders = folders
        self._chosen = tools
        self._profile = Once(lambda: client.profile(profile))
        self._chat = Chat(client, profile, key, user)
        self._end = Once(self._close)

    async def list_tools(self) -> list[types.Tool]:
        profile, inputs = await self._profile(), await self._chat.inputs()
        offered = self._offered(profile)
        more, found = self._descriptions(profile, inputs, offered), []
        for name, model in offered.items():
            effect: Effect = getattr(model, "effect", "reads" if model is Describe else "adds")
            # A profile's tools and URLs may change anything. The sandbox's files are on the record.
            if reaches_outside := name == TOOL_NAME and bool(profile.signatures):
                effect = "destroys"
            found.append(listed(name, model, more.get(name, ""), effect, reaches_outside))
        return found

    async def call(
        self, name: str, given: dict[str, Any], listener: tools.Listener
    ) -> types.CallToolResult:
        """What a model can mend comes back as a result, since it never sees a protocol error."""
        id = None
        try:
            if name not in (offered := self._offered(await self._profile())):
                raise NotFound("no_such_tool", f"The tools here are: {', '.join(offered)}.")
            fixed = {"operation": name} if name in _OPERATIONS else {}
            checked = offered[name].model_validate({**given, **fixed})
            if isinstance(checked, tools.NewConversation):
                await self._chat.leave()
            conversation = await self._chat.conversation()
            id = conversation.id
            if isinstance(checked, tools.Tool):
                reply = await checked.act(
                    tools.Context(self._chat, conversation, self._folders, listener)
                )
            else:
                chosen = checked.model_dump(exclude={"operation"}, exclude_defaults=True)
                reply = contents.of_result(await conversation.operate(name, **chosen))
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
            await self._chat.client.close()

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

    def _offered(self, profile: ProfileInfo) -> dict[str, type[BaseModel]]:
        names = set(self._chosen)
        if profile.operations_only:
            names -= {TOOL_NAME, "get_result", "restart"}
        if self._chat.key is not None:
            names.discard("new_conversation")
        if not self._folders:
            names.discard("save_artifact")
        if not names:
            message = f"The profile {profile.name!r} allows none of the tools that --tools names."
            raise Invalid("bad_settings", message)
        models = TOOLS | ({"add_input": tools.AddInputOrPath} if self._folders else {})
        return {name: model for name, model in models.items() if name in names}

    def _descriptions(
        self, profile: ProfileInfo, inputs: list[Input], offered: Collection[str]
    ) -> dict[str, str]:
        """What this session adds to the docstrings of some tools."""
        can_add = "add_input" in offered
        earlier = _SHARED_BY_CHATS if self._chat.key is None else ""
        earlier += " new_conversation clears them." if "new_conversation" in offered else ""
        more = {"list_artifacts": earlier}
        if self._folders:
            shared = f"The shared folders are: {', '.join(map(str, self._folders.roots))}"
            more |= {"add_input": shared, "save_artifact": shared}
        # The inputs are listed once: with execute_python, or else with the first operation.
        lines = [] if TOOL_NAME in offered else list(describe_inputs(inputs))
        if TOOL_NAME in offered:
            notes = [earlier, "add_input puts a file into /inputs." if can_add else ""]
            more[TOOL_NAME] = describe_tool(profile, inputs, " ".join(notes).strip())
        for name in filter(_OPERATIONS.__contains__, offered):
            lines += ["Add a new table with add_input first."] if can_add else []
            more[name], lines = "\n".join(lines), []
        return more
