"""Results and files as MCP content."""

import base64
import codecs
import json
from collections.abc import Sequence
from urllib.parse import quote

from mcp import types

from kernelgateway.client import Artifact, Invalid, Result, TooLarge
from kernelgateway.client.formats import failed, for_a_model
from kernelgateway.client.pictures import PICTURE_TYPES, Picture
from kernelgateway.outputs.text import clean_text

_PAGE_BYTES = 32 << 10
_BINARY_BYTES = 4 << 20
_TEXT_TYPES = ("json", "jsonl", "ndjson", "xml")


def of_text(text: str, *, error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=error)


def of_result(result: Result) -> types.CallToolResult:
    text, pictures = for_a_model(result)
    content: list[types.ContentBlock] = [types.TextContent(text=text), *map(_image, pictures)]
    fields = result.model_dump(include={"status", "variables", "artifacts"}) | {"cell": result.id}
    return types.CallToolResult(content=content, structured_content=fields, is_error=failed(result))


def of_artifacts(artifacts: Sequence[Artifact]) -> types.CallToolResult:
    listed = [artifact.model_dump() for artifact in artifacts]
    reply = of_text(json.dumps(listed, ensure_ascii=False))
    reply.structured_content = {"artifacts": listed}
    return reply


def completed(
    reply: types.CallToolResult, conversation: str | None, notices: Sequence[str]
) -> types.CallToolResult:
    """Add the notices, and the structured fields that the replies of all tools have."""
    texts = [block for block in reply.content if isinstance(block, types.TextContent)]
    for notice in notices:
        if not texts:
            texts.append(types.TextContent(text=""))
            reply.content.append(texts[0])
        texts[-1].text += f"\nNotice: {notice}"
    reply.structured_content = {
        "conversation": conversation,
        "status": "refused" if reply.is_error else "ok",
        "artifacts": [],
        **(reply.structured_content or {}),
        # Some clients, such as pydantic-ai, give the model these fields in place of the content.
        "text": "\n".join(block.text for block in texts),
    }
    return reply


def of_artifact(artifact: Artifact, data: bytes, offset: int) -> types.CallToolResult:
    kind = artifact.media_type.partition(";")[0]
    if kind.startswith("text/") or kind.endswith(_TEXT_TYPES):
        return _page(data, offset)
    encoded = base64.b64encode(data).decode()
    if kind in PICTURE_TYPES and (picture := Picture(kind, encoded).for_a_model()):
        return types.CallToolResult(content=[_image(picture)])
    if len(data) > _BINARY_BYTES:
        message = f"It has {len(data):,} bytes, and a binary file may have {_BINARY_BYTES:,} here."
        raise TooLarge("artifact_too_large", message)
    uri = f"kernelgateway:///outputs/{quote(artifact.name)}"
    file = types.BlobResourceContents(uri=uri, mime_type=kind, blob=encoded)
    return types.CallToolResult(content=[types.EmbeddedResource(resource=file)])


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
    page = of_text(clean_text(text, 16 * _PAGE_BYTES) or "There is no text here.")
    if end < len(data):
        end -= len(decoder.getstate()[0])
        more = f"Notice: The file has {len(data)} bytes. For more, set offset to {end}."
        page.content.append(types.TextContent(text=more))
    return page
