"""A cell's displays under their caps: the first ones and the last ones.

Cleared and replaced displays count too. They are the first to go when room is short, so that an
animation does not push out what the notebook still shows.
"""

from dataclasses import dataclass
from typing import Any

from kernelgateway.outputs.bundles import Bundle
from kernelgateway.settings.profile import Limits


@dataclass(eq=False)
class Display:
    position: int
    bundle: Bundle
    display_id: str | None = None
    output_type: str = "display_data"
    cleared: bool = False
    first: bool = False  # among the first, so never pushed out while it is shown
    placed: bool = False  # the listener has some version of it
    sent: bool = False  # the listener has this version

    def output(self) -> dict[str, Any]:
        return {"output_type": self.output_type, **self._content()}

    def event(self) -> dict[str, Any]:
        content = self._content()
        if self.output_type == "display_data":
            content["transient"] = {"display_id": self.display_id} if self.display_id else {}
        msg_type = "update_display_data" if self.placed else self.output_type
        return {"msg_type": msg_type, "content": content}

    def _content(self) -> dict[str, Any]:
        count = {"execution_count": None} if self.output_type == "execute_result" else {}
        return {"data": dict(self.bundle.data), "metadata": dict(self.bundle.metadata), **count}


class Displays:
    def __init__(self, limits: Limits) -> None:
        self.kept: list[Display] = []
        self.offered = 0
        self._most = limits.displays
        self._most_bytes = int(limits.displays_bytes)
        self._first_bytes = self._most_bytes // 2

    def add(self, display: Display) -> bool:
        """Keep the display, dropping others to make room. False if it cannot fit."""
        self.offered += 1
        size = display.bundle.size
        self._first_bytes -= size
        if self.offered <= self._most // 2 and self._first_bytes >= 0:
            display.first = True
        fixed = [kept for kept in self.kept if kept.first and not kept.cleared]
        if size + sum(kept.bundle.size for kept in fixed) > self._most_bytes:
            return False
        size += sum(kept.bundle.size for kept in self.kept)
        while len(self.kept) >= self._most or size > self._most_bytes:
            loser = min(self.kept, key=lambda kept: (not kept.cleared, kept.first))
            self.kept.remove(loser)
            size -= loser.bundle.size
        self.kept.append(display)
        return True

    def shown_as(self, display_id: str | None) -> list[Display]:
        return [d for d in self.kept if display_id and d.display_id == display_id and not d.cleared]

    def replace(self, old: Display, bundle: Bundle) -> Display | None:
        old.cleared = True
        new = Display(old.position, bundle, old.display_id, first=old.first, placed=old.placed)
        return new if self.add(new) else None

    def clear(self) -> None:
        for display in self.kept:
            display.cleared = True
