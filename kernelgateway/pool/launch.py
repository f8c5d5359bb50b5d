"""From a backend's bare sandbox to one that is checked, with a kernel that waits for a cell."""

from kernelgateway.broker.broker import Broker
from kernelgateway.errors import Unavailable
from kernelgateway.events import Observed, SandboxStarted
from kernelgateway.outputs.collector import Collector
from kernelgateway.relay.exchange import Ending, Exchange
from kernelgateway.relay.kernel import Request
from kernelgateway.relay.supervisor import SandboxLost, SupervisorClient
from kernelgateway.sandbox.backend import Sandbox
from kernelgateway.sandbox.isolation import mismatches
from kernelgateway.settings import Profile
from kernelgateway_runtime.limits import SandboxLimits

_READY_SECONDS = 60
# A paused copy gets far less time, because a cell may have changed the code that it runs.
_COPY_READY_SECONDS = 3
# Room for a call's URL and headers, beside its body.
_CALL_HEADER_BYTES = 256 << 10
# A container's claim on the processor while it imports libraries that nobody waits for.
BACKGROUND_WEIGHT = 1 / 16


def supervise(sandbox: Sandbox, profile: Profile, broker: Broker) -> SupervisorClient:
    limits = profile.limits
    stream_cap = max(limits.stdout_bytes, limits.stderr_bytes)
    sandbox_limits = SandboxLimits(
        allow_processes=profile.allow_processes,
        cpu_seconds=limits.cpu_seconds,
        tasks=limits.tasks,
        inodes=limits.inodes,
        memory_bytes=limits.memory_bytes,
        rollback_bytes=limits.rollback_bytes,
        watchdog_only=sandbox.enforced.limits_by != "cgroup",
        from_template=sandbox.enforced.backend in ("local", "gvisor"),
        artifacts=limits.artifacts,
        # Far more than the caps keep, because redraws of a progress bar collapse first.
        stream_head_bytes=max(1 << 20, 4 * stream_cap),
        stream_tail_bytes=max(256 << 10, 2 * stream_cap),
        message_bytes=limits.message_bytes,
        displays=limits.displays,
        call_bytes=broker.max_request_bytes + _CALL_HEADER_BYTES,
        has_tools=bool(profile.tools),
        has_sources=bool(profile.sources),
        shown_bytes=min(limits.stdout_bytes, limits.value_bytes),
    )
    unanswered = broker.refusal("The cell that made this call has ended.").header
    return SupervisorClient(sandbox, sandbox_limits, unanswered)


async def make_ready(supervisor: SupervisorClient, profile: Profile, *, for_the_pool: bool) -> None:
    """One for the pool gives way to running cells, and rehearses so that its first is quicker."""
    sandbox = supervisor.sandbox
    gives_way = for_the_pool and sandbox.enforced.backend == "docker"
    try:
        if gives_way:
            await sandbox.set_cpu_weight(BACKGROUND_WEIGHT)
        await supervisor.configure()
        if gives_way:
            await sandbox.set_cpu_weight(1)
        await start_checked_kernel(supervisor, profile, rehearse=for_the_pool)
    except SandboxLost:
        message = f"The sandbox did not start: {(await supervisor.loss()).detail}."
        raise Unavailable("sandbox_failed", message) from None


async def start_checked_kernel(
    supervisor: SupervisorClient, profile: Profile, *, rehearse: bool
) -> None:
    """The kernel that the record will describe."""
    sandbox = supervisor.sandbox
    observed = await start_kernel(supervisor, profile, rehearse=rehearse)
    supervisor.started = SandboxStarted(
        sandbox=sandbox.id, image=supervisor.image, enforced=sandbox.enforced, observed=observed
    )
    if faults := mismatches(supervisor.started, profile):
        message = f"The sandbox does not match its profile: {'; '.join(faults)}."
        raise Unavailable("sandbox_refused", message)


async def start_kernel(
    supervisor: SupervisorClient, profile: Profile, *, rehearse: bool = False
) -> Observed:
    observed = await supervisor.start_kernel()
    await _await_ready(supervisor, profile, _READY_SECONDS, rehearse=rehearse)
    return observed


async def roll_back(supervisor: SupervisorClient, profile: Profile) -> str | None:
    """Put the paused copy in a dead kernel's place. Gives the obstacle, if there is one."""
    if obstacle := await supervisor.roll_back():
        return obstacle
    paused = (await _await_ready(supervisor, profile, _COPY_READY_SECONDS)).paused
    if not paused or paused.changed or paused.deleted:
        supervisor.remove("its kernel changed files outside a cell")
        raise SandboxLost
    return None


async def _await_ready(
    supervisor: SupervisorClient, profile: Profile, seconds: float, *, rehearse: bool = False
) -> Ending:
    """Ready means that a request was answered on both channels, so no first output is lost."""
    output = Collector(profile)
    request = Request("kernel_info_request", {"rehearse": rehearse}, seconds, output)
    ending = await Exchange(supervisor, request).run()
    if ending.stopped:
        said = "".join(part.get("text", "") for part in output.finish().outputs)
        cause = ending.detail or f"it reached the limit `{ending.stopped}`"
        supervisor.remove(f"its kernel did not come up, because {cause} {said[-1000:]}".strip())
        raise SandboxLost
    return ending
