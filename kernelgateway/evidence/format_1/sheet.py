"""The evidence sheet that opens a notebook. Frozen: see the package."""

from collections import Counter
from collections.abc import Iterator

from kernelgateway.evidence.chain import Head, Link
from kernelgateway.evidence.format_1 import markdown
from kernelgateway.evidence.format_1.markdown import count, moment, size, some
from kernelgateway.evidence.format_1.timeline import Json, Timeline

_MOST = 6
NO_SANDBOX = "**Not shown.** No sandbox was started."
_MAIN_LIMITS = {
    "wall_seconds": "{} for a cell",
    "cpu_seconds": "{} of CPU time",
    "memory_bytes": "{} of memory",
    "outputs_bytes": "{} of files",
}


class Sheet:
    code, prose = staticmethod(markdown.code), staticmethod(markdown.prose)
    main_limits = _MAIN_LIMITS
    closing = (
        "Anyone can edit a page like this. Rely on it once "
        "`kernelgateway verify NOTEBOOK.ipynb --key PUBLIC.pem` passes with the gateway's key."
    )

    def __init__(self, timeline: Timeline, head: Head, fingerprint: str) -> None:
        self.timeline, self._head, self._fingerprint = timeline, head, fingerprint

    def text(self) -> str:
        blocks = ["# Evidence sheet", self._opening(), *self._remarks()]
        for question, answer in self._answers().items():
            blocks += [f"#### {question}", *answer]
        blocks += ["#### Setting", "\n".join(f"- {line}" for line in self._setting())]
        return "\n\n".join([*blocks, self.closing, "---"])

    def _answers(self) -> dict[str, list[str]]:
        return {
            "1. Were the inputs mounted read-only?": self._read_only(),
            "2. Did it run without a network route?": self._no_route(),
            "3. Did the approved image read all the rows?": self._rows(),
            "4. Is the downloaded file the recorded one?": self._downloads(),
        }

    def _opening(self) -> str:
        first, ends = self.timeline.links[0], self.timeline.by_type["conversation_ended"]
        event, last, cells = first["event"], self.timeline.links[-1], self.timeline.cells
        model = "" if event["model"] is None else f", with the model {self.code(event['model'])}"
        end = (
            f"It ended {_since(first, ends[0])}."
            if ends
            else f"**It has not ended**: this is its record up to {moment(last['time'])}."
        )
        statuses = Counter(
            cell.finished["event"]["status"] if cell.finished else "without a result"
            for cell in cells.values()
        )
        tally = ", ".join(f"{n:,} {status.replace('_', ' ')}" for status, n in statuses.items())
        return (
            f"The caller {self.code(event['caller'])} started this conversation on "
            f"{moment(first['time'])}{model}. {end} It has {count(len(cells), 'cell')}"
            f"{': ' if tally else ''}{tally}."
        )

    def _remarks(self) -> Iterator[str]:
        """On how a fork or a replay compares with its parent."""
        if not (parent := self.timeline.links[0]["event"]["parent"]):
            return
        verdicts = Counter(event["verdict"] for event in self.timeline.events("cell_compared"))
        verdicts["not reached"] = parent["cells"] - verdicts.total()
        tally = ", ".join(
            f"**{n:,} {verdict}**"
            if verdict in ("different", "not reached")
            else f"{n:,} {verdict}"
            for verdict, n in verdicts.items()
            if n > 0
        )
        text = f"It is a **{parent['relation']}** of {self.code(parent['conversation'])}"
        text += f" as of its cell {self.code(parent['cell'])}" if parent["cell"] else ""
        text += f". That record's last hash was then {self.code(parent['head'])}."
        text += f" Against the parent's cells: {tally}." if tally else ""
        ours = {event["image"]["digest"] for event in self.timeline.events("sandbox_started")}
        if others := [self.code(digest) for digest in parent["images"] if digest not in ours]:
            text += f" The parent ran on **another image**: {some(others, _MOST)}."
        replaced = self.timeline.events("input_compared")
        if names := list(dict.fromkeys(self.code(event["name"]) for event in replaced)):
            text += f" It has **new files** for {some(names, _MOST)}."
        yield text
        if warnings := dict.fromkeys(
            f"**Warning** on {self.code(event['name'])}: {self.prose(change)}"
            for event in replaced
            for change in event["changes"]
        ):
            yield bullets(list(warnings))

    def _read_only(self) -> list[str]:
        found = [
            _inputs_are_read_only(event["observed"]["mounts"])
            for event in self.timeline.events("sandbox_started")
        ]
        if not found:
            return [NO_SANDBOX]
        if False in found:
            return [
                f"**No.** `/inputs` was writable in {_sandboxes(found.count(False), len(found))}."
            ]
        if None in found:
            where = _sandboxes(found.count(None), len(found))
            return [f"**Not shown.** No mount at `/inputs` was seen in {where}."]
        names = some([self.code(name) for name in self.timeline.inputs], _MOST)
        return [
            f"**Yes.** Before any code ran, {_sandboxes(len(found), len(found))} saw `/inputs` "
            f"mounted read-only. {f'Uploaded: {names}.' if names else 'No file was uploaded.'}"
        ]

    def _no_route(self) -> list[str]:
        seen = [event["observed"] for event in self.timeline.events("sandbox_started")]
        if not seen:
            return [NO_SANDBOX]
        routed = [observed for observed in seen if observed["routes"]]
        interfaces = sorted(
            {self.code(name) for observed in seen for name in observed["interfaces"]}
        )
        if routed:
            routes = sorted(
                {self.code(route) for observed in routed for route in observed["routes"]}
            )
            text = f"**No.** There were routes in {_sandboxes(len(routed), len(seen))}"
            text += f": {some(routes, _MOST)}."
        else:
            text = f"**Yes.** Before any code ran, {_sandboxes(len(seen), len(seen))} saw no route."
        text += f" Network interfaces: {some(interfaces, _MOST) or 'none'}."
        denied = all(observed["sockets_denied"] for observed in seen)
        text += f" Network sockets were {'denied' if denied else '**not denied**'}."
        details = [
            event["enforced"].get("details", {})
            for event in self.timeline.events("sandbox_started")
        ]
        if told := {self.code(one["network_policy"]) for one in details if "network_policy" in one}:
            text += f" NetworkPolicy: {some(sorted(told), _MOST)}."
        if calls := self.timeline.events("call_started"):
            text += (
                f" Cells made **{count(len(calls), 'call')} through the gateway's broker**, "
                "each shown under its cell."
            )
        return [text]

    def _rows(self) -> list[str]:
        digests = dict.fromkeys(
            event["image"]["digest"] for event in self.timeline.events("sandbox_started")
        )
        inputs = self.timeline.by_type["input_added"]
        if not digests:
            return [NO_SANDBOX]
        images = (
            f"The {'image was' if len(digests) == 1 else '**images** were'} "
            f"{some([*map(self.code, digests)], _MOST)}. Compare it with the approved one."
        )
        if not inputs:
            return [f"**Not shown.** No file was uploaded. {images}"]
        read = {
            link["seq"]: _all_counted(link) and link["seq"] in self.timeline.openers
            for link in inputs
        }
        inputs = sorted(inputs, key=lambda link: read[link["seq"]])  # the list may be cut
        if all(read.values()):
            verdict = "**Every input's rows were counted, and a cell opened it.**"
        else:
            verdict = "**Not shown for every input.**" if any(read.values()) else "**Not shown.**"
        return [
            f"{verdict} Counts and openings are the sandbox's own report. Whether a cell used "
            "every row shows only in its code and output.",
            f"{bullets([self._input(link) for link in inputs])}\n- {images}",
        ]

    def _input(self, link: Link) -> str:
        event, rows = link["event"], _row_count(link)
        counted = "rows not counted" if rows is None else f"**{count(rows, 'row')}**"
        if _has_other_sheets(event["summary"]):
            counted += " in one sheet, **other sheets not counted**"
        cells = [str(number) for number in self.timeline.openers.get(link["seq"], [])]
        openers = f"cell{'s' if cells[1:] else ''} {some(cells, _MOST)}"
        opened = f"opened by {openers}" if cells else "**no cell reported opening it**"
        replaced = "" if self.timeline.inputs[event["name"]] is link else " (replaced later)"
        name, sha256 = self.code(event["name"]), self.code(event["sha256"])
        return f"{name}{replaced}: {counted}, {opened}. SHA-256 {sha256}"

    def _downloads(self) -> list[str]:
        files = dict.fromkeys(
            (event["name"], event["sha256"])
            for event in self.timeline.events("artifact_downloaded")
        )
        check = "`verify --file PATH` checks a copy."
        if not files:
            text = "**Not shown.** No download is recorded."
            return [
                f"{text} {check}" if self.timeline.artifacts else f"{text} No cell made a file."
            ]
        lines = []
        for name, sha256 in sorted(files, key=self.timeline.artifacts.__contains__):
            cell = self.timeline.artifacts.get((name, sha256))
            maker = f"cell {cell.number}" if cell else "**no cell**"
            lines.append(f"{self.code(name)}: made by {maker}. SHA-256 {self.code(sha256)}")
        if all(file in self.timeline.artifacts for file in files):
            verdict = "**Yes.** Each download has the hash of a file that a cell made."
        else:
            verdict = "**No.** A download has a hash that no cell here recorded."
        return [f"{verdict} {check}", bullets(lines)]

    def _setting(self) -> Iterator[str]:
        opening = self.timeline.links[0]["event"]
        kinds = dict.fromkeys(map(self._isolation, self.timeline.events("sandbox_started")))
        if kinds:
            yield f"Sandbox: {some(list(kinds), _MOST, '. Also ')}."
        limits = [
            words.format(size(value) if name.endswith("_bytes") else f"{value:g} s")
            for name, words in self.main_limits.items()
            if (value := opening["limits"].get(name)) is not None
        ]
        yield (
            f"Limits: {''.join(f'{limit}, ' for limit in limits)}as in the profile "
            f"{self.code(opening['profile'])} at the start. The record has all of them."
        )
        conversation, tenant = self.code(self._head.conversation), self.code(opening["tenant"])
        yield f"Conversation: {conversation} of the tenant {tenant}."
        yield (
            f"Record: {count(self._head.length, 'event')} in this notebook's metadata, begun by "
            f"kernelgateway {self.code(opening['gateway_version'])} and signed by the key "
            f"{self.code(self._fingerprint)}."
        )

    def _isolation(self, sandbox: Json) -> str:
        enforced, observed, image = sandbox["enforced"], sandbox["observed"], sandbox["image"]
        packages = count(len(image["packages"]), "package")
        return ", ".join(
            [
                f"{self.code(enforced['backend'])} backend under {self.code(enforced['runtime'])}",
                f"user {observed['uid']}",
                "**with capabilities**" if observed["capabilities"] else "no capabilities",
                "system calls filtered" if observed["seccomp"] else "**no system-call filter**",
                f"new processes {'denied' if observed['processes_denied'] else 'allowed'}",
                f"memory held to {size(enforced['memory_bytes'])} by {enforced['limits_by']}",
                f"Python {self.code(image['python'])} with {packages}",
            ]
        )


def bullets(lines: list[str]) -> str:
    return "- " + some(lines, _MOST, "\n- ")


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


def _row_count(link: Link) -> int | None:
    rows = (link["event"]["summary"] or {}).get("rows")
    return rows if type(rows) is int else None


def _has_other_sheets(summary: Json | None) -> bool:
    """A workbook's summary covers one sheet."""
    notes = (summary or {}).get("notes")
    return isinstance(notes, list) and any(str(note).startswith("Other sheets") for note in notes)


def _all_counted(link: Link) -> bool:
    return _row_count(link) is not None and not _has_other_sheets(link["event"]["summary"])
