"""Spells out characters that a reader could not see, such as `\\x1b` or `\\u202e`.

Nothing is dropped. `spell_out` is for names, labels and code, where every character counts.
`spell_out_controls` is for a cell's output, which is data and stays as it is wherever it can.
"""

import re
from collections.abc import Container

_BEYOND_ASCII = re.compile(r"[^ -~]")
# Python calls these printable, but they show as nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Running text needs these: fixed spaces, joiners, and the choice of a glyph or an emoji.
TYPOGRAPHY = "\xa0\u2009\u202f\u3000\u200c\u200d\ufe0e\ufe0f"

# Backspace, tab, newline and carriage return are not among them.
_CONTROL_RANGES = [
    (0x00, 0x07),
    (0x0B, 0x0C),
    (0x0E, 0x1F),
    (0x7F, 0x9F),
    (0x202A, 0x202E),  # these and the next reorder text
    (0x2066, 0x2069),
    (0xD800, 0xDFFF),
    (0xFFFE, 0xFFFF),
    (0xE0000, 0xE007F),  # tags: a model reads them, a person sees nothing
]
_CONTROL = re.compile("[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in _CONTROL_RANGES) + "]")


def _escape(character: str) -> str:
    return ascii(character)[1:-1]


_CONTROL_ESCAPES = {
    # Listing the rest of ASCII saves translate() a failed look-up for each ordinary character.
    **{code: chr(code) for code in range(0x80)},
    **{code: _escape(chr(code)) for a, b in _CONTROL_RANGES for code in range(a, b + 1)},
    # Python's "surrogateescape" stands these in for bytes that are not UTF-8.
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
}


def spell_out(text: str, keep: Container[str] = "") -> str:
    """Every character can be seen afterwards, except those in `keep`."""

    def shown(found: re.Match[str]) -> str:
        character = found[0]
        visible = character.isprintable() and not _BLANK.match(character)
        return character if visible or character in keep else _escape(character)

    return _BEYOND_ASCII.sub(shown, text)


def excerpt(text: str, limit: int) -> str:
    """The first `limit` characters, spelled out, with "..." if there were more."""
    return spell_out(text[:limit]) + ("..." if len(text) > limit else "")


def spell_out_controls(text: str) -> str:
    """Only control characters, those that reorder or hide text, and invalid ones."""
    return text.translate(_CONTROL_ESCAPES) if _CONTROL.search(text) else text


def spell_out_surrogates(text: str) -> str:
    """A lone surrogate is not text, and cannot be stored or sent as UTF-8."""
    return text.encode(errors="backslashreplace").decode()
