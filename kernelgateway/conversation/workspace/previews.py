"""A recorded table's first rows or a document's page, made in a sandbox of its own.

The code is the gateway's own, as with an upload's summary, and the sandbox has no broker. So a
preview is a read of the record and no cell of the conversation, which may have ended long ago.
"""

import json
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field, ValidationError

from kernelgateway.conversation import stops
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.outputs.collector import Collector
from kernelgateway.pool.shares import SandboxSlot
from kernelgateway.relay.exchange import Exchange
from kernelgateway.relay.kernel import Request
from kernelgateway.results import Artifact
from kernelgateway.settings import Profile
from kernelgateway.wording.characters import excerpt

# More than `print_preview` ever prints, and less than the size at which the kernel cuts output.
_REPLY_BYTES = 768 << 10


class FormulaCell(BaseModel):
    line: int
    column: int = Field(description="From 1.")
    text: str


class Preview(BaseModel):
    """A table's first rows with no header told apart, or a page. It is the sandbox's report."""

    format: str
    encoding: str | None = None
    sheet: str | None
    sheets: list[str] = Field(description="A workbook's, also the hidden ones, or pages' numbers.")
    names: list[str] = Field([], description="The columns' names, if the format keeps them apart.")
    lines: list[int] = Field([], description="The line on which each row starts.")
    rows: list[list[str]] = Field([], description="A long value ends in an ellipsis.")
    more_rows: bool = False
    more_columns: bool = False
    formulas: list[FormulaCell] = Field([], description="Those among the rows of an .xlsx file.")
    hidden_sheets: list[str] = []
    hidden_lines: list[int] = []
    hidden_columns: list[int] = []
    picture: str | None = Field(None, description="The page or the sheet, as a PNG in base64.")
    doubt: str | None = Field(description="How the file may differ from this preview.")


async def preview(workspace: Workspace, file: Artifact, sheet: str | None) -> Preview:
    blobs = workspace.services.record.blobs
    with blobs.pinned(file.sha256):
        source = await blobs.checked_path(file.sha256, f"the file {file.name!r}")
        printed, picture = await _parse(workspace, source, PurePosixPath(file.name).name, sheet)
    try:
        return Preview.model_validate_json(printed).model_copy(update={"picture": picture})
    except ValidationError:
        raise _no_preview(_reason(printed)) from None


async def _parse(
    workspace: Workspace, source: Path, name: str, sheet: str | None
) -> tuple[str, str | None]:
    """What the sandbox printed, and the picture that it displayed."""
    services, limits = workspace.services, workspace.profile.limits
    # A profile's caps and masks are for what a model reads. A reviewer gets the whole file anyway.
    output = Collector(Profile.model_validate({"limits": {"stdout_bytes": _REPLY_BYTES}}))
    code = (
        "from kernelgateway_ipython.preview import print_preview\n"
        f"print_preview({f'/inputs/{name}'!a}, {sheet!a})"
    )
    request = Request("execute_request", {"code": code}, limits.summary_seconds, output)
    slot = SandboxSlot(workspace.owner.tenant, None)
    async with services.memory.reserve(slot, limits):
        supervisor = await services.take_sandbox(slot, workspace.profile_name)
        try:
            await supervisor.sandbox.place_input(name, source)
            ending = await Exchange(supervisor, request).run()
        finally:
            supervisor.remove()
            services.shares.release(slot)
    status, error = stops.outcome(ending, request, limits)
    if error and status == "unavailable":
        raise Unavailable("sandbox_failed", error.message)
    if error:
        raise _no_preview(error.message if ending.stopped else f"{error.name}: {error.message}")
    outputs = output.finish().outputs
    texts = (part["text"] for part in outputs if part.get("name") == "stdout")
    pictures = (part["data"].get("image/png") for part in outputs if "data" in part)
    return "".join(texts), next(pictures, None)


def _reason(printed: str) -> str:
    try:
        return str(json.loads(printed)["error"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return "the sandbox's answer has the wrong shape"


def _no_preview(reason: str) -> Conflict:
    return Conflict("no_preview", f"There is no preview: {excerpt(reason, 500).rstrip('.')}.")
