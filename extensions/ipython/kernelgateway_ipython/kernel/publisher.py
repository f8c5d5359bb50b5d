"""Sends outputs on iopub: each within the message cap, in order with what is printed.

The gateway enforces every cap itself. It would drop an oversized message whole, so cutting here
saves the head and the tail. It also keeps a flood off the link.
"""

import os
import sys
import threading
from collections import deque
from typing import Any

import zmq

from kernelgateway_ipython.kernel import calls, messages, stdio
from kernelgateway_ipython.kernel.messages import pack
from kernelgateway_ipython.kernel.value_table import table_of
from kernelgateway_runtime.connections import IDLE
from kernelgateway_runtime.limits import SandboxLimits
from kernelgateway_runtime.link import has_too_many_values

# A character takes up to twelve bytes as a JSON escape.
_BYTES_PER_CHARACTER = 12
_ENVELOPE_BYTES = 2048


class Publisher:
    def __init__(self, socket: "zmq.Socket[bytes]", limits: SandboxLimits) -> None:
        self._socket = socket
        self._limits = limits
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._parent = b"{}"
        self._shown = 0
        self._skipped = 0
        self._tail: deque[tuple[bool, bytes]] = deque()
        self._clear_next = False

    def begin(self, parent: bytes) -> None:
        self._parent = parent
        self.send("status", b'{"execution_state":"busy"}')

    def end(self) -> None:
        self.send("status", IDLE)

    def send(self, msg_type: str, content: bytes) -> str:
        with self._lock:
            return messages.send(self._socket, msg_type, self._parent, content)

    def output(self, msg_type: str, content: dict[str, Any]) -> None:
        if os.getpid() != self._pid:
            print("[a display from a child process cannot be shown]", file=sys.stderr)
            return
        stdio.flush()
        past_head = self._shown >= self._limits.displays
        if msg_type == "clear_output" and past_head and content["wait"]:
            self._clear_next = True
        elif (packed := self._fit(content)) is None:
            pass
        elif msg_type in ("execute_result", "error"):
            self.send(msg_type, packed)
        elif msg_type == "display_data" and past_head:
            self._hold(packed)
        else:
            self._shown += msg_type == "display_data"
            self._send_in_order(msg_type, packed)

    def table(self, value: object) -> None:
        """Follows the `execute_result` of a DataFrame."""
        if os.getpid() == self._pid and (packed := table_of(value, self._limits.message_bytes)):
            self.send("table", packed)

    def release_tail(self) -> None:
        if self._skipped:
            self.send("skipped_displays", pack({"count": self._skipped}))
        while self._tail:
            clears, packed = self._tail.popleft()
            if clears:
                self._send_in_order("clear_output", pack({"wait": True}))
            self._send_in_order("display_data", packed)
        self._shown = self._skipped = 0
        self._clear_next = False

    def _hold(self, packed: bytes) -> None:
        self._tail.append((self._clear_next, packed))
        self._clear_next = False
        if len(self._tail) > self._limits.displays:
            self._tail.popleft()
            self._skipped += 1

    def _send_in_order(self, msg_type: str, packed: bytes) -> None:
        """Wait for the gateway's receipt, since later text travels by pipe and could overtake."""
        with calls.exclusive:
            calls.await_receipt(self.send(msg_type, packed))

    def _fit(self, content: dict[str, Any]) -> bytes | None:
        room = self._limits.message_bytes - _ENVELOPE_BYTES
        data = content.get("data")
        text = data.get("text/plain") if isinstance(data, dict) else None
        half = room // _BYTES_PER_CHARACTER // 2
        if isinstance(text, str) and len(text) > 2 * half:
            size = len(text.encode(errors="backslashreplace"))
            content["data"] = {**content["data"], "text/plain": f"{text[:half]}\n…\n{text[-half:]}"}
            content["metadata"] = {"kernelgateway": {"true_size": size}}
        packed = pack(content)
        if len(packed) <= room and not has_too_many_values(packed):
            return packed
        self.send("oversized", pack({"size": len(packed)}))
        if isinstance(text, str) and len(content["data"]) > 1:
            return self._fit({**content, "data": {"text/plain": text}, "metadata": {}})
        return None
