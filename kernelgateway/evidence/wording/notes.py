"""What the gateway says under and between cells."""

from collections.abc import Iterator

from kernelgateway.evidence.chain import Link
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording import messages, provenance, rows
from kernelgateway.evidence.wording.timeline import Cell, Timeline, is_message
from kernelgateway.wording.markdown import code, count, moment, prose, quotation, size, some
from kernelgateway.wording.statuses import ENDINGS, VARIABLES, has_own_words


def under(cell: Cell, timeline: Timeline) -> str:
    details = list(_before(cell.submitted["event"], timeline))
    details += (_line(link, timeline) for link in cell.during)
    if cell.after:
        details.append(f"It ran out of order, after cell {cell.after}.")
    if cell.finished:
        details += _after(cell, cell.finished["event"], timeline)
    lines = [_headline(cell), *([""] if details else []), *(f"- {line}" for line in details)]
    return "\n".join(f"> {line}".rstrip(" ") for line in lines)


def between(links: list[Link], timeline: Timeline) -> str:
    if is_message(links[0]):
        return messages.message(links[0], timeline)
    return "\n".join(f"- {moment(link['time'])} · {_line(link, timeline)}" for link in links)


def _headline(cell: Cell) -> str:
    when = moment((cell.started or cell.submitted)["time"])
    if not cell.finished:
        steps = [link["event"]["type"] for link in cell.during]
        waiting = "approval_requested" in steps and "approval_decided" not in steps
        state = "waits for approval" if waiting else "has no recorded result"
        return f"**Cell {cell.number} {state}** · {when}"
    event = cell.finished["event"]
    ending = ENDINGS[event["status"]]
    if not cell.started:
        return f"**Cell {cell.number} {ending} and did not run** · {when}"
    usage = event["usage"]
    facts = [when]
    for words, seconds in (("took", usage["wall_seconds"]), ("CPU", usage["cpu_seconds"])):
        if seconds:  # Zero stands for a time that nobody could measure.
            facts.append(f"{words} {seconds:.2f} s")
    # Memory is sampled, so the figure for a kernel that died says little.
    if usage["peak_memory_bytes"] is not None and event["stopped"] not in ("crash", "memory_bytes"):
        facts.append(f"peak memory {size(usage['peak_memory_bytes'])}")
    return " · ".join([f"**Cell {cell.number} {ending}**", *facts])


def _before(submitted: Json, timeline: Timeline) -> Iterator[str]:
    opening = timeline.links[0]["event"]
    if submitted["caller"] != opening["caller"]:
        yield f"Sent by {code(submitted['caller'])}."
    if submitted["model"] not in (None, opening["model"]):
        yield f"Written by the model {code(submitted['model'])}."
    if submitted["timeout"] < (most := opening["limits"].get("wall_seconds", 0)):
        yield f"Its time limit was {submitted['timeout']:g} s, in place of {most:g} s."
    if submitted["operation"] is not None:
        yield f"The operation {code(submitted['operation'])}."
    given = filter(None, (opening.get("environment"), submitted.get("environment")))
    if names := sorted({code(name) for each in given for name in each["names"]}):
        yield f"With environment variables, whose values are not shown: {some(names, 20)}."
    if submitted["executed"] is not None:
        yield f"The code was rewritten to: {code(submitted['executed'])}"
    for finding in submitted["findings"]:
        line = f" on line {finding['line']}" if finding["line"] else ""
        rule = f"{code(finding['rule'])} ({finding['action']})"
        yield f"The policy rule {rule} matched{line}: {prose(finding['message'])}"


def _after(cell: Cell, finished: Json, timeline: Timeline) -> Iterator[str]:
    ran = cell.started is not None
    if finished["stopped"] and ran:
        yield (
            f"Stopped by {code(finished['stopped'])}. Its output is partial, and what it wrote "
            "was undone."
        )
    error = finished["error"]
    shown = any(output["output_type"] == "error" for output in finished["outputs"])
    if error and (finished["stopped"] or not shown):
        yield f"{code(error['name'])}: {prose(error['message'])}"
    codes = [notice["code"] for notice in finished["notices"]]
    if finished["variables"] in VARIABLES and not has_own_words(codes):
        emptied_tmp = finished["variables"] == "restored" and not finished.get("tmp_is_saved")
        yield VARIABLES[finished["variables"]] + (" /tmp starts empty." if emptied_tmp else "")
    if ran:
        yield from provenance.used(finished)
    for file in finished["files"]:
        held = "" if file["withheld"] is None else f" **Withheld**: {prose(file['withheld'])}"
        yield f"Made {_file(file)}.{held}"
    yield from rows.under(finished)
    yield from provenance.sources_of(cell, timeline)
    if finished["deleted"]:
        yield f"Deleted {some([code(name) for name in finished['deleted']], 20)}."
    if finished["cleared"]:
        cleared = count(len(finished["cleared"]), "output")
        yield f"The cell erased or replaced {cleared}, which the record keeps."
    if finished["removed"]:
        kinds = sorted({code(part["media_type"]) for part in finished["removed"]})
        yield f"Removed from the output: {some(kinds, 20)}."
    for notice in finished["notices"]:
        yield f"Notice: {prose(notice['message'])}"


