"""The evidence sheet that opens a notebook."""

from collections import Counter
from collections.abc import Iterator

from kernelgateway.evidence.chain import Head, Link
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording import messages, provenance, rows
from kernelgateway.evidence.wording.timeline import Timeline
from kernelgateway.wording.markdown import code, count, moment, prose, size, some

_MOST = 6
_NO_SANDBOX = "**Not shown.** No sandbox was started."
_MAIN_LIMITS = {
    "wall_seconds": "at most {} for a cell",
    "cpu_seconds": "{} of CPU time",
    "memory_bytes": "{} of memory",
    "outputs_bytes": "{} of files",
}


def sheet(timeline: Timeline, head: Head, fingerprint: str) -> str:
    answers = {
        "1. Were the inputs mounted read-only?": _read_only,
        "2. Did it run without a network route?": _no_route,
        "3. Did the approved image read all the rows?": _rows,
        "4. Is the downloaded file the recorded one?": _downloads,
    }
    blocks = ["# Evidence sheet", _opening(timeline), *_whose(timeline)]
    blocks += _against_the_parent(timeline)
    blocks += provenance.warnings(timeline)
    for question, answer in answers.items():
        blocks += [f"#### {question}", *answer(timeline)]
    if timeline.by_type["message_added"]:
        blocks += ["#### 5. Did the answers' figures come from cells?"]
        blocks += messages.on_the_sheet(timeline)
    blocks += [
        "#### Setting",
        "\n".join(f"- {line}" for line in _setting(timeline, head, fingerprint)),
    ]
    blocks.append(
        "This page is covered by the gateway's signature. `kernelgateway review` shows it as "
        "Verified, and `kernelgateway verify NOTEBOOK.ipynb --key PUBLIC.pem` passes, only while "
        "it is unchanged."
    )
    return "\n\n".join([*blocks, "---"])


def _opening(timeline: Timeline) -> str:
    first, ends = timeline.links[0], timeline.by_type["conversation_ended"]
    event = first["event"]
    model = "" if event["model"] is None else f", with the model {code(event['model'])}"
    end = (
        f"It ended {_since(first, ends[0])}."
        if ends
        else f"**It has not ended**: this is its record up to {moment(timeline.links[-1]['time'])}."
    )
    statuses = Counter(
        cell.finished["event"]["status"] if cell.finished else "without a result"
        for cell in timeline.cells.values()
    )
    tally = ", ".join(f"{n:,} {status.replace('_', ' ')}" for status, n in statuses.items())
    return (
        f"The caller {code(event['caller'])} started this conversation on {moment(first['time'])}"
        f"{model}. {end} It has {count(len(timeline.cells), 'cell')}{': ' if tally else ''}{tally}."
    )


def _whose(timeline: Timeline) -> Iterator[str]:
    event = timeline.links[0]["event"]
    sentences = []
    user = event.get("user")
    if user and event.get("user_verified"):
        sentences.append(f"The user is {code(user)}, who **signed in** with the identity provider.")
    elif user:
        sentences.append(
            f"The user is {code(user)}. That is **the caller's claim**: the gateway checked the "
            "caller's token, not who the user is."
        )
    if key := event.get("key"):
        sentences.append(f"The caller's key for this chat is {code(key)}.")
    if sentences:
        yield " ".join(sentences)


def _against_the_parent(timeline: Timeline) -> Iterator[str]:
    if not (parent := timeline.links[0]["event"]["parent"]):
        return
    verdicts = Counter(event["verdict"] for event in timeline.events("cell_compared"))
    verdicts["not reached"] = parent["cells"] - verdicts.total()
    tally = ", ".join(
        f"**{n:,} {verdict}**" if verdict in ("different", "not reached") else f"{n:,} {verdict}"
        for verdict, n in verdicts.items()
        if n > 0
    )
    text = f"It is a **{parent['relation']}** of {code(parent['conversation'])}"
    text += f" as of its cell {code(parent['cell'])}" if parent["cell"] else ""
    text += f". That record's last hash was then {code(parent['head'])}."
    text += f" Against the parent's cells: {tally}." if tally else ""
    ours = {event["image"]["digest"] for event in timeline.events("sandbox_started")}
    if others := [code(digest) for digest in parent["images"] if digest not in ours]:
        text += f" The parent ran on **another image**: {some(others, _MOST)}."
    replaced = timeline.events("input_compared")
    if names := list(dict.fromkeys(code(event["name"]) for event in replaced)):
        text += f" It has **new files** for {some(names, _MOST)}."
    yield text
    if warnings := dict.fromkeys(
        f"**Warning** on {code(event['name'])}: {prose(change)}"
        for event in replaced
        for change in event["changes"]
    ):
        yield _bullets(list(warnings))


