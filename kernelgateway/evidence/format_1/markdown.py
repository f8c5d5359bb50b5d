"""Markdown in which users' text stays text. Frozen: see the package."""

import re
import string
from collections.abc import Sequence

# Spelled out, since what Unicode calls invisible changes with Python's version.
_INVISIBLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff"
    "\ufff9-\ufffb\U000e0000-\U000e007f]"
)
_TAME_CODE = re.compile(r"[A-Za-z0-9_./:,=+()\- \x80-\U0010ffff]+")
_TAME_PROSE = re.compile(r"[A-Za-z](?:[A-Za-z0-9 ,;'()%/-]|[.:](?![^ 0-9]))*")
_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in string.punctuation}
_LONGEST = 400
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def code(text: str) -> str:
    """Fixed-width text that no viewer reads as Markdown, HTML, mathematics or a link."""
    more = f" … ({len(text) - _LONGEST:,} more characters)" if len(text) > _LONGEST else ""
    shown = _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text[:_LONGEST])
    if _TAME_CODE.fullmatch(shown) and shown == shown.strip(" "):
        return f"`{shown}`{more}"
    # Jupyter cuts out mathematics before it parses backticks, and a table splits at | before
    # that. Neither sees an entity, and MathJax skips what is inside <code>.
    return f"<code>{shown.translate(_ENTITIES)}</code>{more}"


def prose(text: str) -> str:
    """A message, in the page's own type when nothing in it could be markup."""
    tame = len(text) <= _LONGEST and _TAME_PROSE.fullmatch(text) and "www." not in text.lower()
    return text if tame else code(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    if number < 1024:
        return count(int(number), "byte")
    power = min(len(_UNITS), (int(number).bit_length() - 1) // 10)
    return f"{number / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power - 1]}"


def moment(time: str) -> str:
    return f"{time[:10]} {time[11:19]} UTC"


def some(items: Sequence[str], most: int, between: str = ", ") -> str:
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return between.join([*items[:most], *rest])
