"""What the record gives a cell that runs again: its broker's replies, and a result to match."""

import asyncio
import base64
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kernelgateway.conversation.rerun import comparison
from kernelgateway.conversation.rerun.comparison import Comparison
from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.errors import Invalid
from kernelgateway.events import CallFinished
from kernelgateway.files.equivalence import same_but_for_stamps
from kernelgateway.wording.markdown import some
from kernelgateway_runtime.link import MessageReader, ProtocolError

# Gives the file with this hash, if it is at hand. Blocks.
Locate = Callable[[str], Path | None]


def reply_of(call: CallFinished, locate: Locate) -> tuple[bytes, Path | None] | None:
    """With a query's result. Blocks. None unless both are at hand, and the reply is whole."""
    try:
        if call.reply is not None:
            reply = base64.b64decode(call.reply)
        elif path := locate(call.reply_sha256):
            reply = path.read_bytes()
        else:
            return None
        whole = next(MessageReader().feed(reply), None) is not None
        result = locate(call.result.sha256) if call.result else None
    except (OSError, ValueError, Invalid, ProtocolError):
        return None
    is_sound = whole and hashlib.sha256(reply).hexdigest() == call.reply_sha256
    return (reply, result) if is_sound and (result or not call.result) else None


class Original:
    """Serves one run of one repeatable cell. If that `is_live`, it asks for no reply."""

    def __init__(self, cell: RecordedCell, locate: Locate, *, is_live: bool) -> None:
        assert cell.finished
        self._finished = cell.finished
        self._locate = locate
        self._is_live = is_live
        self._unanswered = False
        self._replies: defaultdict[str, deque[CallFinished]] = defaultdict(deque)
        for request, call in cell.calls:
            self._replies[request.request_sha256].append(call)

    async def reply(self, request_sha256: str) -> tuple[bytes, Path | None] | None:
        """A request that was made twice gets its two replies in their order."""
        reply = None
        try:
            if calls := self._replies.get(request_sha256):
                reply = await asyncio.to_thread(reply_of, calls.popleft(), self._locate)
        finally:
            self._unanswered |= reply is None
        return reply

    def compare(self, again: RecordedCell, locate_new: Locate) -> Comparison:
        """Blocks."""
        assert again.finished
        if again.finished.status == "denied":
            found = comparison.compare(self._finished, again.finished)
            return replace(found, detail="This profile's policy denied it, so it did not run.")
        restamped, remarks = [], []
        for old, new in comparison.changed_stamped_files(self._finished, again.finished):
            if (path := self._locate(old.sha256)) is None:
                remarks = ["A recorded file is not at hand, so its timestamps count too."]
            elif (made := locate_new(new.sha256)) and same_but_for_stamps(new.name, path, made):
                restamped.append(new.name)
        found = comparison.compare(self._finished, again.finished, restamped)
        moved = list(self._moved_calls(again, locate_new)) if self._is_live else []
        if about_calls := self._about_calls(moved):
            # The cell may have caught an error, or shown none of its data, and look the same.
            found = found if not found.matches else Comparison("different")
        detail = " ".join(filter(None, [found.detail, *remarks, about_calls]))
        return replace(found, detail=detail, restamped=restamped, has_moved_data=bool(moved))

    def _about_calls(self, moved: list[str]) -> str | None:
        if moved:
            return f"The data moved in {some(moved)}."
        if self._unanswered:
            return "It made a call to which the record holds no reply."
        # A call that was denied for the limit on calls never asks for its reply.
        if any(call.outcome != "denied" for left in self._replies.values() for call in left):
            return "It left out a call to the broker that it had made before."
        return None

    def _moved_calls(self, again: RecordedCell, locate_new: Locate) -> Iterator[str]:
        for number, (request, new) in enumerate(again.calls, 1):
            recorded = self._replies.get(request.request_sha256)
            if not recorded:
                yield f"call {number} ({request.target}, a new request)"
                continue
            old = recorded.popleft()
            is_equal = old.reply_sha256 == new.reply_sha256
            if not is_equal and _data_of(old, self._locate) != _data_of(new, locate_new):
                yield f"call {number} ({request.target})"


def _data_of(call: CallFinished, locate: Locate) -> object:
    """A reply without its HTTP headers, which hold the time. Its hash, if it is not at hand."""
    if (reply := reply_of(call, locate)) is None:
        return call.reply_sha256
    header, body = next(MessageReader().feed(reply[0]))
    return header | {"headers": None}, body
