"""A conversation's uploads: their limits, their scan, and their way into the sandbox."""

from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.events import InputAdded, InputRefused
from kernelgateway.files.blobs import Writer
from kernelgateway.files.names import HOME_INPUTS
from kernelgateway.files.room import Room, room_for
from kernelgateway.files.scanner import scan
from kernelgateway.files.summaries import Summary
from kernelgateway.results import Input


def listed(workspace: Workspace) -> list[Input]:
    return [_input(workspace.uploads[name]) for name in sorted(workspace.uploads)]


def room(workspace: Workspace, name: str) -> Room:
    sizes = {other: added.size for other, added in workspace.uploads.items()}
    return room_for(name, sizes, dict(workspace.profile.limits))


async def add(
    workspace: Workspace, caller: str, name: str, upload: Writer, known: InputAdded | None
) -> Input:
    """The caller has checked the `room`, and holds a claim for the whole file."""
    sha256 = await upload.finish()
    verdict = await scan(workspace.services.settings.scanner, upload.path)
    facts = {"caller": caller, "name": name, "size": upload.size, "sha256": sha256, "scan": verdict}
    if verdict.verdict in ("infected", "failed"):
        await workspace.journal.write(InputRefused.model_validate(facts))
        if verdict.verdict == "infected":
            raise Invalid("input_infected", f"The scanner found malware: {verdict.detail}")
        raise Unavailable("scan_failed", f"The file could not be scanned: {verdict.detail}")

    await upload.keep(workspace.owner.conversation)
    workspace.inputs[name] = sha256
    try:
        summary = known.summary if known else await _place_and_summarize(workspace, name)
        added = InputAdded.model_validate({**facts, "summary": summary})
        if old := workspace.uploads.get(name):
            # An upload of the same bytes may be a retry, so it gets the same `replaced`.
            added.previous_sha256 = old.previous_sha256 if old.sha256 == sha256 else old.sha256
        if name.startswith(HOME_INPUTS) and name.removeprefix(HOME_INPUTS) in workspace.files:
            added.replaces = name.removeprefix(HOME_INPUTS)
        await workspace.journal.write(added)
        workspace.uploads[name] = added
        if added.replaces:
            files = {n: file for n, file in workspace.files.items() if n != added.replaces}
            workspace.set_target_files(workspace.uploaded_hashes(), files)
    finally:
        workspace.inputs = workspace.uploaded_hashes()
    return _input(added)


async def _place_and_summarize(workspace: Workspace, name: str) -> Summary | None:
    try:
        await workspace.prepare()
        return await workspace.summarize(name)
    except Unavailable as error:  # the next cell tries again to place it
        return {"error": f"No summary. {error.message}"}


def _input(added: InputAdded) -> Input:
    return Input(
        name=added.name,
        path=f"/inputs/{added.name}",
        size=added.size,
        sha256=added.sha256,
        summary=added.summary,
        replaced=added.previous_sha256,
    )
