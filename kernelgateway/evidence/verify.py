"""Check a notebook offline: its chain, its signature, and that it shows just what they hold."""

import base64
import functools
import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import SchemaValidator

from kernelgateway.events import (
    ArtifactDownloaded,
    CellSubmitted,
    ConversationEnded,
    ConversationStarted,
    Event,
    MessageAdded,
    SandboxStarted,
)
from kernelgateway.evidence import canonical, chain, format_1
from kernelgateway.evidence.chain import Entry, Head, Link, Seal
from kernelgateway.evidence.keys import raw_public_key
from kernelgateway.evidence.notebook import Json, code_cells, joined, listing, markdown_cell
from kernelgateway.evidence.recorded_files import deleted_by, files_of
from kernelgateway.results import CheckedFigure
from kernelgateway.wording.figures import is_founded
from kernelgateway.wording.markdown import count, size, some
from kernelgateway_runtime.link import has_too_many_values

# A notebook of 10,000 cells has about a million values, and each costs memory however short it is.
MOST_VALUES = 20_000_000
MOST_BYTES = 4 << 30
_READ_BYTES = 1 << 20
_MOST_FIELDS = 100
_NO_MEMORY = "There is not enough memory to read the notebook."
# Cell metadata that viewers write by themselves, with the values that they may give it.
_VIEW_STATE: dict[str, list[Any]] = {
    "trusted": [True, False],
    "collapsed": [True, False],
    "scrolled": [True, False, "auto"],
    "tags": [[]],
    "slideshow": [{"slide_type": ""}],
}


class VerificationError(Exception):
    """The message names the first thing that is wrong, and is safe to print."""


@dataclass(frozen=True)
class MatchedFile:
    """`latest` is false when the conversation went on to replace or delete the file."""

    path: Path
    sha256: str
    name: str
    kind: Literal["artifact", "input"]
    latest: bool


@dataclass(frozen=True)
class Verified:
    """Unless `trusted`, the notebook is only consistent: anyone could have made it.

    `folded` are the ids of cells whose outputs are intact, but folded away in a viewer.
    """

    conversation: str
    entries: list[Entry]
    ended: bool
    trusted: bool
    key_fingerprint: str
    files: list[MatchedFile]
    folded: list[str]

    @property
    def images(self) -> list[str]:
        """The digest of each image that a sandbox ran."""
        started = (entry.event for entry in self.entries if isinstance(entry.event, SandboxStarted))
        return list(dict.fromkeys(event.image.digest for event in started))

    @property
    def figures(self) -> list[CheckedFigure]:
        """Those of the model's answers, with their verdicts."""
        messages = (entry.event for entry in self.entries if isinstance(entry.event, MessageAdded))
        return [figure for message in messages for figure in message.figures]

    def unapproved_images(self, approved: Collection[str]) -> list[str]:
        """A digest may be given with or without "sha256:", and in either case."""
        known = {digest.strip().lower().removeprefix("sha256:") for digest in approved}
        return [digest for digest in self.images if digest.removeprefix("sha256:") not in known]

    def lines(self) -> list[str]:
        cells = sum(isinstance(entry.event, CellSubmitted) for entry in self.entries)
        lines = [
            f"The notebook of conversation {self.conversation} holds: {count(cells, 'cell')} and "
            f"{count(len(self.entries), 'event')}, none changed, added, removed or moved.",
            f"It is signed by the trusted key {self.key_fingerprint}."
            if self.trusted
            else f"This shows consistency only. It is signed by the key {self.key_fingerprint}, "
            "which anyone could have made: give the gateway's public key with --key.",
            "The conversation has ended."
            if self.ended
            else "The conversation has not ended: more may have happened since this was made.",
        ]
        if figures := self.figures:
            doubtful = [f"{f.text!r} ({f.verdict})" for f in figures if not is_founded(f.verdict)]
            lines.append(
                f"Of {count(len(figures), 'figure')} in its answers, {len(doubtful):,} came from "
                f"neither a cell nor the user{': ' if doubtful else ''}{some(doubtful, 10)}."
            )
        if self.folded:
            lines.append(f"The outputs of {count(len(self.folded), 'cell')} are folded away.")
        for file in self.files:
            lines.append(
                f"{str(file.path)!r} is the recorded {file.kind} {file.name!r} "
                f"(SHA-256 {file.sha256})."
                + ("" if file.latest else " It is an earlier version: it was replaced or deleted.")
            )
        return lines


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: object) -> object:
        """pydantic would make an error for each of a million unknown fields."""
        if isinstance(value, dict) and len(value) > _MOST_FIELDS:
            raise ValueError("too many fields")
        return value


