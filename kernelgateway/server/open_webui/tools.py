"""What Open WebUI's model is told, and the tools that it calls."""

import asyncio
import html
import secrets
from typing import Any

from pydantic import BaseModel, Field

from kernelgateway import __version__
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Forbidden, NotFound
from kernelgateway.outputs.pictures import for_a_model
from kernelgateway.results import CellResult
from kernelgateway.server.endpoints.service import profile_info
from kernelgateway.server.open_webui import files
from kernelgateway.server.open_webui.handler import CHAT_HEADER, OpenWebUIHandler
from kernelgateway.server.parsing import parse_body
from kernelgateway.server.rest import code_body_bytes
from kernelgateway.wording.description import describe_tool

# Open WebUI may give up on a tool after five minutes.
_WAIT_SECONDS = 240
_HOW_TO_SHOW = (
    "The person sees the pictures that a cell displays, and nothing else of its output. For each "
    "file that you make for them, call display_file with inline=true."
)
_ENDED = (
    "An earlier sandbox of this chat was ended, and its variables and files are gone. If you need "
    "an upload that is not listed above, ask the person to attach it again."
)
# Open WebUI puts a page into a frame that cannot be measured from outside.
_PAGE = """<!doctype html><body style="margin:0">{pictures}<script>
new ResizeObserver(() => parent.postMessage(
  {{type: "iframe:height", height: document.body.scrollHeight}}, "*")).observe(document.body)
</script>"""
_PICTURE = '<img alt="A picture from the cell" style="display:block;max-width:100%" src="{url}">'


class _Code(BaseModel):
    """Run Python code as one cell of this chat's sandboxed notebook. This is not a shell."""

    code: str = Field(description="The Python code of one cell.")


class _CellId(BaseModel):
    """Wait some minutes for the result of a cell that needs a person's approval."""

    cell: str = Field(description="The cell's id.")


class _Path(BaseModel):
    """Show the person a file of /outputs or /inputs, with a preview and a download."""

    path: str = Field(description="Such as /outputs/report.xlsx.")


# Open WebUI gives two of these names a meaning: after `run_command` it refreshes its file panel,
# and it shows the result of `display_file` as a card.
_TOOLS: dict[str, type[BaseModel]] = {
    "run_command": _Code,
    "get_result": _CellId,
    "display_file": _Path,
}


class OpenApi(OpenWebUIHandler):
    """It is the same for everyone. Open WebUI sends no token here if each person has their own."""

    rights = None

    async def get(self) -> None:
        paths = {f"/{name}": {"post": _operation(name, model)} for name, model in _TOOLS.items()}
        info = {"title": "kernelgateway", "version": __version__}
        await self.reply_json({"openapi": "3.1.0", "info": info, "paths": paths})


def _operation(name: str, arguments: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": arguments.model_json_schema()}}
    return {
        "operationId": name,
        "description": arguments.__doc__,
        "requestBody": {"required": True, "content": content},
        "responses": {"200": {"description": "Done."}},
    }


class SystemPrompt(OpenWebUIHandler):
    """Open WebUI asks before each turn, and once at its start without a chat."""

    async def get(self) -> None:
        history = await self.history() if CHAT_HEADER in self.request.headers else []
        current = next((each for each in history if not each.ended), None)
        inputs = (await self.find(current.id)).inputs() if current else []
        name = current.profile if current else self.profile
        described = describe_tool(await profile_info(self.gateway, self.caller, name), inputs)
        lines = [f"The tool run_command: {described}", _HOW_TO_SHOW]
        if any(each.ended for each in history):
            lines.append(_ENDED)
        await self.reply_json({"prompt": "\n".join(lines)})


class _ResultHandler(OpenWebUIHandler):
    async def reply_result(self, result: CellResult) -> None:
        text, pictures = await asyncio.to_thread(for_a_model, result)
        # By the word "error" in these two places, Open WebUI marks a call as failed.
        status = "ok" if result.status in ("ok", "pending_approval") else "error"
        if not pictures:
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            await self.reply_bytes((text if status == "ok" else f"Error: {text}").encode())
            return
        # Pictures in JSON reach only the model. Given a pair, Open WebUI shows the person its first
        # part as a page. It takes a pair only if the type is JSON and also contains "text/html".
        self.set_header("Content-Type", 'application/json; first="text/html"')
        self.set_header("Content-Disposition", "inline")
        urls = [picture.url for picture in pictures]
        shown = "".join(_PICTURE.format(url=html.escape(url)) for url in urls)
        for_the_model = {"status": status, "text": text, "pictures": urls}
        await self.reply_json([_PAGE.format(pictures=shown), for_the_model])


class RunCell(_ResultHandler):
    def choose_route(self) -> None:
        self.body_limit += code_body_bytes(self.state.settings)

    async def post(self) -> None:
        asked: _Code = parse_body(_Code, self.body)
        cell = Cell(asked.code, idempotency_key=f"open-webui-{secrets.token_hex(8)}")
        conversation = await self.open_conversation()
        with self.interrupting_on_hang_up(conversation, cell):  # which the Stop button does
            result = await conversation.execute(self.caller, cell)
        await self.reply_result(result)


class GetResult(_ResultHandler):
    async def post(self) -> None:
        asked: _CellId = parse_body(_CellId, self.body)
        conversation = await self.latest_conversation()
        await self.reply_result(await conversation.result(asked.cell, _WAIT_SECONDS))


class DisplayFile(OpenWebUIHandler):
    async def post(self) -> None:
        path = files.absolute(parse_body(_Path, self.body).path)
        try:
            await files.check_file(await self.latest_conversation(), path)
        except (NotFound, Forbidden) as refusal:
            # After an error status, Open WebUI would show a card all the same.
            await self.reply_json({"exists": False, "error": refusal.message})
        else:
            await self.reply_json({"exists": True, "path": path})
