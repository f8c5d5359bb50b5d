"""ipykernel's kernel on one thread: built before the fork, and connected after it.

The stock kernel spreads a request over five threads and an event loop, for features that a
sandbox refuses (stdin, comms, debugging, subshells). This one reads a request, runs it and
replies. With no loop running, `asyncio.run` works and SIGINT always reaches the cell.
"""

import _signal  # type: ignore[import-not-found]
import asyncio
import builtins
import concurrent.futures.thread
import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import zmq
from ipykernel.ipkernel import IPythonKernel
from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.profiledir import ProfileDir
from jupyter_client.session import Session
from traitlets.config import Config

from kernelgateway_ipython.kernel import (
    calls,
    environment,
    input_links,
    messages,
    remarks,
    sources,
    tools,
    uploads,
)
from kernelgateway_ipython.kernel.publisher import Publisher
from kernelgateway_ipython.kernel.shell import Compiler, Shell, cell_files
from kernelgateway_ipython.kernel.stdio import Stdio
from kernelgateway_ipython.kernel.tracebacks import error_content
from kernelgateway_ipython.libraries import clock, machine, patches, seeds, warm_up
from kernelgateway_ipython.office.deliveries import Deliveries
from kernelgateway_ipython.rollback.copier import Copier
from kernelgateway_ipython.state import library_objects
from kernelgateway_ipython.state.namespace import Namespace
from kernelgateway_ipython.tracing.rows import ledger
from kernelgateway_ipython.tracing.tracer import Tracer
from kernelgateway_runtime import processes
from kernelgateway_runtime.connections import Connections
from kernelgateway_runtime.limits import SandboxLimits

# Half of the grace that the gateway gives an interrupted cell.
_THREAD_GRACE_SECONDS = 0.5
_MAX_MATCHES = 1000
# Half of what the gateway keeps of a reply.
_MATCHES_BYTES = 64 << 10
_TRACED_EVENTS = frozenset({"exec", "open", "os.rename", "os.mkdir", "sqlite3.connect"})
_IDLE_WORKER = concurrent.futures.thread._worker.__code__


class SandboxKernel(IPythonKernel):
    shell: Shell
    _publisher: Publisher
    _stdio: Stdio
    _interruptible = False
    _interrupted = False

    def serve(self, connections: Connections, limits: SandboxLimits) -> NoReturn:
        self._stdio = Stdio()
        signal.signal(processes.WAKE_UP, lambda *_: None)
        machine.set_limits(limits)
        if limits.has_tools:
            sys.modules["tools"] = self.shell.user_ns["tools"] = tools
        if limits.has_sources:
            sys.modules["sources"] = self.shell.user_ns["sources"] = sources
        self._namespace = Namespace(self.shell.user_ns)
        self._deliveries = Deliveries()
        sys.addaudithook(_audit_hook(self._namespace.tracer, self._deliveries))
        # Last on the path, so that a random.py there shadows nothing.
        os.chdir("/outputs")
        if os.listdir("/shared"):
            sys.path.append("/shared")
        sys.path += ["/outputs", "/inputs"]

        # A copy that takes over must never close its kernel's sockets: their threads are gone.
        never_closed = []
        while True:  # once for the first kernel, and again in each copy that takes over
            self._pid = os.getpid()
            copier = Copier(connections, has_children=limits.allow_processes)
            requests, iopub = _open_sockets(connections)
            never_closed += [requests, iopub]
            self._publisher = self.shell.publisher = Publisher(iopub, limits)
            calls.connect(connections.calls, limits.call_bytes)
            iopub.recv()  # the gateway's subscription: from here on, nothing is lost
            while not (new_connections := copier.wait_for_request(requests)):
                request = messages.receive(requests)
                reply, report = self._answer(request)
                if limits.allow_processes:  # neither the paused copy nor this one counts
                    running = [p for p in processes.others() if not (p.stopped or p.dead)]
                    report["processes"] = len(running) - 1
                report["can_be_copied"] = copier.can_copy()
                self._publisher.end()  # first, since the supervisor takes the reply as its cue
                messages.reply(requests, request, reply, report)
            connections = new_connections

    def _answer(self, request: messages.Request) -> tuple[dict[str, Any], dict[str, Any]]:
        if (seed := request.metadata.get("seed")) is not None:
            seeds.seed(seed)
        if not _has_a_folder():
            os.chdir("/outputs")
        try:
            with self._open_to_interrupts():
                self._publisher.begin(request.header)
                reply = self._run(request.kind, request.content)
        except BaseException as error:
            reply = {"status": "error", **error_content(error, cell_files)}
        if os.getpid() != self._pid:
            os._exit(0)  # a fork ran to the end of the cell
        self._stdio.restore()
        self._publisher.release_tail()
        if reply["status"] == "error":
            self._publisher.output("error", reply)
            reply = {"status": "error"}
        if self._interrupted:
            _wind_down()
            self._deliveries.forget()
        report: dict[str, Any] = {"threads": _working_threads()}
        if request.kind == "execute_request":
            patches.remark_on_skipped()
            report["clock"] = clock.end_cell()
            ended_early = reply["status"] == "error" or self.shell.exited
            report |= {**self._namespace.end_cell(failed=ended_early), "remarks": remarks.take()}
            if rows := ledger.end_cell(self.shell.user_ns, report["defined"]):
                report["rows"] = rows
        return reply, report

    def _run(self, msg_type: str, content: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any]
        if msg_type == "execute_request":
            self._namespace.begin_cell(number := content.get("number", 0))
            ledger.begin_cell(number, self.shell.user_ns)
            environment.apply(content.get("environment", {}))
            clock.begin_cell(content.get("clock", ()))
            with input_links.linked() if content.get("links") else contextlib.nullcontext():
                uploads.drop_replaced_modules()
                error = self.shell.run(content["code"])
                if not self._interrupted:
                    self._deliveries.end_cell()
                    uploads.remark_on_bare_names(content["code"])
            return {"status": "error", **error} if error else {"status": "ok"}
        if msg_type == "complete_request":
            reply = self.do_complete(content["code"], content["cursor_pos"])
            matches = messages.fitting(reply["matches"][:_MAX_MATCHES], _MATCHES_BYTES)
            return {**reply, "matches": matches}
        if msg_type == "inspect_request":
            reply = self.do_inspect(content["code"], content["cursor_pos"], content["detail_level"])
            return reply
        if msg_type == "save_request":
            return self._namespace.save(**content)
        if msg_type == "load_request":
            return self._namespace.load(**content)
        if content.get("rehearse"):
            warm_up.rehearse(self.shell)
        return {"status": "ok"}

    @contextlib.contextmanager
    def _open_to_interrupts(self) -> Iterator[None]:
        # The `signal` module would try to make an enum of each handler, which takes longer.
        _signal.signal(signal.SIGINT, self._on_interrupt)
        self._interrupted, self._interruptible = False, True
        try:
            yield
        finally:
            self._interruptible = False
            # A handler or an alarm that the cell left would fire in the middle of a reply.
            _signal.signal(signal.SIGINT, _signal.SIG_IGN)
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_interrupt(self, *_: object) -> None:
        if self._interruptible:
            self._interrupted = True
            messages.interrupt()


