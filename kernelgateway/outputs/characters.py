"""Making characters inert: escape codes go, and whatever cannot be seen is spelled out."""

import re

_ESCAPE = re.compile(
    r"""\x1b(?: \[ [0-?]{0,64}+ [ -/]{0,4}+ [@-~]
              | [\]PX^_] [^\x07\x1b\n]{0,2048}+ (?:\x07|\x1b\\)
              | [ -/]{1,2}+ [0-~]
              | [0-OQ-WYZ\\`-~] )""",
    re.VERBOSE,
)
_ESCAPE_BEGUN = re.compile(
    r"""\x1b(?: \[ [0-?]{0,64}+ [ -/]{0,4}+
              | [\]PX^_] [^\x07\x1b\n]{0,2048}+ \x1b?
              | [ -/]{0,2}+ )\Z""",
    re.VERBOSE,
)
_LONGEST_ESCAPE = 2052

_HIDDEN_RANGES = [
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
_HIDDEN = re.compile("[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in _HIDDEN_RANGES) + "]")
_SPELLED = {
    # Listing the rest of ASCII saves translate() a failed look-up for each ordinary character.
    **{code: chr(code) for code in range(0x80)},
    **{c: ascii(chr(c))[1:-1] for a, b in _HIDDEN_RANGES for c in range(a, b + 1)},
    # Python's "surrogateescape" stands these in for bytes that are not UTF-8.
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
}
_RETURNS = re.compile(r"\r\r+")
_REDRAWN = re.compile(r"^.*\r(?=.)", re.MULTILINE)


def inert(text: str) -> str:
    """Text with no control character but tab and newline, and no invalid one."""
    return visible(text).replace("\r\n", "\n").replace("\r", "\\r").replace("\b", "\\x08")


def visible(text: str) -> str:
    """As `inert`, but carriage returns and backspaces stay, for `redraw`."""
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    return text.translate(_SPELLED) if _HIDDEN.search(text) else text


def split_unfinished_escape(text: str) -> tuple[str, str]:
    begun = _ESCAPE_BEGUN.search(text, max(0, len(text) - _LONGEST_ESCAPE))
    return (text[: begun.start()], begun[0]) if begun else (text, "")


def redraw(text: str) -> str:
    """Keep each line's last redraw. A final carriage return stays, as a newline may follow it."""
    if "\r" in text:
        text = _REDRAWN.sub("", _RETURNS.sub("\r", text).replace("\r\n", "\n"))
    if "\b" not in text:
        return text
    first, *rest = text.split("\b")
    kept = list(first)
    for part in rest:
        if kept and kept[-1] >= "\t" and kept[-1] != "\n":
            kept.pop()
        kept += part
    return "".join(kept)
