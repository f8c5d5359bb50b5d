"""What the record gives a cell that runs again: its broker's replies, and a result to match."""

import asyncio
import base64
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kernelgateway.errors import Invalid
from kernelgateway.events import CallFinished, CellFinished
from kernelgateway.files.blobs import Blobs
from kernelgateway.files.equivalence import same_but_for_stamps
from kernelgateway.rerun import comparison
from kernelgateway.rerun.comparison import Comparison
from kernelgateway.rerun.steps import RecordedCell
from kernelgateway_runtime.link import MessageReader, ProtocolError

# Gives the file with this hash, if it is at hand. Blocks.
Locate = Callable[[str], Path | None]


def reply_of(call: CallFinished, locate: Locate) -> bytes | None:
    """Blocks. None unless the reply is at hand, has its hash, and is one whole message."""
    try:
        if call.reply is not None:
            reply = base64.b64decode(call.reply)
        elif path := locate(call.reply_sha256):
            reply = path.read_bytes()
        else:
            return None
        whole = next(MessageReader().feed(reply), None) is not None
    except (OSError, ValueError, Invalid, ProtocolError):
        return None
    return reply if whole and hashlib.sha256(reply).hexdigest() == call.reply_sha256 else None


class Original:
    """Serves one run of one repeatable cell."""

    def __init__(self, cell: RecordedCell, locate: Locate) -> None:
        assert cell.finished
        self._finished = cell.finished
        self._locate = locate
        self._unanswered = False
        self._replies: defaultdict[str, deque[CallFinished]] = defaultdict(deque)
        for request, call in cell.calls:
            self._replies[request].append(call)

    async def reply(self, request_sha256: str) -> bytes | None:
        """A request that was made twice gets its two replies in their order."""
        reply = None
        try:
            if calls := self._replies.get(request_sha256):
                reply = await asyncio.to_thread(reply_of, calls.popleft(), self._locate)
        finally:
            self._unanswered |= reply is None
        return reply

    @property
    def made_the_same_calls(self) -> bool:
        # A call that was denied for the limit on calls never asks for its reply.
        unasked = any(call.outcome != "denied" for left in self._replies.values() for call in left)
        return not (self._unanswered or unasked)

    async def compare(self, again: CellFinished, blobs: Blobs) -> Comparison:
        """`blobs` holds the files of `again`."""
        return await asyncio.to_thread(self._compare, again, blobs)

    def _compare(self, again: CellFinished, blobs: Blobs) -> Comparison:
        restamped, remarks = [], []
        for old, new in comparison.changed_stamped_files(self._finished, again):
            if (path := self._locate(old.sha256)) is None:
                remarks = ["A recorded file is not at hand, so its timestamps count too."]
            elif (made := blobs.locate(new.sha256)) and same_but_for_stamps(new.name, path, made):
                restamped.append(new.name)
        found = comparison.compare(self._finished, again, restamped)
        if not self.made_the_same_calls:
            # The cell may have caught the error, and look the same with other variables.
            found = found if not found.matches else Comparison("different")
            remarks.append(
                "It made a call to which the record holds no reply."
                if self._unanswered
                else "It left out a call to the broker that it had made before."
            )
        return replace(found, detail=" ".join([found.detail, *remarks]).strip())
