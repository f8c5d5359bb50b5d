"""Output as a terminal would show it: escape codes go, and a redrawn line keeps its last state."""

import re

from kernelgateway.wording.characters import spell_out_controls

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
_RETURNS = re.compile(r"\r\r+")
_REDRAWN = re.compile(r"^.*\r(?=.)", re.MULTILINE)


def inert(text: str) -> str:
    """Text with no control character but tab and newline, and no invalid one."""
    return visible(text).replace("\r\n", "\n").replace("\r", "\\r").replace("\b", "\\x08")


def visible(text: str) -> str:
    """As `inert`, but carriage returns and backspaces stay, for `redraw`."""
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    return spell_out_controls(text)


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
