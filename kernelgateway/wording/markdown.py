"""Markdown in which users' text stays text, and how counts, sizes and lists are spelled."""

import re
import string
from collections.abc import Sequence

from kernelgateway.wording.characters import spell_out

_TAME_CODE = re.compile(r"[A-Za-z0-9_./:,=+()\- \x80-\U0010ffff]+")
_TAME_PROSE = re.compile(r"[A-Za-z](?:[A-Za-z0-9 ,;'()%/-]|[.:](?![^ 0-9]))*")
_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in string.punctuation}
_LONGEST = 400
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def code(text: str) -> str:
    """Fixed-width text that no viewer reads as Markdown, HTML, mathematics or a link."""
    more = f" … ({len(text) - _LONGEST:,} more characters)" if len(text) > _LONGEST else ""
    shown = spell_out(text[:_LONGEST])
    if _TAME_CODE.fullmatch(shown) and shown == shown.strip(" "):
        return f"`{shown}`{more}"
    # Jupyter cuts out mathematics before it parses backticks, and a table splits at | before
    # that. Neither sees an entity, and MathJax skips what is inside <code>.
    return f"<code>{shown.translate(_ENTITIES)}</code>{more}"


def prose(text: str) -> str:
    """A message, in the page's own type wherever nothing in it could be markup."""
    if len(text) > _LONGEST:
        return code(" ".join(text.split("\n")))
    return " ".join(line if _is_tame(line) else code(line) for line in text.split("\n") if line)


def quotation(text: str) -> str:
    """A text of any length and any number of lines, none of which can be markup."""
    lines = (spell_out(line.expandtabs()).translate(_ENTITIES) for line in text.splitlines())
    return f"<pre>{'&#10;'.join(lines)}</pre>"


def _is_tame(line: str) -> bool:
    return bool(_TAME_PROSE.fullmatch(line)) and "www." not in line.lower()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    if number < 1024:
        return count(int(number), "byte")
    power = min(len(_UNITS), (int(number).bit_length() - 1) // 10)
    return f"{number / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power - 1]}"


def exact_size(number: float) -> str:
    """For a limit, which must not be rounded up."""
    unit = 1024 ** ((max(int(number), 1).bit_length() - 1) // 10)
    return size(number) if 2 * number % unit == 0 else count(int(number), "byte")


def moment(time: str) -> str:
    return f"{time[:10]} {time[11:19]} UTC"


def some(
    items: Sequence[str], most: int = 10, between: str = ", ", *, total: int | None = None
) -> str:
    """The first items, and how many more there are. Give `total` if `items` are not all."""
    shown = items[:most]
    more = (len(items) if total is None else total) - len(shown)
    return between.join([*shown, f"and {more:,} more"] if more > 0 else shown)