class _Link(_Strict):
    seq: int
    time: str = Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}\.[0-9]{6}Z$")
    hash: str
    event: Json


class _Part(_Strict):
    id: str
    sha256: str | None


class _Signed(_Strict):
    format: int
    conversation: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    length: int
    head: str
    ended: bool
    key: str
    signature: str
    outline: list[_Part] = Field(default_factory=list, fail_fast=True)
    entries: list[_Link] = Field(min_length=1, fail_fast=True)


class _Metadata(_Strict):
    kernelgateway: _Signed
    kernelspec: Json = Field(default_factory=dict)
    language_info: Json = Field(default_factory=dict)


class _File(_Strict):
    nbformat: Literal[4]
    nbformat_minor: Literal[5]
    metadata: _Metadata
    cells: list[InstanceOf[Json]] = Field(fail_fast=True)


def read_notebook(path: Path) -> bytes:
    """Also from a pipe. It stops past the limit or a zero byte, which `verify` then refuses."""
    content = io.BytesIO()
    try:
        with path.open("rb") as file:
            while content.tell() <= MOST_BYTES and (chunk := file.read(_READ_BYTES)):
                content.write(chunk)
                if b"\0" in chunk:
                    break
        return content.getvalue()
    except MemoryError:
        raise VerificationError(_NO_MEMORY) from None


def verify(notebook: bytes, *, keys: Sequence[bytes], files: Sequence[Path] = ()) -> Verified:
    """With `keys` (public, PEM), one of them must have signed. Each of `files` must be recorded."""
    trusted = [_trusted_key(number, pem) for number, pem in enumerate(keys, 1)]
    try:
        # 1. It is strict JSON, in a format that we know.
        cells, signed = _parse(notebook)
        links: list[Link] = signed["entries"]
        seal = _seal(signed)
        # 2. Each entry has its hash, and the last is the head.
        _restore_images(links, cells)
        _check_chain(links, seal.head)
        # 3. The head is signed, by a trusted key if any was given.
        if not seal.holds():
            raise VerificationError("The signature does not match the record.")
        fingerprint = chain.digest(seal.key)
        if trusted and seal.key not in trusted:
            raise VerificationError(f"It is signed by the key {fingerprint}, which is not trusted.")
        # 4. The events make a conversation.
        entries = _entries(links, seal.head)
        # 5. The code cells are those that the events give, and the others those that were signed.
        if seal.head.format == 1:
            _check_cells(cells, listing(format_1.outline(links, seal)), links)
        else:
            _check_cells(cells, signed["outline"], links)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise VerificationError(f"The notebook is malformed: {ascii(error)[:200]}.") from error
    except RecursionError:
        raise VerificationError("The notebook is nested too deeply.") from None
    except MemoryError:
        raise VerificationError(_NO_MEMORY) from None
    return Verified(
        conversation=seal.head.conversation,
        entries=entries,
        ended=seal.head.ended,
        trusted=bool(trusted),
        key_fingerprint=fingerprint,
        files=[_match(path, entries) for path in files],
        folded=[cell["id"] for cell in cells if cell["metadata"].get("collapsed")],
    )


def _trusted_key(number: int, pem: bytes) -> bytes:
    try:
        return raw_public_key(pem)
    except ValueError:
        raise VerificationError(f"Key {number} is not an Ed25519 public key in PEM form.") from None


def _parse(notebook: bytes) -> tuple[list[Json], Json]:
    if len(notebook) > MOST_BYTES:
        raise VerificationError(f"The notebook is larger than the limit of {size(MOST_BYTES)}.")
    if has_too_many_values(notebook, MOST_VALUES):
        raise VerificationError(f"The notebook has over the limit of {MOST_VALUES:,} JSON values.")
    try:
        document = canonical.loads_strictly(notebook)
    except ValueError as error:
        raise VerificationError(f"The file is not strict JSON: {error}.") from None
    try:
        signed = document["metadata"]["kernelgateway"]
        version = signed["format"]
    except (LookupError, TypeError):
        raise VerificationError("The file is not a notebook with a kernelgateway record.") from None
    if version not in range(1, chain.FORMAT + 1):
        raise VerificationError(
            f"The record has format {ascii(version)[:20]}, and this release knows formats "
            f"1 to {chain.FORMAT}. A newer kernelgateway may verify it."
        )
    try:
        _File.model_validate(document)
    except ValidationError as error:
        raise VerificationError(f"The notebook is malformed at {_problem(error)}.") from None
    if ("outline" in signed) != (version > 1):
        has = "has no" if version == 1 else "needs an"
        raise VerificationError(f"The notebook is malformed: format {version} {has} outline.")
    return document["cells"], signed