def _since(first: Link, later: Link) -> str:
    day, time = moment(later["time"]).split(" ", 1)
    return f"at {time}" if first["time"].startswith(day) else f"on {day} {time}"


def _sandboxes(number: int, of: int) -> str:
    if number == of:
        return "the sandbox" if of == 1 else f"each of the {of:,} sandboxes"
    return f"{number:,} of the {of:,} sandboxes"


def _inputs_are_read_only(mounts: list[Json]) -> bool | None:
    # A later mount on the same path hides an earlier one.
    read_only = {mount["path"]: mount["read_only"] for mount in mounts}
    if not all(value for path, value in read_only.items() if path.startswith("/inputs/")):
        return False
    found: bool | None = read_only.get("/inputs")
    return found


def _read_only(timeline: Timeline) -> list[str]:
    found = [
        _inputs_are_read_only(event["observed"]["mounts"])
        for event in timeline.events("sandbox_started")
    ]
    if not found:
        return [_NO_SANDBOX]
    if False in found:
        return [f"**No.** `/inputs` was writable in {_sandboxes(found.count(False), len(found))}."]
    if None in found:
        where = _sandboxes(found.count(None), len(found))
        return [f"**Not shown.** No mount at `/inputs` was seen in {where}."]
    names = some([code(name) for name in timeline.inputs], _MOST)
    return [
        f"**Yes.** Before any code ran, {_sandboxes(len(found), len(found))} saw `/inputs` "
        f"mounted read-only. {f'Uploaded: {names}.' if names else 'No file was uploaded.'}"
    ]


def _no_route(timeline: Timeline) -> list[str]:
    seen = [event["observed"] for event in timeline.events("sandbox_started")]
    if not seen:
        return [_NO_SANDBOX]
    routed = [observed for observed in seen if observed["routes"]]
    interfaces = sorted({code(name) for observed in seen for name in observed["interfaces"]})
    if routed:
        routes = sorted({code(route) for observed in routed for route in observed["routes"]})
        text = f"**No.** There were routes in {_sandboxes(len(routed), len(seen))}"
        text += f": {some(routes, _MOST)}."
    else:
        text = f"**Yes.** Before any code ran, {_sandboxes(len(seen), len(seen))} saw no route."
    text += f" Network interfaces: {some(interfaces, _MOST) or 'none'}."
    denied = all(observed["sockets_denied"] for observed in seen)
    text += f" Network sockets were {'denied' if denied else '**not denied**'}."
    details = [event["enforced"].get("details", {}) for event in timeline.events("sandbox_started")]
    if told := {code(one["network_policy"]) for one in details if "network_policy" in one}:
        text += f" NetworkPolicy: {some(sorted(told), _MOST)}."
    if calls := timeline.events("call_started"):
        text += (
            f" Cells made **{count(len(calls), 'call')} through the gateway's broker**, "
            "each shown under its cell."
        )
    return [text]


def _rows(timeline: Timeline) -> list[str]:
    digests = dict.fromkeys(
        event["image"]["digest"] for event in timeline.events("sandbox_started")
    )
    if not digests:
        return [_NO_SANDBOX]
    images = (
        f"The {'image was' if len(digests) == 1 else '**images** were'} "
        f"{some([code(image) for image in digests], _MOST)}. "
        "`verify --image DIGEST` and `review --image DIGEST` say whether that is the approved one."
    )
    ledger = rows.Ledger(timeline)
    if not (ledger.lines() or ledger.surprises):
        return [f"**Not shown.** No file was uploaded. {images}"]
    lists = [_bullets(lines) for lines in (ledger.lines(), ledger.surprises) if lines]
    return [
        f"{ledger.verdict()} Counts are the sandbox's own report. "
        f"{provenance.who_saw_opens(timeline)}",
        "\n".join([*lists, f"- {images}"]),
    ]


