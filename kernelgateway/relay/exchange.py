"""One request to the kernel, from resume to pause, under the gateway's own clock.

    running --reply and idle-------------------------------------> paused
       |--limit or interrupt--> SIGINT --reply, no threads-------> paused
       |                           '--one second--> kernel killed -> paused
       '--kernel or sandbox dies---------------------------------> paused, or gone

What stopped the request first is what it reports: a kernel's reply never overrules the clock.
"""

import signal
import time
from dataclasses import dataclass

from kernelgateway.relay.kernel import Request, claimed_count
from kernelgateway.relay.supervisor import COMMAND_SECONDS, Paused, SandboxLost, SupervisorClient

# From the end of the grace to the status. A sandbox that needs longer is removed instead.
_KILL_SECONDS = 0.8
_IDLE_SECONDS = 5.0


@dataclass
class Ending:
    # A limit's name, "interrupt", "crash" or "unavailable". None if the request finished.
    stopped: str | None
    detail: str = ""
    wall_seconds: float = 0.0
    paused: Paused | None = None
    # After a stop: the files whose earlier versions must be restored.
    missing: list[str] | None = None
    # The request went to a kernel that had run code before, and so may have a paused copy.
    had_used_kernel: bool = False

    @property
    def cpu_seconds(self) -> float:
        """0 if the sandbox was lost before it could tell."""
        return round(self.paused.cpu_seconds, 4) if self.paused else 0


class Exchange:
    def __init__(self, supervisor: SupervisorClient, request: Request) -> None:
        self._supervisor = supervisor
        self._request = request
        self._interrupted = False

    def interrupt(self) -> None:
        self._interrupted = True
        self._supervisor.link.changed()

    async def run(self) -> Ending:
        supervisor, request, kernel = self._supervisor, self._request, self._supervisor.kernel
        begun = time.monotonic()
        ending = Ending(None, had_used_kernel=bool(kernel and kernel.seeded))
        supervisor.resume(request.output)
        if kernel:
            kernel.send(request)
        try:
            ending.stopped = await self._wait()
            ending.wall_seconds = time.monotonic() - begun
            await self._settle(ending)
        except SandboxLost:
            if ending.stopped in (None, "crash"):
                ending = await explain_loss(supervisor, ending.wall_seconds)
        finally:
            if kernel:
                await kernel.finish()
        return ending

    def _over(self) -> bool:
        return self._request.done or self._supervisor.kernel is None

    async def _wait(self) -> str | None:
        supervisor, request, link = self._supervisor, self._request, self._supervisor.link
        deadline = time.monotonic() + request.seconds

        def stopping() -> bool:
            return self._over() or self._interrupted or supervisor.limit is not None

        await link.until(lambda: stopping() or request.reply is not None, request.seconds)
        if request.reply is not None and not stopping():
            # The reply can overtake the last outputs.
            await link.until(stopping, min(_IDLE_SECONDS, deadline - time.monotonic()))
            if not request.idle:
                message = "The kernel never said that its output was complete; some may be missing."
                request.output.notice("output_incomplete", message)
        if supervisor.limit:
            return supervisor.limit
        if supervisor.kernel is None or not supervisor.alive:
            return "crash"
        if request.reply is not None:
            return None
        return "interrupt" if self._interrupted else "wall_seconds"

    async def _settle(self, ending: Ending) -> None:
        supervisor, request, link = self._supervisor, self._request, self._supervisor.link
        stopped_at, stop_seconds = time.monotonic(), request.grace_seconds + _KILL_SECONDS

        def left(seconds: float) -> float:
            return stopped_at + seconds - time.monotonic()

        if ending.stopped and supervisor.kernel:
            supervisor.interrupt()
            if not request.busy:  # the kernel may not have begun, and then ignored the signal
                await link.until(lambda: request.busy or self._over(), left(request.grace_seconds))
                supervisor.interrupt()
            await link.until(self._over, left(request.grace_seconds))
            if not request.done or claimed_count(request.report.get("threads")):
                await supervisor.kill(left(stop_seconds))

        patience = COMMAND_SECONDS if ending.stopped in (None, "crash") else stop_seconds
        if request.done and request.reply == {"status": "ok"}:
            await supervisor.wait_for_its_own_pause()
        ending.paused = await supervisor.pause(left(patience))
        if ending.stopped in (None, "crash"):
            # A limit that the last measurement finds, or a death just after the reply, counts too.
            died = "crash" if supervisor.kernel is None else None
            ending.stopped = supervisor.limit or died or ending.paused.limit
        if ending.stopped == "crash":
            ending.detail = _describe_exit(supervisor.exit_code)
        if ending.stopped:
            ending.missing = await supervisor.undo(left(patience))


async def explain_loss(supervisor: SupervisorClient, wall_seconds: float) -> Ending:
    loss = await supervisor.loss()
    stopped = {"crashed": "crash", "out_of_memory": "memory_bytes"}.get(loss.status, loss.status)
    return Ending(stopped, loss.detail, wall_seconds)


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "the kernel ended"
    if -code in list(signal.Signals):
        return f"the kernel was ended by {signal.Signals(-code).name}"
    return f"the kernel exited with code {code}"
