"""A conversation's uploads: their limits, their scan, and their way into the sandbox."""

from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.events import InputAdded, InputRefused
from kernelgateway.files.blobs import Writer
from kernelgateway.files.names import HOME_INPUTS
from kernelgateway.files.room import Room, room_for
from kernelgateway.files.scanner import scan
from kernelgateway.files.summaries import Summary
from kernelgateway.pool.quotas import Claim
from kernelgateway.results import Input


class Inputs:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._journal, self._added = (
            workspace,
            workspace.journal,
            workspace.uploads,
        )

    def listed(self) -> list[Input]:
        return [_input(self._added[name]) for name in sorted(self._added)]

    def room(self, name: str) -> Room:
        sizes = {other: added.size for other, added in self._added.items()}
        return room_for(name, sizes, dict(self._workspace.profile.limits))

    async def add(
        self,
        caller: str,
        name: str,
        upload: Writer,
        granted: Claim | None,
        known: InputAdded | None,
    ) -> Input:
        """`granted` is the room for the whole file, if that has been claimed already."""
        with granted or self._workspace.new_claim() as claim:
            self.room(name).check(upload.size)
            if not granted:
                await claim.grow_to(upload.size)
            return await self._add(caller, name, upload, known)

    async def _add(self, caller: str, name: str, upload: Writer, known: InputAdded | None) -> Input:
        sha256 = await upload.finish()
        verdict = await scan(self._workspace.services.settings.scanner, upload.path)
        facts = {"caller": caller, "name": name, "size": upload.size, "sha256": sha256}
        if verdict.verdict in ("infected", "failed"):
            await self._journal.write(InputRefused.model_validate({**facts, "scan": verdict}))
            if verdict.verdict == "infected":
                raise Invalid("input_infected", f"The scanner found malware: {verdict.detail}")
            raise Unavailable("scan_failed", f"The file could not be scanned: {verdict.detail}")

        workspace = self._workspace
        await upload.keep(workspace.owner.conversation)
        workspace.inputs[name] = sha256
        try:
            summary = known.summary if known else await self._place_and_summarize(name)
            added = InputAdded.model_validate({**facts, "scan": verdict, "summary": summary})
            if old := self._added.get(name):
                # An upload of the same bytes may be a retry, so it gets the same `replaced`.
                added.previous_sha256 = old.previous_sha256 if old.sha256 == sha256 else old.sha256
            if name.startswith(HOME_INPUTS) and name.removeprefix(HOME_INPUTS) in workspace.files:
                added.replaces = name.removeprefix(HOME_INPUTS)
            await self._journal.write(added)
            self._added[name] = added
            if added.replaces:
                files = {n: file for n, file in workspace.files.items() if n != added.replaces}
                workspace.set_target_files(workspace.uploaded_hashes(), files)
        finally:
            workspace.inputs = workspace.uploaded_hashes()
        return _input(added)

    async def _place_and_summarize(self, name: str) -> Summary | None:
        try:
            await self._workspace.prepare()
            return await self._workspace.summarize(name)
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
