"""One of a cell's two text streams, from raw bytes to capped text.

Text is *settled* once its line has ended and no redraw can change it. Only the first and the last
stretch of settled text are kept. Each is longer than what can be shown, and is not yet redacted.
The result is made from them at the end, so it does not depend on how the bytes were chunked.
Offsets count settled characters from the start of the stream.
"""

import codecs
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import pairwise

from kernelgateway.outputs import characters
from kernelgateway.outputs.redaction import Redactor, Span, private_keys
from kernelgateway.outputs.text import (
    cut_marker,
    end_before_gap,
    half_of,
    head_of,
    size_of,
    start_after_gap,
    tail_of,
)

LARGEST_SIZE = 2**53 - 1

_READ_BYTES = 256 << 10
_LIVE_EVENTS = 1000
_MARKS = 100
# Starts a line whose beginning was lost. A redraw takes it away along with the rest of that line.
_TORN = "\0"
_Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(frozen=True)
class Piece:
    """A run of text, and where it stands among the cell's outputs."""

    position: int
    cleared: bool
    text: str


class Stream:
    def __init__(self, limit: int, redactor: Redactor, *, live: bool) -> None:
        self.limit = limit
        self.size = 0
        self.cut = False
        self._redactor = redactor
        self._keep = limit + redactor.margin
        self._decoder = _Decoder("surrogateescape")
        self._escape = ""
        self._line = ""
        self._front = ""
        self._back = ""
        self._settled = 0
        self._cleared = 0
        self._head_length = LARGEST_SIZE
        self._marks: list[tuple[int, int]] = []  # from this offset on, text has this position
        self._live_bytes = half_of(limit) if live and redactor.by_line else 0
        self._live_events = _LIVE_EVENTS
        self._live_lines = 0
        self._live_in_key = False

    def write(self, data: bytes, position: int) -> str:
        """Take bytes, and give the text that a listener may have now."""
        reach = _READ_BYTES + 2 * self._keep
        if len(data) > 2 * reach:
            first = self.write(data[:reach], position)
            self.skip(len(data) - 2 * reach, position)
            return first + self.write(data[-reach:], position)
        self.size = min(self.size + len(data), LARGEST_SIZE)
        text, self._escape = characters.split_unfinished_escape(
            self._escape + self._decoder.decode(data)
        )
        return self._add(characters.visible(text), position)

    def skip(self, size: int, position: int) -> None:
        self.size = min(self.size + size, LARGEST_SIZE)
        self._decoder.reset()
        self._escape = ""
        self._settle_line()
        self._mark(self._settled, position)
        self._tear("")

    def clear(self) -> None:
        self._settle_line()
        self._cleared = self._settled

    def finish(self) -> list[Piece]:
        self._line += characters.visible(self._escape + self._decoder.decode(b"", final=True))
        self._line = characters.redraw(self._line)
        self._settle_line()
        front, back, margin = self._front, self._back, self._redactor.margin
        if len(front) + len(back) == self._settled:
            head = tail = self._pieces(front + back, 0, 0, self._settled)
            if sum(size_of(piece.text) for piece in head) <= self.limit:
                return head
        else:
            head = self._pieces(front, 0, 0, end_before_gap(front, margin))
            tail = self._pieces(
                back, self._settled - len(back), start_after_gap(back, margin), len(back)
            )
        self.cut = True
        half = half_of(self.limit)
        kept = self._head_length = len(head_of("".join(piece.text for piece in head), half))
        whole = "".join(piece.text for piece in tail)
        head, tail = _slice(head, 0, kept), _slice(tail, len(whole) - len(tail_of(whole, half)))
        beside = tail[0] if tail else Piece(self._marks[-1][1], self._cleared == self._settled, "")
        return [*head, replace(beside, text=cut_marker(self.size)), *tail]

    def unsent(self, pieces: list[Piece]) -> list[Piece]:
        """What a listener has not had of the finished pieces."""
        whole = "".join(piece.text for piece in pieces)
        sent = len(whole) - len(whole.split("\n", self._live_lines)[-1])
        return _slice(pieces, min(sent, self._head_length))

    def _add(self, text: str, position: int) -> str:
        if not text:
            self._mark(self._settled + len(self._line), position)
            return ""
        if "\r" in text or "\b" in text or self._line.endswith("\r"):
            self._mark(self._settled, position)
            text = characters.redraw(self._line + text)
        else:
            self._mark(self._settled + len(self._line), position)
            text = self._line + text
        end = text.rfind("\n") + 1
        lines, self._line = text[:end], text[end:]
        live = self._release(lines) if lines and self._live_bytes else ""
        self._settle(lines)
        if len(self._line) > 2 * self._keep:
            self._settle(self._line[: -self._keep])
            self._tear(self._line[-self._keep :])
        return live

    def _release(self, lines: str) -> str:
        """The lines to stream now. Streaming stops for good at the first that does not fit."""
        # A clear settles an unfinished line, and a secret may have begun there.
        begun = self._front[self._front.rfind("\n") + 1 :]
        room = max(0, min(self._live_bytes, self.limit - self._settled))
        fitting = lines[: lines.rfind("\n", 0, room) + 1]
        text = begun + fitting
        spans = self._redactor.find(text, in_key=self._live_in_key)
        self._live_in_key = private_keys(text, in_key=self._live_in_key)[1]
        masked = self._redactor.mask(text, spans, len(begun), len(text)).encode()
        sent = masked[: masked.rfind(b"\n", 0, self._live_bytes) + 1]
        self._live_lines += sent.count(b"\n")
        self._live_events -= 1
        goes_on = len(fitting) == len(lines) and len(sent) == len(masked) and self._live_events
        self._live_bytes = self._live_bytes - len(sent) if goes_on else 0
        return sent.decode()

    def _mark(self, offset: int, position: int) -> None:
        while self._marks and self._marks[-1][0] >= offset:
            self._marks.pop()
        if not self._marks or self._marks[-1][1] != position:
            self._marks.append((offset, position))
        if len(self._marks) > _MARKS:
            del self._marks[_MARKS // 2]

    def _settle_line(self) -> None:
        self._settle(self._line.removesuffix("\r"))
        self._line = ""

    def _settle(self, text: str) -> None:
        room = self._keep - self._settled if self._settled == len(self._front) else 0
        self._front += text[:room]
        self._settled += len(text)
        self._back += text[room:]
        if len(self._back) > self._keep:
            self._back = _TORN + self._back[1 - self._keep :]

    def _tear(self, line: str) -> None:
        self._settled += 1
        self._back = ""
        self._line = _TORN + line
        self._live_bytes = 0

    def _pieces(self, text: str, offset: int, start: int, end: int) -> list[Piece]:
        """Redact `text[start:end]` and split it at the marks. The text begins at `offset`."""
        if offset and not text.startswith(_TORN):
            start = 0
        spans = self._redactor.find(text)
        edges = {self._cleared - offset, *(_outside(spans, at - offset) for at, _ in self._marks)}
        pieces = []
        for first, last in pairwise([start, *sorted(e for e in edges if start < e < end), end]):
            if first < last:
                position = next(p for at, p in reversed(self._marks) if at <= offset + first)
                shown = self._redactor.mask(text, spans, first, last)
                pieces.append(Piece(position, offset + first < self._cleared, shown))
        return pieces


def _outside(spans: list[Span], edge: int) -> int:
    """Move an edge that lies inside a secret to that secret's end, so it gets one mask."""
    before = bisect_left(spans, (edge, 0))
    return max(edge, spans[before - 1][1]) if before else edge


def _slice(pieces: list[Piece], start: int, end: int = LARGEST_SIZE) -> list[Piece]:
    kept = []
    for piece in pieces:
        if text := piece.text[max(start, 0) : max(end, 0)]:
            kept.append(replace(piece, text=text))
        start, end = start - len(piece.text), end - len(piece.text)
    return kept
