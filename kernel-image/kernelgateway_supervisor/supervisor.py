"""Pid 1: one thread that relays the link, obeys the gateway's commands and watches the kernel.

Invariants: each `resume` gets one `paused` event, at `pause` or once the kernel has replied. Other
processes run only between those two, while a new kernel starts, and while it forks its paused copy.
A summary's worker exists only at other times.
Nothing here waits without a limit for the kernel to read or write. When the link closes this
process exits, and the sandbox with it.
"""

import contextlib
import os
import selectors
import signal
import socket
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NoReturn

from kernelgateway_runtime import connections, link, linux, processes
from kernelgateway_runtime.limits import HIDDEN_BYTES, PLOTTING, SandboxLimits
from kernelgateway_runtime.link import Channel
from kernelgateway_runtime.shells import find_shells
from kernelgateway_supervisor import children, outputs
from kernelgateway_supervisor.meter import WATCH_SECONDS, Meter
from kernelgateway_supervisor.opens import REST_SECONDS, Opens
from kernelgateway_supervisor.preload import Preloaded
from kernelgateway_supervisor.rollback import PausedCopy
from kernelgateway_supervisor.streams import Stream
from kernelgateway_supervisor.summaries import Summaries

# The last ZeroMQ frames of a request that went well. Forging them only stops the kernel early.
_ENDINGS = {
    channel: bytes([0, len(content)]) + content
    for channel, content in ((Channel.SHELL, connections.OK), (Channel.IOPUB, connections.IDLE))
}
_READ_BYTES = 1 << 16


def _write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def fail(descriptor: int, reason: str) -> NoReturn:
    failed = link.message({"event": "failed", "reason": reason})
    with contextlib.suppress(OSError):
        _write(descriptor, link.frames(Channel.CONTROL, failed))
    os._exit(1)


def supervise(
    preloaded: Preloaded,
    incoming: int,
    outgoing: int,
    memory_events: int | None,
    first_kernel: Callable[[], children.WaitingKernel | None] = lambda: None,
) -> NoReturn:
    """`first_kernel` is called once the filter is loaded, which a kernel must inherit."""
    try:
        if os.getpid() != 1:
            raise RuntimeError("the supervisor signals every process, so it must be pid 1")
        linux.set_dumpable(False)
        linux.load_filter(preloaded.filters.sandbox)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _Supervisor(preloaded, incoming, outgoing, memory_events, first_kernel()).run()
    except BaseException:
        fail(outgoing, traceback.format_exc(limit=-2))


