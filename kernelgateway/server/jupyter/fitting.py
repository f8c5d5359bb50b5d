"""Keeping each message under 1 MiB, above which several clients close the socket. No I/O.

A picture that is too large is left out, not shrunk: the gateway decodes no pixel of a sandbox's.
"""

import json

from kernelgateway.outputs.text import fit
from kernelgateway.server.jupyter.messages import Json

# The rest of 1 MiB is for the headers, and for a reply's metadata.
_DATA_BYTES = 1000 << 10
# A character takes at most 12 bytes as JSON, and a byte of clean text at most 3.
_STREAM_CHARACTERS = 64 << 10
_TEXT_BYTES = 64 << 10


class Fitter:
    """One for each cell. `left_out` names what a client did not get in full."""

    def __init__(self) -> None:
        self.left_out: set[str] = set()

    def output(self, kind: str, content: Json) -> list[Json]:
        if kind == "stream":
            text, step = content["text"], _STREAM_CHARACTERS
            return [content | {"text": text[at : at + step]} for at in range(0, len(text), step)]
        if "data" in content:
            return [content | {"data": self._bundle(content["data"])}]
        return [content]

    def text(self, text: str, what: str) -> str:
        if len(text.encode()) <= _TEXT_BYTES:
            return text
        self.left_out.add(what)
        return fit(text, _TEXT_BYTES, None)[0]

    def _bundle(self, data: Json) -> Json:
        if _size(data) <= _DATA_BYTES:
            return data
        lines = [self.text(data["text/plain"], "a text")] if "text/plain" in data else []
        kept: Json = {}
        for kind in filter("text/plain".__ne__, data):
            if _size({**kept, kind: data[kind], "text/plain": lines}) <= _DATA_BYTES:
                kept[kind] = data[kind]
            else:
                self.left_out.add(f"an output of type {kind}")
                lines.append(f"[{kind} left out: it does not fit in a message of 1 MiB]")
        return {"text/plain": "\n".join(lines), **kept}


def echo(code: str) -> str:
    """A cell's code for `execute_input`. Its sender has all of it."""
    if len(code) <= _STREAM_CHARACTERS:
        return code
    return f"{code[:_STREAM_CHARACTERS]}\n# [{len(code) - _STREAM_CHARACTERS:,} more characters]"


def _size(data: Json) -> int:
    # A picture is base64, which JSON does not lengthen.
    return sum(len(v if k.startswith("image/") else json.dumps(v)) for k, v in data.items())
