"""Brings the files that a cell changed out of its sandbox, within the profile's limits."""

from collections.abc import Mapping

from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.events import StoredFile
from kernelgateway.files.artifacts import admit
from kernelgateway.files.names import artifact_name_problem
from kernelgateway.outputs.collector import Collector
from kernelgateway.outputs.text import clean_text
from kernelgateway.relay.supervisor import Paused, SupervisorClient
from kernelgateway.settings import Limits


def discard_unfit(supervisor: SupervisorClient, paused: Paused, output: Collector) -> None:
    """Whatever the record cannot hold is deleted, so that /outputs and the record agree."""
    if paused.discarded_count:
        names = ", ".join(map(_shown, paused.discarded))
        output.notice(
            "not_a_regular_file",
            f"{paused.discarded_count} link(s), special file(s) or overlong name(s) in /outputs"
            f" were deleted, and are no artifacts: {names}. Write regular files.",
        )
    for name in list(paused.changed):
        if problem := artifact_name_problem(name):
            del paused.changed[name]
            supervisor.discard(name)
            message = f"The file {_shown(name)} was deleted for its name: {problem}"
            output.notice("bad_file_name", message)


def note_open(paused: Paused, output: Collector) -> None:
    if paused.still_open:
        names = ", ".join(map(_shown, paused.still_open))
        output.notice("file_still_open", f"Still open, so perhaps incomplete: {names}. Close it.")


def exceeded(
    paused: Paused, files: Mapping[str, StoredFile], limits: Limits
) -> tuple[str, str] | None:
    """The limit that these changes would exceed and a sentence on how, or None."""
    sizes = {name: files[name].size for name in files.keys() - set(paused.deleted)} | paused.changed
    for name, size in paused.changed.items():
        if size > limits.artifact_bytes:
            return "artifact_bytes", f"The file {_shown(name)} has {size} bytes"
    if len(sizes) > limits.artifacts:
        return "artifacts", f"It would hold {len(sizes)}"
    if (total := sum(sizes.values())) > limits.artifacts_bytes:
        return "artifacts_bytes", f"They would have {total} bytes"
    return None


async def collect(
    workspace: Workspace, changed: Mapping[str, int], output: Collector
) -> list[StoredFile]:
    supervisor, profile, services = workspace.supervisor, workspace.profile, workspace.services
    blobs, scanner = services.record.blobs, services.settings.scanner
    stored = []
    for name, size in changed.items():
        async with blobs.writer() as writer:
            await supervisor.fetch(name, size, writer.write)
            sha256 = await writer.finish()
            file, notices = await admit(name, size, sha256, writer.path, profile, scanner)
            await writer.keep(workspace.owner.conversation)
        stored.append(file)
        for notice in notices:
            output.notice(notice.code, notice.message)
    return stored


def _shown(name: str) -> str:
    return clean_text(repr(name), 256)
