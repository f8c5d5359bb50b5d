"""The start page's address as a search, and the addresses of its neighbours. No I/O."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from urllib.parse import urlencode

from kernelgateway.errors import Invalid
from kernelgateway.wording.statuses import ENDINGS

PAGE_SIZE = 50
# What the form offers as a status: the listing's value, and the words for it.
STATUSES = {
    "running": "Running now",
    "waiting": "Waiting for approval",
    "open": "Open",
    "ended": "Ended",
    **{str(status): f"A cell {words}" for status, words in ENDINGS.items()},
    "pending_approval": "A cell needed approval",
}
_NAMES = ("user", "model", "caller")
_AS_THEY_ARE = ("status", *_NAMES, "key", "metadata", "sha256")
# `file` is the name of the dropped file that has the `sha256`. It is only shown.
_FIELDS = ("search", "from", "to", "file", *_AS_THEY_ARE)


@dataclass(frozen=True)
class Search:
    """The gateway pages only forward, so `cursors` holds every page's cursor up to this one."""

    fields: Mapping[str, str]
    cursors: Sequence[str] = ()

    @classmethod
    def of(cls, query: Mapping[str, Sequence[str]]) -> "Search":
        fields = {name: query[name][-1] for name in _FIELDS if query.get(name, [""])[-1].strip()}
        if re.fullmatch("[0-9a-fA-F]{64}", typed := fields.get("search", "").strip()):
            fields = {name: fields[name] for name in fields.keys() - {"search", "file"}}
            fields["sha256"] = typed
        return cls(fields, query.get("after", ()))

    @property
    def skipped(self) -> int:
        return PAGE_SIZE * len(self.cursors)

    def filters(self) -> dict[str, object]:
        """For the gateway's listing."""
        return {
            **{name: self.fields.get(name) for name in ("search", *_AS_THEY_ARE)},
            "active_since": self._day("from", 0),
            "until": self._day("to", 1),
            "cursor": self.cursors[-1] if self.cursors else None,
            "limit": PAGE_SIZE,
        }

    def loosened(self) -> "Search | None":
        """With the typed names as words, which match in any case and in part. None without any."""
        if not (names := [self.fields[name] for name in _NAMES if name in self.fields]):
            return None
        others = {name: value for name, value in self.fields.items() if name not in _NAMES}
        return Search(others | {"search": " ".join([others.get("search", ""), *names]).strip()})

    @property
    def fragment(self) -> str:
        """For the link to a record, which then shows where the file or the figure came from."""
        words = " ".join(self.fields[name] for name in ("search", "sha256") if name in self.fields)
        return f"#{urlencode({'find': words})}" if words else ""

    def changed(self, **fields: str | None) -> str:
        """The first page of this search, with these fields set or removed."""
        return _address({**self.fields, **fields}, ())

    def older(self, cursor: str) -> str:
        return _address(self.fields, [*self.cursors, cursor])

    def newer(self) -> str:
        return _address(self.fields, self.cursors[:-1])

    def _day(self, name: str, later: int) -> str | None:
        if name not in self.fields:
            return None
        try:
            return f"{date.fromisoformat(self.fields[name]) + timedelta(days=later)}T00:00:00Z"
        except (ValueError, OverflowError):
            raise Invalid("bad_time", f"Write the day in '{name}' as 2026-01-31.") from None


def _address(fields: Mapping[str, str | None], cursors: Sequence[str]) -> str:
    pairs = [(name, value) for name, value in fields.items() if value]
    return f"?{urlencode(pairs + [('after', cursor) for cursor in cursors])}"