def _downloads(timeline: Timeline) -> list[str]:
    files = dict.fromkeys(
        (event["name"], event["sha256"])
        for event in timeline.events("artifact_downloaded")
        if not event.get("for_review")
    )
    check = "`verify --file PATH` checks a copy."
    if not files:
        text = "**Not shown.** No download is recorded."
        return [f"{text} {check}" if timeline.artifacts else f"{text} No cell made a file."]
    doubts = {file: _doubts(*file, timeline) for file in files}
    lines = []
    for name, sha256 in sorted(files, key=lambda file: not doubts[file]):  # the list may be cut
        cell = timeline.artifacts.get((name, sha256))
        facts = [f"made by cell {cell.number}"] if cell else []
        facts += (f"**{doubt}**" for doubt in doubts[name, sha256])
        lines.append(f"{code(name)}: {', '.join(facts)}. SHA-256 {code(sha256)}")
    if not all(file in timeline.artifacts for file in files):
        verdict = "**No.** A download has a hash that no cell here recorded."
    elif any(doubts.values()):
        verdict = "**Yes, but a download came from a failed cell, or is out of date.**"
    else:
        verdict = "**Yes.** Each download has the hash of a file that a cell made."
    return [f"{verdict} {check}", _bullets(lines)]


def _doubts(name: str, sha256: str, timeline: Timeline) -> list[str]:
    """Reasons not to rely on a downloaded file."""
    if (maker := timeline.artifacts.get((name, sha256))) is None:
        return ["made by no cell"]
    last = timeline.makers.get(name)
    files = last.result["files"] if last else []
    is_current = any((file["name"], file["sha256"]) == (name, sha256) for file in files)
    # A later cell that made the same bytes has mended an earlier one's failure.
    ended_well = "ok" in (maker.result["status"], last and is_current and last.result["status"])
    doubts = [] if ended_well else ["which failed"]
    if not is_current:
        doubts.append(f"later replaced by cell {last.number}" if last else "later deleted")
    return doubts


def _bullets(lines: list[str]) -> str:
    return "- " + some(lines, _MOST, "\n- ")


def _setting(timeline: Timeline, head: Head, fingerprint: str) -> Iterator[str]:
    opening = timeline.links[0]["event"]
    kinds = dict.fromkeys(map(_isolation, timeline.events("sandbox_started")))
    if kinds:
        yield f"Sandbox: {some(list(kinds), _MOST, '. Also ')}."
    shared = dict.fromkeys(
        file
        for event in timeline.events("sandbox_started")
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
    limits = [
        words.format(size(value) if name.endswith("_bytes") else f"{value:g} s")
        for name, words in _MAIN_LIMITS.items()
        if (value := opening["limits"].get(name)) is not None
    ]
    yield (
        f"Limits: {''.join(f'{limit}, ' for limit in limits)}as in the profile "
        f"{code(opening['profile'])} at the start. The record has all of them."
    )
    yield f"Conversation: {code(head.conversation)} of the tenant {code(opening['tenant'])}."
    yield (
        f"Record: {count(head.length, 'event')} in this notebook's metadata, begun by "
        f"kernelgateway {code(opening['gateway_version'])} and signed by the key "
        f"{code(fingerprint)}."
    )


def _isolation(sandbox: Json) -> str:
    enforced, observed, image = sandbox["enforced"], sandbox["observed"], sandbox["image"]
    return ", ".join(
        [
            f"{code(enforced['backend'])} backend under {code(enforced['runtime'])}",
            f"user {observed['uid']}",
            "**with capabilities**" if observed["capabilities"] else "no capabilities",
            "system calls filtered" if observed["seccomp"] else "**no system-call filter**",
            f"new processes {'denied' if observed['processes_denied'] else 'allowed'}",
            f"memory held to {size(enforced['memory_bytes'])} by {enforced['limits_by']}",
            f"Python {code(image['python'])} with {count(len(image['packages']), 'package')}",
        ]
    )
