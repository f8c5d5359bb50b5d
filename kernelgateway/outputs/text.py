"""Whole strings and JSON values, made inert, free of secrets and small."""

import math
from collections.abc import Sequence

from kernelgateway.outputs.characters import inert
from kernelgateway.outputs.redaction import MASK, Redactor
from kernelgateway.settings.profile import Profile

JSON_BYTES = 128 << 10
JSON_VALUES = 10_000
JSON_DEPTH = 32

_CUT = "[cut]"
_MARKER_BYTES = 64
_SNAP_BYTES = 200


def clean_text(text: str, limit: int) -> str:
    """Inert, valid text of at most `limit` bytes of UTF-8. A cut keeps both ends, and is marked."""
    return fit(text, limit, None)[0]


def clean_json(
    value: object, profile: Profile, secrets: Sequence[str], string_bytes: int | None = None
) -> object:
    """A bounded copy that is canonical JSON, with every string inert and redacted."""
    limit = string_bytes or profile.limits.value_bytes
    return JsonCleaner(Redactor(profile.redact, secrets), limit).clean(value)


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def fit(
    text: str, limit: int, redactor: Redactor | None, true_size: int | None = None
) -> tuple[str, bool]:
    """Clean, redact and cap a string. Also says whether it was cut."""
    margin = redactor.margin if redactor else 0
    window = 2 * (limit + margin) + _SNAP_BYTES
    if len(text) <= 2 * window:
        front = back = redactor.redact(inert(text)) if redactor else inert(text)
        if size_of(front) <= limit:
            return front, False
    else:
        front, back = inert(text[:window]), inert(text[-window:])
        if redactor:
            front = redactor.redact(front, 0, end_before_gap(front, margin))
            back = redactor.redact(back, start_after_gap(back, margin))
    if limit < 4 * _MARKER_BYTES:
        marker = "..."[: max(limit, 0)]
        half = max(limit - len(marker), 0) // 2
    else:
        marker, half = cut_marker(true_size or size_of(text)), half_of(limit)
    return head_of(front, half) + marker + tail_of(back, half), True


def end_before_gap(text: str, margin: int) -> int:
    """Where to stop showing text whose last line may end in a piece of a secret."""
    return max(text.rfind("\n") + 1, len(text) - margin)


def start_after_gap(text: str, margin: int) -> int:
    """Where to start showing text whose first line may begin with a piece of a secret."""
    return min(text.find("\n") + 1 or len(text), margin)


def half_of(limit: int) -> int:
    """The bytes that a head, or a tail, may take beside the marker."""
    return (limit - _MARKER_BYTES) // 2


def cut_marker(true_size: int) -> str:
    return f"\n[... cut here; {true_size:,} bytes in all ...]\n"


def head_of(text: str, size: int) -> str:
    """The first `size` bytes, cut at a line's end if one is near: half a number misleads."""
    data = text.encode()
    if len(data) <= size:
        return text
    end = data.rfind(b"\n", max(0, size - _SNAP_BYTES), size) + 1 or size
    return data[:end].decode(errors="ignore")


def tail_of(text: str, size: int) -> str:
    data = text.encode()
    if len(data) <= size:
        return text
    start = len(data) - size
    start = data.find(b"\n", start - 1, min(start + _SNAP_BYTES, len(data) - 1)) + 1 or start
    return data[start:].decode(errors="ignore")


class JsonCleaner:
    """Copies one value. `cut` and `respelled` then say how the copy differs, beyond cleaning."""

    def __init__(self, redactor: Redactor, string_bytes: int) -> None:
        self.cut = False
        self.respelled = False
        self._redactor = redactor
        self._string_bytes = string_bytes
        self._bytes = JSON_BYTES
        self._values = JSON_VALUES

    def clean(self, value: object, depth: int = 0, key: str = "") -> object:
        self._values -= 1
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self._string(value, key)
        if isinstance(value, int | float):
            return self._number(value)
        if isinstance(value, list | tuple) and depth < JSON_DEPTH:
            items: list[object] = []
            for item in value:
                if self._spent():
                    return [*items, _CUT]
                items.append(self.clean(item, depth + 1))
            return items
        if isinstance(value, dict) and depth < JSON_DEPTH:
            return self._object(value, depth)
        self.cut = True
        return _CUT

    def _spent(self) -> bool:
        spent = self._values <= 0 or self._bytes <= 0
        self.cut |= spent
        return spent

    def _object(self, value: dict[object, object], depth: int) -> dict[str, object]:
        members: dict[str, object] = {}
        for key, item in value.items():
            if self._spent():
                return {**members, _CUT: _CUT}
            name = str(self.clean(key, JSON_DEPTH))
            # Two keys can be the same once they are cleaned.
            while name in members:
                name += f" ({len(members)})"
            members[name] = self.clean(item, depth + 1, name)
        return members

    def _string(self, value: str, key: str) -> str:
        text, cut = fit(value, max(0, min(self._string_bytes, self._bytes)), self._redactor)
        self.cut |= cut
        # Charging for what was read bounds the work on text that cleans down to nothing.
        self._bytes -= max(size_of(text), min(len(value), self._string_bytes))
        if key and not cut and MASK not in text:
            # Some secrets are known only by the name in front of them.
            label = f'"{key[-64:]}": "'
            return self._redactor.redact(f'{label}{text}"', len(label), len(label) + len(text))
        return text

    def _number(self, value: float) -> object:
        if isinstance(value, int) and value.bit_length() > 4096:
            self.cut = True
            return _CUT
        text = repr(value)
        if isinstance(value, int):
            exact = abs(value) < 2**53
        else:
            # Canonical JSON writes floats below 1e21 as integers, which would not read back.
            exact = math.isfinite(value) and not 2**53 <= abs(value) < 1e21
            text = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(text, text)
        self.respelled |= not exact
        shown = self._redactor.redact(text)
        self._bytes -= len(shown)
        return value if exact and shown == text else shown
