"""Results and files as MCP content, in a form that every host passes on to its model.

Fields for programs go in `_meta`. Given `structuredContent`, some hosts drop the pictures, and
others show the model the text twice.
"""

import base64
import codecs
import json
from collections.abc import Sequence
from urllib.parse import quote

from mcp import types

from kernelgateway.client import Artifact, Invalid, Result, TooLarge
from kernelgateway.client.formats import is_error
from kernelgateway.outputs.pictures import PICTURE_TYPES, Picture, for_a_model
from kernelgateway.outputs.text import clean_text

_PAGE_BYTES = 32 << 10
# Claude Desktop refuses a result of over 1 MB. This leaves room for notices and the envelope.
_RESULT_BYTES = 960_000
_TEXT_BYTES = 200_000
_LISTED_ARTIFACTS_BYTES = 200_000
_BINARY_BYTES = 700_000
_TEXT_TYPES = ("json", "jsonl", "ndjson", "xml")


def of_text(text: str, *, error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=_cut(text))], is_error=error)


def of_result(result: Result) -> types.CallToolResult:
    fields = {"status": result.status, "variables": result.variables, "cell": result.id}
    meta = fields | {"artifacts": _for_programs(result.artifacts)}
    room = _RESULT_BYTES - _json_bytes([meta, _cut(result.text)])
    text, pictures = for_a_model(result, room)
    reply = of_text(text, error=is_error(result, pictures))
    reply.content += map(_image, pictures)
    reply.meta = meta
    return reply


def of_artifacts(artifacts: Sequence[Artifact]) -> types.CallToolResult:
    listed = [artifact.model_dump() for artifact in artifacts]
    reply = of_text(json.dumps(listed, ensure_ascii=False))
    reply.meta = {"artifacts": _for_programs(artifacts)}
    return reply


def completed(
    reply: types.CallToolResult, conversation: str | None, notices: Sequence[str]
) -> types.CallToolResult:
    """Add the notices, and the fields that the replies of all tools have."""
    texts = [block for block in reply.content if isinstance(block, types.TextContent)]
    for notice in notices:
        if not texts:
            texts.append(types.TextContent(text=""))
            reply.content.append(texts[0])
        texts[-1].text += f"\nNotice: {notice}"
    status = "refused" if reply.is_error else "ok"
    fields: dict[str, object] = {"conversation": conversation, "status": status, "artifacts": []}
    reply.meta = {"kernelgateway": fields | (reply.meta or {})}
    return reply


def of_artifact(artifact: Artifact, data: bytes, offset: int) -> types.CallToolResult:
    kind = artifact.media_type.partition(";")[0]
    if kind.startswith("text/") or kind.endswith(_TEXT_TYPES):
        return _page(data, offset)
    encoded = base64.b64encode(data).decode()
    if kind in PICTURE_TYPES and (picture := Picture(kind, encoded).for_a_model(_RESULT_BYTES)):
        return types.CallToolResult(content=[_image(picture)])
    if len(data) > _BINARY_BYTES:
        message = f"It has {len(data):,} bytes, and a binary file may have {_BINARY_BYTES:,} here."
        raise TooLarge("artifact_too_large", f"{message} The user can still get it.")
    uri = f"kernelgateway:///outputs/{quote(artifact.name)}"
    file = types.BlobResourceContents(uri=uri, mime_type=kind, blob=encoded)
    return types.CallToolResult(content=[types.EmbeddedResource(resource=file)])


def _json_bytes(value: object) -> int:
    return len(json.dumps(value))


def _cut(text: str) -> str:
    """Keeps the start and the end, where a result has its error and its notices."""
    shown, half = text, len(text) // 2
    while (size := _json_bytes(shown)) > _TEXT_BYTES:
        half = half * _TEXT_BYTES // (size + 1000)
        gap = f"\nNotice: {len(text) - 2 * half:,} characters are left out here, to fit a result.\n"
        shown = text[:half] + gap + text[len(text) - half :]
    return shown


def _for_programs(artifacts: Sequence[Artifact]) -> list[dict[str, object]] | None:
    listed = [artifact.model_dump() for artifact in artifacts]
    return listed if _json_bytes(listed) <= _LISTED_ARTIFACTS_BYTES else None


def _image(picture: Picture) -> types.ImageContent:
    return types.ImageContent(data=picture.base64, mime_type=picture.media_type)


def _page(data: bytes, offset: int) -> types.CallToolResult:
    if offset > len(data):
        raise Invalid("invalid_offset", f"The file has only {len(data)} bytes.")
    end = offset + _PAGE_BYTES
    # A page ends between characters.
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    text = decoder.decode(data[offset:end], final=end >= len(data))
    # Spelling out hidden characters makes a page longer, but never this long.
    text = clean_text(text, 16 * _PAGE_BYTES) or "There is no text here."
    page = types.CallToolResult(content=[types.TextContent(text=text)])
    if end < len(data):
        end -= len(decoder.getstate()[0])
        more = f"Notice: The file has {len(data)} bytes. For more, set offset to {end}."
        page.content.append(types.TextContent(text=more))
    return page
