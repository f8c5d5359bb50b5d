"""Finds a figure among many records: first by a piece of its digits, and then exactly."""

import functools
import re

from kernelgateway.evidence.figures.numbers import shown_by
from kernelgateway.evidence.figures.prose import Figure, figures_in
from kernelgateway.evidence.notebook import Json

# A shorter figure stands in nearly every record.
_LEAST_DIGITS = 3


@functools.lru_cache(64)
def _figure(word: str) -> Figure | None:
    found = figures_in(word) if len(re.findall(r"\d", word)) >= _LEAST_DIGITS else []
    return found[0] if len(found) == 1 and len(found[0].text) >= len(word) - 1 else None


def stems(word: str) -> list[bytes]:
    """An event that shows the figure holds one of these. Empty if the word is not a figure."""
    if (figure := _figure(word)) is None:
        return []
    found = {figure.text}
    for low, high in figure.ranges:
        for style in (".12f", ",.12f"):
            # The two ends of the range begin with different digits only at the figure's last place.
            first, last = (format(end, style) for end in (low, high))
            same = next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), 0)
            found.update(text[: same + 1].rstrip("0").rstrip(".,") for text in (first, last))
    return sorted(stem.encode() for stem in found if stem)


def shows(event: Json, word: str) -> bool:
    """Whether a cell's result shows the figure, or a message has it as it is written."""
    if (figure := _figure(word)) is None:
        return False
    if event["type"] == "message_added":
        return any(figure.values == other.values for other in figures_in(event["text"]))
    return shown_by(event).has(figure)