class _Supervisor:
    _limits: SandboxLimits
    _meter: Meter
    _copy: PausedCopy
    _summaries: Summaries
    _restoring: BinaryIO

    def __init__(
        self,
        preloaded: Preloaded,
        incoming: int,
        outgoing: int,
        memory_events: int | None,
        first_kernel: children.WaitingKernel | None,
    ) -> None:
        self._first_kernel = first_kernel
        self._preloaded = preloaded
        self._incoming = incoming
        self._outgoing, self._outbox = outgoing, b""
        self._memory_events = memory_events
        self._frames = link.FrameReader()
        self._commands = link.MessageReader()
        self._outputs = outputs.Outputs("/outputs")
        self._opens = Opens()
        self._streams: list[Stream] = []
        self._kernel: children.KernelProcess | None = None
        self._unsent: dict[Channel, bytearray] = {}
        self._running = False
        self._interrupted = False
        self._ended: dict[Channel, bool] = {}
        self._limit: str | None = None
        self._next_watch = 0.0

        self._selector = selectors.DefaultSelector()
        self._listen(incoming, self._read_link)
        # Not a pipe, which a kernel under gVisor could open through /proc and empty.
        pair = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._signals, wakeup = (end.detach() for end in pair)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._listen(self._signals, self._on_child_signal)

    def run(self) -> NoReturn:
        while not self._streams:  # the first command is `configure`
            self._read_link()
        while True:
            self._empty_outbox()
            patience = REST_SECONDS if self._opens.watching or self._summaries.lingers else None
            ready = self._selector.select(self._meter.interval if self._running else patience)
            if not (ready or self._running):
                self._opens.rest()
                self._summaries.dismiss()
            for key, _ in ready:
                key.data()
            if self._running and all(map(self._ended.get, _ENDINGS)):
                self._do_pause()
            if self._running and time.monotonic() >= self._next_watch:
                self._watch()
                if self._interrupted and self._kernel:
                    os.kill(self._kernel.pid, processes.WAKE_UP)

    # Commands. Each `_do_…` answers with the fields of a `done` event, or not at all.

    def _do_configure(self, limits: dict[str, Any]) -> dict[str, Any]:
        self._limits = SandboxLimits(**limits)
        self._copy = PausedCopy(self._limits)
        self._meter = Meter(self._limits, self._memory_events, self._copy)
        self._summaries = Summaries(self._preloaded, self._meter)
        self._streams = [
            Stream(channel, self._limits, self._send)
            for channel in (Channel.STDOUT, Channel.STDERR)
        ]
        for stream in self._streams:
            self._listen(stream.readable, stream.drain)
        image = self._preloaded.image
        shells = find_shells() if self._limits.allow_processes else []
        return {"image": image | {"programs": sorted({*image["programs"], *shells})}}

    def _do_preload(self, library: str) -> dict[str, Any]:
        """Only in the pool, before any cell has run, and with no kernel."""
        try:
            self._preloaded.add([PLOTTING, library])
        except RuntimeError as error:
            return {"problem": str(error)}
        too_large = self._preloaded.hidden_bytes > HIDDEN_BYTES
        return {"problem": f"{library} goes beyond {HIDDEN_BYTES >> 20} MiB" if too_large else None}

    def _do_start_kernel(self) -> dict[str, Any]:
        waiting, self._first_kernel = self._first_kernel, None
        if waiting is None:
            self._summaries.dismiss()
            self._copy.drop("no_copy")
            self._end_all_but_the_copy()
            waiting = children.WaitingKernel(self._preloaded)
        outputs.empty("/tmp")
        kernel, observed = waiting.start(self._limits, *(s.writable for s in self._streams))
        self._meter.note_new_kernel(kernel.pid, self._preloaded.hidden_bytes)
        self._adopt(kernel)
        return {"observed": observed}

    def _do_copy(self) -> None:
        if self._kernel and not self._running:
            self._empty_outbox()
            self._summaries.dismiss()
            if self._kernel.gate and self._copy.pid is None and not self._copy.took_over:
                self._meter.note_template_pages(self._kernel.pid)
            self._copy.make(self._kernel)
            if self._meter.sample(self._kernel.pid) == "memory_bytes":
                self._kill()
            self._reap()

    def _do_roll_back(self) -> dict[str, Any]:
        """After `undo`, when the kernel is dead."""
        kernel = None if self._kernel else self._copy.take_over()
        if kernel:
            self._adopt(kernel)
        return {"obstacle": None if kernel else self._copy.obstacle}

    def _do_resume(self) -> None:
        self._summaries.dismiss()
        self._meter.begin()
        self._copy.begin_request()
        self._opens.begin()
        self._limit, self._ended = None, {}
        self._running, self._interrupted = True, False
        self._next_watch = time.monotonic() + WATCH_SECONDS
        self._signal_all_but_the_copy(signal.SIGCONT)

    def _do_interrupt(self) -> None:
        if self._kernel and self._running:
            processes.kill_all_but(self._kernel.pid, self._copy.pid)
            os.kill(self._kernel.pid, signal.SIGINT)
            os.kill(self._kernel.pid, signal.SIGCONT)
            self._interrupted = True

    def _do_correct_cpu(self, seconds: float) -> None:
        """The host has counted only this much, so the limit is not reached yet."""
        self._meter.lower_cpu(seconds)
        if self._limit == "cpu_seconds":
            self._limit = None

    def _do_kill(self) -> dict[str, Any]:
        self._kill()
        return {}

    def _do_pause(self) -> None:
        if not self._running:
            return
        self._stop_everything()
        self._empty_outbox()  # the gateway reads the reply while we measure
        self._watch()
        self._meter.starting = False
        for stream in self._streams:
            skipped, tail = stream.finish()
            if skipped:
                self._emit("skipped", stream=stream.channel.name.lower(), size=skipped)
            self._send(stream.channel, tail)
        self._emit(
            "paused",
            cpu_seconds=self._meter.cpu_seconds,
            peak_memory_bytes=self._meter.peak,
            **self._outputs.scan(self._limits.artifacts, self._limits.inodes),
            still_open=self._changed_and_open()[:10],
            **self._opens.finish(),
        )

    def _changed_and_open(self) -> list[str]:
        if not (self._kernel and self._outputs.changed):
            return []
        return sorted(processes.writing(self._kernel.pid, "/outputs") & self._outputs.changed)

    def _do_undo(self) -> dict[str, Any]:
        if self._changed_and_open():
            self._kill()  # its next write would go to a file that is gone, or to the wrong place
        elif self._kernel:
            processes.kill_all_but(self._kernel.pid, self._copy.pid)
        missing = self._outputs.undo()
        if self._limit in ("tmp_bytes", "inodes"):
            outputs.empty("/tmp")
        self._meter.begin()
        # Still at a limit: the kernel holds the threads or the deleted files.
        if self._meter.sample(self._kernel.pid if self._kernel else None):
            self._kill()
        return {"missing": missing}

    def _do_note_input(self, name: str) -> None:
        self._opens.add(name)

    def _do_discard(self, name: str) -> None:
        self._outputs.discard(name)

    def _do_send_file(self, name: str) -> dict[str, Any]:
        for piece in self._outputs.read(name, link.MAX_PAYLOAD):
            self._send(Channel.FILE, piece)
        return {}

    def _do_begin_file(self, name: str) -> None:
        self._restoring = self._outputs.open_for_restoring(name)

    def _do_end_file(self, name: str, sha256: str) -> dict[str, Any]:
        self._restoring.close()
        self._outputs.restored(name, sha256)
        return {}

    def _do_prepare_summary(self) -> None:
        """Only in the pool. The worker is gone before any cell runs."""
        self._summaries.prepare()

    def _do_summarize(self, name: str, seconds: float) -> dict[str, Any]:
        return self._summaries.make(f"/inputs/{name}", seconds)

    # The link

    def _listen(self, source: int | socket.socket, ready: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, ready)

    def _send(self, channel: Channel, data: bytes) -> None:
        self._outbox += link.frames(channel, data)
        if len(self._outbox) >= _READ_BYTES:
            self._empty_outbox()

    def _empty_outbox(self) -> None:
        _write(self._outgoing, self._outbox)
        self._outbox = b""

    def _emit(self, event: str, **fields: Any) -> None:
        self._send(Channel.CONTROL, link.message({"event": event, **fields}))

    def _read_link(self) -> None:
        if not (data := os.read(self._incoming, _READ_BYTES)):
            os._exit(0)
        for channel, payload in self._frames.feed(data):
            if channel is Channel.CONTROL:
                for command, _ in self._commands.feed(payload):
                    answer = getattr(self, f"_do_{command.pop('do')}")(**command)
                    if answer is not None:
                        self._emit("done", **answer)
            elif channel is Channel.FILE:
                self._restoring.write(payload)
            elif channel in self._unsent:
                self._unsent[channel] += payload
                self._flush(channel)

    def _relay(self, channel: Channel) -> None:
        if self._kernel is None:
            return
        if self._unsent[channel]:
            self._flush(channel)
        try:
            data = self._kernel.ends.relayed[channel].recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._kill()  # it is dying, or can never answer again
            return
        # What was printed before a display must reach the gateway before it.
        if channel is Channel.IOPUB:
            for stream in self._streams:
                stream.drain()
        self._send(channel, data)
        self._ended[channel] = data.endswith(_ENDINGS.get(channel, b""))

    def _flush(self, channel: Channel) -> None:
        assert self._kernel
        connection, unsent = self._kernel.ends.relayed[channel], self._unsent[channel]
        try:
            del unsent[: connection.send(unsent)]
        except BlockingIOError:
            pass
        except OSError:
            unsent.clear()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0)
        self._selector.modify(connection, events, self._selector.get_key(connection).data)

    # The kernel's life

    def _adopt(self, kernel: children.KernelProcess) -> None:
        self._kernel = kernel
        self._running = self._meter.starting = True
        self._ended = {}
        self._unsent = {channel: bytearray() for channel in kernel.ends.relayed}
        for channel, connection in kernel.ends.relayed.items():
            self._listen(connection, partial(self._relay, channel))
        if kernel.gate:
            self._listen(kernel.gate.fileno(), kernel.gate.answer)

    def _watch(self) -> None:
        begun = time.monotonic()
        self._opens.collect()
        limit = self._meter.sample(self._kernel.pid if self._kernel else None)
        self._next_watch = begun + self._meter.interval
        # The first limit is the one that is named, unless memory runs out after it.
        is_first = limit is not None and self._limit is None
        overrules = limit == "memory_bytes" and self._limit != "memory_bytes"
        if is_first or overrules:
            self._limit = limit
            self._emit("limit", limit=limit)
            self._empty_outbox()
        if limit == "memory_bytes":
            self._kill()

    def _signal_all_but_the_copy(self, number: int) -> None:
        if self._kernel and not self._limits.allow_processes:
            os.kill(self._kernel.pid, number)
        else:
            processes.signal_all_but(number, self._copy.pid)

    def _stop_everything(self) -> None:
        self._running = False
        self._signal_all_but_the_copy(signal.SIGSTOP)
        if self._limits.allow_processes:
            processes.stop_all()
        if self._kernel:
            os.waitid(os.P_PID, self._kernel.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._reap()

    def _on_child_signal(self) -> None:
        os.read(self._signals, _READ_BYTES)
        self._reap()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WCONTINUED))[0]:
                pid, status = child
                if os.WIFCONTINUED(status):
                    if not self._running:
                        self._kill()
                elif self._kernel and pid == self._kernel.pid:
                    self._kernel_ended(status)
                elif pid == self._copy.pid:
                    self._copy.reaped()

    def _kill(self) -> None:
        if self._kernel:
            os.kill(self._kernel.pid, signal.SIGKILL)
            self._kernel_ended(os.waitpid(self._kernel.pid, 0)[1])

    def _end_all_but_the_copy(self) -> None:
        spared = self._copy.pid if self._copy.alive else None
        processes.kill_all_but(spared)
        while dead := [process.pid for process in processes.others() if process.pid != spared]:
            for pid in dead:
                with contextlib.suppress(ChildProcessError):  # its parent must be reaped first
                    os.waitpid(pid, 0)
        if spared is None:
            self._copy.reaped()

    def _kernel_ended(self, status: int) -> None:
        assert self._kernel
        kernel, self._kernel, self._unsent = self._kernel, None, {}
        for connection in kernel.ends.relayed.values():
            self._selector.unregister(connection)
        if kernel.gate:
            self._selector.unregister(kernel.gate.fileno())
        kernel.ends.close()
        if self._running:
            self._watch()  # a memory kill is named before the exit that it explains
        self._end_all_but_the_copy()
        self._emit("exited", code=os.waitstatus_to_exitcode(status))