def make_kernel() -> SandboxKernel:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.ipython_dir = "/tmp"
    config.IPCompleter.use_jedi = False
    warnings.filterwarnings("ignore", "To exit: use")
    warnings.filterwarnings("ignore", "IProgress not found")
    # With a debugger, a kernel takes twice the time and memory to build.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    kernel = SandboxKernel(
        config=config,
        session=Session(),
        shell_class=Shell,
        compiler_class=Compiler,
        profile_dir=ProfileDir.create_profile_dir("/tmp/ipython"),
        use_experimental_completions=False,
    )
    warm_up.prepare(kernel.shell)
    vars(builtins).pop("_", None)
    library_objects.note_new_modules()
    return kernel


def _open_sockets(connections: Connections) -> tuple["zmq.Socket[bytes]", "zmq.Socket[bytes]"]:
    """The socket for requests, and the socket for output."""
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, 8)
    requests, iopub = context.socket(zmq.ROUTER), context.socket(zmq.XPUB)
    iopub.set(zmq.XPUB_NODROP, 1)
    return _adopt(requests, connections.shell), _adopt(iopub, connections.iopub)


def _adopt(socket: "zmq.Socket[bytes]", listener: int) -> "zmq.Socket[bytes]":
    socket.set(zmq.USE_FD, listener)
    socket.bind(f"ipc://@{listener}")
    return socket


def _audit_hook(tracer: Tracer, deliveries: Deliveries) -> Callable[[str, tuple[Any, ...]], None]:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _TRACED_EVENTS:  # `id` and others raise events too, by the million
            input_links.copy_on_write(event, arguments)
            tracer.on_audit_event(event, arguments)
            uploads.on_audit_event(event, arguments)
            deliveries.on_audit_event(event, arguments)
            if event == "exec" and getattr(arguments[0], "co_filename", "") in cell_files:
                library_objects.note_new_modules()

    return hook


def _has_a_folder() -> bool:
    """False if the working folder is gone, as when a stopped cell made it and was undone."""
    try:
        return bool(os.getcwd())
    except OSError:
        return False


def _working_threads() -> int:
    """All other threads, but for those of a pool that wait for work."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return sum(frame.f_code is not _IDLE_WORKER for frame in frames.values())


def _wind_down() -> None:
    """After an interrupt: cancel what the cell awaited, and give its threads a moment to end."""
    deadline = time.monotonic() + _THREAD_GRACE_SECONDS
    loop = get_asyncio_loop()
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    while _working_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
