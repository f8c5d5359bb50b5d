"""The allow-list: what may stay of one display or result."""

import hashlib
import json
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from kernelgateway.events import Removed
from kernelgateway.outputs.images import BadImage, checked_image
from kernelgateway.outputs.notices import Notices
from kernelgateway.outputs.redaction import Redactor
from kernelgateway.outputs.stream import LARGEST_SIZE
from kernelgateway.outputs.text import JSON_BYTES, JsonCleaner, fit, size_of
from kernelgateway.settings.profile import Limits

IMAGE_TYPES = ("image/png", "image/jpeg")
ALLOWED_TYPES = ("text/plain", *IMAGE_TYPES, "application/json")

_TYPES_IN_A_BUNDLE = 16
_MOST_REMOVED = 200
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,40}/[\w.+-]{1,80}", re.ASCII)


@dataclass(frozen=True)
class Bundle:
    data: dict[str, Any]
    metadata: dict[str, Any]
    size: int

    @classmethod
    def of(cls, data: dict[str, Any], metadata: dict[str, Any]) -> "Bundle":
        size = sum(size_of(v) if isinstance(v, str) else len(json.dumps(v)) for v in data.values())
        return cls(data, metadata, size)


class _Unfit(Exception):
    pass


class BundleFilter:
    """Cleans a cell's bundles, and keeps account of what it takes out."""

    def __init__(self, limits: Limits, redactor: Redactor, notices: Notices) -> None:
        self.removed: list[Removed] = []
        self._limits = limits
        self._redactor = redactor
        self._notices = notices

    def clean(self, content: dict[str, Any], what: str) -> Bundle | None:
        """`what` is "value" or "display", for notices. None means that nothing is left."""
        given, metadata = content.get("data"), _object(content.get("metadata"))
        if not isinstance(given, dict):
            self._notices.add("output_invalid", f"A {what} was dropped: it has no data.")
            return None
        ours = _object(metadata.get("kernelgateway"))
        stripped = self._strip(given, ours.get("removed"))
        data: dict[str, Any] = {}
        for media_type in filter(given.__contains__, ALLOWED_TYPES):
            try:
                data[media_type] = self._part(media_type, given[media_type], what, ours)
            except (_Unfit, BadImage) as reason:
                self._record(media_type, given[media_type])
                message = f"The {media_type} of a {what} was dropped: {reason}."
                self._notices.add("output_invalid", message)
        if not data and stripped:
            note = f"[removed: {', '.join(stripped)}]"
            data["text/plain"] = fit(note, self._limits.value_bytes, None)[0]
        sizes = {t: _shown_size(metadata.get(t)) for t in IMAGE_TYPES if t in data}
        return Bundle.of(data, {t: size for t, size in sizes.items() if size}) if data else None

    def _strip(self, given: dict[str, Any], unrendered: object) -> list[str]:
        others = list(islice((t for t in given if t not in ALLOWED_TYPES), _TYPES_IN_A_BUNDLE))
        for media_type in others:
            self._record(media_type, given[media_type])
        if len(given) > len(others) + sum(t in given for t in ALLOWED_TYPES):
            self._note_unrecorded()
        if isinstance(unrendered, list):
            others += unrendered[:_TYPES_IN_A_BUNDLE]
        names = list(dict.fromkeys(map(self._name, others)))
        if names:
            self._notices.add(
                "output_removed",
                f"Removed from the output: {', '.join(names)}. Only plain text, PNG, JPEG and "
                "JSON are shown; save anything else as a file.",
            )
        return names

    def _part(self, media_type: str, value: object, what: str, ours: dict[str, Any]) -> object:
        if media_type == "application/json":
            return self._json(value)
        if not isinstance(value, str):
            raise _Unfit("it is not a string")
        if media_type == "text/plain":
            return self._text(value, what, ours.get("true_size"))
        if len(value) > self._limits.message_bytes:
            raise _Unfit(f"it is over {self._limits.message_bytes:,} bytes; draw it smaller")
        return checked_image(media_type, value, self._limits.image_pixels)

    def _text(self, value: str, what: str, claimed: object) -> str:
        limit, size = int(self._limits.value_bytes), size_of(value)
        precut = claimed if type(claimed) is int and 0 < claimed <= LARGEST_SIZE else 0
        if precut:
            # The kernel cut out the middle, which may have split a secret. So cut a wider part.
            limit = min(limit, max(256, len(value) - 2 * self._redactor.margin))
            size = max(size, precut)
        text, cut = fit(value, limit, self._redactor, size)
        if cut or precut:
            self._notices.add(f"{what}_truncated", truncation(f"A {what}", size, limit))
        return text

    def _json(self, value: object) -> object:
        cleaner = JsonCleaner(self._redactor, JSON_BYTES)
        cleaned = cleaner.clean(value)
        if cleaner.cut:
            raise _Unfit("it is too large or too deeply nested; save it as a file")
        if cleaner.respelled:
            message = "Numbers that strict JSON cannot hold, such as NaN, are given as strings."
            self._notices.add("json_changed", message)
        return cleaned

    def _name(self, media_type: object) -> str:
        if isinstance(media_type, str) and _MEDIA_TYPE.fullmatch(media_type):
            return self._redactor.redact(media_type)
        return "an invalid type"

    def _record(self, media_type: object, value: object) -> None:
        if len(self.removed) >= _MOST_REMOVED:
            self._note_unrecorded()
            return
        try:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError):
            self._note_unrecorded()
            return
        data = text.encode(errors="surrogatepass")
        sha256 = hashlib.sha256(data).hexdigest()
        self.removed.append(
            Removed(media_type=self._name(media_type), size=len(data), sha256=sha256)
        )

    def _note_unrecorded(self) -> None:
        message = "More was removed from the output than the record lists by size and hash."
        self._notices.add("removed_truncated", message)


def truncation(what: str, size: int, limit: int) -> str:
    return (
        f"{what} had {size:,} bytes; only its start and end are shown, within {limit:,}. "
        "Show less, or save it as a file."
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _shown_size(metadata: object) -> dict[str, int]:
    sides = {side: _object(metadata).get(side) for side in ("width", "height")}
    return {side: n for side, n in sides.items() if type(n) is int and 0 < n <= 20_000}
