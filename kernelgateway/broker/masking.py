"""Masks credentials that a server echoes, also where it has escaped or encoded them."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator

from kernelgateway.wording.characters import excerpt

MASK = b"[masked]"
# A search holds the GIL, so a large body is searched a window at a time.
_WINDOW = 64 << 10


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._patterns: list[re.Pattern[bytes]] = []
        for secret in secrets:
            spelled = rb"\x00{0,3}".join(map(_spellings, secret))
            self._patterns.append(re.compile(spelled, re.IGNORECASE))
            self._patterns += [re.compile(re.escape(core)) for core in _in_base64(secret.encode())]

    def data(self, data: bytes) -> bytes:
        spans = sorted(
            match.span()
            for pattern in self._patterns
            for start in range(0, len(data), _WINDOW)
            # No match is longer than its pattern's own text.
            for match in pattern.finditer(data, start, start + _WINDOW + len(pattern.pattern))
        )
        parts, done = [], 0
        for start, end in spans:
            if start >= done:
                parts += [data[done:start], MASK]
            done = max(done, end)
        return b"".join([*parts, data[done:]])

    def text(self, text: str, limit: int = 500) -> str:
        """Valid, printable and short. It is cut after masking, so no half of a secret is left."""
        masked = self.data(text[:_WINDOW].encode(errors="backslashreplace"))
        return excerpt(masked.decode(errors="replace"), limit)


def _spellings(character: str) -> bytes:
    """One character as itself, or escaped for a URL, JSON, a repr or HTML."""
    raw, point = character.encode(), ord(character)
    forms = {
        character,
        json.dumps(character)[1:-1],
        html.escape(character),
        "".join(f"%{byte:02x}" for byte in raw),
        "".join(f"%25{byte:02x}" for byte in raw),
        "".join(f"\\x{byte:02x}" for byte in raw),
        f"\\u{point:04x}",
        f"&#{point};",
        f"&#x{point:x};",
        *{" ": ["+"], "/": ["\\/"], "'": ["\\'"]}.get(character, []),
    }
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    return b"(?:" + b"|".join(re.escape(form.encode()) for form in longest_first) + b")"


def _in_base64(secret: bytes) -> Iterator[bytes]:
    """The secret in base64, for each of the three offsets that it can have in longer data.

    The characters at both ends also depend on its neighbours, so they are left out.
    """
    for offset in range(3):
        first, last = (offset * 8 + 5) // 6, (offset + len(secret)) * 8 // 6
        encodings = (base64.b64encode, base64.urlsafe_b64encode)
        yield from {encode(bytes(offset) + secret)[first:last] for encode in encodings}
