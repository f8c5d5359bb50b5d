"""Whether a cell did the same again. No I/O, and the recorded side may have any shape."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from kernelgateway.events import CellFinished, StoredFile
from kernelgateway.files.equivalence import STAMPED_SUFFIXES
from kernelgateway.wording.markdown import some

_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{8,16}(?=[>,;])")
# With these notices, the record holds less than the cell put out.
_INCOMPLETE = re.compile(r"\w+_truncated|message_too_large|output_invalid|output_removed|redacted")


@dataclass(frozen=True)
class Difference:
    """`files` holds both hashes when `what` is a file that both sides made."""

    what: str
    recorded: str
    again: str
    files: tuple[str, str] | None = None


@dataclass(frozen=True)
class Comparison:
    """`detail` quotes no output, so it may go to a caller who cannot read the record."""

    verdict: Literal["same", "equivalent", "different", "skipped"]
    detail: str = ""
    differences: list[Difference] = field(default_factory=list)
    new_failure: bool = False
    # The files that differ only in timestamps and generated ids.
    restamped: Collection[str] = ()
    # A live call got other data than the record has.
    has_moved_data: bool = False

    @property
    def matches(self) -> bool:
        return self.verdict != "different"


def changed_stamped_files(
    recorded: CellFinished, again: CellFinished
) -> Iterator[tuple[StoredFile, StoredFile]]:
    """Changed files of a format that holds timestamps. Their bytes must be compared."""
    before = {file.name: file for file in recorded.files}
    for file in again.files:
        old = before.get(file.name)
        if old and old.sha256 != file.sha256 and file.name.lower().endswith(STAMPED_SUFFIXES):
            yield old, file


def compare(
    recorded: CellFinished, again: CellFinished, restamped: Collection[str] = ()
) -> Comparison:
    """`restamped` names the files that differ only in timestamps and generated ids."""
    before, after = _shown(recorded), _shown(again)
    differences, addresses = [], False
    for what in {**before, **after}:
        old, new = before.get(what, ""), after.get(what, "")
        if _ADDRESS.sub("", old) != _ADDRESS.sub("", new):
            differences.append(Difference(what, old, new))
        elif old != new:
            addresses = True
    differences += _file_differences(recorded, again, restamped)

    if differences:
        detail = f"It differs in {some([each.what for each in differences])}."
        return Comparison("different", detail, differences, _is_new_failure(recorded, again))

    unequal = []
    if restamped:
        names = some([repr(name) for name in restamped])
        unequal.append(f"embedded timestamps or ids differ in {names}")
    if addresses:
        unequal.append("objects' memory addresses differ")
    if _parts(recorded.cleared) != _parts(again.cleared):
        unequal.append("outputs that the cell erased differ")
    excuses = [f"Only {', and '.join(unequal)}."] if unequal else []
    if any(_INCOMPLETE.fullmatch(each.code) for each in (*recorded.notices, *again.notices)):
        excuses.append("Output that was cut, removed or masked could not be compared.")
    return Comparison("equivalent", " ".join(excuses)) if excuses else Comparison("same")


def _is_new_failure(recorded: CellFinished, again: CellFinished) -> bool:
    """A recorded error that comes again is not new, even if its message differs."""
    if again.status == "ok":
        return False
    old, new = ((side.status, side.error and side.error.name) for side in (recorded, again))
    is_earlier = recorded.used and again.used and again.used.statements < recorded.used.statements
    return old != new or bool(is_earlier)


def _parts(outputs: list[dict[str, Any]]) -> dict[str, str]:
    """Each stream is taken whole, since the order of the two is a race."""
    parts = {"stdout": "", "stderr": ""}
    displays = 0
    for output in outputs:
        kind = output.get("output_type")
        if kind == "stream":
            stream = "stdout" if output.get("name") == "stdout" else "stderr"
            parts[stream] += _text(output.get("text"))
        elif kind == "execute_result":
            parts["the value"] = parts.get("the value", "") + _bundle(output.get("data"))
        elif kind != "error":
            displays += 1
            parts[f"display {displays}"] = _bundle(output.get("data"))
    return parts


def _shown(finished: CellFinished) -> dict[str, str]:
    parts = {"the status": finished.status, **_parts(finished.outputs)}
    if error := finished.error:
        summary = f"{error.name}: {error.message}"
        told = error.traceback if summary in error.traceback else f"{error.traceback}\n{summary}"
        parts["the error"] = told.lstrip("\n")
    parts["the deleted files"] = "\n".join(sorted(finished.deleted))
    return parts


def _bundle(data: Any) -> str:
    if not isinstance(data, dict):
        return _text(data)
    if data.keys() == {"text/plain"}:
        return _text(data["text/plain"]) or "(empty)"
    return "\n".join(f"{kind}: {_part(kind, data[kind])}" for kind in sorted(data))


def _part(kind: str, value: Any) -> str:
    if kind.startswith("image/"):
        return f"picture {hashlib.sha256(_text(value).encode()).hexdigest()}"
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    # Canonical JSON writes 1.0 as 1, and an event fresh from a kernel has not been through it.
    plain = json.loads(json.dumps(value), parse_int=float)
    return json.dumps(plain, ensure_ascii=False, indent=1, sort_keys=True)


def _file_differences(
    recorded: CellFinished, again: CellFinished, restamped: Collection[str]
) -> Iterator[Difference]:
    before, after = ({file.name: file for file in side.files} for side in (recorded, again))
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if name not in restamped and _file(old) != _file(new):
            both = old and new and not (old.withheld or new.withheld)
            hashes = (old.sha256, new.sha256) if both and old and new else None
            yield Difference(f"the file {name!r}", _file(old), _file(new), hashes)


def _file(file: StoredFile | None) -> str:
    return f"{file.size:,} bytes, SHA-256 {file.sha256}" if file else "not written"