def _problem(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    place = ".".join(map(str, first["loc"]))
    return ascii(f"{place[:100]}: {first['msg'][:100]}" if place else first["msg"][:100])[1:-1]


def _seal(signed: Json) -> Seal:
    def decoded(name: str) -> bytes:
        try:
            raw = base64.b64decode(signed[name])
        except ValueError:
            raw = b""
        if base64.b64encode(raw).decode() != signed[name]:
            raise VerificationError(f"The record's {name} is not base64.")
        return raw

    outline = chain.digest(canonical.dumps(signed["outline"])) if "outline" in signed else None
    head = Head(
        signed["conversation"],
        signed["length"],
        signed["head"],
        signed["ended"],
        signed["format"],
        outline,
    )
    return Seal(head, decoded("key"), decoded("signature"))


def _restore_images(links: list[Link], cells: list[Json]) -> None:
    by_id = {cell.get("id"): cell for cell in cells}
    for link in links:
        event = link["event"]
        if event.get("type") != "cell_finished":
            continue
        displays = [output["data"] for output in event["outputs"] if "data" in output]
        outputs = by_id.get(event["cell"], {}).get("outputs", [])
        shown = [output["data"] for output in outputs if "data" in output]
        for index, data in enumerate(displays):
            for kind in data:
                if kind.startswith("image/") and data[kind] is None:
                    if index >= len(shown) or kind not in shown[index]:
                        name = _quoted(event["cell"])
                        raise VerificationError(f"An image of cell {name} is missing or moved.")
                    data[kind] = joined(shown[index][kind])


def _check_chain(links: list[Link], head: Head) -> None:
    previous = chain.NO_HASH
    for seq, link in enumerate(links, 1):
        if link["seq"] != seq:
            raise VerificationError(
                f"Event {link['seq']} stands where event {seq} belongs: events were added, "
                "removed or moved."
            )
        event = link["event"]
        previous = chain.digest(chain.body(head.conversation, seq, link["time"], previous, event))
        if previous != link["hash"]:
            what = f"Event {seq} ({_quoted(event.get('type'))})"
            if event.get("type") == "cell_finished":
                what += f", or an image of its cell {_quoted(event['cell'])},"
            raise VerificationError(f"{what} was changed: it does not have its hash.")
    if len(links) != head.length:
        raise VerificationError(
            f"The record has {count(len(links), 'event')}, but its head counts {head.length:,}."
        )
    if previous != head.hash:
        raise VerificationError("The last event is not the head that was signed.")


def _entries(links: list[Link], head: Head) -> list[Entry]:
    entries, ended = [], False
    for link in links:
        try:
            _event_checker().validate_python(link["event"])
            entry = Entry.of(link)
        except ValidationError as error:
            raise VerificationError(
                f"Event {link['seq']} is not one that this release knows ({_problem(error)})."
            ) from None
        if isinstance(entry.event, ConversationStarted) != (entry.seq == 1):
            raise VerificationError("The record does not have one start, as its first event.")
        if ended and not isinstance(entry.event, ArtifactDownloaded):
            raise VerificationError(f"Event {entry.seq} follows the end of the conversation.")
        ended = ended or isinstance(entry.event, ConversationEnded)
        entries.append(entry)
    if ended != head.ended:
        raise VerificationError("The head and the events disagree on whether it has ended.")
    return entries


@functools.cache
def _event_checker() -> SchemaValidator:
    """Stops at the first bad item of a list or mapping. The models make an error for each."""

    def failing_fast(part: Any) -> Any:
        if isinstance(part, list):
            return [failing_fast(inner) for inner in part]
        if not isinstance(part, dict):
            return part
        part = {key: failing_fast(inner) for key, inner in part.items()}
        if part.get("type") == "model":  # its fields alone, or its own validator would be used
            return part["schema"] | {"ref": part["ref"]} if "ref" in part else part["schema"]
        return part | {"fail_fast": True} if part.get("type") in ("list", "dict") else part

    return SchemaValidator(failing_fast(TypeAdapter(Event).core_schema))


def _check_cells(cells: list[Json], outline: list[Json], links: list[Link]) -> None:
    code = code_cells(links)
    if [part["id"] for part in outline if part["sha256"] is None] != list(code):
        raise VerificationError("The outline does not list each recorded cell once, in order.")
    if len({part["id"] for part in outline}) < len(outline):
        raise VerificationError("The outline has one id twice.")
    for position, (found, part) in enumerate(zip_longest(cells, outline), 1):
        if part is None:
            raise VerificationError(f"The cell {_quoted(found.get('id'))} was added at the end.")
        name = "the evidence sheet" if position == 1 else f"cell {_quoted(part['id'])}"
        if found is None:
            raise VerificationError(f"The notebook ends early: {name} is missing.")
        if found.get("id") != part["id"]:
            raise VerificationError(
                f"Position {position} should hold {name}, but holds {_quoted(found.get('id'))}: "
                "cells were added, removed or moved."
            )
        if part["sha256"] is None:
            expected = code[part["id"]].shown()
        else:
            source = joined(found.get("source"))
            if not isinstance(source, str) or chain.digest(source.encode()) != part["sha256"]:
                raise VerificationError(f"In {name}, 'source' differs from the record.")
            expected = markdown_cell(part["id"], source)
        for difference in _differences(_comparable(found), _comparable(expected)):
            raise VerificationError(f"In {name}, {difference} differs from the record.")


def _differences(found: Json, expected: Json) -> Iterator[str]:
    # As canonical JSON, since Python takes true for 1.
    if canonical.dumps(found) == canonical.dumps(expected):
        return
    for key in sorted(found.keys() | expected.keys()):
        ours, theirs = expected.get(key), found.get(key)
        if key == "outputs" and isinstance(ours, list) and isinstance(theirs, list):
            for number, (one, other) in enumerate(zip_longest(ours, theirs), 1):
                if canonical.dumps(one) != canonical.dumps(other):
                    yield f"output {number}"
        if (key in found) != (key in expected) or canonical.dumps(ours) != canonical.dumps(theirs):
            yield _quoted(key)


def _comparable(cell: Json) -> Json:
    """A cell without what saving it again may change."""
    cell = cell | {"source": joined(cell.get("source"))}
    if cell.get("attachments") == {}:
        del cell["attachments"]
    if isinstance(metadata := cell.get("metadata"), dict):
        # JupyterLab spells a folded output both ways.
        folded = {"outputs_hidden": metadata.get("collapsed") is True}
        allowed = _VIEW_STATE | {"jupyter": [{}, folded]}
        cell["metadata"] = {
            key: value for key, value in metadata.items() if value not in allowed.get(key, [])
        }
    if isinstance(cell.get("outputs"), list):
        cell["outputs"] = [_with_lines_joined(output) for output in cell["outputs"]]
    return cell


def _with_lines_joined(output: Json) -> Json:
    if "text" in output:
        return output | {"text": joined(output["text"])}
    if "data" in output:
        data = {
            kind: value if kind.endswith(("/json", "+json")) else joined(value)
            for kind, value in output["data"].items()
        }
        return output | {"data": data}
    return output


def _match(path: Path, entries: list[Entry]) -> MatchedFile:
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise VerificationError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    # Each name that had these bytes, and whether it still has them.
    held: dict[tuple[Literal["artifact", "input"], str], bool] = {}
    for entry in entries:
        for name in deleted_by(entry.event):
            if ("artifact", name) in held:
                held["artifact", name] = False
        for recorded in files_of(entry.event):
            kind, name, same = recorded.kind, recorded.name, recorded.sha256 == sha256
            if kind in ("artifact", "input") and (same or (kind, name) in held):
                held[kind, name] = same
    matches = [MatchedFile(path, sha256, name, kind, last) for (kind, name), last in held.items()]
    if not matches:
        raise VerificationError(f"{str(path)!r} is not a recorded file: its SHA-256 is {sha256}.")
    return max(
        matches,
        key=lambda match: (Path(match.name).name == path.name, match.latest, match.kind != "input"),
    )


def _quoted(value: object) -> str:
    return ascii(value)[:80]