def _file(file: Json) -> str:
    verdict = file["scan"]["verdict"]
    scan = "" if verdict == "not scanned" else f", virus scan: {verdict}"
    return f"{code(file['name'])} ({size(file['size'])}{scan}), SHA-256 {code(file['sha256'])}"


def _who(caller: str | None) -> str:
    return "The gateway" if caller is None else code(caller)


def _why(reason: str) -> str:
    return f": {prose(reason)}" if reason else "."


def _except(missing: Json) -> str:
    return f", **except** {some([code(name) for name in sorted(missing)], 20)}" if missing else ""


def _line(link: Link, timeline: Timeline) -> str:
    """One event. It stands under its `cell` if it came before the result, or else between cells."""
    event = link["event"]
    match event["type"]:
        case "sandbox_started":
            runtime = code(event["enforced"]["runtime"])
            return f"The sandbox {code(event['sandbox'])} started under {runtime}."
        case "sandbox_ended":
            return f"The sandbox {code(event['sandbox'])} ended{_why(event['reason'])}"
        case "input_added" if event.get("replaces"):
            replaced = f"the artifact {code(event['replaces'])}"
            return f"{_who(event['caller'])} uploaded {_file(event)}, in place of {replaced}."
        case "input_added" if event.get("previous_sha256"):
            replaced = f"an earlier version, SHA-256 {code(event['previous_sha256'])}"
            return f"{_who(event['caller'])} uploaded {_file(event)}, in place of {replaced}."
        case "input_added":
            return f"{_who(event['caller'])} uploaded {_file(event)}."
        case "input_refused":
            return f"An upload was **refused**: {_file(event)}{_why(event['scan']['detail'])}"
        case "artifact_downloaded":
            name, sha256 = code(event["name"]), code(event["sha256"])
            did = "took a reviewer's copy of" if event.get("for_review") else "downloaded"
            return f"{_who(event['caller'])} {did} {name}, SHA-256 {sha256}."
        case "approval_requested":
            return f"Held for approval until {code(event['expires'])}."
        case "approval_decided" if event["decision"] == "expired":
            return "Nobody decided in time, so the request for approval expired."
        case "approval_decided":
            return f"{_who(event['caller'])} **{event['decision']}** it{_why(event['reason'])}"
        case "call_started" if event.get("query"):
            return f"Queried the source {code(event['target'])}: {quotation(event['query'])}"
        case "call_finished" if result := event.get("result"):
            how = " from the parent's record" if event["outcome"] == "replayed" else ""
            login = f" as {code(name)}" if (name := event["detail"].get("login")) else ""
            stored = f"{size(result['size'])} of Parquet, SHA-256 {code(result['sha256'])}"
            return f"It gave **{count(result['rows'], 'row')}**{login}{how}: {stored}."
        case "call_started":
            call = f"{code(event['kind'])} {code(event['target'])}"
            return f"Asked the broker for {call}, sending {size(event['request_bytes'])}."
        case "call_finished":
            reply = f"{size(event['reply_bytes'])}, SHA-256 {code(event['reply_sha256'])}"
            return f"The broker's answer was **{event['outcome']}**: {reply}."
        case "inspection_started":
            wish = "completions" if event["kind"] == "complete" else "help"
            return f"{_who(event['caller'])} asked for {wish} on {code(event['code'])}."
        case "inspection_finished":
            return f"That request {ENDINGS[event['status']]}."
        case "kernel_restarted":
            return f"{_who(event['caller'])} restarted the kernel."
        case "recovery_started":
            return f"A recovery began, with {count(len(event['cells']), 'cell')} to run again."
        case "recovery_finished":
            outcome = "recovered" if event["recovered"] else "**not** recovered"
            return f"The variables were {outcome}{_why(event['detail'])}"
        case "save_started":
            return "The kernel began to save its variables."
        case "save_finished" if event["sha256"] is None:
            return f"The variables were **not** saved{_why(event['detail'])}"
        case "save_finished":
            state = f"{size(event['size'])}, SHA-256 {code(event['sha256'])}"
            return f"The variables were saved ({state}){_except(event['missing'])}."
        case "restore_started":
            return f"A new kernel began to load the saved state {code(event['sha256'])}."
        case "restore_finished" if event["outcome"] != "restored":
            return f"The variables were **not** restored{_why(event['detail'])}"
        case "restore_finished":
            later = some([str(number) for number in event["later_cells"]], 20)
            older = f" The state is **older** than cell {later}." if later else ""
            return f"The variables were restored{_except(event['missing'])}.{older}"
        case "input_compared":
            name, original = code(event["name"]), code(event["original"])
            warnings = "".join(f" **Warning**: {prose(change)}" for change in event["changes"])
            return f"{name} replaces the parent's file, whose SHA-256 was {original}.{warnings}"
        case "cell_compared":
            verdict = f"**{event['verdict']}**{_why(event['detail'])}"
            failure = " **This is a new failure.**" if event.get("new_failure") else ""
            return f"Against the parent's cell {code(event['original'])}: {verdict}{failure}"
        case "deadline_set":
            when = moment(event["deadline"])
            return f"{_who(event['caller'])} set the conversation to end at {when}."
        case "conversation_ended":
            return f"{_who(event['caller'])} **ended the conversation**."
    cell = timeline.cells.get(event.get("cell", ""))
    return f"Recorded {code(event['type'])}{f' for cell {cell.number}' if cell else ''}."
