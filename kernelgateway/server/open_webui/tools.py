"""What Open WebUI's model is told, and the tools that it calls."""

import asyncio
import html
import secrets
from typing import Any

from pydantic import BaseModel, Field

from kernelgateway import __version__
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Forbidden, Invalid, NotFound
from kernelgateway.outputs.pictures import for_a_model
from kernelgateway.results import CellResult
from kernelgateway.server.endpoints.service import get_profile
from kernelgateway.server.open_webui.call import CHAT_HEADER, OpenWebUICall
from kernelgateway.server.open_webui.files import TREE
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


async def openapi(call: OpenWebUICall) -> dict[str, Any]:
    paths = {f"/{name}": {"post": _operation(name, model)} for name, model in _TOOLS.items()}
    info = {"title": "kernelgateway", "version": __version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths}


def _operation(name: str, arguments: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": arguments.model_json_schema()}}
    return {
        "operationId": name,
        "description": arguments.__doc__,
        "requestBody": {"required": True, "content": content},
        "responses": {"200": {"description": "Done."}},
    }


async def system_prompt(call: OpenWebUICall) -> dict[str, str]:
    """Open WebUI asks before each turn, and once at its start without a chat."""
    history = await call.history() if CHAT_HEADER in call.request.headers else []
    current = next((each for each in history if not each.ended), None)
    inputs = (await call.find(current.id)).inputs() if current else []
    name = current.profile if current else call.profile
    described = describe_tool(await get_profile(call, name), inputs)
    lines = [f"The tool run_command: {described}", _HOW_TO_SHOW]
    if any(each.ended for each in history):
        lines.append(_ENDED)
    return {"prompt": "\n".join(lines)}


async def run_command(call: OpenWebUICall, asked: _Code) -> object:
    cell = Cell(asked.code, idempotency_key=f"open-webui-{secrets.token_hex(8)}")
    conversation = await call.open_conversation()
    with call.interrupting_on_hang_up(cell):  # which the Stop button does
        result = await conversation.execute(call.caller, cell)
    return await _reply(call, result)


async def get_result(call: OpenWebUICall, asked: _CellId) -> object:
    conversation = await call.latest_conversation()
    return await _reply(call, await conversation.result(asked.cell, _WAIT_SECONDS))


async def display_file(call: OpenWebUICall, asked: _Path) -> dict[str, object]:
    path = TREE.absolute(asked.path)
    try:
        await TREE.find(await call.latest_conversation(), path)
    except (NotFound, Forbidden, Invalid) as refusal:
        # After an error status, Open WebUI would show a card all the same.
        return {"exists": False, "error": refusal.message}
    return {"exists": True, "path": path}


async def _reply(call: OpenWebUICall, result: CellResult) -> object:
    text, pictures = await asyncio.to_thread(for_a_model, result)
    # By the word "error" in these two places, Open WebUI marks a call as failed.
    status = "ok" if result.status in ("ok", "pending_approval") else "error"
    if not pictures:
        call.set_header("Content-Type", "text/plain; charset=utf-8")
        return (text if status == "ok" else f"Error: {text}").encode()
    # Pictures in JSON reach only the model. Given a pair, Open WebUI shows the person its first
    # part as a page. It takes a pair only if the type is JSON and also contains "text/html".
    call.set_header("Content-Type", 'application/json; first="text/html"')
    call.set_header("Content-Disposition", "inline")
    urls = [picture.url for picture in pictures]
    shown = "".join(_PICTURE.format(url=html.escape(url)) for url in urls)
    for_the_model = {"status": status, "text": text, "pictures": urls}
    return [_PAGE.format(pictures=shown), for_the_model]
