"""All that one cell puts out, turned into what the reply, the listener and the record get."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from kernelgateway.events import Removed
from kernelgateway.outputs.bundles import Bundle, BundleFilter, truncation
from kernelgateway.outputs.displays import Display, Displays
from kernelgateway.outputs.notices import Notices
from kernelgateway.outputs.redaction import MASK, Redactor
from kernelgateway.outputs.stream import LARGEST_SIZE, Stream
from kernelgateway.outputs.text import fit, size_of
from kernelgateway.outputs.value_table import checked_table
from kernelgateway.results import CellError, Notice, Table
from kernelgateway.settings.profile import Profile

StreamName = Literal["stdout", "stderr"]
Json = dict[str, Any]

_LIVE_UPDATES = 1000
_DISPLAY_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)


@dataclass
class Collected:
    outputs: list[Json]
    cleared: list[Json]
    removed: list[Removed]
    error: CellError | None
    notices: list[Notice]
    table: Table | None


class Collector:
    """One for each cell. Any input is safe; memory, and the work of each call, are bounded."""

    def __init__(
        self,
        profile: Profile,
        *,
        secrets: Sequence[str] = (),
        listener: Callable[[Json], None] | None = None,
    ) -> None:
        self._limits = profile.limits
        self._listener = listener
        self._redactor = Redactor(profile.redact, secrets)
        self._notices = Notices(self._redactor)
        self._bundles = BundleFilter(self._limits, self._redactor, self._notices)
        self._displays = Displays(self._limits)
        self._streams: dict[str, Stream] = {}
        self._value: Display | None = None
        self._value_table: Json | None = None
        self._error: tuple[int, CellError] | None = None
        self._position = 0
        self._last_stream: str | None = None
        self._clear_waits = False
        # Of several clears with nothing between them, a listener gets only the first.
        self._just_cleared = False
        self._live_updates = _LIVE_UPDATES
        self._live_update_bytes = int(self._limits.displays_bytes)
        self._collected: Collected | None = None

    def stream(self, name: StreamName, data: bytes) -> None:
        if data and (text := self._stream(name).write(data, self._next_position(name))):
            self._send({"msg_type": "stream", "content": {"name": name, "text": text}})

    def skipped(self, name: StreamName, size: int) -> None:
        """`size` bytes of this stream never arrived."""
        if size > 0:
            self._stream(name).skip(size, self._next_position(name))

    def message(self, msg_type: str, content: object) -> None:
        """Take an iopub message. Types that are not output are ignored."""
        handler = _HANDLERS.get(msg_type)
        if handler and isinstance(content, dict):
            handler(self, content)
        elif handler:
            self._invalid(msg_type)

    def skipped_displays(self, count: int) -> None:
        self._displays.offered = min(self._displays.offered + max(count, 0), LARGEST_SIZE)

    def oversized(self, size: int) -> None:
        self.notice(
            "message_too_large",
            f"An output of {min(size, LARGEST_SIZE):,} bytes was dropped: one may have at most "
            f"{self._limits.message_bytes:,}. Make it smaller, or save it as a file.",
        )

    def notice(self, code: str, message: str) -> None:
        self._notices.add(code, message)

    def finish(self) -> Collected:
        """Send the listener what was held back. A second call gives the same result."""
        if self._collected is None:
            self._collected = self._collect()
            self._listener = None
        return self._collected

    def _on_stream(self, content: Json) -> None:
        name, text = content.get("name"), content.get("text")
        if name not in ("stdout", "stderr") or not isinstance(text, str):
            self._invalid("stream")
            return
        self.stream(name, text.encode(errors="backslashreplace"))

    def _on_display(self, content: Json) -> None:
        if bundle := self._bundles.clean(content, "display"):
            self._show(Display(self._next_position(), bundle, self._display_id(content)))

    def _on_update(self, content: Json) -> None:
        shown = self._displays.shown_as(self._display_id(content))
        if not shown:
            self._on_display(content)
        elif bundle := self._bundles.clean(content, "display"):
            for old in shown:
                new = self._displays.replace(old, bundle)
                if new and new.placed and self._live_updates > 0:
                    self._live_updates -= 1
                    self._live_update_bytes -= bundle.size
                    if self._live_update_bytes >= 0:
                        self._send_display(new)

    def _on_result(self, content: Json) -> None:
        self._value_table = None
        if bundle := self._bundles.clean(content, "value"):
            position = self._next_position()
            if self._value:
                self._show(self._value)  # only the last one is the cell's value
            self._value = Display(position, bundle)

    def _on_table(self, content: Json) -> None:
        self._value_table = content  # only the last one is worth cleaning

    def _on_error(self, content: Json) -> None:
        name, message, lines = (content.get(key) for key in ("ename", "evalue", "traceback"))
        lines = lines if isinstance(lines, list) else [lines]
        texts = [
            name if isinstance(name, str) and name else "Error",
            message if isinstance(message, str) else "",
            "\n".join(line for line in lines if isinstance(line, str)),
        ]
        limit = room = int(self._limits.error_bytes)
        fitted = []
        for text, share in zip(texts, (min(200, limit // 4), limit // 2, limit), strict=True):
            shown, cut = fit(text, min(share, room), self._redactor)
            fitted.append(shown)
            room -= size_of(shown)
            if cut:
                size = sum(map(size_of, texts))
                self.notice("error_truncated", truncation("The error", size, limit))
        position = self._next_position()
        if self._error:
            # A cell can show errors that it caught. Only the last one can be its own.
            at, earlier = self._error
            text = earlier.traceback or f"{earlier.name}: {earlier.message}"
            if bundle := self._bundles.clean({"data": {"text/plain": text}}, "display"):
                self._show(Display(at, bundle))
        self._error = position, CellError(name=fitted[0], message=fitted[1], traceback=fitted[2])

    def _on_clear(self, content: Json) -> None:
        self._clear_waits = content.get("wait") is True
        if not self._clear_waits:
            self._clear(wait=False)

    def _clear(self, *, wait: bool) -> None:
        for stream in self._streams.values():
            stream.clear()
        self._displays.clear()
        if self._value:
            self._value.cleared = True
        if not self._just_cleared:
            self._send({"msg_type": "clear_output", "content": {"wait": wait}})
        self._clear_waits, self._just_cleared = False, True

    def _next_position(self, stream: str | None = None) -> int:
        """Something new appears. Writes that follow each other on one stream share a position."""
        if self._clear_waits:
            self._clear(wait=True)
        if stream is None or stream != self._last_stream:
            self._position += 1
        self._last_stream = stream
        return self._position

    def _stream(self, name: StreamName) -> Stream:
        if name not in self._streams:
            limit = self._limits.stdout_bytes if name == "stdout" else self._limits.stderr_bytes
            self._streams[name] = Stream(limit, self._redactor, live=self._listener is not None)
        return self._streams[name]

    def _display_id(self, content: Json) -> str | None:
        transient = content.get("transient")
        given = transient.get("display_id") if isinstance(transient, dict) else None
        if not isinstance(given, str) or not given:
            return None
        if _DISPLAY_ID.fullmatch(given) and not self._redactor.find(given):
            return given
        return hashlib.sha256(given.encode(errors="surrogatepass")).hexdigest()

    def _show(self, display: Display) -> None:
        if self._displays.add(display) and display.first and not display.cleared:
            self._send_display(display)

    def _send_display(self, display: Display) -> None:
        self._send(display.event())
        display.placed = display.sent = True

    def _send(self, event: Json) -> None:
        if self._listener:
            self._just_cleared = False
            self._listener(event)

    def _invalid(self, msg_type: str) -> None:
        self.notice("output_invalid", f"A malformed {msg_type} message was dropped.")

    def _collect(self) -> Collected:
        placed: list[tuple[int, bool, Json]] = []
        held: list[tuple[int, Json]] = []
        for display in self._final_displays():
            placed.append((display.position, display.cleared, display.output()))
            if not display.sent and not display.cleared:
                held.append((display.position, display.event()))
        for name, stream in self._streams.items():
            pieces = stream.finish()
            for piece in pieces:
                output = {"output_type": "stream", "name": name, "text": piece.text}
                placed.append((piece.position, piece.cleared, output))
            for piece in stream.unsent(pieces) if self._listener else ():
                if not piece.cleared:
                    content = {"name": name, "text": piece.text}
                    held.append((piece.position, {"msg_type": "stream", "content": content}))
        position, error = self._error or (0, None)
        if error:
            placed.append((position, False, error_output(error)))

        for _, event in sorted(held, key=itemgetter(0)):
            self._send(event)
        placed.sort(key=itemgetter(0))
        return Collected(
            outputs=_joined([output for _, cleared, output in placed if not cleared]),
            cleared=_joined([output for _, cleared, output in placed if cleared]),
            removed=list(self._bundles.removed),
            error=error,
            table=self._final_table(),
            notices=[*self._closing_notices(), *self._notices.finish()],
        )

    def _final_displays(self) -> list[Display]:
        """A value's text has a cap of its own; with a picture or JSON it counts as a display."""
        value = self._value
        if value is None:
            return self._displays.kept
        value.output_type = "execute_result"
        data = value.bundle.data
        is_rich = data.keys() != {"text/plain"}
        if (is_rich and self._displays.add(value)) or "text/plain" not in data:
            return self._displays.kept
        value.bundle = Bundle.of({"text/plain": data["text/plain"]}, {})
        return [*self._displays.kept, value]

    def _final_table(self) -> Table | None:
        if self._value_table is None or self._value is None or self._value.cleared:
            return None
        if (table := checked_table(self._value_table, self._redactor)) is None:
            self._invalid("table")
        return table

    def _closing_notices(self) -> list[Notice]:
        """Notices for what was cut or masked. They are few, so the cap on notices skips them."""
        notices = [
            Notice(code=f"{name}_truncated", message=truncation(name, stream.size, stream.limit))
            for name, stream in self._streams.items()
            if stream.cut
        ]
        offered, kept = self._displays.offered, len(self._displays.kept)
        if offered > kept:
            message = (
                f"{offered - kept:,} of {offered:,} displays and updates were left out: a cell "
                f"keeps its first and last, at most {self._limits.displays:,} and "
                f"{self._limits.displays_bytes:,} bytes. Show fewer, or save them as files."
            )
            notices.append(Notice(code="displays_truncated", message=message))
        if self._redactor.masked:
            message = f"Text that looks like a secret was replaced by {MASK}."
            notices.append(Notice(code="redacted", message=message))
        return notices


_HANDLERS: dict[str, Callable[[Collector, Json], None]] = {
    "stream": Collector._on_stream,
    "display_data": Collector._on_display,
    "update_display_data": Collector._on_update,
    "execute_result": Collector._on_result,
    "table": Collector._on_table,
    "error": Collector._on_error,
    "clear_output": Collector._on_clear,
}


def error_output(error: CellError) -> Json:
    lines = error.traceback.split("\n") if error.traceback else []
    return {
        "output_type": "error",
        "ename": error.name,
        "evalue": error.message,
        "traceback": lines,
    }


def _joined(outputs: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for name, run in groupby(outputs, key=lambda output: output.get("name")):
        if name:
            text = "".join(output["text"] for output in run)
            joined.append({"output_type": "stream", "name": name, "text": text})
        else:
            joined += run
    return joined
