"""What the gateway says under and between cells."""

from collections.abc import Iterator

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.format_1 import notes as format_1
from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording import messages, provenance, rows
from kernelgateway.evidence.wording.timeline import Timeline, is_message
from kernelgateway.wording.markdown import code, count, moment, prose, quotation, size, some
from kernelgateway.wording.statuses import ENDINGS, VARIABLES, has_own_words


class Notes(format_1.Notes):
    code, prose = staticmethod(code), staticmethod(prose)
    endings = ENDINGS
    timeline: Timeline

    def between(self, links: list[Link]) -> str:
        if is_message(links[0]):
            return messages.message(links[0], self.timeline)
        return super().between(links)

    def _has_peak_memory(self, finished: Json) -> bool:
        # Memory is sampled, so the figure for a kernel that died says little.
        has_died = finished["stopped"] in ("crash", "memory_bytes")
        return super()._has_peak_memory(finished) and not has_died

    def _before(self, submitted: Json) -> Iterator[str]:
        yield from super()._before(submitted)
        opening = self.timeline.links[0]["event"]
        if submitted["timeout"] < (most := opening["limits"].get("wall_seconds", 0)):
            yield f"Its time limit was {submitted['timeout']:g} s, in place of {most:g} s."
        given = filter(None, (opening.get("environment"), submitted.get("environment")))
        if names := sorted({code(name) for each in given for name in each["names"]}):
            yield f"With environment variables, whose values are not shown: {some(names, 20)}."

    def _after(self, cell: Cell, finished: Json) -> Iterator[str]:
        yield from self._stop(cell)
        error = finished["error"]
        shown = any(output["output_type"] == "error" for output in finished["outputs"])
        if error and (finished["stopped"] or not shown):
            yield f"{code(error['name'])}: {prose(error['message'])}"
        codes = [notice["code"] for notice in finished["notices"]]
        if finished["variables"] in VARIABLES and not has_own_words(codes):
            emptied_tmp = finished["variables"] == "restored" and not finished.get("tmp_is_saved")
            yield VARIABLES[finished["variables"]] + (" /tmp starts empty." if emptied_tmp else "")
        if cell.started:
            yield from provenance.used(finished)
        yield from self._made(finished)
        yield from rows.under(finished)
        yield from provenance.sources_of(cell, self.timeline)
        yield from self._taken_away(finished)

    def _line(self, link: Link) -> str:
        """One event. It stands under its `cell` if it came before the result, or between cells."""
        event = link["event"]
        match event["type"]:
            case "input_added" if event.get("replaces"):
                replaced = f"the artifact {code(event['replaces'])}"
                return f"{super()._line(link).removesuffix('.')}, in place of {replaced}."
            case "input_added" if event.get("previous_sha256"):
                replaced = f"an earlier version, SHA-256 {code(event['previous_sha256'])}"
                return f"{super()._line(link).removesuffix('.')}, in place of {replaced}."
            case "artifact_downloaded" if event.get("for_review"):
                copy = f"{code(event['name'])}, SHA-256 {code(event['sha256'])}"
                return f"{self._who(event['caller'])} took a reviewer's copy of {copy}."
            case "call_started" if event.get("query"):
                return f"Queried the source {code(event['target'])}: {quotation(event['query'])}"
            case "call_finished" if result := event.get("result"):
                how = " from the parent's record" if event["outcome"] == "replayed" else ""
                login = f" as {code(name)}" if (name := event["detail"].get("login")) else ""
                stored = f"{size(result['size'])} of Parquet, SHA-256 {code(result['sha256'])}"
                return f"It gave **{count(result['rows'], 'row')}**{login}{how}: {stored}."
            case "save_started":
                return "The kernel began to save its variables."
            case "save_finished" if event["sha256"] is None:
                return f"The variables were **not** saved{self._why(event['detail'])}"
            case "save_finished":
                state = f"{size(event['size'])}, SHA-256 {code(event['sha256'])}"
                return f"The variables were saved ({state}){_except(event['missing'])}."
            case "restore_started":
                return f"A new kernel began to load the saved state {code(event['sha256'])}."
            case "restore_finished" if event["outcome"] != "restored":
                return f"The variables were **not** restored{self._why(event['detail'])}"
            case "restore_finished":
                later = some([str(number) for number in event["later_cells"]], 20)
                older = f" The state is **older** than cell {later}." if later else ""
                return f"The variables were restored{_except(event['missing'])}.{older}"
            case "cell_compared" if event.get("new_failure"):
                return f"{super()._line(link)} **This is a new failure.**"
            case "deadline_set":
                when = moment(event["deadline"])
                return f"{self._who(event['caller'])} set the conversation to end at {when}."
        return super()._line(link)


def _except(missing: Json) -> str:
    return f", **except** {some([code(name) for name in sorted(missing)], 20)}" if missing else ""
