"""What the gateway says under and between cells. Frozen: see the package."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.format_1 import markdown
from kernelgateway.evidence.format_1.markdown import count, moment, size, some
from kernelgateway.evidence.format_1.timeline import Cell, Json, Timeline
from kernelgateway.evidence.notebook import Part

_ENDINGS = {
    "ok": "finished",
    "error": "raised an error",
    "denied": "was denied",
    "timeout": "ran out of time",
    "cpu_limit": "ran out of CPU time",
    "out_of_memory": "ran out of memory",
    "crashed": "crashed",
    "interrupted": "was interrupted",
    "artifact_limit": "wrote more than the limit on files",
    "pending_approval": "waits for approval",
    "unavailable": "failed through a fault of the gateway",
}
_VARIABLES = {
    "lost": "Earlier variables were lost.",
    "replayed": "Earlier variables were brought back by running recorded cells again.",
}


class Notes:
    code, prose = staticmethod(markdown.code), staticmethod(markdown.prose)
    endings: Mapping[Any, str] = _ENDINGS

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    def parts(self, sheet: str) -> list[Part]:
        """The notebook's outline: the sheet, and then each code cell and each note."""
        parts = [self._markdown("evidence", sheet)]
        for part in self.timeline.parts:
            if isinstance(part, Cell):
                parts.append(Part(part.submitted["event"]["cell"], None))
                parts.append(self._markdown(f"note-{part.submitted['seq']}", self.under(part)))
            else:
                parts.append(self._markdown(f"note-{part[0]['seq']}", self.between(part)))
        return parts

    def _markdown(self, id: str, text: str) -> Part:
        while id in self.timeline.cells:  # the ids of a notebook's cells must differ
            id += "_"
        return Part(id, text)

    def under(self, cell: Cell) -> str:
        details = list(self._before(cell.submitted["event"]))
        details += (self._line(link) for link in cell.during)
        if cell.after:
            details.append(f"It ran out of order, after cell {cell.after}.")
        if cell.finished:
            details += self._after(cell, cell.result)
            details += (f"Notice: {self.prose(each['message'])}" for each in cell.result["notices"])
        lines = [
            self._headline(cell),
            *([""] if details else []),
            *(f"- {line}" for line in details),
        ]
        return "\n".join(f"> {line}".rstrip(" ") for line in lines)

    def between(self, links: list[Link]) -> str:
        return "\n".join(f"- {moment(link['time'])} · {self._line(link)}" for link in links)

    def _headline(self, cell: Cell) -> str:
        when = moment((cell.started or cell.submitted)["time"])
        if not cell.finished:
            steps = [link["event"]["type"] for link in cell.during]
            waiting = "approval_requested" in steps and "approval_decided" not in steps
            state = "waits for approval" if waiting else "has no recorded result"
            return f"**Cell {cell.number} {state}** · {when}"
        event = cell.finished["event"]
        ending = self.endings[event["status"]]
        if not cell.started:
            return f"**Cell {cell.number} {ending} and did not run** · {when}"
        usage = event["usage"]
        facts = [when]
        for words, seconds in (("took", usage["wall_seconds"]), ("CPU", usage["cpu_seconds"])):
            if seconds:  # Zero stands for a time that nobody could measure.
                facts.append(f"{words} {seconds:.2f} s")
        if self._has_peak_memory(event):
            facts.append(f"peak memory {size(usage['peak_memory_bytes'])}")
        return " · ".join([f"**Cell {cell.number} {ending}**", *facts])

    def _has_peak_memory(self, finished: Json) -> bool:
        return finished["usage"]["peak_memory_bytes"] is not None

    def _before(self, submitted: Json) -> Iterator[str]:
        opening = self.timeline.links[0]["event"]
        if submitted["caller"] != opening["caller"]:
            yield f"Sent by {self.code(submitted['caller'])}."
        if submitted["model"] not in (None, opening["model"]):
            yield f"Written by the model {self.code(submitted['model'])}."
        if submitted["operation"] is not None:
            yield f"The operation {self.code(submitted['operation'])}."
        if submitted["executed"] is not None:
            yield f"The code was rewritten to: {self.code(submitted['executed'])}"
        for finding in submitted["findings"]:
            line = f" on line {finding['line']}" if finding["line"] else ""
            rule = f"{self.code(finding['rule'])} ({finding['action']})"
            yield f"The policy rule {rule} matched{line}: {self.prose(finding['message'])}"

    def _after(self, cell: Cell, finished: Json) -> Iterator[str]:
        yield from self._stop(cell)
        error = finished["error"]
        if error and not any(output["output_type"] == "error" for output in finished["outputs"]):
            yield f"{self.code(error['name'])}: {self.prose(error['message'])}"
        if finished["variables"] in _VARIABLES:
            yield _VARIABLES[finished["variables"]]
        if finished["opened"]:
            names = some([self.code(name) for name in finished["opened"]], 20)
            yield f"Opened {names}, by the sandbox's own report."
        yield from self._made(finished)
        yield from self._taken_away(finished)

    def _stop(self, cell: Cell) -> Iterator[str]:
        if cell.started and (stopped := cell.result["stopped"]):
            cause = self.code(stopped)
            yield f"Stopped by {cause}. Its output is partial, and what it wrote was undone."

    def _made(self, finished: Json) -> Iterator[str]:
        for file in finished["files"]:
            held = (
                "" if file["withheld"] is None else f" **Withheld**: {self.prose(file['withheld'])}"
            )
            yield f"Made {self._file(file)}.{held}"

    def _taken_away(self, finished: Json) -> Iterator[str]:
        if finished["deleted"]:
            yield f"Deleted {some([self.code(name) for name in finished['deleted']], 20)}."
        if finished["cleared"]:
            cleared = count(len(finished["cleared"]), "output")
            yield f"The cell erased or replaced {cleared}, which the record keeps."
        if finished["removed"]:
            kinds = sorted({self.code(part["media_type"]) for part in finished["removed"]})
            yield f"Removed from the output: {some(kinds, 20)}."

    def _file(self, file: Json) -> str:
        verdict = file["scan"]["verdict"]
        scan = "" if verdict == "not scanned" else f", virus scan: {verdict}"
        name, sha256 = self.code(file["name"]), self.code(file["sha256"])
        return f"{name} ({size(file['size'])}{scan}), SHA-256 {sha256}"

    def _who(self, caller: str | None) -> str:
        return "The gateway" if caller is None else self.code(caller)

    def _why(self, reason: str) -> str:
        return f": {self.prose(reason)}" if reason else "."

    def _line(self, link: Link) -> str:
        event = link["event"]
        match event["type"]:
            case "sandbox_started":
                runtime = self.code(event["enforced"]["runtime"])
                return f"The sandbox {self.code(event['sandbox'])} started under {runtime}."
            case "sandbox_ended":
                return (
                    f"The sandbox {self.code(event['sandbox'])} ended{self._why(event['reason'])}"
                )
            case "input_added":
                return f"{self._who(event['caller'])} uploaded {self._file(event)}."
            case "input_refused":
                why = self._why(event["scan"]["detail"])
                return f"An upload was **refused**: {self._file(event)}{why}"
            case "artifact_downloaded":
                name, sha256 = self.code(event["name"]), self.code(event["sha256"])
                return f"{self._who(event['caller'])} downloaded {name}, SHA-256 {sha256}."
            case "approval_requested":
                return f"Held for approval until {self.code(event['expires'])}."
            case "approval_decided" if event["decision"] == "expired":
                return "Nobody decided in time, so the request for approval expired."
            case "approval_decided":
                why = self._why(event["reason"])
                return f"{self._who(event['caller'])} **{event['decision']}** it{why}"
            case "call_started":
                call = f"{self.code(event['kind'])} {self.code(event['target'])}"
                return f"Asked the broker for {call}, sending {size(event['request_bytes'])}."
            case "call_finished":
                reply = f"{size(event['reply_bytes'])}, SHA-256 {self.code(event['reply_sha256'])}"
                return f"The broker's answer was **{event['outcome']}**: {reply}."
            case "inspection_started":
                wish = "completions" if event["kind"] == "complete" else "help"
                return (
                    f"{self._who(event['caller'])} asked for {wish} on {self.code(event['code'])}."
                )
            case "inspection_finished":
                return f"That request {self.endings[event['status']]}."
            case "kernel_restarted":
                return f"{self._who(event['caller'])} restarted the kernel."
            case "recovery_started":
                return f"A recovery began, with {count(len(event['cells']), 'cell')} to run again."
            case "recovery_finished":
                outcome = "recovered" if event["recovered"] else "**not** recovered"
                return f"The variables were {outcome}{self._why(event['detail'])}"
            case "input_compared":
                name, original = self.code(event["name"]), self.code(event["original"])
                warnings = "".join(
                    f" **Warning**: {self.prose(change)}" for change in event["changes"]
                )
                return f"{name} replaces the parent's file, whose SHA-256 was {original}.{warnings}"
            case "cell_compared":
                verdict = f"**{event['verdict']}**{self._why(event['detail'])}"
                return f"Against the parent's cell {self.code(event['original'])}: {verdict}"
            case "conversation_ended":
                return f"{self._who(event['caller'])} **ended the conversation**."
        cell = self.timeline.cells.get(event.get("cell", ""))
        return f"Recorded {self.code(event['type'])}{f' for cell {cell.number}' if cell else ''}."
