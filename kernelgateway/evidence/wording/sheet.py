"""The evidence sheet that opens a notebook."""

from collections.abc import Iterator

from kernelgateway.evidence.format_1 import sheet as format_1
from kernelgateway.evidence.format_1.sheet import NO_SANDBOX, bullets
from kernelgateway.evidence.wording import messages, provenance, rows
from kernelgateway.evidence.wording.timeline import Timeline
from kernelgateway.wording.markdown import code, prose, some

_MOST = 6


class Sheet(format_1.Sheet):
    code, prose = staticmethod(code), staticmethod(prose)
    main_limits = format_1.Sheet.main_limits | {"wall_seconds": "at most {} for a cell"}
    closing = (
        "This page is covered by the gateway's signature. `kernelgateway review` shows it as "
        "Verified, and `kernelgateway verify NOTEBOOK.ipynb --key PUBLIC.pem` passes, only while "
        "it is unchanged."
    )
    timeline: Timeline

    def _remarks(self) -> Iterator[str]:
        yield from self._whose()
        yield from super()._remarks()
        yield from provenance.warnings(self.timeline)

    def _answers(self) -> dict[str, list[str]]:
        answers = super()._answers()
        if self.timeline.by_type["message_added"]:
            question = "5. Did the answers' figures come from cells?"
            answers[question] = list(messages.on_the_sheet(self.timeline))
        return answers

    def _whose(self) -> Iterator[str]:
        event = self.timeline.links[0]["event"]
        sentences = []
        user = event.get("user")
        if user and event.get("user_verified"):
            sentences.append(
                f"The user is {code(user)}, who **signed in** with the identity provider."
            )
        elif user:
            sentences.append(
                f"The user is {code(user)}. That is **the caller's claim**: the gateway checked "
                "the caller's token, not who the user is."
            )
        if key := event.get("key"):
            sentences.append(f"The caller's key for this chat is {code(key)}.")
        if sentences:
            yield " ".join(sentences)

    def _rows(self) -> list[str]:
        digests = dict.fromkeys(
            event["image"]["digest"] for event in self.timeline.events("sandbox_started")
        )
        if not digests:
            return [NO_SANDBOX]
        images = (
            f"The {'image was' if len(digests) == 1 else '**images** were'} "
            f"{some([code(image) for image in digests], _MOST)}. `verify --image DIGEST` and "
            "`review --image DIGEST` say whether that is the approved one."
        )
        ledger = rows.Ledger(self.timeline)
        if not (ledger.lines() or ledger.surprises):
            return [f"**Not shown.** No file was uploaded. {images}"]
        lists = [bullets(lines) for lines in (ledger.lines(), ledger.surprises) if lines]
        return [
            f"{ledger.verdict()} Counts are the sandbox's own report. "
            f"{provenance.who_saw_opens(self.timeline)}",
            "\n".join([*lists, f"- {images}"]),
        ]

    def _downloads(self) -> list[str]:
        files = dict.fromkeys(
            (event["name"], event["sha256"])
            for event in self.timeline.events("artifact_downloaded")
            if not event.get("for_review")
        )
        check = "`verify --file PATH` checks a copy."
        if not files:
            text = "**Not shown.** No download is recorded."
            return [
                f"{text} {check}" if self.timeline.artifacts else f"{text} No cell made a file."
            ]
        doubts = {file: self._doubts(*file) for file in files}
        lines = []
        for name, sha256 in sorted(files, key=lambda file: not doubts[file]):  # the list may be cut
            cell = self.timeline.artifacts.get((name, sha256))
            facts = [f"made by cell {cell.number}"] if cell else []
            facts += (f"**{doubt}**" for doubt in doubts[name, sha256])
            lines.append(f"{code(name)}: {', '.join(facts)}. SHA-256 {code(sha256)}")
        if not all(file in self.timeline.artifacts for file in files):
            verdict = "**No.** A download has a hash that no cell here recorded."
        elif any(doubts.values()):
            verdict = "**Yes, but a download came from a failed cell, or is out of date.**"
        else:
            verdict = "**Yes.** Each download has the hash of a file that a cell made."
        return [f"{verdict} {check}", bullets(lines)]

    def _doubts(self, name: str, sha256: str) -> list[str]:
        """Reasons not to rely on a downloaded file."""
        if (maker := self.timeline.artifacts.get((name, sha256))) is None:
            return ["made by no cell"]
        last = self.timeline.makers.get(name)
        files = last.result["files"] if last else []
        is_current = any((file["name"], file["sha256"]) == (name, sha256) for file in files)
        # A later cell that made the same bytes has mended an earlier one's failure.
        ended_well = "ok" in (maker.result["status"], last and is_current and last.result["status"])
        doubts = [] if ended_well else ["which failed"]
        if not is_current:
            doubts.append(f"later replaced by cell {last.number}" if last else "later deleted")
        return doubts

    def _setting(self) -> Iterator[str]:
        yield from super()._setting()
        shared = dict.fromkeys(
            file
            for event in self.timeline.events("sandbox_started")
            for file in event["enforced"].get("shared", {}).items()
        )
        if shared:
            files = [f"{code(name)} with SHA-256 {code(sha256)}" for name, sha256 in shared]
            changed = (
                ", which **changed** meanwhile"
                if len({name for name, _ in shared}) < len(shared)
                else ""
            )
            yield f"Shared files{changed}: {some(files, _MOST)}. The record has all their hashes."
